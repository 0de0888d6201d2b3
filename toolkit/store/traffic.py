"""What earlier launches leave to the next: where each conversation was, and the tokens that were spent."""

import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from .database import edited
from .writer import JobKey

OUT_OF_BUDGET = "stopped by its token budget"

# A launch notes its own count, which includes estimates. If it was killed first, its replies tell.
# An episode's first row only sums up its moves.
_SPENT = """
    SELECT total(max(coalesce(json_extract(record, '$.tokens.spent'), 0), coalesce(counted, 0))) FROM launches
    LEFT JOIN (
        SELECT launch, total(prompt_tokens) + total(completion_tokens) AS counted FROM replies
        WHERE turn > (SELECT value = '"play"' FROM meta WHERE key = 'workload') GROUP BY launch
    ) ON launch = id
"""


def tokens_spent(connection: sqlite3.Connection) -> int:
    """Return the prompt and output tokens of all launches."""
    return int(connection.execute(_SPENT).fetchone()[0])


def last_replicas(connection: sqlite3.Connection) -> Iterator[tuple[JobKey, str, tuple[str, ...]]]:
    """Yield each job that has a reply, the URL that gave its last, and the replicas that its arm then had."""
    offered = {
        (launch, arm["name"]): (url,) if isinstance(url := arm["endpoint"]["url"], str) else tuple(url)
        for launch, record in connection.execute("SELECT id, record FROM launches")
        for arm in json.loads(record).get("conditions", [])
        if arm.get("endpoint")
    }
    query = (
        "SELECT condition, case_id, sample, url, launch, max(turn) FROM replies "
        "WHERE status = 'ok' AND url IS NOT NULL GROUP BY condition, case_id, sample"
    )
    for condition, case, sample, url, launch, _ in connection.execute(query):
        yield (condition, case, sample), url, offered.get((launch, condition), ())


def note_budget_stop(path: Path, launch: int) -> None:
    """Record why a launch ended."""
    with edited(path) as connection:
        connection.execute("UPDATE launches SET outcome = ? WHERE id = ?", (OUT_OF_BUDGET, launch))


def note_raised_budget(connection: sqlite3.Connection, budget: int | None) -> None:
    """Before a launch begins: paying for more after seeing the scores is an unplanned look, as adding items is."""
    query = "SELECT id, outcome, json_extract(record, '$.token_budget') FROM launches ORDER BY id DESC"
    launch, outcome, before = connection.execute(query).fetchone() or (0, None, 0)
    if outcome == OUT_OF_BUDGET and (budget is None or budget > before):
        # A look counts as unplanned once its number of items is not the run's, which a negative one never is.
        planned = "SELECT count(DISTINCT item) FROM cases WHERE id IN (SELECT case_id FROM jobs)"
        connection.execute(f"UPDATE looks SET items = ? WHERE items = ({planned})", (-launch,))
