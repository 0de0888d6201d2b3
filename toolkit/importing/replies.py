"""Importing the replies of an earlier or outside run."""

import hashlib
import os
from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import Any

from ..arguments import choice
from ..conversations.load import load_conversations
from ..conversations.stored import case_of
from ..errors import InputError
from ..files.tables import read_rows
from ..runs.replayed import ReplayRun
from ..store.database import transaction
from ..store.writer import launch, store_path
from .events import event_replies
from .joining import NUMBERINGS, join
from .outside import Outside
from .tables import table_replies


def import_replies(
    source: Any,
    conversations: Any,
    *,
    name: str | None = None,
    store: str | os.PathLike[str] | None = None,
    partial: bool = False,
    turns: str | None = None,
) -> ReplayRun:
    """Add replies that were made elsewhere to a store, as arms that can be scored and compared like any other.

    Args:
        source: An MLCommons report folder or its `events.jsonl`; or a table (a file, a DataFrame or a list) with
            `content` or `tool_calls`, and if possible `item` and `turn`. Other columns of `run.frame()` are kept.
        conversations: The conversations that were run.
        name: The arm's name. A table with a `condition` column names its own arms.
        store: A new store, or one that holds the same conversations.
        partial: Count turns that have no reply as failures, in place of refusing the source.
        turns: What a table's `turn` counts: "requests" from 1, "requests from 0", or the flat format's "rows" or
            "assistant rows". A complete table shows that by itself.
    """
    choice("turns", turns, (None, *NUMBERINGS))
    conversations = load_conversations(conversations)
    arms: dict[str | None, list[Outside]] = defaultdict(list)
    for outside in _read(source, {conversation.id for conversation in conversations}):
        arms[outside.condition].append(outside)
    if (name is not None and len(arms) > 1) or (name is None and None in arms):
        raise InputError("Name the imported arm with name=, or each row's arm in a 'condition' column, but not both.")
    joined = {str(name or arm): join(replies, conversations, partial, turns) for arm, replies in arms.items()}
    path = store_path(store)
    with launch(path, ReplayRun.workload) as writer, transaction(writer.connection):
        writer.add_cases(map(case_of, conversations))
        writer.begin({"imported": list(joined)})
        for arm, replies in joined.items():
            # The hash makes importing the same replies again harmless, and other replies under this name an error.
            writer.add_condition(arm, {"imported": hashlib.sha256(repr(replies).encode()).hexdigest()[:16]})
            writer.plan({(arm, case, sample) for case, _, sample in replies})
            for (case, turn, sample), reply in replies.items():
                writer.save((arm, case, sample), turn, reply)
    return ReplayRun(path)


def _read(source: Any, ids: set[str]) -> list[Outside]:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.is_dir():
            return event_replies(path / "events.jsonl")
        if any(isinstance(row, dict) and "event_type" in row for _, row in islice(read_rows(path), 1)):
            return event_replies(path)
    return table_replies(source, ids)
