"""Support what a server supports. A field counts only if it has an effect, since servers accept what they ignore."""

import secrets
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

import pandas as pd

from ..core import EndpointError, Reply, wait_for
from .client import Client
from .dialects import dialect
from .endpoint import Endpoint

Support = tuple[str, str, str]
_WORDS = "one two three four five six seven eight nine ten " * 4
_TOOL = {
    "type": "function",
    "function": {
        "name": "count",
        "description": _WORDS,
        "parameters": {"type": "object", "properties": {"text": {"type": "string"}}},
    },
}


def probe(endpoint: Endpoint) -> pd.DataFrame:
    """Return a row per feature: `feature, supported, detail`."""

    async def find() -> list[Support]:
        async with Client(replace(endpoint, retries=min(endpoint.retries, 1))) as client:
            return [finding async for finding in _Prober(client).findings()]

    return pd.DataFrame(wait_for(find), columns=["feature", "supported", "detail"])


class _Prober:
    def __init__(self, client: Client) -> None:
        self.client = client
        # New to the cache, and longer than the blocks that it works in.
        self.question = {"role": "user", "content": f"{secrets.token_hex(8)} Go on counting: {_WORDS * 2}"}

    async def ask(self, *history: dict[str, Any], **fields: Any) -> Reply:
        endpoint = self.client.endpoint
        cap = dialect(endpoint.preset).max_tokens_field
        body = {"model": endpoint.model, "messages": [self.question, *history], cap: 2, **fields}
        return await self.client.send(body, "probe")

    async def findings(self) -> AsyncIterator[Support]:
        plain = await self.ask()
        if plain.status != "ok":
            raise EndpointError(f"Even a plain request to {plain.url} failed: {plain.error}\nCheck model= and preset=.")
        yield "chat", "yes", f"It answers as {plain.model!r}."
        yield _seen("token_counts", plain, plain.prompt_tokens is not None, "usage")
        if plain.completion_tokens is None:
            yield "output_cap", "unknown", "It gives no token counts."
        else:
            yield "output_cap", _yes(plain.completion_tokens <= 2), f"A cap of 2 gave {plain.completion_tokens} tokens."
        warm = await self.ask(stream=True, stream_options={"include_usage": True})
        yield _seen("streaming", warm, warm.ttft is not None, "streamed token")
        scored = await self.ask(logprobs=True, top_logprobs=2)
        yield _seen("logprobs", scored, bool(scored.logprobs and scored.logprobs[0]["top_logprobs"]), "alternatives")
        warm = max(plain, warm, scored, key=lambda reply: -1 if reply.cached_tokens is None else reply.cached_tokens)
        yield _seen("cached_tokens", warm, warm.cached_tokens is not None, "count of cached tokens")
        for name, value in (("cache_salt", secrets.token_hex(8)), ("cache_prompt", False)):
            yield await self._cache_control(name, value, warm)
        async for finding in self._history(plain):
            yield finding

    async def _cache_control(self, name: str, value: object, warm: Reply) -> Support:
        if not warm.cached_tokens:
            return name, "unknown", "A repeated prompt showed no cache hits to prevent."
        cold = await self.ask(**{name: value})
        if cold.status != "ok":
            return _failed(name, cold)
        cached = cold.cached_tokens or 0
        return (
            name,
            _yes(cached < warm.cached_tokens / 2),
            f"Cached tokens: {warm.cached_tokens} without, {cached} with.",
        )

    async def _history(self, plain: Reply) -> AsyncIterator[Support]:
        def exchange(text: str, **more: str) -> list[dict[str, Any]]:
            function = {"name": "count", "arguments": f'{{"text": "{text}"}}'}
            call = {"id": "call00001", "type": "function", "function": function}
            return [
                {"role": "assistant", "content": "", "tool_calls": [call], **more},
                {"role": "tool", "tool_call_id": "call00001", "content": "Done."},
            ]

        with_tools = await self.ask(tools=[_TOOL])
        yield _growth("tools", plain, with_tools)
        tools = {"tools": [_TOOL]} if with_tools.status == "ok" else {}
        short = await self.ask(*exchange("one"), **tools)
        yield _growth("tool_calls", short, await self.ask(*exchange(_WORDS), **tools))
        # Many templates keep reasoning only within a chain of tool calls, so that is where it is looked for.
        for field in ("reasoning_content", "reasoning"):
            yield _growth(field, short, await self.ask(*exchange("one", **{field: _WORDS}), **tools))


def _growth(feature: str, without: Reply, given: Reply) -> Support:
    """A field reaches the model if adding words to it makes the prompt longer."""
    for reply in (given, without):
        if reply.status != "ok":
            return _failed(feature, reply)
    if without.prompt_tokens is None or given.prompt_tokens is None:
        return feature, "unknown", "It gives no token counts."
    words, grown = len(_WORDS.split()), given.prompt_tokens - without.prompt_tokens
    return feature, _yes(grown >= words / 2), f"{words} more words there made the prompt {grown} tokens longer."


def _seen(feature: str, reply: Reply, seen: bool, what: str) -> Support:
    if reply.status != "ok":
        return _failed(feature, reply)
    return feature, _yes(seen), f"The reply held {'its' if seen else 'no'} {what}."


def _failed(feature: str, reply: Reply) -> Support:
    return feature, "no" if reply.status == "rejected" else "unknown", reply.error or reply.status


def _yes(supported: bool) -> str:
    return "yes" if supported else "no"
