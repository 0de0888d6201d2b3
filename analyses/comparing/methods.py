"""The methods paragraph: what was done, taken from the results themselves."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING

from ..inference.detection import EXACT_UP_TO
from .markup import counted, one_line, percent

if TYPE_CHECKING:
    from .comparison import Comparison

BOOTSTRAP_NAMES = {"percentile": "percentile", "bca": "BCa", "studentised": "studentised"}


def paragraph(results: Sequence[Comparison]) -> str:
    parts = (_design, _inference, _verdicts, _looks, _missing)
    sentences = [sentence for part in parts for sentence in part(results)]
    return one_line(" ".join([*dict.fromkeys(sentences), f"The analysis used Diptych {version('diptych')}."]))


def _joined(words: Iterable[str]) -> str:
    *most, last = dict.fromkeys(words)
    return f"{', '.join(most)} and {last}" if most else last


def _range(counts: Iterable[int]) -> str:
    ordered = sorted(set(counts))
    return f"{ordered[0]:,}" if len(ordered) == 1 else f"{ordered[0]:,} to {ordered[-1]:,}"


def _scope(some: Sequence[Comparison], results: Sequence[Comparison]) -> str:
    return "" if len(some) == len(results) else f" (in {len(some)} of the {len(results)} comparisons)"


def _design(results: Sequence[Comparison]) -> Iterable[str]:
    first = results[0]
    candidates = _joined(f'"{result.candidate}"' for result in results)
    metrics = f" on {_joined(str(result.metric) for result in results)}" if first.metric else ""
    sliced = f", separately for each value of {first.slice[0]}" if first.slice else ""
    effect = "the effect " if first._workings.of_effects else ""
    yield (
        f'We compared {effect}{candidates} with {effect}"{first.baseline}"{metrics}{sliced}, using '
        f"{_range(result.items for result in results)} paired items "
        f"({_range(result.turns for result in results)} turns){' in each comparison' if len(results) > 1 else ''}."
    )
    weighting = "by their number of turns" if first._workings.options.weight == "turn" else "equally"
    yield (
        "The item was the unit of analysis: any rollouts, samples and turns were averaged, in that order, to one "
        f"difference per item (candidate minus baseline), and items were weighted {weighting}."
    )


def _inference(results: Sequence[Comparison]) -> Iterable[str]:
    options, level = results[0]._workings.options, percent(results[0].confidence)
    if binary := [result for result in results if result._workings.method.binary]:
        yield (
            f"With one binary result per item{_scope(binary, results)}, we used Tango's {level} score interval "
            "and the two-sided score test that it inverts."
        )
    if graded := [result for result in results if not result._workings.method.binary]:
        robust = " (CR2 variance, degrees of freedom from Kish's effective count)" if options.weight == "turn" else ""
        reaches = _joined(
            f"±{result._workings.method.reach:g}" if result.bounds else "± the observed range of the item means"
            for result in graded
        )
        yield (
            f"We report a {level} t interval over items{robust}{_scope(graded, results)}, with each end extended to "
            f"where it would lie given one more item at that extreme ({reaches}); this guard is supported by "
            "simulation, not by proof."
        )
    if even := [result for result in graded if not result._workings.method.uneven]:
        yield (
            f"Change was tested{_scope(even, results)} with a two-sided sign-flip test on the item differences (exact "
            f"for up to {EXACT_UP_TO} changed items or changes of one size, otherwise from at least 10,000 random "
            "flips), whose null hypothesis is that they are symmetric about 0."
        )
    if uneven := [result for result in graded if result._workings.method.uneven]:
        yield (
            f"As the arms had unequal numbers of samples{_scope(uneven, results)}, "
            "change was tested by inverting that interval."
        )
    yield (
        f"A {BOOTSTRAP_NAMES[options.bootstrap]} bootstrap of items ({options.resamples:,} resamples, seed "
        f"{options.seed}) is shown for reference and did not enter the verdict."
    )


def _verdicts(results: Sequence[Comparison]) -> Iterable[str]:
    workings = results[0]._workings
    if workings.family > 1:
        yield (
            f"P-values were adjusted by Holm's method over {workings.family} comparisons; "
            "the intervals hold for each comparison singly."
        )
    several = len({result.metric for result in results}) > 1
    margins = [
        f"±{result.margin:g}"
        + (f" {result.unit}" if result.unit else "")
        + (f" for {result.metric}" if several else "")
        for result in results
        if result.margin is not None and result.bounds
    ]
    rule = f"A change was declared at p ≤ {workings.options.alpha:g}"
    if margins:
        yield f"{rule}, and a difference too small to matter when the whole interval lay within {_joined(margins)}."
    else:
        yield f"{rule}; equivalence was not tested."


def _looks(results: Sequence[Comparison]) -> Iterable[str]:
    for result in results:
        method = result._workings.method
        if result.looks:
            guard = (
                "" if method.binary else f", and {method.design.interval_alpha(method.alpha, False):.2g} for the guard"
            )
            yield (
                f"Looks were planned at {_joined(map(str, result.looks))} items, with quadratic alpha spending (Lan "
                f"and DeMets); results are repeated intervals and p-values at look {result.look} (nominal level "
                f"{method.design.alpha(method.alpha):.2g}{guard}), and the estimate is not corrected for stopping."
            )
        if method.design.off_plan:
            yield f"The analysis was made at {method.design.reached:,} items, which was not a planned look."
        if method.design.extended:
            yield "Items were added after a result had been seen, which the error rates do not allow for."


def _missing(results: Sequence[Comparison]) -> Iterable[str]:
    each = " per comparison" if len(results) > 1 else ""
    if any(result.unscorable for result in results):
        yield f"Unscorable turns ({_range(result.unscorable for result in results)}{each}) were left out."
    if not any(result.missing for result in results):
        yield "No scores were missing."
        return
    dropped = "a turn with no score in one arm was left out of every arm"
    worst = results[0]._workings.options.failures == "worst"
    policy = f"failures took the worst possible score, and otherwise {dropped}" if worst else dropped
    yield f"Some scores were missing ({_range(result.missing for result in results)}{each}): {policy}."
    if fragile := sum(result.missing_could_overturn for result in results):
        yield f"At their extremes, the missing scores could change {counted(fragile, 'verdict')}."
    else:
        yield "Setting the missing scores to their extremes changed no verdict."
    if any(result.unfinished for result in results):
        yield "The run or its scoring was unfinished."
