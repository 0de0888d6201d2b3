"""One arm's mean, and its test against a threshold."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from ..arguments import Bounds, number
from ..comparing.markup import Details, card_html, card_text, counted, decimal, one_line, p_text, percent
from ..comparing.options import Options, Weight
from ..comparing.paired import observed_reach, weigh
from ..comparing.wording import NO_VERDICT, NOT_DONE, UNPLANNED, missing_clause
from ..errors import InputError
from ..inference.detection import inverted_test
from ..inference.intervals import Interval, guarded_interval, weighted_mean, wilson_interval
from ..scores.annotations import Scale, select
from ..scores.table import UNFINISHED, Floats, checked
from ..scores.turns import Policy, Turns, describe_failures, line_up

Gate = Literal["pass", "fail", "inconclusive"]
NO_RANGE = "The metric's range is unknown, so the interval allows only for items like those seen. Pass bounds=."


@dataclass(frozen=True, repr=False, kw_only=True)
class Estimate:
    """One arm's mean score. With a threshold, `verdict` says on which side of it the whole interval lies.

    `p_value` is two-sided: the error rate at which the interval would just reach the threshold.
    """

    condition: str
    metric: str | None
    unit: str | None
    mean: float
    low: float
    high: float
    confidence: float
    items: int
    threshold: float | None
    higher_is_better: bool
    verdict: Gate | None
    p_value: float | None
    failures: dict[str, int]
    failure_policy: Policy
    missing_bounds: Interval | None
    missing_could_overturn: bool
    unplanned_look: bool
    warnings: tuple[str, ...]

    @property
    def unfinished(self) -> bool:
        return any(kind in UNFINISHED for kind in self.failures)

    @property
    def passed(self) -> bool:
        """Whether to open a release gate: a finished run passed, whatever its missing scores may be."""
        return self.verdict == "pass" and not self.missing_could_overturn

    @property
    def summary(self) -> str:
        """The result in one sentence."""
        text = (
            f'"{self.condition}" scores {self._amount(self.mean)}{f" on {self.metric}" if self.metric else ""} '
            f"({percent(self.confidence)} interval {self._span(self.low, self.high)}, {counted(self.items, 'item')})"
        )
        if self.unfinished:
            return one_line(f"{NO_VERDICT if self.verdict else NOT_DONE}. So far, {text}.")
        if self.verdict:
            side = "above" if self.low > (self.threshold or 0) else "below"
            side = "which may be on either side of" if self.verdict == "inconclusive" else f"clearly {side}"
            text = f"{self.verdict}: {text}, {side} the threshold of {self.threshold:g}"
        if missing := sum(self.failures.values()):
            clause = missing_clause(missing, self.failure_policy, self.missing_could_overturn)
            text += f"; {clause}" if self.verdict else f", with {counted(missing, 'score')} missing"
        return one_line(text[0].upper() + text[1:] + (f"; {UNPLANNED}." if self.unplanned_look else "."))

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain values that strict JSON can hold."""
        fields = {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}
        return fields | {"summary": self.summary, "passed": self.passed, "unfinished": self.unfinished}

    def __repr__(self) -> str:
        return card_text(self.summary, self._details(), self.warnings)

    def _repr_html_(self) -> str:
        return card_html(self.summary, self._details(), self.warnings)

    def _amount(self, value: float) -> str:
        return decimal(value, self.high - self.low) + (f" {self.unit}" if self.unit else "")

    def _span(self, low: float, high: float) -> str:
        return f"{decimal(low, self.high - self.low)} to {self._amount(high)}"

    def _details(self) -> Details:
        rows = [] if self.p_value is None else [("p-value", p_text(self.p_value))]
        rows.append(("Failures", describe_failures({self.condition: self.failures}) if self.failures else "none"))
        if self.failures:
            allowed = self._span(*self.missing_bounds) if self.missing_bounds else "any mean: no bounds"
            rows.append(("Missing scores allow", allowed))
        return rows


def estimate(
    scores: pd.DataFrame,
    condition: str,
    *,
    threshold: float | None = None,
    metric: str | None = None,
    bounds: Bounds | None = None,
    higher_is_better: bool | None = None,
    confidence: float = 0.95,
    weight: Weight = "item",
    failures: Policy = "drop",
    looks: Sequence[int] | str | None = None,
) -> Estimate:
    """Return one arm's mean over items, with an interval that keeps its width at 0% and at 100%.

    The interval is Wilson's for one binary result per item, and otherwise a t interval guarded by one more item at
    each bound. With a `threshold`, the result is a release gate. The other arguments are those of `compare`.
    """
    options, condition = Options(confidence, weight, failures), str(condition)
    rows, scale, design = select(checked(scores), [condition], metric, bounds, higher_is_better, looks)
    threshold = _checked_threshold(threshold, scale)
    turns = line_up(rows, [condition], scale, failures)
    alpha = design.interval_alpha(options.alpha, turns.binary)
    arm, lost = turns.arms[0], turns.failures[condition]
    mean, items, interval = _fit(turns, arm.mean, scale, options)
    low, high = interval(alpha)
    verdict = _gate((low, high), threshold, scale)
    if verdict and any(kind in UNFINISHED for kind in lost):
        verdict = "inconclusive"
    extremes = [_fit(turns, filled, scale, options) for filled in (arm.floor, arm.ceiling)]
    nominal = None if threshold is None else inverted_test(interval, threshold) * design.alpha(options.alpha) / alpha
    unknown = bool(lost) and scale.bounds is None
    overturned = any(_gate(extreme(alpha), threshold, scale) != verdict for _, _, extreme in extremes)
    return Estimate(
        condition=condition,
        metric=scale.metric,
        unit=scale.unit,
        mean=mean,
        low=low,
        high=high,
        confidence=float(confidence),
        items=items,
        threshold=threshold,
        higher_is_better=scale.higher_is_better,
        verdict=verdict,
        p_value=None if nominal is None else min(1.0, design.p_value(nominal, options.alpha)),
        failures=lost,
        failure_policy=failures,
        missing_bounds=None if unknown else (extremes[0][0], extremes[1][0]),
        missing_could_overturn=verdict is not None and (unknown or overturned),
        unplanned_look=design.off_plan or design.extended,
        warnings=(*turns.warnings, *design.warnings(), *([NO_RANGE] if verdict and not scale.bounds else [])),
    )


def _checked_threshold(threshold: float | None, scale: Scale) -> float | None:
    if threshold is None:
        return None
    threshold = number("threshold", threshold)
    if scale.bounds and not scale.bounds[0] < threshold < scale.bounds[1]:
        raise InputError(
            f"No sample can settle threshold={threshold:g}. Pass a value strictly between "
            f"{scale.bounds[0]:g} and {scale.bounds[1]:g}, or the metric's real range as bounds=."
        )
    return threshold


def _fit(
    turns: Turns, values: Floats, scale: Scale, options: Options
) -> tuple[float, int, Callable[[float], Interval]]:
    """Return the mean, the number of items, and the interval as a function of the error rate."""
    (means,), counts, _ = turns.by_item(values)
    weights = weigh(counts, options)
    mean, reach = weighted_mean(means, weights), observed_reach(means)
    lowest, highest = scale.bounds or (mean - reach, mean + reach)

    def interval(alpha: float) -> Interval:
        if turns.binary:
            low, high = wilson_interval(int(np.sum(means == highest)), means.size, alpha)
            return lowest + low * (highest - lowest), lowest + high * (highest - lowest)
        low, high = guarded_interval(means, weights, (lowest, highest), alpha)
        return (max(low, lowest), min(high, highest)) if scale.bounds else (low, high)

    return mean, means.size, interval


def _gate(interval: Interval, threshold: float | None, scale: Scale) -> Gate | None:
    if threshold is None:
        return None
    if interval[0] <= threshold <= interval[1]:
        return "inconclusive"
    return "pass" if (interval[0] > threshold) == scale.higher_is_better else "fail"
