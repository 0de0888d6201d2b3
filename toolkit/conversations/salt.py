"""The recipes that keep conversations from sharing a server's prompt cache."""

import hashlib
import re

from ..core import Message

TEXT_SALTS = ("suffix", "mlcommons", "prefix", "placebo")
_OURS = r"\[cache_salt: [0-9a-f]{16}\]"
_THEIRS = r"\[salt: [0-9a-f]{4}\]"
_OLD_MARKS = re.compile(rf"\A(?:{_OURS}|{_THEIRS})(?:\n\n|\Z)|(?:\n\n|(?<=\n\n))(?:{_OURS}|{_THEIRS})\Z")


def salt_value(salt: str, conversation_id: str, nonce: str | None) -> str:
    """Return the hex digits that set one conversation apart."""
    return _digest("placebo" if salt == "placebo" else conversation_id, nonce, 2 if salt == "mlcommons" else 8)


def salted(messages: list[Message], salt: str, conversation_id: str, nonce: str | None, sample: int) -> list[Message]:
    """Return the messages with a text salt in the system prompt, which is added if there is none.

    A salt that the prompt already has is replaced, so salting twice changes nothing.
    """
    system, rest = (messages[0], messages[1:]) if has_system_prompt(messages) else ({"role": "system"}, messages)
    prompt = _OLD_MARKS.sub("", system.get("content") or "")
    value = salt_value(salt, conversation_id, nonce)
    if salt == "mlcommons":
        parts = [f"[salt: {_digest(str(sample + 1), nonce, 2)}]", prompt, f"[salt: {value}]"]
    else:
        marker = f"[cache_salt: {value}]"
        parts = [marker, prompt] if salt == "prefix" else [prompt, marker]
    return [{**system, "content": "\n\n".join(filter(None, parts))}, *rest]


def has_system_prompt(messages: list[Message]) -> bool:
    """Return whether the messages start with a system prompt that a salt can go into."""
    return messages[0]["role"] in ("system", "developer")


def _digest(text: str, nonce: str | None, size: int) -> str:
    return hashlib.blake2b((text if nonce is None else f"{nonce}\0{text}").encode(), digest_size=size).hexdigest()
