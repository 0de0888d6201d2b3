"""From one difference per item to an interval, a p-value and a verdict."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..scores.table import Floats
from .detection import sign_flip_test, tango_test
from .intervals import guarded_interval, tango_interval, weighted_mean
from .looks import Design

Verdict = Literal["different", "equivalent", "negligible", "inconclusive"]


@dataclass(frozen=True)
class Finding:
    """A mean difference with its guarded interval and p-value, both of which allow for planned looks."""

    difference: float
    low: float
    high: float
    p_value: float

    def verdict(self, alpha: float, margin: float | None) -> Verdict:
        inside = margin is not None and -margin < self.low and self.high < margin
        if self.p_value <= alpha:
            return "negligible" if inside else "different"
        return "equivalent" if inside else "inconclusive"


@dataclass(frozen=True)
class Method:
    """How to infer. `reach` is the largest difference an item could have; only if `bounded` is that certain."""

    reach: float
    bounded: bool = True
    binary: bool = False
    alpha: float = 0.05
    design: Design = Design()  # noqa: RUF009 - frozen
    seed: int = 0

    def find(self, differences: Floats, weights: Floats) -> Finding:
        alpha = self.design.alpha(self.alpha)
        if self.binary:
            gains, losses = int(np.sum(differences > 0)), int(np.sum(differences < 0))
            low, high = (self.reach * end for end in tango_interval(gains, losses, differences.size, alpha))
            p_value = tango_test(gains, losses)
        else:
            low, high = guarded_interval(differences, weights, (-self.reach, self.reach), alpha)
            p_value = sign_flip_test(differences * weights, self.seed)
        if self.bounded:
            low, high = max(low, -self.reach), min(high, self.reach)
        return Finding(weighted_mean(differences, weights), low, high, self.design.p_value(p_value, self.alpha))
