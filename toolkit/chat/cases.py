"""A conversation as a case in a store, and back."""

from typing import Any

from ..conversations.conversation import Conversation, Turn
from ..store.cases import Case

OWN_PROMPT = "prompt"  # the kind of artifact that holds a row's messages, where its case and settings don't give them


def case_of(conversation: Conversation) -> Case:
    """Return the case to store. Pauses and row numbers change no reply, so they are details."""
    turns = conversation.turns
    content = {
        "messages": conversation.messages,
        "tools": conversation.tools,
        "turns": [turn.end for turn in turns],
        "turn_tools": {str(turn.end): turn.tools for turn in turns if turn.tools is not None},
        "overrides": {str(turn.end): dict(turn.overrides) for turn in turns if turn.overrides},
        "intent_codes": {str(turn.end): turn.intent_codes for turn in turns if turn.intent_codes},
        "live": conversation.live,
    }
    details: dict[str, Any] = {"rows": [turn.row for turn in turns], "delays": [turn.delay for turn in turns]}
    details |= {"nested": conversation.nested} if conversation.nested else {}
    item = conversation.group or conversation.id
    return Case(conversation.id, item, len(turns), content, details, conversation.metadata)


def conversation_of(case: Case) -> Conversation:
    """Return the conversation that a stored case holds."""
    content = case.content
    turns = tuple(
        Turn(
            end=end,
            row=row,
            tools=content["turn_tools"].get(str(end)),
            delay=delay,
            overrides=content["overrides"].get(str(end), {}),
            intent_codes=tuple(content["intent_codes"].get(str(end), ())),
        )
        for end, row, delay in zip(content["turns"], case.details["rows"], case.details["delays"], strict=True)
    )
    group = None if case.item == case.id else case.item
    rest = case.metadata, group, content["live"], case.details.get("nested", {})
    return Conversation(case.id, content["messages"], turns, content["tools"], *rest)
