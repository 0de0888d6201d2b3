"""Bootstrap intervals for a weighted mean, resampling whole items."""

from typing import Literal

import numpy as np
from scipy import special

from ..scores.table import Floats
from .intervals import Interval, critical_z, weighted_mean

Bootstrap = Literal["percentile", "bca", "studentised"]
BOOTSTRAPS = ("percentile", "bca", "studentised")
MANY_ITEMS = 1_000
MOST_CELLS = 10_000_000  # counts held at once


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
    """Return each column's sum over each resample of the items."""
    draw = _direct_sums if columns.shape[1] < MANY_ITEMS else _crossed_sums
    varying = np.ptp(columns, axis=1) > 0
    batches, drawn = [], 0
    while drawn < resamples:
        batches.append(draw(columns[varying], rng))
        drawn += batches[-1].shape[1]
    sums = np.outer(columns.sum(axis=1), np.ones(resamples))  # already right for a constant column
    sums[varying] = np.hstack(batches)[:, :resamples]
    return sums


def _direct_sums(columns: Floats, rng: np.random.Generator) -> Floats:
    picks = rng.integers(columns.shape[1], size=(500, columns.shape[1]))
    return np.array([column.take(picks).sum(axis=1) for column in columns])


def _crossed_sums(columns: Floats, rng: np.random.Generator) -> Floats:
    """Apply each of some sets of resample counts to each of as many shuffles of the items.

    Every pairing is an ordinary resample, and no two are correlated, at a small part of the random draws.
    """
    items = columns.shape[1]
    side = int(np.clip(MOST_CELLS // items, 1, 50))
    counts = np.array([np.bincount(rng.integers(items, size=items), minlength=items) for _ in range(side)], dtype=float)
    shuffles = np.array([rng.permutation(items) for _ in range(side)])
    # Not `@`: its threads fight over a container's few cores and take many times as long.
    return np.array([np.einsum("ri,si->rs", counts, column.take(shuffles)).ravel() for column in columns])
