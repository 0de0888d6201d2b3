"""Several candidates, metrics or slices, compared as one family."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import pandas as pd

from ..arguments import Bounds, listing
from ..errors import InputError
from ..inference.bootstrap import Bootstrap
from ..inference.detection import holm
from ..scores.annotations import select
from ..scores.table import checked, factorize, names, of_conditions
from ..scores.turns import Policy, TooFewItems, line_up
from .comparisons import Comparisons
from .options import Options, Weight, checked_margin
from .paired import contrast

T = TypeVar("T")
MOST_SLICES = 500


def compare_many(
    scores: pd.DataFrame,
    baseline: str,
    candidates: Sequence[str] | None = None,
    *,
    metrics: Sequence[str] | None = None,
    by: str | None = None,
    margin: float | Mapping[str, float] | None = None,
    bounds: Bounds | Mapping[str, Bounds] | None = None,
    higher_is_better: bool | Mapping[str, bool] | None = None,
    confidence: float = 0.95,
    weight: Weight = "item",
    failures: Policy = "drop",
    looks: Sequence[int] | str | None = None,
    bootstrap: Bootstrap = "percentile",
    resamples: int = 10_000,
    seed: int = 0,
) -> Comparisons:
    """Compare each candidate with the baseline on each metric and slice, with Holm's correction over them all.

    By default every other condition is a candidate and every metric is used. `by` names a column to slice on, such
    as "turn". `margin`, `bounds` and `higher_is_better` take one value, or a dict by metric. The rest is as in
    `compare`. A comparison with fewer than two usable items is left out, and named in the result's `skipped`.
    """
    options = Options(confidence, weight, failures, bootstrap, resamples, seed)
    if by is not None and (not isinstance(by, str) or by in ("condition", "score", "status")):
        raise InputError(f"Cannot slice by={by!r}. Name one column that describes the items or turns, such as 'turn'.")
    frame, baseline = checked(scores, keep=[by] if by else []), str(baseline)
    others = [name for name in names(frame, "condition") if name != baseline]
    chosen = _listed("candidates", others if candidates is None else candidates)
    known = names(of_conditions(frame, [baseline, *chosen]), "metric")
    for name, setting in (("margin", margin), ("bounds", bounds), ("higher_is_better", higher_is_better)):
        if isinstance(setting, Mapping) and (unknown := set(setting) - set(names(frame, "metric"))):
            raise InputError(f"{name}= names {listing(sorted(map(str, unknown)))}. The metrics are {listing(known)}.")
    results, skipped = [], []
    for metric in _listed("metrics", metrics) if metrics is not None else known or [None]:
        limit = checked_margin(_for(metric, margin))
        for arms in ((baseline, candidate) for candidate in chosen):
            if metrics is None and metric and metric not in names(of_conditions(frame, arms), "metric"):
                continue
            # The range and the look come from the whole table, since a slice would misjudge both.
            rows, scale, design = select(
                frame, arms, metric, _for(metric, bounds), _for(metric, higher_is_better), looks
            )
            for label, part in _slices(rows, by):
                try:
                    turns = line_up(part, arms, scale, failures)
                except TooFewItems as error:
                    place = [arms[1], metric, label and f"{label[0]} {label[1]}"]
                    skipped.append(f"{', '.join(filter(None, place))}: {error}")
                else:
                    results.append(replace(contrast(turns, arms, scale, design, limit, options), slice=label))
    if not results:
        raise TooFewItems(f"Nothing can be compared. {skipped[0]}")
    corrected = zip(results, holm([result.p_value for result in results]), strict=True)
    return Comparisons(tuple(result._corrected(p, len(results)) for result, p in corrected), tuple(skipped))


def _listed(argument: str, values: Iterable[object]) -> list[str]:
    listed = [values] if isinstance(values, str) else list(dict.fromkeys(map(str, values)))
    if not listed:
        raise InputError(f"There are no {argument} to compare. The scores need a baseline and another condition.")
    return listed


def _for(metric: str | None, setting: T | Mapping[str, T]) -> T | None:
    return setting.get(metric or "") if isinstance(setting, Mapping) else setting


def _slices(rows: pd.DataFrame, by: str | None) -> Iterator[tuple[tuple[str, Any] | None, pd.DataFrame]]:
    """Yield the rows for each value of a column: numbers or categories in order, then text, then empty cells."""
    if not by:
        yield None, rows
        return
    codes, values = factorize(rows[by])
    if len(values) > MOST_SLICES:
        raise InputError(
            f"by={by!r} makes {len(values):,} slices, and the limit is {MOST_SLICES}. Group its values with pandas.cut."
        )
    labels = [_label(value) for value in values.tolist()]
    order = sorted(range(len(labels)), key=lambda i: (labels[i] == "(empty)", isinstance(labels[i], str), labels[i]))
    for code in values.argsort() if isinstance(values, pd.CategoricalIndex) else order:
        yield (by, labels[code]), rows.loc[codes == code]


def _label(value: Any) -> bool | int | float | str:
    if pd.isna(value) is True:
        return "(empty)"
    if isinstance(value, float) and abs(value) < 1e15:
        return int(value) if value.is_integer() else value
    return value if isinstance(value, int) else str(value)
