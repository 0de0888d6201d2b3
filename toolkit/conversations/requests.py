"""Turning a conversation's turns into chat requests."""

from collections.abc import Iterable
from typing import Any

from ..endpoints.condition import Condition, dialect_of, request_settings, with_extra
from ..endpoints.reply import Reply
from ..endpoints.routes import FixedMessage
from ..errors import InputError
from .conversation import Conversation, Message, Turn
from .salt import TEXT_SALTS, salt_value, salted


class History:
    """The messages of one sample of a conversation, as one condition sends them."""

    def __init__(self, conversation: Conversation, condition: Condition, sample: int) -> None:
        self._conversation, self._condition, self._sample = conversation, condition, sample
        self._dialect = dialect_of(condition)
        self._sent: list[Message] = []
        self._read = 0  # how many of the recorded messages are dealt with

    def request(self, position: int) -> dict[str, Any]:
        """Return the request body for a turn, counted from 1. Turns must be asked for in order."""
        conversation, condition = self._conversation, self._condition
        turn = conversation.turns[position - 1]
        self._read_up_to(turn)
        body = request_settings(condition, f"{conversation.id}/{position}", self._sample, turn.overrides)
        body["messages"] = self._sent
        if condition.salt in TEXT_SALTS:
            body["messages"] = salted(self._sent, condition.salt, conversation.id, condition.nonce, self._sample)
        elif condition.salt == "native" and self._dialect.cache_control == "cache_prompt":
            body["cache_prompt"] = False
        elif condition.salt == "native":
            body["cache_salt"] = salt_value("native", conversation.id, condition.nonce)
        if tools := tools_for(conversation, turn):  # vLLM rejects an empty list
            body["tools"] = tools
        return with_extra(condition, body)

    def answer(self, turn: Turn, reply: Reply) -> None:
        """Put the model's own reply in place of the recorded one."""
        self._read_up_to(turn)
        self._add({"role": "assistant", "content": reply.content, "reasoning_content": reply.reasoning})
        recorded = self._conversation.messages
        while self._read < len(recorded) and recorded[self._read]["role"] == "assistant":
            self._read += 1

    def _read_up_to(self, turn: Turn) -> None:
        for message in self._conversation.messages[self._read : turn.end]:
            self._add(message)
        self._read = turn.end

    def _add(self, message: Message) -> None:
        message = FixedMessage(message)
        if (reasoning := message.pop("reasoning_content", None)) and self._dialect.reasoning_field != "strip":
            message[self._dialect.reasoning_field] = reasoning
        self._sent.append(message)


def tools_for(conversation: Conversation, turn: Turn) -> list[dict[str, Any]]:
    """Return the tools that a turn is sent with."""
    return conversation.tools if turn.tools is None else turn.tools


def is_live(conversation: Conversation, history: str | None) -> bool:
    """Return whether a conversation's history holds the model's own replies under a condition's `history`."""
    return history == "live" or (history is None and _lacks_answers(conversation))


def refuse_impossible_history(condition: Condition, conversations: Iterable[Conversation]) -> None:
    """Raise if a conversation cannot be sent with the kind of history that the condition asks for."""
    for conversation in conversations:
        where = f"Condition {condition.name!r} cannot replay conversation {conversation.id!r}"
        if condition.history == "recorded" and _lacks_answers(conversation):
            raise InputError(f"{where}: it has no recorded replies to put in history. Pass history='live'.")
        later = conversation.messages[conversation.turns[0].end : conversation.turns[-1].end]
        if is_live(conversation, condition.history) and any(message["role"] == "tool" for message in later):
            raise InputError(
                f"{where} with live history: its recorded tool results answer the recorded calls, not the ones that "
                "the model would make. Use history='recorded', or conversations without tool results."
            )


def _lacks_answers(conversation: Conversation) -> bool:
    earlier = conversation.turns[:-1]
    unanswered = bool(earlier) and all(conversation.messages[turn.end]["role"] == "user" for turn in earlier)
    return conversation.live or unanswered
