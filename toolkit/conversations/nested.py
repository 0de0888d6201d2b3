"""Reading the formats with a record per conversation: OpenAI messages, tau-bench, ShareGPT and MT-Bench."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..core import Message
from ..files.fields import Fields
from ..files.values import shown
from .conversation import Conversation, Turn
from .messages import Transcript, read_content, read_delay, read_intent_codes, read_role, read_tools

MESSAGE_LISTS = ("messages", "traj", "conversations", "conversation")


def read_chat(record: Fields, position: int) -> Conversation:
    """Return the conversation of a record that lists its messages."""
    name = _own_id(record) or str(position)
    recorded = record.items(*MESSAGE_LISTS, "turns")
    system = read_content(record.take("system", "system_prompt"), record.place.at("'system'"))
    messages, turns = _planned(
        (Fields(each, record.place.at(f"message {number}")) for number, each in enumerate(recorded, 1)), system
    )
    if not turns:
        raise record.place.error(f"conversation {shown(name)} has no user message to answer. Add one, or remove it.")
    tools = read_tools(record)
    return Conversation(name, messages, turns, tools, record.metadata())


def _own_id(record: Fields) -> str | None:
    own = record.label("conversation_id", "id")
    parts = record.metadata() if own is None and record.peek("traj") is not None else {}
    if parts and record.peek("task_id") is not None and record.peek("trial") is not None:
        copy = Fields(parts, record.place)  # Both stay in the record, as metadata.
        return f"{copy.label('task_id')}-{copy.label('trial')}"
    return own


def _planned(recorded: Iterable[Fields], system: str | None) -> tuple[list[Message], tuple[Turn, ...]]:
    transcript, turns = Transcript(), []
    messages = transcript.messages
    row, previous, delay = 0, None, 0.0
    for fields in recorded:
        role = read_role(fields)
        if system and not messages:
            if role != "system":
                messages.append({"role": "system", "content": system})
            elif read_content(fields.peek("content", "value"), fields.place) != system:
                raise fields.place.error("this system message differs from the record's 'system' field. Keep one.")
        end = len(messages)
        transcript.add(role, fields)
        if role == "system" or len(messages) == end:
            continue
        if role in ("user", "tool"):
            delay = max(delay, read_delay(fields))
        elif previous in ("user", "tool"):
            turns.append(Turn(end, row, delay=delay, intent_codes=read_intent_codes(fields)))
            delay = 0.0
        row += not role == previous == "tool"  # Parallel results share a row.
        previous = role
    if previous in ("user", "tool"):
        turns.append(Turn(len(messages), row, delay=delay))
    return messages, tuple(turns)


def read_question(record: Fields, position: int, answers: Mapping[str, list[Any]]) -> Conversation:
    """Return an MT-Bench question. A turn's reference, where it has one, follows it as the assistant's message."""
    place = record.place
    name = record.label("question_id", "conversation_id", "id") or str(position)
    questions, own = record.items("turns"), record.take("reference")
    references = answers.get(name) or (own if isinstance(own, list) else [own])
    if not questions:
        raise place.error(f"question {shown(name)} has no 'turns'. Add the user's messages, or remove it.")
    if len(references) > len(questions):
        raise place.error(f"question {shown(name)} has more references than turns. Give at most one for each turn.")
    transcript, turns = Transcript(), []
    transcript.add("system", Fields({"content": record.take("system", "system_prompt")}, place))
    for index, question in enumerate(questions):
        transcript.add("user", Fields({"content": question}, place.at(f"turn {index + 1}")))
        turns.append(Turn(len(transcript.messages), 2 * index + 1))
        if index < len(references) and (reference := read_content(references[index], place.at("'reference'"))):
            transcript.messages.append({"role": "assistant", "content": reference})
    tools = read_tools(record)
    return Conversation(name, transcript.messages, tuple(turns), tools, record.metadata(), live=len(turns) > 1)


def read_answers(records: Iterable[Fields]) -> dict[str, list[Any]]:
    """Return the answers to each question's turns, from one of MT-Bench's answer files."""
    answers = {}
    for record in records:
        name, choices = record.label("question_id"), record.items("choices")
        if name is None or not choices:
            raise record.place.error("expected 'question_id' and 'choices'. Give references= an MT-Bench answer file.")
        if name in answers:
            raise record.place.error(f"question {shown(name)} is answered twice. Keep one answer.")
        answers[name] = Fields(choices[0], record.place.at("choice 1")).items("turns")
    return answers
