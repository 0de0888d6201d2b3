"""An episode in a store. Turn 1 is the episode's own row, with its trace; move n is the row of turn n + 1."""

import hashlib
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..endpoints.reply import Reply
from .artifacts import save_artifact
from .database import opened, transaction
from .writer import JobKey, Writer

TRACE, REQUEST = "trace", "request"
_OF_JOB = "(condition, case_id, sample) = (?, ?, ?)"


def paid_reply(writer: Writer, job: JobKey, move: int, request: Mapping[str, Any]) -> Reply | None:
    """Return the reply that an earlier try at this episode got to the very same request, if there is one."""
    query = f"SELECT value FROM artifacts WHERE kind = ? AND {_OF_JOB} AND turn = ?"
    row = writer.connection.execute(query, (REQUEST, *job, move + 1)).fetchone()
    return writer.reply(job, move + 1) if row and _unpacked(row[0]) == _digest(request) else None


def save_move(writer: Writer, job: JobKey, move: int, reply: Reply, request: Mapping[str, Any] | None = None) -> None:
    """Store a move at once. Any that an earlier try made from here on belong to another course of the episode."""
    with transaction(writer.connection):
        drop_moves(writer, job, move - 1)
        writer.save(job, move + 1, reply)
        if request is not None and reply.status == "ok":
            save_artifact(writer.connection, REQUEST, (*job, move + 1), _digest(request))


def drop_moves(writer: Writer, job: JobKey, keep: int) -> None:
    """Remove all but an episode's first moves."""
    writer.connection.execute(f"DELETE FROM replies WHERE {_OF_JOB} AND turn > ?", (*job, keep + 1))
    writer.connection.execute(
        f"DELETE FROM artifacts WHERE kind = ? AND {_OF_JOB} AND turn > ?", (REQUEST, *job, keep + 1)
    )


def find_traces(path: Path, condition: str, name: str, sample: int) -> dict[str, Any]:
    """Return the traces of the cases with this id or item, by id."""
    query = (
        "SELECT case_id, value FROM artifacts WHERE (kind, condition, sample) = (?1, ?2, ?3) "
        "AND case_id IN (SELECT id FROM cases WHERE ?4 IN (id, item))"
    )
    with opened(path) as connection:
        return {case: _unpacked(value) for case, value in connection.execute(query, (TRACE, condition, sample, name))}


def best_scored(writer: Writer, count: int) -> list[Any]:
    """Return the traces of a few finished episodes. High rewards come first: they show most of the rules."""
    query = (
        "SELECT value FROM artifacts JOIN replies USING (condition, case_id, sample, turn) "
        "WHERE kind = ? AND status = 'ok' ORDER BY case_id LIMIT 100"
    )
    traces = [_unpacked(value) for (value,) in writer.connection.execute(query, (TRACE,))]
    return sorted(traces, key=lambda trace: -trace["reward"])[:count]


def _digest(request: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()


def _unpacked(value: bytes) -> Any:
    return json.loads(zlib.decompress(value))
