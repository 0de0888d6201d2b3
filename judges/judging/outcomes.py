"""From one unit's rollouts to the rows of its output distribution."""

from collections.abc import Sequence
from itertools import groupby

from ..rubrics.schemas import Field
from ..statistics.distributions import Row, entropy, reflection_rows, vote_rows, with_votes
from .rollouts import Rollout
from .strategies import Strategy, answers_of, stages


def distribution_rows(
    rollouts: Sequence[Rollout], field: Field, strategy: Strategy, vote: int, alpha: float, copies: bool
) -> list[Row]:
    """Return a row per value and `method`: "sampled" first answers, their "reflection", or "logprobs"."""
    firsts, seconds = stages(rollouts)
    choices = field.choices if field.kind == "choice" else None
    if strategy.name == "logprobs":
        return [{"method": "logprobs"} | row for row in _read_rows(firsts[0], field, vote)]
    rows = [{"method": "sampled"} | row for row in vote_rows(answers_of(firsts, field), vote, choices, alpha, copies)]
    if seconds:
        subsets = [answers_of(list(group), field) for _, group in groupby(seconds, lambda rollout: rollout.subset)]
        overlap = 1.0 if copies else min(strategy.subset_size / sum(each.status == "ok" for each in firsts), 1.0)
        rows += [{"method": "reflection"} | row for row in reflection_rows(subsets, overlap, choices, alpha)]
    return rows


def _read_rows(rollout: Rollout, field: Field, vote: int) -> list[Row]:
    read = (rollout.probabilities or {}).get(field.name)
    chances = dict(zip(field.choices, read or [[float("nan"), 0.0, 1.0]] * len(field.choices), strict=True))
    shared = {"entropy": entropy({value: each[0] for value, each in chances.items()})}
    shared |= {"valid": int(bool(read)), "failed": int(not read), "failure_rate": float(not read)}
    rows = [
        {"value": value, **dict(zip(("probability", "low", "high"), chances[value], strict=True)), **shared}
        for value in (sorted(chances) if field.kind == "number" else chances)
    ]
    return with_votes(rows, vote, numeric=field.kind == "number")
