"""The scripted server."""

import asyncio
import json
import socket
import struct
import threading
from collections.abc import Callable, Mapping
from typing import Any, Self
from urllib.parse import urlsplit

from aiohttp import web

from ...analyses.showing import Shown
from ..client.endpoint import Endpoint
from .script import Response, as_completion, prompt_tokens, stream_events, tokens, whole_body

Script = Callable[[dict[str, Any]], str | Response]


class ScriptedServer(Shown):
    """Answers chat requests by calling `script` with each request's body. Use it in a `with` block.

    A raw request, which has a `prompt` in place of `messages`, is answered as by `/v1/completions`. For Ollama's
    `/api/generate`, the script must give the `body` or `events` itself.

    Args:
        script: Returns the reply's text or a `Response`. It can be replaced while the server runs. If it raises, the
            request gets an HTTP 400, and the error is raised again when the `with` block ends.
        cache: Keep a prefix cache of words, report `cached_tokens`, and obey `cache_salt` and `cache_prompt`.

    Attributes:
        requests: The body of each chat request so far. `headers` has their headers.
        pages: What to serve for GET requests, by path, such as "/metrics": text, a dict to send as JSON, or a status.
        peak: The most requests that were in flight at once.
    """

    def __init__(self, script: Script = lambda request: "ok", *, cache: bool = False) -> None:
        self.script = script
        self.requests: list[dict[str, Any]] = []
        self.headers: list[Mapping[str, str]] = []
        self.pages: dict[str, str | dict[str, Any] | int] = {}
        self.peak = 0
        self.url = ""
        self._cache: dict[Any, Any] | None = {} if cache else None
        self._in_flight = 0
        self._errors: list[Exception] = []

    def endpoint(self, model: str = "scripted", **settings: Any) -> Endpoint:
        """Return an endpoint on this server. It answers to any model name."""
        return Endpoint(self.url, model=model, **settings)

    def go_down(self) -> None:
        """Refuse new connections and break the open ones, as a server that died does. A script may call it too."""
        self._closing = asyncio.run_coroutine_threadsafe(self._close(), self._loop)

    def come_back(self) -> None:
        """Listen again, on the same port."""
        self._closing.result()
        asyncio.run_coroutine_threadsafe(self._listen(urlsplit(self.url).port or 0), self._loop).result()

    async def _listen(self, port: int) -> None:
        self._listener = socket.create_server(("127.0.0.1", port))
        await web.SockSite(self._runner, self._listener, backlog=4096).start()

    async def _close(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.remove_reader(self._listener)
        # A connection that was just accepted takes three turns of the loop to set up, and leaks if its listener closes.
        for _ in range(4):
            for connection in self._runner.server.connections if self._runner.server else ():
                connection.force_close()
            await asyncio.sleep(0)
        for site in self._runner.sites:
            await site.stop()

    def __repr__(self) -> str:
        return f"<A scripted server at {self.url or 'no address yet'}>"

    def _rows(self) -> list[tuple[str, object]]:
        return [("url", self.url), ("requests", len(self.requests))]

    def __enter__(self) -> Self:
        self._loop = asyncio.SelectorEventLoop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="scripted server", daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    def __exit__(self, *_: object) -> None:
        self.go_down()
        self._closing.result()
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        if self._errors:
            raise self._errors[0]

    async def _start(self) -> None:
        app = web.Application(client_max_size=2**28)
        for path in ("/v1/chat/completions", "/v1/completions", "/api/generate"):
            app.router.add_post(path, self._chat)
        app.router.add_route("*", "/{path:.*}", self._page)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await self._listen(0)

    async def _page(self, request: web.Request) -> web.Response:
        if request.method != "GET" or request.path not in self.pages:
            raise web.HTTPNotFound
        if isinstance(page := self.pages[request.path], int):
            return web.Response(status=page)
        return web.Response(text=page if isinstance(page, str) else json.dumps(page))

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        self.requests.append(body)
        self.headers.append(request.headers)
        self._in_flight += 1
        self.peak = max(self.peak, self._in_flight)
        try:
            response = self._ask_script(body)
            await asyncio.sleep(response.delay)
            return await self._send(request, body, response)
        finally:
            self._in_flight -= 1

    def _ask_script(self, body: dict[str, Any]) -> Response:
        try:
            answer = self.script(body)
        except Exception as error:
            self._errors.append(error)
            return Response(f"The script raised {error!r}.", status=400)
        return answer if isinstance(answer, Response) else Response(answer)

    async def _send(self, request: web.Request, body: dict[str, Any], response: Response) -> web.StreamResponse:
        payload, events = response.body, response.events
        if payload is None and events is None and not response.drop:
            if response.status >= 300:
                payload = {"error": {"message": response.content or "A scripted error.", "code": response.status}}
            elif body.get("stream"):
                events = stream_events(response, self._envelope(body, response))
            else:
                payload = whole_body(response, self._envelope(body, response))
            if "prompt" in body and response.status < 300:
                payload, events = payload and as_completion(payload), events and list(map(as_completion, events))
        if payload is not None:
            raw = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
            headers = {"Content-Type": "application/json", **response.headers}
            return web.Response(body=raw, status=response.status, headers=headers)
        headers = {"Content-Type": "text/event-stream", **response.headers}
        stream = web.StreamResponse(status=response.status, headers=headers)
        if events is not None:
            await stream.prepare(request)
            for event in events:
                if isinstance(event, int | float):
                    await asyncio.sleep(event)
                else:
                    await stream.write(event if isinstance(event, bytes) else f"data: {json.dumps(event)}\n\n".encode())
        if response.drop and request.transport is not None:
            if events is None:
                link = request.transport.get_extra_info("socket")
                link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            request.transport.close()
        return stream

    def _envelope(self, body: dict[str, Any], response: Response) -> dict[str, Any]:
        prompt = prompt_tokens(body)
        usage: dict[str, Any] = {"prompt_tokens": len(prompt), "completion_tokens": len(tokens(response.content or ""))}
        if self._cache is not None:
            node, cached = self._cache.setdefault(body.get("cache_salt"), {}), 0
            for token in prompt:
                cached += token in node
                node = node.setdefault(token, {})
            usage["prompt_tokens_details"] = {"cached_tokens": cached if body.get("cache_prompt", True) else 0}
        return {"id": f"scripted-{len(self.requests)}", "model": body.get("model"), "usage": usage, **response.fields}
