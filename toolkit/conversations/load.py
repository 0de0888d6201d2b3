"""Loading conversations from a file or from memory, whatever their format."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from ..core import InputError
from ..files.fields import Fields
from ..files.records import unwrapped
from ..files.tables import frame_records, read_rows
from ..files.text import FilePath
from ..files.values import Place, as_int, fold, plain, shown
from .conversation import Conversation
from .dataset import Conversations
from .flat import read_flat
from .nested import MESSAGE_LISTS, read_answers, read_chat, read_question

Source = FilePath | pd.DataFrame | Iterable[Any]


def load_conversations(path: Source, *, group_by: str | None = None, references: Source | None = None) -> Conversations:
    """Load conversations in MLCommons flat, OpenAI messages, tau-bench, ShareGPT or MT-Bench format.

    `path` is a file, a DataFrame, or a list of records, of message lists or of conversations. The format is told by
    the content. `group_by` names a field whose value several conversations share, such as the task of which they
    are trials: each group then counts as one item of evidence. `references` is an MT-Bench answer file.
    """
    if not isinstance(group_by, str | None):
        raise InputError(f"Cannot group by {shown(group_by)}. Pass the name of one field as group_by=.")
    if isinstance(path, Conversations) and references is None:
        loaded = path
    else:
        answers = {} if references is None else read_answers(_records(references))
        loaded = Conversations(_conversations(path, answers))
    return loaded if group_by is None else Conversations(_grouped(each, group_by) for each in loaded)


def _values(source: Source) -> Iterator[tuple[Place, Any]]:
    if isinstance(source, str | os.PathLike):
        yield from read_rows(source)
    elif isinstance(source, pd.DataFrame):
        yield from frame_records(source, "The DataFrame")
    elif isinstance(source, Iterable | Conversation) and not isinstance(source, bytes):
        for number, value in enumerate([source] if isinstance(source, Mapping | Conversation) else source, 1):
            place = Place("The list", "record", number)
            yield place, value if isinstance(value, Conversation) else plain(value, place)
    else:
        raise InputError(f"Cannot load conversations from {shown(source)}. Pass a file's path, a DataFrame or a list.")


def _records(source: Source) -> Iterator[Fields]:
    return (Fields(value, place) for place, value in _values(source))


def _entries(source: Source) -> list[tuple[Place, Fields | Conversation]]:
    values = list(_values(source))
    if len(values) == 1 and isinstance(values[0][1], dict):
        place, only = values[0]
        inner = unwrapped(only)
        if inner and _format(Fields(only, place)) not in ("flat", "answers") and _is_content(Fields(inner[0], place)):
            values = [(Place(place.source, "record", number), each) for number, each in enumerate(inner, 1)]
    entries: list[tuple[Place, Fields | Conversation]] = []
    for place, value in values:
        if not isinstance(value, Conversation):
            value = Fields({"messages": value} if isinstance(value, list) else value, place)
        if isinstance(value, Conversation) or fold(str(value.peek("_type"))) != "datasetmetadata":
            entries.append((place, value))
    if not entries:
        name = source if isinstance(source, str | os.PathLike) else "The data"
        raise InputError(f"{name} holds no conversations. Check that it is the one you meant.")
    return entries


def _is_content(record: Fields) -> bool:
    """Tell a wrapper's records from the messages of a single conversation."""
    kind = _format(record)
    return record.peek("conversation_id") is not None if kind == "flat" else kind in ("chat", "question")


def _format(record: Fields) -> str | None:
    # A count such as "turns": 4, or "messages": 12, may be a mere extra field.
    turns = record.peek("turns")
    if record.peek("role", "from") is not None and not isinstance(record.peek(*MESSAGE_LISTS), list):
        return "flat"
    if isinstance(record.peek(*MESSAGE_LISTS), list | str):
        return "chat"
    if isinstance(turns, list | str):
        return "chat" if isinstance(turns, list) and turns and isinstance(turns[0], dict) else "question"
    if record.peek("question_id") is not None and record.peek("choices") is not None:
        return "answers"
    return "flat" if record.peek("conversation_id") is not None and record.peek("turn") is not None else None


def _conversations(source: Source, answers: dict[str, list[Any]]) -> list[Conversation]:
    entries = _entries(source)
    records = [entry for _, entry in entries if isinstance(entry, Fields)]
    if answers and (not records or _format(records[0]) != "question"):
        raise InputError("references= is for MT-Bench questions. Other formats hold their references themselves.")
    if len(records) == len(entries) and _format(records[0]) == "flat":
        if all(row.peek("conversation_id") is None for row in records):
            return _lone_conversation(records)
        return read_flat(records)
    places: dict[str, Place] = {}
    loaded = []
    for position, (place, entry) in enumerate(entries, 1):
        conversation = entry if isinstance(entry, Conversation) else _conversation(entry, position, answers)
        first = places.setdefault(conversation.id, place)
        if first is not place:
            raise place.error(
                f"the id {shown(conversation.id)} is already used on {first.unit} {first.number}. "
                "Give each conversation its own id, or remove the duplicate."
            )
        loaded.append(conversation)
    if answers and not answers.keys() & places.keys():
        raise InputError(f"No question has any of the references' ids, {shown(list(answers))}. Check both files.")
    return loaded


def _lone_conversation(rows: list[Fields]) -> list[Conversation]:
    """Read a bare list of messages as one conversation, unless it looks like many that have lost their ids."""
    for row in rows:
        if any(fold(name).endswith(("id", "turn")) and fold(name) != "toolcallid" for name in row.metadata()):
            raise row.place.error("the rows have no 'conversation_id'. Add it, or rename the field that holds it.")
    return [read_chat(Fields({"messages": [row.record for row in rows]}, rows[0].place), 1)]


def _conversation(record: Fields, position: int, answers: dict[str, list[Any]]) -> Conversation:
    match _format(record):
        case "chat":
            return read_chat(record, position)
        case "question":
            return read_question(record, position, answers)
        case "answers":
            raise record.place.error(
                "these are MT-Bench answers, with no questions to send. Load them beside their questions: "
                f"load_conversations('question.jsonl', references={record.place.source!r})."
            )
        case "flat":
            raise record.place.error("this is a single message, among whole conversations. Keep to one format.")
    raise record.place.error(
        f"found no conversation in the fields {shown(list(record.record))}. Expected 'messages' (OpenAI), 'traj' "
        "(tau-bench), 'conversations' (ShareGPT), 'turns' (MT-Bench), or 'conversation_id' and 'role' (MLCommons)."
    )


def _grouped(conversation: Conversation, field: str) -> Conversation:
    values = {fold(name): value for name, value in conversation.metadata.items()}
    group = str(as_int(values.get(fold(field), ""))).strip()
    if not group:
        raise InputError(
            f"Conversation {shown(conversation.id)} has no field {field!r} to group by. "
            f"Add it, or pass one of {shown(list(conversation.metadata))} as group_by=."
        )
    return replace(conversation, group=group)
