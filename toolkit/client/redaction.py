"""Taking an endpoint's key and headers out of whatever its server sends back."""

import json
import re
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from ..core import Reply
from .endpoint import Endpoint, api_key

CREDENTIAL = re.compile("auth|key|token|secret|cookie|credential|password", re.IGNORECASE)
HIDDEN = "[hidden]"
_PIECE = 10  # characters of a key that are too many to show
_TEXTS = ("content", "reasoning", "finish_reason", "model", "system_fingerprint")


class Redactor:
    """Knows one endpoint's secrets."""

    def __init__(self, endpoint: Endpoint) -> None:
        words = [(name, word) for name, value in endpoint.headers.items() for word in value.split() if len(word) >= 8]
        key = api_key(endpoint) or ""
        keys = [key, *(word for name, word in words if CREDENTIAL.search(name))]
        # A short key, such as vLLM's customary EMPTY, or a header such as a title, is text that a model may well write.
        self._whole = [form for each in keys if len(each) >= 12 for form in _forms(each)]
        # An error may quote a key cut short, or starred out in the middle.
        forms = [form for each in keys for form in _forms(each)]
        pieces = {form[end - _PIECE : end] for form in forms for end in range(_PIECE, len(form) + 1)}
        self._pieces = [each for each in (*pieces, key, *(word for _, word in words)) if len(each) >= 4]

    def error(self, message: str) -> str:
        """Return an error's text with no part of a secret in it."""
        kept, end = [], 0
        spans = (found.span() for each in self._pieces for found in re.finditer(re.escape(each), message))
        for start, stop in sorted(spans):
            if start > end or not kept:
                kept += [message[end:start], HIDDEN]
            end = max(end, stop)
        return "".join(kept) + message[end:]

    def reply(self, reply: Reply) -> Reply:
        """Return a reply with no secret in any field."""
        if not self._whole:
            return reply
        changes: dict[str, Any] = {name: self._text(text) for name in _TEXTS if (text := getattr(reply, name))}
        changes["tool_calls"] = [
            call | {"id": self._text(call["id"]), "function": {k: self._text(v) for k, v in call["function"].items()}}
            for call in reply.tool_calls
        ]
        for call in changes["tool_calls"]:
            if self._text(signed := json.dumps(call.get("extra_content"))) != signed:
                del call["extra_content"]
        # Tokens spell a secret out in pieces, so none of them can be kept.
        tokens = reply.logprobs or []
        others = (other for each in tokens for other in each["top_logprobs"])
        spelled = "".join(each["token"] for each in (*tokens, *others))
        if self._text(spelled) != spelled:
            changes["logprobs"] = None
        return replace(reply, **changes)

    def _text(self, text: str) -> str:
        for secret in self._whole:
            text = text.replace(secret, HIDDEN)
        return text


def _forms(secret: str) -> list[str]:
    """Return a secret as it is, and as a URL or JSON would hold it."""
    escaped = json.dumps(secret)[1:-1]
    return list(dict.fromkeys([secret, quote(secret, safe=""), quote(secret), escaped, escaped.replace("/", r"\/")]))
