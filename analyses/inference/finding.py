"""From one difference per item to an interval, a p-value and a verdict."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from ..scores.table import Floats
from .detection import inverted_test, sign_flip_test, tango_test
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
    """How to infer. `reach` is the largest difference an item could have; only if `bounded` is that certain.

    `uneven` means that one arm has more samples a turn. Its mean is then steadier than the other's, so even identical
    arms give lopsided differences, which the sign-flip test would take for a change.
    """

    reach: float
    bounded: bool = True
    binary: bool = False
    alpha: float = 0.05
    design: Design = Design()  # noqa: RUF009 - frozen
    seed: int = 0
    uneven: bool = False

    @property
    def test(self) -> str:
        return "Tango's score test" if self.binary else "guarded t test" if self.uneven else "sign-flip test"

    def find(self, differences: Floats, weights: Floats) -> Finding:
        alpha = self.design.interval_alpha(self.alpha, self.binary)
        if self.binary:
            gains, losses = int(np.sum(differences > 0)), int(np.sum(differences < 0))
            low, high = (self.reach * end for end in tango_interval(gains, losses, differences.size, alpha))
            p_value = tango_test(gains, losses)
        else:
            interval = partial(guarded_interval, differences, weights, (-self.reach, self.reach))
            low, high = interval(alpha)
            if self.uneven:
                p_value = min(1.0, inverted_test(interval, 0) / self.design.guard)
            else:
                p_value = sign_flip_test(differences * weights, self.seed)
        if self.bounded:
            low, high = max(low, -self.reach), min(high, self.reach)
        return Finding(weighted_mean(differences, weights), low, high, self.design.p_value(p_value, self.alpha))
