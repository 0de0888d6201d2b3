"""One check's result for one condition."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

Outcome = Literal["ok", "warning", "unknown"]
Result = tuple[Outcome, str]


class Finding(NamedTuple):
    """What can't be known is `unknown`, never `ok`."""

    check: str
    condition: str
    outcome: Outcome
    detail: str


def worst(results: Sequence[Result]) -> Result:
    """Return the gravest outcome, with the details of all results that have it."""
    outcome, _ = min(results, key=lambda result: ("warning", "unknown", "ok").index(result[0]))
    return outcome, " ".join(detail for each, detail in results if each == outcome)


def some(names: Iterable[object], most: int = 3) -> str:
    """Return the first few of some ids, and how many more there are."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return ", ".join(map(repr, distinct[:most])) + more
