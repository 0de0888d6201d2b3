"""Faults that `FaultProxy` can plant. Each is modelled on a kind of public bug report about model servers."""

import asyncio
import json
import random
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..core import Reply, text_of
from .script import Response

Body = dict[str, Any]
LONG_PROMPT = 700  # words
LONG_OUTPUT = 120  # words
BATCH_SECONDS = 0.02
CROWD, CACHE_ENTRIES, SHARED_PREFIX, MOST_TOOLS, WORN_OUT_AFTER = 3, 40, 120, 16, 150


@dataclass
class Traffic:
    """What a fault can see and do: `ask` the real server, and look at the other requests."""

    ask: Callable[[Body], Awaitable[Reply]]
    rng: random.Random
    in_flight: list[Body] = field(default_factory=list)
    answered: list[Body] = field(default_factory=list)
    cancelled: list[Body] = field(default_factory=list)


Fault = Callable[[Body, Traffic], Awaitable[Reply | Response]]
When = Callable[[Body, Traffic], object]


class Planted(NamedTuple):
    """A fault, and the area of a check-up that should name it."""

    area: str
    apply: Fault


def response_of(reply: Reply) -> Response:
    """Return a real reply as a scripted server's answer."""
    if reply.status != "ok":
        return Response(
            re.sub(r"^HTTP \d+: ", "", reply.error or ""),
            status=400 if reply.status in ("rejected", "context_overflow") else 500,
        )
    usage = {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.completion_tokens}
    ending = {"finish_reason": reply.finish_reason, "fields": {"usage": usage}}
    return Response(reply.content, tool_calls=reply.tool_calls, reasoning=reply.reasoning, **ending)


def _always(request: Body, traffic: Traffic) -> bool:
    return True


def _streamed(request: Body, traffic: Traffic) -> bool:
    return bool(request.get("stream"))


def _crowded(request: Body, traffic: Traffic) -> bool:
    return len(traffic.in_flight) >= CROWD


def _long(request: Body, traffic: Traffic) -> bool:
    return len(_prompt(request).split()) > LONG_PROMPT


def _prompt(request: Body) -> str:
    return "\n".join(map(text_of, request["messages"]))


def _age(request: Body, traffic: Traffic) -> int:
    """Return how many requests ago the same messages were answered, or 0."""
    ages = (age for age, each in enumerate(reversed(traffic.answered), 1) if each["messages"] == request["messages"])
    return next(ages, 0)


def _request(change: Callable[[Body], Body], when: When = _always) -> Fault:
    async def fault(request: Body, traffic: Traffic) -> Reply:
        return await traffic.ask(change(request) if when(request, traffic) else request)

    return fault


def _batched(fault: Fault) -> Fault:
    """Wait for other requests first, as a server does that forms a batch."""

    async def waiting(request: Body, traffic: Traffic) -> Reply | Response:
        await asyncio.sleep(BATCH_SECONDS)
        return await fault(request, traffic)

    return waiting


def _without(name: str, when: When = _always) -> Fault:
    return _request(lambda request: {key: value for key, value in request.items() if key != name}, when)


def _messages(change: Callable[[list[Body]], list[Body]], when: When = _always) -> Fault:
    return _request(lambda request: request | {"messages": change(request["messages"])}, when)


def _reply(change: Callable[[Reply], Reply | Response], when: When = _always) -> Fault:
    async def fault(request: Body, traffic: Traffic) -> Reply | Response:
        hit, reply = when(request, traffic), await traffic.ask(request)
        return change(reply) if hit and reply.status == "ok" else reply

    return fault


def _text(change: Callable[[str], str], when: When = _always) -> Fault:
    return _reply(lambda reply: replace(reply, content=change(reply.content)) if reply.content else reply, when)


def _calls(change: Callable[[list[Body]], list[Body]], when: When = _always) -> Fault:
    return _reply(
        lambda reply: replace(reply, tool_calls=change(reply.tool_calls)) if reply.tool_calls else reply, when
    )


def _arguments(change: Callable[[str], str], when: When = _always) -> Fault:
    def changed(call: Body) -> Body:
        return call | {"function": call["function"] | {"arguments": change(call["function"]["arguments"])}}

    return _calls(lambda calls: list(map(changed, calls)), when)


def _wrong_digits(text: str) -> str:
    return re.sub(r"\d{4,}", lambda number: number[0][::-1], text)


def _broken_bytes(text: str) -> str:
    return re.sub(r"[^\x00-\x7f]", "\ufffd", text)


def _last_words(messages: list[Body]) -> list[Body]:
    return [messages[-1] | {"content": " ".join(text_of(messages[-1]).split(" ")[-LONG_PROMPT:])}]


def _no_images(messages: list[Body]) -> list[Body]:
    return [each | {"content": text_of(each)} if isinstance(each["content"], list) else each for each in messages]


def _looping(text: str) -> str:
    words = text.split(" ")
    return " ".join(words[:LONG_OUTPUT] + ["the"] * (len(words) - LONG_OUTPUT))


def _left_in_text(reply: Reply) -> Reply:
    if not reply.tool_calls:
        return reply
    written = ('{{"name": "{name}", "arguments": {arguments}}}'.format(**each["function"]) for each in reply.tool_calls)
    text = "".join(f"<tool_call>\n{each}\n</tool_call>" for each in written)
    return replace(reply, content=text, tool_calls=[], finish_reason="stop")


def _merged(calls: list[Body]) -> list[Body]:
    arguments = "".join(each["function"]["arguments"] for each in calls)
    return [calls[0] | {"function": calls[0]["function"] | {"arguments": arguments}}]


def _emptied(arguments: str) -> str:
    values = json.loads(arguments).items() if arguments.endswith("}") else ()
    return json.dumps({name: {} if isinstance(value, dict) else value for name, value in values})


def _thoughts_in_answer(reply: Reply) -> Reply:
    return (
        replace(reply, content=f"<think>{reply.reasoning}</think>{reply.content}", reasoning="")
        if reply.reasoning
        else reply
    )


def _answer_in_thoughts(reply: Reply) -> Reply:
    return replace(reply, content="", reasoning=f"{reply.reasoning} {reply.content}") if reply.reasoning else reply


def _cut_stream(reply: Reply) -> Response:
    return Response(events=[{"choices": [{"index": 0, "delta": {"content": reply.content}}]}])


async def _never_stop(request: Body, traffic: Traffic) -> Reply:
    reply, cap = await traffic.ask(request), request.get("max_tokens") or 1024
    if reply.finish_reason != "stop" or request.get("stop") or request.get("response_format"):
        return reply
    more = (f"Note {traffic.rng.choice('ABCDEFGH')}{number} follows." for number in range(cap))
    words = " ".join([reply.content, *more]).split(" ")[: max(cap // 2, len(reply.content.split(" ")))]
    return replace(reply, content=" ".join(words), finish_reason="length", completion_tokens=cap)


async def _ignore_seed(request: Body, traffic: Traffic) -> Reply:
    return await traffic.ask(request | {"seed": traffic.rng.randrange(2**31)})


async def _stale_prefix(request: Body, traffic: Traffic) -> Reply:
    start = _prompt(request)[:SHARED_PREFIX]
    alike = (each for each in traffic.answered[-CACHE_ENTRIES:] if _prompt(each)[:SHARED_PREFIX] == start)
    earlier = next(alike, request) if len(start) == SHARED_PREFIX else request
    return await traffic.ask(request | {"messages": earlier["messages"]})


async def _swap_in_crowd(request: Body, traffic: Traffic) -> Reply:
    other = traffic.rng.choice(traffic.in_flight) if _crowded(request, traffic) else request
    return await traffic.ask(request | {"messages": other["messages"]})


async def _after_cancel(request: Body, traffic: Traffic) -> Reply:
    poisoned = bool(traffic.cancelled) and bool(traffic.cancelled.pop())
    reply = await traffic.ask(request)
    return replace(reply, content=_wrong_digits(reply.content)) if poisoned else reply


async def _stale_image(request: Body, traffic: Traffic) -> Reply:
    with_images = [each for each in (*traffic.answered[-1:], request) if '"image_url"' in json.dumps(each["messages"])]
    return await traffic.ask(request | {"messages": with_images[0]["messages"]} if len(with_images) == 2 else request)


_BY_AREA: dict[str, dict[str, Fault]] = {
    "template": {
        "drop_system": _messages(lambda messages: [each for each in messages if each["role"] != "system"]),
        "drop_history": _messages(
            lambda messages: messages[-1:] if messages[-1]["role"] == "user" and len(messages) > 2 else messages
        ),
        "drop_tool_results": _messages(
            lambda messages: [each | {"content": ""} if each["role"] == "tool" else each for each in messages]
        ),
        "leak_tokens": _text(lambda text: f"{text}<|im_end|>"),
        "garbage": _text(lambda text: "!" * 64),
        "never_stop": _never_stop,
    },
    "streaming": {
        "stream_loses_end": _text(lambda text: text.rpartition(" ")[0], _streamed),
        "stream_breaks_characters": _text(_broken_bytes, _streamed),
        "stream_always_says_stop": _reply(lambda reply: replace(reply, finish_reason="stop"), _streamed),
        "stream_loses_usage": _reply(
            lambda reply: replace(reply, prompt_tokens=None, completion_tokens=None), _streamed
        ),
        "stream_breaks_off": _reply(_cut_stream, _streamed),
    },
    "sampling": {
        "ignore_max_tokens": _request(lambda request: request | {"max_tokens": max(request.get("max_tokens", 0), 16)}),
        "ignore_stop": _without("stop"),
        "ignore_temperature": _request(lambda request: request | {"temperature": 0}),
        "ignore_seed": _ignore_seed,
        "ignore_top_p": _request(lambda request: request | {"top_p": 1.0} if "top_p" in request else request),
    },
    "tools": {
        "calls_in_text": _reply(_left_in_text),
        "arguments_lose_newlines": _arguments(lambda text: text.replace("\\n", " ")),
        "streamed_arguments_lose_newlines": _arguments(lambda text: text.replace("\\n", ""), _streamed),
        "nested_arguments_emptied": _arguments(_emptied),
        "merge_parallel_calls": _calls(_merged),
        "ignore_tool_choice": _without("tool_choice"),
        "drop_late_tools": _request(
            lambda request: request | {"tools": request["tools"][:MOST_TOOLS]} if "tools" in request else request
        ),
    },
    "structured": {
        "ignore_schema": _without("response_format"),
        "ignore_streamed_schema": _without("response_format", _streamed),
        "ignore_schema_in_crowd": _batched(_without("response_format", _crowded)),
    },
    "reasoning": {
        "thoughts_in_answer": _reply(_thoughts_in_answer),
        "answer_in_thoughts": _reply(_answer_in_thoughts),
        "ignore_thinking_switch": _without("chat_template_kwargs"),
    },
    "context": {
        "cut_prompt": _messages(_last_words, _long),
        "long_prompt_garbage": _text(lambda text: "\ufffd" + text[::-1], _long),
    },
    "generation": {
        "long_output_loops": _text(_looping),
        "long_output_ends": _text(lambda text: " ".join(text.split(" ")[:LONG_OUTPUT])),
    },
    "cache": {
        "bad_full_hit": _text(_wrong_digits, _age),
        "stale_prefix": _stale_prefix,
        "bad_after_eviction": _text(_wrong_digits, lambda request, traffic: _age(request, traffic) > CACHE_ENTRIES),
    },
    "load": {
        "wrong_in_crowd": _batched(_text(_wrong_digits, _crowded)),
        "swap_in_crowd": _batched(_swap_in_crowd),
        "wrong_after_cancel": _batched(_after_cancel),
    },
    "images": {"ignore_images": _messages(_no_images), "stale_image": _stale_image},
    "uptime": {"wear_out": _text(_wrong_digits, lambda request, traffic: len(traffic.answered) > WORN_OUT_AFTER)},
}
FAULTS = {name: Planted(area, fault) for area, faults in _BY_AREA.items() for name, fault in faults.items()}
"""By name. Each has the `area` that should name it."""
