"""Tests and intervals for the mean of values in a known range, with no other assumption about their distribution."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import optimize

from ..scores.table import Floats
from .gaffke import log_tail
from .intervals import Interval

BETS = np.array([0.95, 0.7, 0.5, 0.35, 0.25, 0.17, 0.12, 0.08])

Test = Callable[[Floats, Floats, float], float]
"""The log p-value of "the mean is at least m", from the distinct values less m, their counts, and the top less m."""


def gaffke(gaps: Floats, counts: Floats, top: float) -> float:
    """Gaffke's test, for a number of items fixed beforehand. One more item stands at the top of the range."""
    return log_tail(np.append(gaps, top), np.append(counts, 1))


def betting(gaps: Floats, counts: Floats, top: float, bets: Floats = BETS) -> float:
    """One over the mean wealth of some constant bets. By Ville's inequality it holds after every item at once."""
    wealth = counts @ np.log1p(-np.outer(np.minimum(gaps / top, 1), bets))
    return min(0.0, math.log(bets.size) - float(np.logaddexp.reduce(wealth)))


@dataclass(frozen=True)
class BoundedMean:
    """Inference on a weighted mean. Equal values are tallied and sorted, so the order of the items cannot matter."""

    test: Test
    values: Floats
    weights: Floats
    counts: Floats
    extremes: Interval

    @classmethod
    def of(cls, test: Test, values: Floats, weights: Floats, extremes: Interval) -> Self:
        pairs, counts = np.unique(values + 1j * weights / weights.max(), return_counts=True)
        return cls(test, pairs.real, pairs.imag, counts.astype(float), extremes)

    def interval(self, alpha: float) -> Interval:
        """Return the interval whose ends are each wrong with a chance of at most `alpha` / 2."""
        return -self._mirrored().upper(alpha / 2) + 0.0, self.upper(alpha / 2)

    def p_value(self, mean: float) -> float:
        """Return the two-sided p-value: the error rate at which the interval just reaches `mean`."""
        return min(1.0, 2 * math.exp(min(self._log_p(mean), self._mirrored()._log_p(-mean))))

    def beyond_p_value(self, limit: float) -> float:
        """Return the one-sided p-value of "the mean is at `limit`, or further from 0"."""
        return math.exp((self if limit > 0 else self._mirrored())._log_p(abs(limit)))

    def upper(self, level: float) -> float:
        """Return the one-sided upper confidence limit."""
        lowest, highest = self.extremes

        def excess(mean: float) -> float:  # this is nearly a straight line, so its root takes few steps
            return math.sqrt(-self._log_p(mean)) - math.sqrt(-math.log(level))

        end = highest - 1e-12 * (highest - lowest)
        if excess(end) <= 0:
            return highest
        mean = float(np.average(self.values, weights=self.weights * self.counts))
        start = mean if excess(mean) < 0 else self.values[0]
        return float(optimize.brentq(excess, start, end, xtol=1e-11 * (highest - lowest)))  # pyright: ignore[reportArgumentType]

    def _log_p(self, mean: float) -> float:
        if mean >= self.extremes[1]:  # possible only where the range is a guess
            return -math.inf
        width = self.extremes[1] - self.extremes[0]
        return self.test(self.weights * (self.values - mean) / width, self.counts, (self.extremes[1] - mean) / width)

    def _mirrored(self) -> Self:
        order, (lowest, highest) = np.lexsort((self.weights, -self.values)), self.extremes
        values, weights, counts = -self.values[order], self.weights[order], self.counts[order]
        return replace(self, values=values, weights=weights, counts=counts, extremes=(-highest, -lowest))
