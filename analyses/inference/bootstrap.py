"""Bootstrap intervals for a weighted mean, resampling whole items."""

from typing import Literal

import numpy as np
from scipy import special

from ..scores.table import Floats
from .intervals import Interval, critical_z, weighted_mean

Bootstrap = Literal["percentile", "bca", "studentised"]
BOOTSTRAPS = ("percentile", "bca", "studentised")
CHUNK = 250_000  # draws held at once: few enough to stay in the processor's cache


def bootstrap_interval(
    values: Floats, weights: Floats, alpha: float, method: Bootstrap, resamples: int, seed: int
) -> Interval:
    """Return the interval. Reordering the items leaves it alone, and negating the values mirrors it exactly."""
    if values.min() == values.max():
        return float(values[0]), float(values[0])
    forward, backward = _sorted(values, weights), _sorted(-values, weights)
    unequal = np.flatnonzero(forward != backward)
    mirrored = unequal.size > 0 and forward.flat[unequal[0]] < backward.flat[unequal[0]]
    values, weights = backward if mirrored else forward
    low, high = _interval(values, weights, alpha, method, resamples, np.random.default_rng(seed))
    if unequal.size == 0:  # the values are their own mirror image
        return (low - high) / 2, (high - low) / 2
    return (-high, -low) if mirrored else (low, high)


def _sorted(values: Floats, weights: Floats) -> Floats:
    return np.stack([values, weights])[:, np.lexsort((weights, values))]


def _interval(
    values: Floats, weights: Floats, alpha: float, method: Bootstrap, resamples: int, rng: np.random.Generator
) -> Interval:
    mean = weighted_mean(values, weights)
    weights = weights / weights.mean()
    pulls = weights * (values - mean)
    columns = [pulls, weights] + ([pulls**2, pulls * weights, weights**2] if method == "studentised" else [])
    pull, weight, *squares = _resampled_sums(np.stack(columns), resamples, rng)
    shifts = pull / weight
    levels = np.array([alpha / 2, 1 - alpha / 2])
    if method == "studentised":
        errors = np.sqrt(np.maximum(squares[0] - 2 * shifts * squares[1] + shifts**2 * squares[2], 0)) / weight
        error = np.sqrt(np.sum(pulls**2)) / values.size
        # A resample of equal values has no spread and an endless t, so the ends are held to the values seen.
        ratios = shifts / np.maximum(errors, 1e-9 * error)
        low, high = np.clip(mean - error * np.quantile(ratios, levels[::-1]), values[0], values[-1])
    else:
        levels = _bca_levels(shifts, pulls / (values.size - weights), alpha) if method == "bca" else levels
        low, high = mean + np.quantile(shifts, levels)
    dust = 1e-12 * (values[-1] - values[0])
    return (float(low) if abs(low) > dust else 0.0), (float(high) if abs(high) > dust else 0.0)


def _bca_levels(shifts: Floats, influence: Floats, alpha: float) -> Floats:
    """Return Efron's (1987) levels. `influence` is how far the mean falls when each item is left out."""
    influence = influence - influence.mean()
    tie = 1e-9 * np.abs(influence).max()
    below = (np.mean(shifts < -tie) + np.mean(shifts <= tie)) / 2
    bias = special.ndtri(np.clip(below, 1 / shifts.size, 1 - 1 / shifts.size))
    skew = np.sum(influence**3) / (6 * np.sum(influence**2) ** 1.5)
    z = bias + np.array([-1, 1]) * critical_z(alpha)
    return special.ndtr(bias + z / np.maximum(1 - skew * z, 1e-9))


def _resampled_sums(columns: Floats, resamples: int, rng: np.random.Generator) -> Floats:
    """Return each column's sum over each resample of the items, which arrive sorted."""
    items = columns.shape[1]
    starts = np.flatnonzero(np.append(True, np.diff(columns).any(axis=0)))
    few_kinds = starts.size * 16 <= items  # then it is quicker to draw how many there are of each kind
    step = max(1, CHUNK // (starts.size if few_kinds else items))
    sums = np.outer(columns[:, 0] * items, np.ones(resamples))  # already right for a constant column
    varying = np.flatnonzero(np.ptp(columns, axis=1) > 0)
    for start in range(0, resamples, step):
        size = min(step, resamples - start)
        if few_kinds:
            counts = rng.multinomial(items, np.diff(starts, append=items) / items, size=size)
            sums[:, start : start + size] = columns[:, starts] @ counts.T
        else:
            picks = rng.integers(items, size=(size, items))
            for column in varying:
                sums[column, start : start + size] = columns[column].take(picks, mode="wrap").sum(axis=1)
    return sums
