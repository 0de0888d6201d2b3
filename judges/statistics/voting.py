"""Votes: who wins, and when the rest of the rollouts can no longer change that."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

TIE = "tie"


def leaders(values: Sequence[Any]) -> list[Any]:
    """Return the commonest values. More than one is a tie."""
    counts = Counter(values)
    most = max(counts.values(), default=0)
    return [value for value, count in counts.items() if count == most]


def winner(values: Sequence[Any], numeric: bool) -> Any:
    """Return the median of numbers, the commonest choice or `TIE`, and None if nobody voted."""
    if not values:
        return None
    if numeric:
        return statistics.median(values)
    first, *others = leaders(values)
    return TIE if others else first


def votes_needed(values: Sequence[Any], remaining: int, numeric: bool) -> int:
    """Return the fewest further votes that could decide the outcome: 0 if the remaining ones cannot change it."""
    if numeric:
        for more in range(remaining):
            filled = [*values, *[statistics.median_low(values or [0])] * more]
            low, high = (statistics.median(filled + [end] * (remaining - more)) for end in (-math.inf, math.inf))
            if low == high:
                return more
        return remaining
    first, second, *_ = [*sorted(Counter(values).values(), reverse=True), 0, 0]
    return min(max((remaining - (first - second)) // 2 + 1, 0), remaining)
