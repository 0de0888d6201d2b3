"""What a workload keeps beside a row's reply, such as a grade or an episode's trace."""

import json
import sqlite3
import zlib
from pathlib import Path
from typing import Any

from .database import opened

RowKey = tuple[str, str, int, int]  # condition, case, sample, turn


def save_artifact(connection: sqlite3.Connection, kind: str, row: RowKey, value: Any) -> None:
    """Keep a JSON value for a row, in place of any earlier one of its kind."""
    packed = zlib.compress(json.dumps(value).encode(), 1)
    connection.execute("INSERT OR REPLACE INTO artifacts VALUES (?, ?, ?, ?, ?, ?)", (kind, *row, packed))


def read_artifacts(path: Path, kind: str) -> dict[RowKey, Any]:
    """Return every row's value of one kind."""
    query = "SELECT condition, case_id, sample, turn, value FROM artifacts WHERE kind = ?"
    with opened(path) as connection:
        return {tuple(key): json.loads(zlib.decompress(value)) for *key, value in connection.execute(query, (kind,))}
