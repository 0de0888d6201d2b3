"""Item counts for detection and for equivalence, from the mean and spread of the item differences."""

import math
from collections.abc import Callable, Sequence

from scipy import special

from ..arguments import Bounds, error_rate, number, score_range
from ..errors import InputError
from ..inference.intervals import critical_t, critical_z
from ..inference.looks import Design, parse_looks

MOST_ITEMS = 10**9


def least_items(
    margin: float,
    bounds: Bounds = (0, 1),
    binary: bool = False,
    *,
    confidence: float = 0.95,
    looks: Sequence[int] | str = (),
) -> int:
    """Return the fewest items with which `margin` can be reached, which takes arms that score identically.

    `binary` means one pass-or-fail result per item. With `looks`, the count is for the last look's level.
    """
    lowest, highest = score_range(bounds)
    planned = parse_looks(looks)
    alpha = Design(planned, max(planned, default=0)).interval_alpha(error_rate(confidence), binary)
    count = to_equate(number("margin", margin, above=0), 0, 0, highest - lowest, binary, alpha, power=0.5)
    if count is None:
        raise InputError(f"margin={margin!r} would take more than {MOST_ITEMS:,} items. Pass a wider margin.")
    return count


def fewest(enough: Callable[[int], bool]) -> int | None:
    """Return the smallest count from 2 that is enough, or None if MOST_ITEMS is not."""
    short, ample = 1, MOST_ITEMS
    if not enough(ample):
        return None
    while ample - short > 1:
        middle = (short + ample) // 2
        short, ample = (short, middle) if enough(middle) else (middle, ample)
    return ample


def detection_power(items: float, effect: float, spread: float, binary: bool, alpha: float) -> float:
    """Return Connor's (1987) normal approximation. Under no change, both tests take the mean square as variance."""
    if not binary and items < math.log2(2 / alpha):  # the sign-flip test's p-value is at least 2 / 2**items
        return 0.0
    lead = abs(effect) * math.sqrt(items) - critical_z(alpha) * math.hypot(effect, spread)
    return float(special.ndtr(lead / spread)) if spread else float(lead > 0)


def to_detect(effect: float, spread: float, binary: bool, alpha: float, power: float) -> int | None:
    return fewest(lambda items: detection_power(items, effect, spread, binary, alpha) >= power)


def to_equate(
    margin: float, effect: float, spread: float, reach: float, binary: bool, alpha: float, power: float
) -> int | None:
    """Return the items at which the guarded interval falls inside the margin with the chance `power`."""

    def enough(items: int) -> bool:
        room = margin - _half_width(items, spread, reach, binary, alpha)
        if room <= 0 or not spread:
            return room > abs(effect)
        error = spread / math.sqrt(items)
        return bool(special.ndtr((room - effect) / error) - special.ndtr((-room - effect) / error) >= power)

    return fewest(enough)


def _half_width(items: int, spread: float, reach: float, binary: bool, alpha: float) -> float:
    if binary:
        z = critical_z(alpha)
        return max(z * spread / math.sqrt(items), reach * z**2 / (items + z**2))
    shift = reach / (items + 1)
    error = math.sqrt((items - 1) * spread**2 / (items * (items + 1)) + shift**2)
    return min(reach, shift + critical_t(alpha, items) * error)
