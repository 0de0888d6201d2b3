"""A chat server that does as little as it can, and counts what it is sent. It prints its URL.

The path says how to answer: `/SECONDS/CHUNKS/v1` takes that long, and streams that many chunks unless they are 0.
A reply starts with the number of messages in its request, so that a client can be checked turn by turn.
"""

import asyncio
import json
import socket
import time
from collections import Counter
from typing import Any

from aiohttp import web

WORDS = 60
CALL = {"id": "call_0", "type": "function", "function": {"name": "bash", "arguments": '{"command": "grep -rn x ."}'}}
seen = Counter[str]()
arrivals: list[float] = []


def event(kind: str, choices: list[dict[str, Any]], **more: Any) -> bytes:
    return json.dumps({"id": "c", "object": kind, "created": 1, "model": "m", "choices": choices, **more}).encode()


def chunk(delta: dict[str, Any] | None, reason: str | None = None, **more: Any) -> bytes:
    choices = [] if delta is None else [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}]
    return b"data: " + event("chat.completion.chunk", choices, **more) + b"\n\n"


async def chat(request: web.Request) -> web.StreamResponse:
    body, seconds, chunks = (
        await request.read(),
        float(request.match_info["seconds"]),
        int(request.match_info["chunks"]),
    )
    messages = body.count(b'"role":')  # within a text the quotes are escaped
    seen.update(requests=1, messages=messages, bytes=len(body))
    arrivals.append(time.monotonic())
    prompt, written = len(body) // 4, chunks or WORDS
    usage = {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": prompt + written}
    if not chunks:
        await asyncio.sleep(seconds)
        message = {"role": "assistant", "content": f"{messages}{' word' * WORDS}", "tool_calls": [CALL]}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
        return web.Response(body=event("chat.completion", [choice], usage=usage), content_type="application/json")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(chunk({"role": "assistant", "content": str(messages)}))
    word = chunk({"content": " word"})
    for _ in range(chunks):
        await response.write(word)
        await asyncio.sleep(seconds / chunks)
    await response.write_eof(chunk({}, "stop") + chunk(None, usage=usage) + b"data: [DONE]\n\n")
    return response


async def tally(_: web.Request) -> web.Response:
    """Tell what came since the last call. `rate` is requests a second, without the first and the last tenth."""
    middle = arrivals[len(arrivals) // 10 : len(arrivals) * 9 // 10]
    rate = (len(middle) - 1) / (middle[-1] - middle[0]) if len(middle) > 1 else 0
    response = web.json_response({**seen, "rate": rate})
    seen.clear()
    arrivals.clear()
    return response


if __name__ == "__main__":
    app = web.Application(client_max_size=2**30)
    app.add_routes([web.post("/{seconds}/{chunks}/v1/chat/completions", chat), web.get("/tally", tally)])
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    web.run_app(app, sock=listener, backlog=1024, access_log=None, print=None)
