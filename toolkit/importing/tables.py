"""Replies in a table, a row each."""

import os
from collections.abc import Iterator
from typing import Any

import pandas as pd

from ..conversations.fields import Fields
from ..conversations.messages import read_content
from ..endpoints.parsing import tool_calls
from ..endpoints.reply import Reply
from ..errors import InputError
from ..files.tables import frame_records, read_rows
from ..files.values import Place, fold, plain, shown
from .outside import Outside

TEXT = ("content", "reply", "response", "output", "completion")


def table_replies(source: Any) -> list[Outside]:
    """Read a file, a DataFrame, or a list of records or of plain texts."""
    rows = [Fields({"content": value} if isinstance(value, str) else value, place) for place, value in _values(source)]
    columns = {name for row in rows for name in row.record}
    if not {fold(name) for name in columns} & {*TEXT, "toolcalls"}:
        raise InputError(f"Found no replies in the columns {shown(sorted(columns))}. Name their column 'content'.")
    return [_outside(row) for row in rows]


def read_calls(calls: list[Any], place: Place) -> list[dict[str, Any]]:
    """Return OpenAI tool calls, given whole calls, or a list of pieces for each delta of a stream."""
    try:
        if any(isinstance(each, list) for each in calls):
            return tool_calls([piece for delta in calls for piece in delta])
        whole = [call if "function" in call else {"function": call} for call in calls]
        return tool_calls([call | {"index": position} for position, call in enumerate(whole)])
    except (AttributeError, TypeError):
        raise place.error(f"the tool calls are {shown(calls)}. Make them a list of OpenAI tool calls.") from None


def _values(source: Any) -> Iterator[tuple[Place, Any]]:
    if isinstance(source, str | os.PathLike):
        yield from read_rows(source)
    elif isinstance(source, pd.DataFrame):
        yield from frame_records(source, "The DataFrame")
    elif isinstance(source, list | tuple):
        for number, value in enumerate(source, 1):
            yield (place := Place("The list", "record", number)), plain(value, place)
    else:
        raise InputError(f"Cannot import replies from {shown(source)}. Pass a path, a DataFrame or a list.")


def _outside(row: Fields) -> Outside:
    text, calls = row.take(*TEXT), read_calls(row.items("tool_calls"), row.place)
    reasoning, error = row.take("reasoning", "reasoning_content"), row.take("error")
    status = (row.label("status") or "").lower()
    if status in ("success", "succeeded", "completed", "200"):
        status = "ok"
    elif not status and error:
        status = "failed"
    elif not status:
        # A gap in a table may be an empty reply or a lost one, and a failure must never be scored.
        status = "missing" if text is None and not calls and not reasoning else "ok"
    reply = Reply(
        content=read_content(text, row.place) or "",
        tool_calls=calls,
        reasoning=read_content(reasoning, row.place) or "",
        finish_reason=row.label("finish_reason"),
        status=status,
        error=None if status == "ok" else str(error or f"No reply at {row.place.unit} {row.place.number}."),
        prompt_tokens=_count(row, "prompt_tokens"),
        cached_tokens=_count(row, "cached_tokens"),
        completion_tokens=_count(row, "completion_tokens"),
        latency=row.number("latency"),
        ttft=row.number("ttft"),
        tpot=row.number("tpot"),
        logprobs=row.items("logprobs") or None,
        model=row.label("model"),
    )
    case = row.label("case", "conversation_id", "item", "id", "question_id")
    return Outside(row.place, reply, case, _count(row, "turn"), _count(row, "sample") or 0, row.label("condition"))


def _count(row: Fields, name: str) -> int | None:
    value = row.number(name)
    if value is not None and (not isinstance(value, int) or not 0 <= value < 2**53):
        raise row.place.error(f"{name!r} is {value}. Make it a whole number, 0 or more.")
    return value
