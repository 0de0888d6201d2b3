"""What judges keep in a store: every call that was paid for, and each judge's latest rollouts."""

import json
import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from ..endpoints.reply import Reply
from .database import transaction

CallKey = tuple[str, str, int, int, str]  # condition, case, sample, turn, and the hash of the request
_CALL = "SELECT reply FROM judge_calls WHERE (condition, case_id, sample, turn, request) = (?, ?, ?, ?, ?)"


def save_call(connection: sqlite3.Connection, key: CallKey, reply: Reply) -> None:
    """Keep a judge's raw reply, or its failure."""
    row = (*key, json.dumps(asdict(reply), separators=(",", ":")))
    connection.execute("INSERT OR REPLACE INTO judge_calls VALUES (?, ?, ?, ?, ?, ?)", row)


def read_call(connection: sqlite3.Connection, key: CallKey) -> Reply | None:
    """Return what came of a request, or None if it was never sent."""
    rows = connection.execute(_CALL, key).fetchall()
    return Reply(**json.loads(rows[0][0])) if rows else None


def begin_judging(connection: sqlite3.Connection, name: str, record: Mapping[str, Any]) -> None:
    """Make this the judging that goes by its name. The calls of an earlier one are kept."""
    with transaction(connection):
        connection.execute("DELETE FROM rollouts WHERE judging = ?", (name,))
        upsert = "INSERT INTO judgings VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET record = ?2"
        connection.execute(upsert, (name, json.dumps(record)))


def save_rollouts(connection: sqlite3.Connection, name: str, rollouts: Iterable[tuple[int, Mapping[str, Any]]]) -> None:
    """Add finished rollouts, each with the position of what it judged."""
    rows = [(name, unit, json.dumps(record)) for unit, record in rollouts]
    with transaction(connection):
        connection.executemany("INSERT INTO rollouts VALUES (?, ?, ?)", rows)


def read_judgings(connection: sqlite3.Connection) -> dict[str, dict[str, Any]]:
    """Return each judging's record, by name."""
    return {name: json.loads(record) for name, record in connection.execute("SELECT * FROM judgings ORDER BY rowid")}


def read_rollouts(connection: sqlite3.Connection, name: str) -> list[tuple[int, dict[str, Any]]]:
    """Return what `save_rollouts` was given."""
    rows = connection.execute("SELECT unit, record FROM rollouts WHERE judging = ?", (name,))
    return [(unit, json.loads(record)) for unit, record in rows]
