"""The statistics behind a report."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import pandas as pd

from ... import analyses
from ...analyses.scores.turns import TooFewItems
from .report_question import Question

T = TypeVar("T")


@dataclass
class Analysis:
    """The answers. An A/A arm is no candidate, so it costs the verdicts nothing in Holm's correction."""

    verdicts: analyses.Comparisons | None = None
    slices: analyses.Comparisons | None = None
    floors: list[analyses.Comparisons] = field(default_factory=list)
    means: list[analyses.Estimate] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    """Why something could not be worked out."""


def analyse(scores: pd.DataFrame, question: Question) -> Analysis:
    """Compare the candidates with the baseline, and each A/A arm with its original. Results use the arms' labels."""
    found, labels = Analysis(), question.labels
    scores = scores.assign(condition=scores["condition"].map(labels))
    baseline, candidates = labels[question.baseline], [labels[name] for name in question.candidates]

    def attempt(work: Callable[[], T]) -> T | None:
        try:
            return work()
        except TooFewItems as error:
            found.obstacles.append(str(error))
            return None

    compare = partial(
        analyses.compare_many, scores, metrics=question.metrics, margin=question.margins, bounds=question.bounds
    )
    if question.candidates:
        found.verdicts = attempt(partial(compare, baseline, candidates))
    if found.verdicts and question.by:
        found.slices = attempt(partial(compare, baseline, candidates, by=question.by))
    floors = [attempt(partial(compare, labels[first], [labels[again]])) for again, first in question.repeats.items()]
    found.floors = list(filter(None, floors))
    if not found.verdicts:
        means = [
            attempt(partial(analyses.estimate, scores, arm, metric=metric, bounds=question.bounds.get(metric)))
            for metric in question.metrics
            for arm in (baseline, *candidates)
        ]
        found.means = list(filter(None, means))
    return found
