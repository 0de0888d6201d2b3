"""A comparison in words that someone with no statistics reads rightly."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..scores.turns import describe_failures
from .gate import doubts
from .markup import Details, counted, decimal, one_line, p_text, percent

if TYPE_CHECKING:
    from .comparison import Comparison

NOT_DONE = "The run or its scoring is unfinished"
NO_VERDICT = f"{NOT_DONE}, so there is no verdict yet"
UNPLANNED = "this look at the data was unplanned, so a wrong verdict is likelier than stated"


def amount(result: Comparison, value: float, signed: bool = False) -> str:
    return decimal(value, result.high - result.low, signed) + (f" {result.unit}" if result.unit else "")


def span(result: Comparison, low: float, high: float) -> str:
    return f"{decimal(low, result.high - result.low, signed=True)} to {amount(result, high, signed=True)}"


def summary(result: Comparison) -> str:
    if result.unfinished:
        candidate, baseline = _arms(result)
        return one_line(f"{NO_VERDICT}. So far: {candidate} against {baseline}{_subject(result)} {_evidence(result)}.")
    body = _detected(result) if result.detected else _undetected(result)
    return one_line(f"{result.verdict.capitalize()}: {'; '.join([body, *_reservations(result)])}.")


def _subject(result: Comparison) -> str:
    metric = f" on {result.metric}" if result.metric else ""
    return metric + (f" where {result.slice[0]} is {result.slice[1]}" if result.slice else "")


def _arms(result: Comparison) -> tuple[str, str]:
    kind = "the effect " if result._workings.of_effects else ""
    return f'{kind}"{result.candidate}"', f'{kind}"{result.baseline}"'


def _interval(result: Comparison) -> str:
    return f"{percent(result.confidence)} interval {span(result, result.low, result.high)}"


def _evidence(result: Comparison) -> str:
    difference = amount(result, result.difference, signed=True)
    return f"(difference {difference}, {_interval(result)}, {counted(result.items, 'item')})"


def _margin(result: Comparison) -> str:
    return f"the margin of ±{result.margin:g}" + (f" {result.unit}" if result.unit else "")


def only_leans(result: Comparison) -> bool:
    """Whether the test detects a change that the interval cannot pin on the mean.

    The sign-flip test shows only that the differences are lopsided, as they also are when rare large losses cancel
    many small gains.
    """
    return result.detected and result.low <= 0 <= result.high


def _detected(result: Comparison) -> str:
    candidate, baseline = _arms(result)
    side = "higher" if result.difference > 0 else "lower"
    side += "" if result._workings.of_effects else f" ({result.direction})"
    contrast, small = f"{side} than {baseline}{_subject(result)}", result.verdict == "negligible"
    if only_leans(result):
        limit = f", and any gap is within {_margin(result)}" if small else ""
        return (
            f"{candidate} leans {contrast} on these items by more than chance explains, but a gap on average is "
            f"not shown, since rare items unlike these could cancel it{limit} {_evidence(result)}"
        )
    limit = f", but by less than {_margin(result)}" if small else ""
    return f"on average, {candidate} is {contrast}{limit} {_evidence(result)}"


def _undetected(result: Comparison) -> str:
    candidate, baseline = _arms(result)
    if result.verdict == "equivalent":
        claim = f"on average, {candidate} matches {baseline}{_subject(result)}"
        return f"{claim} to within {_margin(result)} {_evidence(result)}"
    text = (
        f"these results show neither that {candidate} differs from {baseline}{_subject(result)} "
        f"nor that it is the same {_evidence(result)}"
    )
    if result.unadjusted_p_value <= result._workings.method.alpha:
        return f"{text}; a gap like this could be chance among {result._workings.family} comparisons"
    if not result.low <= 0 <= result.high:
        return f"{text}; the interval leaves out 0, but the test cannot rule out chance"
    return text


def _reservations(result: Comparison) -> list[str]:
    found = []
    open_question = result.verdict in ("different", "inconclusive")
    open_question &= result.direction != "better" or only_leans(result)
    if open_question and result.non_inferior and not result._workings.of_effects:
        found.append(f"any harm on average is smaller than {_margin(result)}")
    if result.verdict == "inconclusive":
        found.append(_next_step(result))
    if result.missing:
        found.append(missing_clause(result.missing, result._workings.options.failures, result.missing_could_overturn))
    if result.unplanned_look:
        found.append(UNPLANNED)
    found += [f"the check {name} warns ({sentence})" for name, sentence in doubts(result.warnings).items()]
    return found


def missing_clause(missing: int, policy: str, could_overturn: bool) -> str:
    treated = " (failures counted as the worst score)" if policy == "worst" else ""
    effect = "could overturn this verdict" if could_overturn else "cannot change this verdict"
    return f"{counted(missing, 'missing score')}{treated} {effect}"


def _next_step(result: Comparison) -> str:
    if more := result.more_items:
        return f"a verdict would take about {counted(round(more, 2 - len(str(more))), 'more item')} like these"
    if result.margin is None:
        return "showing that they are the same takes a margin"
    if result.bounds is None:
        return "showing that they are the same takes the metric's bounds"
    return "no practical number of items would reach this margin"


def details(result: Comparison) -> Details:
    workings, flips = result._workings, result.flips
    binary = workings.method.binary
    means = ((result.baseline, result.baseline_mean), (result.candidate, result.candidate_mean))
    test = workings.method.test + (f", Holm-corrected for {workings.family}" if workings.family > 1 else "")
    rows = [
        ("Means", "; ".join(f"{name}: {amount(result, mean)}" for name, mean in means)),
        ("Guarded interval", span(result, result.low, result.high) + (" (Tango)" if binary else "")),
        ("Item bootstrap", f"{span(result, *result.bootstrap)}, if unseen items are like these"),
        ("p-value", f"{p_text(result.p_value)} ({test})"),
        ("Items", f"{flips.better:,} better, {flips.worse:,} worse, {flips.same:,} the same"),
        ("Turns", f"{result.turns:,} paired, {result.unscorable:,} unscorable"),
        ("Failures", describe_failures(result.failures) if result.missing else "none"),
    ]
    if result.missing:
        allowed = result.missing_bounds
        rows.append(("Missing scores allow", span(result, *allowed) if allowed else "any difference: no bounds"))
    if result.unit and (ratio := result.ratio):
        rows.append(("Ratio", f"{ratio.value:.3g} times ({ratio.low:.3g} to {ratio.high:.3g})"))
    if result.looks:
        rows.append(("Look", f"{result.look} of {len(result.looks)}, allowed for in the intervals and p-value"))
    return rows
