"""Sending one request: the connection, the retries, and keeping secrets out of what comes back."""

import errno
import ipaddress
import math
import random
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self
from urllib.parse import quote, urlsplit

import aiohttp
import anyio
import httpx2
import openai

from ..errors import EndpointError
from .endpoint import Endpoint, api_key
from .failures import PROXY_FIX, Failure, Unreachable, advice, from_http
from .limits import Budget, Size, pace_of
from .parsing import read_reply
from .redaction import CREDENTIAL, Redactor
from .replicas import Replica, Replicas, Seat
from .reply import Reply
from .routes import CHAT, Route

CONNECT_SECONDS = 4.0
FIRST_WAIT = 0.5
LONGEST_BACKOFF = 30.0
LONGEST_ASKED_WAIT = 300.0
MAX_ERROR_BYTES = 2**16
MAX_ERROR_CHARACTERS = 1000
MAX_PAGE_BYTES = 2**24
FORBIDDEN_IN_A_ROW = 5
# The SDK's transport raises the last for a status line that is not UTF-8.
_BROKEN = (httpx2.HTTPError, aiohttp.ClientError, OSError, UnicodeEncodeError)


@dataclass(slots=True)
class Line:
    """One conversation's use of a client."""

    client: "Client"
    seat: Seat = field(default_factory=Seat)
    budget: Budget | None = None
    clock: anyio.CancelScope | None = None
    """A time limit of the caller's, which stands still while a request is held back."""

    async def chat(self, body: Mapping[str, Any], session: str = "") -> Reply:
        return await self.client.send(CHAT, body, session, self)

    async def send(self, route: Route, body: Mapping[str, Any], session: str = "") -> Reply:
        return await self.client.send(route, body, session, self)

    @contextmanager
    def held_back(self) -> Iterator[None]:
        """Stop the clock."""
        if (clock := self.clock) is None:
            yield
            return
        began, deadline, clock.deadline = time.perf_counter(), clock.deadline, math.inf
        try:
            yield
        finally:
            clock.deadline = deadline + time.perf_counter() - began


@dataclass(slots=True)
class _Request:
    """A request, and its latest attempt."""

    route: Route
    content: bytes
    stream: bool
    session: str
    size: Size
    line: Line
    shunned: set[Replica] = field(default_factory=set)
    attempts: int = 0
    detours: int = 0
    """Attempts on a dead replica, which use up no retry."""
    trial: float | None = None
    """If the attempt tries whether a replica is back, the seconds that it may take."""
    url: str = ""
    started: float = 0.0
    sent: float = 0.0


class Client:
    """The live side of an `Endpoint`. Use it with `async with`."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        key = api_key(endpoint)
        self._headers = {"Content-Type": "application/json", "Accept": "*/*", "User-Agent": "diptych"}
        self._headers |= {"Authorization": f"Bearer {key}"} if key else {}
        self._headers |= {name.title(): value for name, value in endpoint.headers.items()}
        self._redactor = Redactor(endpoint)
        self.replicas = Replicas(endpoint.urls, endpoint.concurrency)
        """Clients on the same URLs may be given one to share."""
        self._pace, self._pace_queue = pace_of(endpoint), anyio.Lock(fast_acquire=True)
        self._forbidden = 0
        self._answered = False
        self._down = False
        self._pools: dict[str, httpx2.AsyncClient] = {}

    async def __aenter__(self) -> Self:
        self._pools = {url: _pool(url) for url in self.endpoint.urls}
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.move_on_after(2, shield=True):
            for pool in self._pools.values():
                await pool.aclose()

    async def chat(self, body: Mapping[str, Any], session: str = "") -> Reply:
        """Return the reply to a chat request, or its failure as a status. Requests of a `session` prefer one replica.

        Raises EndpointError where the failure shows that the URL, key or model is wrong.
        """
        return await self.send(CHAT, body, session)

    async def send(self, route: Route, body: Mapping[str, Any], session: str = "", line: Line | None = None) -> Reply:
        """Do as `chat` does, by any route. On a `line`, it stays on that line's replica and within its budget."""
        content = route.encode(body)
        size, stream = Size.of(content, body), bool(body.get("stream"))
        request = _Request(route, content, stream, session, size, line or Line(self))
        seat = request.line.seat
        try:
            while isinstance(outcome := await self._try(request), Failure):
                if (wait := self._wait_before_retry(outcome, request)) is None:
                    break
                with request.line.held_back():
                    await anyio.sleep(wait)
        finally:
            if line is None:
                seat.take(None)
        url, latency, moved = request.url, time.perf_counter() - request.sent, False
        if isinstance(outcome, Failure):
            reply = self._give_up(outcome, url)
        else:
            self._answered, self._down = True, False
            reply, moved, seat.last = self._redactor.reply(outcome), seat.last not in (None, url), url
        return replace(reply, started=request.started, latency=latency, attempts=request.attempts, url=url, moved=moved)

    async def get(self, url: str, address: str) -> str | None:
        """Return the text at an address on the replica at `url`, or None if it can't be had."""
        with anyio.move_on_after(CONNECT_SECONDS), suppress(Failure, *_BROKEN):
            request = httpx2.Request("GET", address, headers=self._headers)
            response = await self._pools[url].send(request, stream=True)
            try:
                page = await _read_up_to(response, MAX_PAGE_BYTES)
            finally:
                with anyio.CancelScope(shield=True):
                    await response.aclose()
            return page.decode(errors="replace") if len(page) <= MAX_PAGE_BYTES else None
        return None

    async def _try(self, request: _Request) -> Reply | Failure:
        """Make one attempt as soon as all limits allow it, and tell them what came of it."""
        line, size, outcome = request.line, request.size, None
        with line.held_back():
            replica, held, charged = await self._admit(request)
        request.url, request.attempts = replica.url, request.attempts + 1
        request.started, request.sent = time.time(), time.perf_counter()
        replica.throttle.flying += 1
        try:
            arguments = request.route, replica.url, request.content, request.stream, request.session, request.sent
            if request.trial is None:
                outcome = await self._attempt(*arguments)
            else:
                with anyio.move_on_after(request.trial):
                    outcome = await self._attempt(*arguments)
                outcome = outcome or Failure("timeout", "The replica still hangs.")
        except Failure as failure:
            outcome = failure
        finally:
            failure = outcome if isinstance(outcome, Failure) else None
            replica.throttle.flying -= 1
            if outcome is not None:
                replica.throttle.note(failure)
                self.replicas.note(replica, request.sent, failure)
            elif line.clock is not None and line.clock.cancel_called:
                self.replicas.note(replica, request.sent, Failure("timeout", "The caller's time ran out."))
            replica.throttle.gate.release()
            if self._pace is not None and self.endpoint.tokens_per_minute:
                self._pace.settle(charged, size, outcome)
            if line.budget is not None:
                line.budget.settle(held, size.cost(outcome), size)
        assert outcome is not None
        return outcome

    async def _admit(self, request: _Request) -> tuple[Replica, int, float]:
        """Wait for the budget, a replica and the pace. Return the replica, and the tokens held and charged."""
        line, replicas = request.line, self.replicas
        replica, held, charged = None, 0, 0.0
        try:
            if line.budget is not None:
                held = await line.budget.hold(request.size)
            while replica is None:
                chosen = replicas.choose(line.seat, request.session, request.shunned)
                request.trial = replicas.trial(chosen, self.endpoint.timeout)
                await chosen.throttle.enter()
                if request.trial is None and replicas.is_spared(chosen):  # it went down meanwhile
                    chosen.throttle.gate.release()
                else:
                    replica = chosen
            if self._pace is not None:
                async with self._pace_queue:
                    charged = await self._pace.wait(self.endpoint, request.size)
        except BaseException:
            if replica is not None:
                replica.throttle.gate.release()
            if line.budget is not None:
                line.budget.settle(held, 0, request.size)
            raise
        return replica, held, charged

    async def _attempt(self, route: Route, url: str, content: bytes, stream: bool, session: str, sent: float) -> Reply:
        headers = {"X-Session-ID": quote(session, safe="/:@+=,")[:1024], **self._headers} if session else self._headers
        with anyio.move_on_after(self.endpoint.timeout):
            try:
                request = httpx2.Request("POST", route.address(url), content=content, headers=headers)
                # stream=True leaves the body unread, so that its size can be limited.
                response = await self._pools[url].send(request, stream=True)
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

    def _wait_before_retry(self, failure: Failure, request: _Request) -> float | None:
        allowed, replicas = self.endpoint.retries + 1, self.replicas.by_url
        # Until one has answered, a 404 is taken for a wrong URL or model, which the user should hear of.
        gone = isinstance(failure, Unreachable) or (failure.is_gone and self._answered)
        if gone or failure.status == "timeout":
            request.shunned.add(replicas[request.url])
        if (gone or (request.trial is not None and failure.transient)) and request.detours < len(replicas) - 1:
            request.detours += 1
            return 0.0
        attempts = request.attempts - request.detours
        if attempts == allowed - 1:  # the last chance is worth more than the cache
            request.shunned.add(replicas[request.url])
        if isinstance(failure, Unreachable):
            # A wrong URL should be told in seconds, and a dead server should not cost every row its back-off.
            if self._down or not self._answered:
                allowed = min(allowed, 1 + (not self._down))
        elif failure.code == 501:
            return None
        if not failure.transient or attempts >= allowed or (failure.wait or 0) > LONGEST_ASKED_WAIT:
            return None
        if failure.wait is not None:
            return failure.wait
        return min(FIRST_WAIT * 2 ** min(attempts - 1, 16), LONGEST_BACKOFF) * random.uniform(0.75, 1)

    def _give_up(self, failure: Failure, url: str) -> Reply:
        message = " ".join(self._redactor.error(failure.message).split())[:MAX_ERROR_CHARACTERS]
        message = message.encode(errors="replace").decode()
        self._forbidden += failure.code == 403
        # Moderation and firewalls forbid single prompts, so one 403 that names no key doesn't prove the key wrong.
        one_prompt = failure.code == 403 and self._forbidden < FORBIDDEN_IN_A_ROW and not CREDENTIAL.search(message)
        if fix := advice(failure, self.endpoint, url, self._answered or one_prompt):
            raise EndpointError(f"Cannot use {url}: {message}\n{fix}") from None
        self._down = isinstance(failure, Unreachable)
        return Reply(status=failure.status, error=message)


def is_loopback(url: str) -> bool:
    """Return whether a URL names this machine."""
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def _pool(url: str) -> httpx2.AsyncClient:
    """Return the SDK's HTTP client. Its `post` would double the CPU of a request, and adds nothing that we use."""
    try:
        return openai.DefaultAioHttpClient(
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            # vLLM and SGLang close a socket that is idle for 5 s; reusing one at that moment drops the request.
            limits=httpx2.Limits(max_connections=0, keepalive_expiry=4),
            follow_redirects=False,
            trust_env=not is_loopback(url),
            event_hooks={"response": [_raise_for_status]},
        )
    except (ValueError, httpx2.InvalidURL):  # not quoted, as a proxy's address may hold a password
        raise EndpointError(f"Cannot use {url}: a proxy is not of the form http://host:port.\n{PROXY_FIX}") from None


async def _raise_for_status(response: httpx2.Response) -> None:
    """Raise an HTTP error as a `Failure`, having read only the start of its body."""
    if response.status_code >= 300:
        raise from_http(response.status_code, response.headers, await _read_up_to(response, MAX_ERROR_BYTES))


async def _read_up_to(response: httpx2.Response, most: int) -> bytes:
    """Return a body, or its start if it is longer than `most`. That start is longer too."""
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > most:
            break
    return bytes(body)


def _connection_failure(error: BaseException) -> Failure:
    while True:
        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            return Failure("connection", "Too many files are open. Lower concurrency=, or raise ulimit -n.")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return Unreachable(f"The proxy made no connection (HTTP {error.status}).", PROXY_FIX)
        if isinstance(error, aiohttp.ClientProxyConnectionError):
            return Unreachable(f"No connection to the proxy ({error.os_error}).", PROXY_FIX)
        if isinstance(error, aiohttp.ClientConnectorError):
            return Unreachable(f"No connection ({error.os_error or error}).")
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            return Unreachable(f"No connection within {CONNECT_SECONDS:g} s.")
        if error.__cause__ is None or isinstance(error, aiohttp.ClientError):
            return Failure("connection", f"The connection broke ({type(error).__name__}: {error}).")
        error = error.__cause__
