"""Checks of a caller's arguments, with errors that name the argument."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from .errors import InputError


def whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """Return a whole number within limits as an int, whatever its type (numpy's, for one)."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        limits = f"from {least} to {most}" if most < math.inf else f"of at least {least}"
        raise InputError(f"{name}= needs a whole number {limits}, not {value!r}.")
    return int(value)


def number(name: str, value: Any, least: float) -> float:
    """Return a finite number as a float."""
    if not isinstance(value, Real) or not least <= float(value) < math.inf:
        raise InputError(f"{name}= needs a number of at least {least}, not {value!r}.")
    return float(value)


def choice(name: str, value: Any, choices: Collection[str | None]) -> None:
    """Refuse a value that is none of the choices."""
    if not isinstance(value, str | None) or value not in choices:
        raise InputError(f"{name}={value!r} is not known. Pass one of {list(choices)}.")
