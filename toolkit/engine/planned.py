"""Requests that a call would send, with their sizes estimated from the text alone."""

import json
import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple, Self

from ..client.limits import output_cap
from ..core import Message, sent_parts
from ..store.traffic import Usage

TEMPLATE_TOKENS = 5  # that a chat template puts around a message
# Short runs of letters, digits or signs, an indent, or any other character. This follows a tokeniser across prose,
# code and JSON better than a count of characters does.
_TOKEN = re.compile(r"[A-Za-z]{1,8}|\d{1,2}|\n[ \t]*|[!-/:-@\[-`{-~]{1,2}|\S")


class PlannedRequest(NamedTuple):
    """A turn, an episode or a rollout. Sizes are in estimated tokens, and NaN where nothing is known."""

    prompt: float
    cap: float
    """On one request's completion."""
    reference: float = math.nan
    echoes: int = 0
    """How many of the model's own replies the prompt will hold besides."""
    requests: float = 1
    most_requests: float = 1
    usage: Usage | None = None
    """What it took, if it is in the store."""

    @classmethod
    def of(cls, body: Mapping[str, Any], reference: float = math.nan) -> Self:
        """Return the plan for one request, given the size of the reply to expect."""
        return cls(prompt_size(body), output_cap(body) or math.nan, reference)


def prompt_size(body: Mapping[str, Any]) -> int:
    """Estimate a request's prompt tokens."""
    if "messages" not in body:
        return text_size(body["prompt"])
    tools = text_size(json.dumps(body["tools"], ensure_ascii=False)) if body.get("tools") else 0
    return tools + sum(TEMPLATE_TOKENS + message_size(message) for message in body["messages"]) + TEMPLATE_TOKENS


def message_size(message: Message) -> int:
    return sum(map(text_size, sent_parts(message)))


@lru_cache(maxsize=4096)  # each turn repeats the messages before it
def text_size(text: str) -> int:
    return _TOKEN.subn("", text)[1]
