"""Checks on the arguments that several analyses share."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

from .errors import InputError

Bounds = tuple[float, float]


def listing(values: Iterable[object], limit: int = 8) -> str:
    """Quote the first few values for a message."""
    quoted = [repr(str(value)[:80]) for value in values]
    rest = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def number(name: str, value: Any, above: float = -math.inf, below: float = math.inf) -> float:
    """Return a finite number that lies strictly between the limits."""
    if isinstance(value, bool) or not isinstance(value, Real) or not above < float(value) < below:
        limits = [f" {word} {limit:g}" for word, limit in (("above", above), ("below", below)) if math.isfinite(limit)]
        raise InputError(f"{name}={value!r} cannot be used. Pass a finite number{' and'.join(limits)}.")
    return float(value)


def whole(name: str, value: Any, least: int, most: int = 10**12) -> int:
    """Return a whole number within the limits."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name}={value!r} cannot be used. Pass a whole number from {least:,} to {most:,}.")
    return int(value)


def choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name}={value!r} cannot be used. Pass one of {listing(choices)}.")


def error_rate(confidence: Any) -> float:
    """Return one minus a confidence level."""
    return round(1 - number("confidence", confidence, above=0.5, below=1), 15)


def score_range(bounds: Any) -> Bounds:
    try:
        lowest, highest = bounds
        return number("bounds", lowest), number("bounds", highest, above=lowest)
    except (TypeError, ValueError):
        raise InputError(
            f"bounds={bounds!r} cannot be used. Pass the lowest and the highest possible score, such as (1, 5)."
        ) from None


def written_bounds(bounds: Bounds) -> str:
    """Return a range as the column `bounds` holds it. It is text, so that it survives any file format."""
    return " to ".join(repr(float(end)).removesuffix(".0") for end in score_range(bounds))
