"""Planned looks: when a run pauses to compare its arms, and whether it may then stop."""

from collections.abc import Sequence

from ... import analyses
from ..core import InputError
from ..store.cases import Case
from ..store.writer import Writer
from .plan import Plan
from .run import Run


def planned_looks(plan: Plan, items: Sequence[Sequence[Case]], writer: Writer) -> tuple[int, ...]:
    """Return how many items are done at each look, and fix those looks in the store."""
    if plan.early_stop is None:
        return (len(items),)
    looks = analyses.plan_looks(len(items), plan.early_stop.looks)
    design = {"looks": list(looks), "margin": plan.margin}
    writer.fix("early_stop", design, "was planned with {old}, and a plan can't change midway. Use a new store.")
    return tuple(looks)


def has_verdict(run: Run, plan: Plan, items: int) -> bool:
    """Return whether every candidate has its verdict at the look that comes after so many items."""
    assert plan.early_stop is not None
    scorer = plan.early_stop.scorer
    scores = run._score(run._own_scorers() if scorer is None else [scorer])
    if scores["item"].nunique() > items:  # an earlier launch went past this look
        return False
    baseline, *candidates = (each.name for each in plan.conditions if each.name not in plan.repeats)
    try:
        results = analyses.compare_many(
            scores, baseline=baseline, candidates=candidates, margin=plan.margin, bounds=plan.early_stop.bounds
        )
    except InputError:  # too few pairs so far; any other fault shows when the scores are compared
        return False
    if results.skipped or any(each.verdict == "inconclusive" or each.missing_could_overturn for each in results):
        return False
    run._note_look()
    return True
