"""`compare` on a million rows, against a pandas group-by followed by scipy's bootstrap."""

import time
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy import stats

from diptych import analyses

ITEMS, TURNS, SAMPLES, RESAMPLES = 10_000, 10, 5, 10_000


def table(graded: bool) -> pd.DataFrame:
    levels = [["a", "b"], [f"item-{i}" for i in range(ITEMS)], range(TURNS), range(SAMPLES)]
    frame = pd.MultiIndex.from_product(levels, names=["condition", "item", "turn", "sample"]).to_frame(index=False)
    score = np.random.default_rng(0).random(len(frame))
    score += 0.01 * (frame["condition"] == "b").to_numpy() * (1 - score)  # a real effect takes the most sign flips
    return frame.assign(metric="m", score=score if graded else score.round(), status="ok")


def by_hand(scores: pd.DataFrame) -> object:
    means = scores.groupby(["item", "condition"])["score"].mean().unstack()
    differences = (means["b"] - means["a"]).to_numpy()
    return stats.bootstrap((differences,), np.mean, n_resamples=RESAMPLES, method="percentile", batch=100, rng=0)


def ours(scores: pd.DataFrame) -> object:
    return analyses.compare(scores, "a", "b", margin=0.05, resamples=RESAMPLES).summary


def timed(work: Callable[[pd.DataFrame], object], scores: pd.DataFrame) -> float:
    start = time.process_time()
    work(scores)
    return time.process_time() - start


def seconds() -> Iterator[tuple[str, float, float]]:
    """Yield each kind of score, with the best of three CPU times of `compare` and of its peer."""
    for kind, graded in (("binary", False), ("continuous", True)):
        scores = table(graded)
        yield kind, *np.min([(timed(ours, scores), timed(by_hand, scores)) for _ in range(3)], axis=0)
