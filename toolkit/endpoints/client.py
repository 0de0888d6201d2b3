"""Sending one request: the connection, the retries, and keeping secrets out of what comes back."""

import ipaddress
import json
import random
import re
import time
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self
from urllib.parse import quote, urlsplit

import aiohttp
import anyio
import httpx2
import openai

from ..errors import EndpointError
from .endpoint import Endpoint, api_key
from .failures import Failure, Unreachable, advice, from_http
from .parsing import read_reply
from .reply import Reply
from .routes import CHAT, Route

CONNECT_SECONDS = 4.0
FIRST_WAIT = 0.5
LONGEST_BACKOFF = 30.0
LONGEST_ASKED_WAIT = 300.0
MAX_ERROR_BYTES = 2**16
MAX_ERROR_CHARACTERS = 1000
FORBIDDEN_IN_A_ROW = 5
_CREDENTIAL = re.compile("auth|key|token|secret|cookie|credential|password", re.IGNORECASE)
_BROKEN = (openai.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError, OSError)


class Client:
    """The live side of an `Endpoint`. Use it with `async with`."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        key = api_key(endpoint)
        self._headers: dict[str, Any] = {"Authorization": f"Bearer {key}" if key else openai.omit}
        self._headers |= {name.title(): value for name, value in endpoint.headers.items()}
        words = [(name, word) for name, value in endpoint.headers.items() for word in value.split() if len(word) >= 8]
        # A short key, such as vLLM's customary EMPTY, or a header such as a title, is text that a model may well write.
        credentials = [key or "", *(word for name, word in words if _CREDENTIAL.search(name))]
        self._not_in_replies = [secret for secret in credentials if len(secret) >= 12]
        self._not_in_errors = [secret for secret in (key or "", *(word for _, word in words)) if len(secret) >= 4]
        self._forbidden = 0
        self._answered = False
        self._down = False
        self._sdks: dict[str, openai.AsyncOpenAI] = {}

    async def __aenter__(self) -> Self:
        self._sdks = {url: _sdk(url) for url in self.endpoint.urls}
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.move_on_after(2, shield=True):
            for sdk in self._sdks.values():
                await sdk.close()

    async def chat(self, body: Mapping[str, Any], session: str = "") -> Reply:
        """Return the reply to a chat request, or its failure as a status. Requests of a `session` share a replica.

        Raises EndpointError where the failure shows that the URL, key or model is wrong.
        """
        return await self.send(CHAT, body, session)

    async def send(self, route: Route, body: Mapping[str, Any], session: str = "") -> Reply:
        """Do as `chat` does, by any route."""
        content = json.dumps(route.request(body), separators=(",", ":")).encode()
        urls = self.endpoint.urls
        replica, attempts = zlib.crc32(session.encode()), 0
        while True:
            url, attempts = urls[replica % len(urls)], attempts + 1
            started, sent = time.time(), time.perf_counter()
            try:
                reply = await self._attempt(route, url, content, bool(body.get("stream")), session, sent)
                self._answered, self._down = True, False
                reply = self._without_secrets(reply)
            except Failure as failure:
                replica += isinstance(failure, Unreachable)
                if (wait := self._wait_before_retry(failure, attempts)) is not None:
                    await anyio.sleep(wait)
                    continue
                reply = self._give_up(failure, url)
            return replace(reply, started=started, latency=time.perf_counter() - sent, attempts=attempts, url=url)

    async def get(self, url: str, address: str) -> str | None:
        """Return the text at an address on the replica at `url`, or None if it can't be had."""
        with anyio.move_on_after(CONNECT_SECONDS):
            try:
                return await self._sdks[url].get(address, cast_to=str, options={"headers": self._headers})
            except (Failure, *_BROKEN):
                pass
        return None

    async def _attempt(self, route: Route, url: str, content: bytes, stream: bool, session: str, sent: float) -> Reply:
        headers = {"X-Session-ID": quote(session, safe="/:@+=,")[:1024], **self._headers} if session else self._headers
        with anyio.move_on_after(self.endpoint.timeout):
            try:
                # stream=True leaves the body unread, so that its size can be limited.
                response: Any = await self._sdks[url].post(
                    route.address(url),
                    cast_to=httpx2.Response,
                    content=content,
                    options={"headers": headers},
                    stream=True,
                )
                try:
                    kind = response.headers.get("content-type", "")
                    whole = "html" in kind or ("json" in kind and not route.json_lines)
                    streamed = "event-stream" in kind or (stream and not whole)
                    return await read_reply(response.aiter_bytes(), streamed, sent, route)
                finally:
                    with anyio.CancelScope(shield=True):
                        await response.aclose()
            except _BROKEN as error:
                raise _connection_failure(error) from None
        raise Failure("timeout", f"No whole reply within {self.endpoint.timeout:g} s. Raise the endpoint's timeout=.")

    def _wait_before_retry(self, failure: Failure, attempts: int) -> float | None:
        allowed = self.endpoint.retries + 1
        if isinstance(failure, Unreachable):
            replicas = len(self.endpoint.urls)
            if attempts < replicas:
                return 0.0
            # A wrong URL should be told in seconds, and a dead server should not cost every row its back-off.
            if self._down or not self._answered:
                allowed = min(allowed, replicas + (not self._down))
        elif failure.code == 501:
            return None
        if not failure.transient or attempts >= allowed or (failure.wait or 0) > LONGEST_ASKED_WAIT:
            return None
        if failure.wait is not None:
            return failure.wait
        return min(FIRST_WAIT * 2 ** min(attempts - 1, 16), LONGEST_BACKOFF) * random.uniform(0.75, 1)

    def _give_up(self, failure: Failure, url: str) -> Reply:
        message = " ".join(_hidden(failure.message, self._not_in_errors).split())[:MAX_ERROR_CHARACTERS]
        message = message.encode(errors="replace").decode()
        self._forbidden += failure.code == 403
        # Moderation and firewalls forbid single prompts, so one 403 that names no key doesn't prove the key wrong.
        one_prompt = failure.code == 403 and self._forbidden < FORBIDDEN_IN_A_ROW and not _CREDENTIAL.search(message)
        if fix := advice(failure, self.endpoint, url, self._answered or one_prompt):
            raise EndpointError(f"Cannot use {url}: {message}\n{fix}") from None
        self._down = isinstance(failure, Unreachable)
        return Reply(status=failure.status, error=message)

    def _without_secrets(self, reply: Reply) -> Reply:
        if not (secrets := self._not_in_replies):
            return reply
        calls = json.loads(_hidden(json.dumps(reply.tool_calls), secrets))
        content, reasoning = (_hidden(text, secrets) for text in (reply.content, reply.reasoning))
        return replace(reply, content=content, reasoning=reasoning, tool_calls=calls)


def _hidden(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "[hidden]")
    return text


def is_loopback(url: str) -> bool:
    """Return whether a URL names this machine."""
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _Sdk(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, Any]:
        # The SDK would send any server the organisation, project and headers that the environment names for OpenAI.
        return {"Content-Type": "application/json", "User-Agent": "diptych"}


def _sdk(url: str) -> openai.AsyncOpenAI:
    http = openai.DefaultAioHttpClient(
        # vLLM and SGLang close a socket that is idle for 5 s; reusing one at that moment drops the request.
        limits=httpx2.Limits(max_connections=0, keepalive_expiry=4),
        follow_redirects=False,
        trust_env=not is_loopback(url),
        event_hooks={"response": [_raise_for_status]},
    )
    timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
    return _Sdk(base_url=url, api_key="unused", max_retries=0, timeout=timeout, http_client=http)


async def _raise_for_status(response: httpx2.Response) -> None:
    """Raise an HTTP error as a `Failure`, before the SDK reads a body of any size."""
    if response.status_code >= 300:
        body = b""
        async for chunk in response.aiter_bytes():
            if len(body := body + chunk) > MAX_ERROR_BYTES:
                break
        raise from_http(response.status_code, response.headers, body)


def _connection_failure(error: BaseException) -> Failure:
    while True:
        if isinstance(error, aiohttp.ClientConnectorError):
            return Unreachable(f"No connection ({error.os_error or error}).")
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            return Unreachable(f"No connection within {CONNECT_SECONDS:g} s.")
        if error.__cause__ is None or isinstance(error, aiohttp.ClientError):
            return Failure("connection", f"The connection broke ({type(error).__name__}: {error}).")
        error = error.__cause__
