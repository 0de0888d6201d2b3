"""What a score table says about its metric and about the design of its run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..arguments import Bounds, listing, score_range
from ..errors import InputError
from ..inference.looks import Design, parse_looks
from .table import UNFINISHED, distinct, factorize, names, of_conditions, of_metric, only_metric, outcomes, where

TRUTH = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


@dataclass(frozen=True)
class Scale:
    """How to read a metric. `bounds` is None when its range is unknown."""

    metric: str | None
    unit: str | None
    bounds: Bounds | None
    higher_is_better: bool


def select(
    frame: pd.DataFrame,
    conditions: Sequence[str],
    metric: str | None,
    bounds: Bounds | None,
    higher_is_better: bool | None,
    looks: Sequence[int] | str | None,
) -> tuple[pd.DataFrame, Scale, Design]:
    """Return the conditions' rows for one metric, with the metric's scale and the design of the run."""
    arms = of_conditions(frame, conditions)
    metric = only_metric(arms, metric)
    rows = of_metric(arms, metric)
    unit = _single(names(rows, "unit"), "unit")
    if bounds is None and (stated := _single(names(rows, "bounds"), "bounds")):
        bounds = _read_bounds(stated)
    if bounds is not None:
        bounds = _enforce(rows, score_range(bounds))
    elif unit is None:
        # Any condition's score outside [0, 1] shows that the metric has another range.
        score, _ = outcomes(rows if arms is frame else of_metric(frame, metric))
        bounds = None if ((score < 0) | (score > 1)).any() else (0.0, 1.0)
    return rows, Scale(metric, unit, bounds, _direction(rows, higher_is_better)), _design(arms, rows, looks)


def _read_bounds(text: str) -> Bounds:
    try:
        return score_range([float(end) for end in text.split(" to ")])
    except ValueError:
        raise InputError(
            f"The column 'bounds' holds {listing([text])}. Write a range as '1 to 5', or drop it."
        ) from None


def _single(values: Sequence[str], column: str) -> str | None:
    if len(values := sorted(set(values))) > 1:
        raise InputError(f"The column {column!r} holds {listing(values)} for one metric. Give it one value.")
    return values[0] if values else None


def _enforce(rows: pd.DataFrame, bounds: Bounds) -> Bounds:
    score, _ = outcomes(rows)
    slack = 1e-12 * (bounds[1] - bounds[0])
    if (outside := (score < bounds[0] - slack) | (score > bounds[1] + slack)).any():
        row = int(outside.argmax())
        raise InputError(
            f"The score {score[row]:g} ({where(rows, row)}) is outside the range {bounds[0]:g} to {bounds[1]:g}. "
            "Correct the score, or pass the metric's real range as bounds=."
        )
    return bounds


def _direction(rows: pd.DataFrame, given: bool | None) -> bool:
    words = names(rows, "higher_is_better") if given is None else [str(given)]
    if unknown := [word for word in words if word.strip().lower() not in TRUTH]:
        raise InputError(f"higher_is_better is {listing(unknown)}. Make it True or False.")
    return _single([str(TRUTH[word.strip().lower()]) for word in words], "higher_is_better") != "False"


def _design(arms: pd.DataFrame, rows: pd.DataFrame, looks: Sequence[int] | str | None) -> Design:
    """Stopping early affects every metric of a run, so the other metrics' rows count too."""
    if looks is None:
        plans = {parse_looks(plan) for plan in distinct(rows, "planned_looks") or distinct(arms, "planned_looks")}
        looks = _single(["/".join(map(str, plan)) for plan in plans], "planned_looks") or ()
    planned = parse_looks(looks)
    counts = pd.to_numeric(pd.Series(names(arms, "unplanned_looks"), dtype=object), errors="coerce")
    if counts.isna().any():
        raise InputError(f"The column 'unplanned_looks' holds {listing(names(arms, 'unplanned_looks'))}. Use counts.")
    return Design(planned, _items_reached(arms) if planned else 0, extended=bool((counts > 0).any()))


def _items_reached(arms: pd.DataFrame) -> int:
    """Count the items, failed and unscorable ones included, but not those that the run has yet to start."""
    item, labels = factorize(arms["item"])
    _, status = outcomes(arms)
    waiting = np.asarray(status.isin(UNFINISHED))
    tried = ~waiting & np.asarray(status != "unscorable")
    return len(labels) - len(np.setdiff1d(item[waiting], item[tried]))
