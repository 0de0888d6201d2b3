"""The chance that a weighted sum of independent Exp(1) variables is above 0, on which Gaffke's (2005) test rests."""

import math

import numpy as np
from scipy import optimize

from ..scores.table import Floats

BINS = 256
TOLERANCE = 1e-10  # relative
MOST_POINTS = 2**17


def log_tail(coefficients: Floats, counts: Floats) -> float:
    """Return log P(sum of c_i E_i > 0), where each coefficient stands `counts` times."""
    if coefficients.min() >= 0:
        return 0.0
    if coefficients.max() <= 0:
        return -math.inf
    if coefficients.size > 2 * BINS:
        coefficients, counts = _condensed(coefficients, counts)
    if coefficients @ counts > 0:  # the integral converges quickly only for the smaller tail
        return math.log1p(-math.exp(_inverted(-coefficients, counts)))
    return _inverted(coefficients, counts)


def _inverted(coefficients: Floats, counts: Floats) -> float:
    """Integrate M(z) / z along the vertical line through its saddle point. M is the product of 1 / (1 - z c_i)."""
    scaled = coefficients / coefficients.max()  # puts the nearest pole at 1
    saddle = optimize.brentq(lambda z: counts @ (z * scaled / (1 - z * scaled)) - 1, 0, 1 - 1e-14, xtol=1e-14)
    assert isinstance(saddle, float)
    rates, powers = np.append(scaled / (1 - saddle * scaled), -1 / saddle), np.append(counts, 1)
    width = 1 / math.sqrt(powers @ rates**2)

    def size_and_phase(points: Floats) -> tuple[Floats, Floats]:
        angles = np.outer(width * np.sinh(points), rates)  # sinh spacing reaches the slow tails of a few items
        return np.cosh(points) * np.exp(-0.5 * (np.log1p(angles**2) @ powers)), np.arctan(angles) @ powers

    def total(points: Floats) -> float:
        size, phase = size_and_phase(points)
        return float(size @ np.cos(phase))

    end = 1 + int(np.sum(size_and_phase(np.arange(1.0, 20))[0] > TOLERANCE / 100))
    step = 1 / 8
    area = step * (0.5 + total(np.arange(step, end, step)))
    while end / step < MOST_POINTS:  # the trapezoid rule, with the step halved until it settles
        coarse, area = area, (area + step * total(np.arange(step / 2, end, step))) / 2
        step /= 2
        if abs(area - coarse) < TOLERANCE * area:
            break
    return math.log(area * width / (math.pi * saddle)) - float(counts @ np.log1p(-saddle * scaled))


def _condensed(values: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Replace the values in each narrow bin by two that have the same count and the same first three moments."""
    place = ((values - values.min()) * (BINS / np.ptp(values))).astype(np.intp)
    place = (np.cumsum(np.bincount(place) > 0) - 1)[place]
    total = np.bincount(place, counts)
    mean = np.bincount(place, counts * values) / total
    deviation = values - mean[place]
    variance = np.bincount(place, counts * deviation**2) / total
    varied = variance > (1e-9 * np.ptp(values)) ** 2
    variance = np.where(varied, variance, 1)
    centre = np.bincount(place, counts * deviation**2 * deviation) / total / (2 * variance)
    reach = np.sqrt(variance + centre**2)
    upper = (total * (reach - centre) / (2 * reach))[varied]
    nodes = [mean[~varied], (mean + centre + reach)[varied], (mean + centre - reach)[varied]]
    return np.concatenate(nodes), np.concatenate([total[~varied], upper, total[varied] - upper])
