"""Compare two arms on the items that they share."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ..arguments import Bounds
from ..errors import InputError
from ..inference.bootstrap import Bootstrap, bootstrap_interval
from ..inference.detection import sign_flip_test
from ..inference.finding import Finding, Method
from ..inference.intervals import weighted_mean
from ..inference.looks import Design
from ..planning.sizes import to_equate
from ..scores.annotations import Scale, select
from ..scores.table import Floats, checked
from ..scores.turns import Policy, Turns, line_up
from .comparison import Comparison, Workings
from .gate import doubt
from .options import Options, Weight, checked_margin


def compare(
    scores: pd.DataFrame,
    baseline: str,
    candidate: str,
    *,
    margin: float | None = None,
    metric: str | None = None,
    bounds: Bounds | None = None,
    higher_is_better: bool | None = None,
    confidence: float = 0.95,
    weight: Weight = "item",
    failures: Policy = "drop",
    looks: Sequence[int] | str | None = None,
    bootstrap: Bootstrap = "percentile",
    resamples: int = 10_000,
    seed: int = 0,
) -> Comparison:
    """Say whether `candidate` scores differently from `baseline`, counting each item once.

    Args:
        scores: Columns `condition`, `item` and `score`; optionally `case`, `turn`, `sample`, `rollout`, `metric`
            and `status`.
        margin: The largest difference that does not matter, in the score's units. Equivalence needs one.
        metric: Which metric to compare, if the table has several.
        bounds: The lowest and highest possible score. Unitless scores that all lie in [0, 1] take that range.
        higher_is_better: Decides "better" and "worse". By default the table's column of that name, or True.
        weight: Whether each "item" or each "turn" counts equally.
        failures: "drop" leaves a turn out of both arms when one has no score for it, "worst" gives a failure
            the worst score, and "refuse" raises an error.
        looks: Cumulative item counts of looks planned beforehand. By default the column `planned_looks`.
        bootstrap: The kind of item bootstrap shown beside the guarded interval. It does not affect the verdict.
    """
    options = Options(confidence, weight, failures, bootstrap, resamples, seed)
    arms = (str(baseline), str(candidate))
    rows, scale, design = select(checked(scores), arms, metric, bounds, higher_is_better, looks)
    return contrast(line_up(rows, arms, scale, failures), arms, scale, design, checked_margin(margin), options)


def interaction(
    scores: pd.DataFrame,
    baseline: tuple[str, str],
    candidate: tuple[str, str],
    *,
    margin: float | None = None,
    metric: str | None = None,
    bounds: Bounds | None = None,
    higher_is_better: bool | None = None,
    confidence: float = 0.95,
    weight: Weight = "item",
    failures: Policy = "drop",
    looks: Sequence[int] | str | None = None,
    bootstrap: Bootstrap = "percentile",
    resamples: int = 10_000,
    seed: int = 0,
) -> Comparison:
    """Say whether a change has another effect in one setting than in another: the interaction of a 2 × 2 design.

    `baseline` and `candidate` each name a pair of conditions, without and with the change, such as
    `("f16", "f16 salted")` and `("q4", "q4 salted")`. The difference is the candidate pair's effect minus the
    baseline pair's. The other arguments are those of `compare`.
    """
    options = Options(confidence, weight, failures, bootstrap, resamples, seed)
    for pair in (baseline, candidate):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"{pair!r} is not a pair. Name two conditions, without and with the change.")
    arms = [str(name) for name in (*baseline, *candidate)]
    rows, scale, design = select(checked(scores), arms, metric, bounds, higher_is_better, looks)
    turns = line_up(rows, arms, scale, failures)
    effects = replace(turns, arms=(turns.arms[1] - turns.arms[0], turns.arms[3] - turns.arms[2]), binary=False)
    if scale.bounds:
        width = scale.bounds[1] - scale.bounds[0]
        scale = replace(scale, bounds=(-width, width))
    labels = (f"{arms[1]} − {arms[0]}", f"{arms[3]} − {arms[2]}")
    return contrast(effects, labels, scale, design, checked_margin(margin), options, of_effects=True)


def contrast(
    turns: Turns,
    names: tuple[str, str],
    scale: Scale,
    design: Design,
    margin: float | None,
    options: Options,
    of_effects: bool = False,
) -> Comparison:
    """Compare the second arm of `turns` with the first."""
    first, second = turns.arms
    (before, after), counts, labels = turns.by_item(first.mean, second.mean)
    differences, weights = tidy_difference(after, before), weigh(counts, options)
    reach = scale.bounds[1] - scale.bounds[0] if scale.bounds else observed_reach(np.append(before, after))
    method = Method(reach, scale.bounds is not None, turns.binary, options.alpha, design, options.seed, turns.uneven)
    finding = method.find(differences, weights)
    alpha = design.alpha(options.alpha)
    pairs = {"baseline": before, "candidate": after, "difference": differences, "turns": counts.astype(int)}
    return Comparison(
        baseline=names[0],
        candidate=names[1],
        metric=scale.metric,
        unit=scale.unit,
        bounds=scale.bounds,
        higher_is_better=scale.higher_is_better,
        margin=margin,
        confidence=float(options.confidence),
        baseline_mean=weighted_mean(before, weights),
        candidate_mean=weighted_mean(after, weights),
        difference=finding.difference,
        low=finding.low,
        high=finding.high,
        bootstrap=bootstrap_interval(differences, weights, alpha, options.bootstrap, options.resamples, options.seed),
        p_value=finding.p_value,
        unadjusted_p_value=finding.p_value,
        failures=turns.failures,
        unscorable=turns.unscorable,
        warnings=(
            *turns.warnings,
            *design.warnings(),
            *_few_flips_warnings(differences, finding, method),
            *_margin_warnings(margin, method, len(labels)),
            *([] if of_effects else _floor_warnings(before, after, scale, margin)),
        ),
        pairs=pd.DataFrame(pairs, index=labels.rename("item")),
        _workings=Workings(options, method, _extremes(turns, method, options), of_effects),
    )


def weigh(counts: Floats, options: Options) -> Floats:
    return counts if options.weight == "turn" else np.ones_like(counts)


def tidy_difference(after: Floats, before: Floats) -> Floats:
    """Subtract, dropping the last digits: the same scores summed in another order must not count as a change."""
    size = max(np.abs(after).max(), np.abs(before).max(), 1e-100)
    return np.round(after - before, 13 - math.ceil(math.log10(size))) + 0.0


def observed_reach(means: Floats) -> float:
    """Return a stand-in for the width of an unknown range. It is never 0, so an interval is never a point."""
    size = float(np.abs(means).max())
    return float(np.ptp(means)) if np.ptp(means) > 1e-12 * size else size or 1.0


def _extremes(turns: Turns, method: Method, options: Options) -> tuple[Finding, ...]:
    """Return the findings with the missing scores filled in to push the difference down, and up."""
    if not method.bounded or not any(turns.failures.values()):
        return ()
    first, second = turns.arms
    findings = []
    for filled in ((first.ceiling, second.floor), (first.floor, second.ceiling)):
        (before, after), counts, _ = turns.by_item(*filled)
        findings.append(method.find(tidy_difference(after, before), weigh(counts, options)))
    return tuple(findings)


def _few_flips_warnings(differences: Floats, finding: Finding, method: Method) -> list[str]:
    if not method.binary or finding.p_value > method.alpha:
        return []
    exact = method.design.p_value(sign_flip_test(differences, method.seed), method.alpha)
    if exact <= method.alpha:
        return []
    return [
        f"The change is borderline: {np.count_nonzero(differences)} items flipped, and the stricter exact McNemar "
        f"test would not detect it (p-value {exact:.3f}). Confirm it on more items."
    ]


def _floor_warnings(before: Floats, after: Floats, scale: Scale, margin: float | None) -> list[str]:
    if scale.bounds is None:
        return []
    room = max(abs(means - scale.bounds[0 if scale.higher_is_better else 1]).mean() for means in (before, after))
    if room and not room < (margin or 0) < scale.bounds[1] - scale.bounds[0]:
        return []
    where = "are within the margin of the worst possible score" if room else "have the worst possible score throughout"
    return [doubt("floor", f"Both arms {where}, so harm cannot show. Check the replies and the scorer.")]


def _margin_warnings(margin: float | None, method: Method, items: int) -> list[str]:
    if margin is None:
        return []
    if not method.bounded:
        return ["The metric's range is unknown, so equivalence cannot be claimed. Pass the range as bounds=."]
    if margin >= method.reach:
        return [f"The margin {margin:g} spans the metric's whole range. A margin is in the score's units, not in %."]
    alpha = method.design.interval_alpha(method.alpha, method.binary)
    least = to_equate(margin, 0, 0, method.reach, method.binary, alpha, power=0.5)
    if least is not None and least <= items:
        return []
    needed = f"at least {least:,}" if least else "over a billion"
    return [f"{items:,} items cannot show equivalence within ±{margin:g}: even identical arms need {needed}."]
