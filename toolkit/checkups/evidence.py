"""Deciding from a check's items whether the server is at fault.

Each check is a sequential sign test, by the betting test that `decide` uses for `looks="anytime"`. Its p-value holds
however long the test goes on. So a check that looks suspect can be given more fresh items, and none is ever sent again
to confirm itself.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

from .check import CONSTANT, UNSETTLED, Case, Check
from .rules import GAIN, LOSS, PASS, PROOF, SKIP, Answers, Verdict

FALSE_ALARMS = 0.05
"""The most that a sound server's chance of any fault may be. The checks share it equally."""
BETS = np.array([0.999, 0.999, 0.999, 0.999, 0.5, 0.3, 0.15, 0.08])
"""Half of the bets stake nearly all, since most faults give no gains, and items are dear on a slow server."""
SUSPECT = 0.05
"""A check that ends below this p-value, and yet short of a fault, is undecided."""
FEWEST_ITEMS = 3
GIVE_UP_AFTER = 5
NO_TIME = "no time or budget was left"


class Example(NamedTuple):
    """An item that showed a fault."""

    case: Case
    answers: Answers
    fault: str


@dataclass
class Tally:
    """What one check has seen so far."""

    area: str
    check: Check
    level: float
    counts: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    """Why items were skipped."""
    examples: list[Example] = field(default_factory=list)
    untestable: str | None = None
    """Why it cannot run. The empty string means that there is nothing for it to test."""
    cost: float = 0.0
    drawn: int = 0

    @property
    def name(self) -> str:
        return f"{self.area}.{self.check.name}"

    def add(self, verdict: Verdict, case: Case, answers: Answers) -> None:
        outcome, words = verdict
        self.counts[outcome] += 1
        if outcome == SKIP:
            self.reasons[words] += 1
        elif outcome in (LOSS, PROOF):
            self.examples.append(Example(case, answers, words))
        self.drawn += 1

    @property
    def judged(self) -> int:
        return self.drawn - self.counts[SKIP]

    @property
    def losses(self) -> int:
        return len(self.examples)

    @property
    def tested(self) -> int:
        """The items on which the fault could have shown."""
        return self.counts[PASS] + self.losses

    @property
    def is_tested(self) -> bool:
        passes = self.counts[PASS]
        return self._is_refuted or (passes > 0 and passes + self.counts[GAIN] >= min(FEWEST_ITEMS, self.check.most))

    @property
    def p_value(self) -> float:
        """Tests that losses outnumber gains by no more than the tolerance. It holds after every item at once."""
        return _p_value(self.losses, self.counts[GAIN], self.judged, self.check.tolerance, bool(self.check.control))

    @property
    def is_fault(self) -> bool:
        enough = self.losses >= FEWEST_ITEMS and not self._is_refuted
        return bool(self.counts[PROOF]) or (enough and self.p_value <= self.level)

    @property
    def looks_suspect(self) -> bool:
        """Whether its losses so far, if they went on, would make a fault."""
        return self.losses - self.counts[GAIN] > (self.check.tolerance + 0.01) * self.judged

    @property
    def is_undecided(self) -> bool:
        if self.untestable == UNSETTLED:
            return True
        always_lost = self.losses == self.judged >= FEWEST_ITEMS
        return not self.is_fault and not self._is_refuted and (always_lost or self.p_value <= SUSPECT)

    @property
    def _is_refuted(self) -> bool:
        """A fault that a weak model can mimic has to be constant, so two passes rule it out."""
        return self.check.tolerance >= CONSTANT and self.counts[PASS] >= 2

    def wants_more(self, items: int) -> bool:
        """Return whether to draw another item, where a check usually gets `items`."""
        if self.untestable is not None or self.is_fault or self.drawn >= self.check.most:
            return False
        if self.looks_suspect and not self._is_refuted:
            return True
        if not self.tested and self.drawn >= GIVE_UP_AFTER:
            return False
        wanted = max(round(items * self.check.share), FEWEST_ITEMS) if self.check.finds_rare_faults else FEWEST_ITEMS
        return (self.tested < wanted or not self.is_tested) and self.drawn < 2 * wanted

    @property
    def why_untested(self) -> str:
        if self.untestable is not None:
            return self.untestable
        if self.losses:
            return f"too few items to decide whether {self.fault}"
        if self.reasons:
            return self.reasons.most_common(1)[0][0]
        return "the model fails at this" if self.judged > 2 * self.tested else NO_TIME

    @property
    def fault(self) -> str:
        """The most common form that the fault took."""
        return Counter(each.fault for each in self.examples).most_common(1)[0][0]


@cache
def _p_value(losses: int, gains: int, items: int, tolerance: float, paired: bool) -> float:
    from ...analyses.inference.bounded import betting  # here, since SciPy is slow to import

    counts = np.array([losses, items - losses - gains, gains], dtype=float)
    return math.exp(betting(np.array([-1.0, 0.0, 1.0]) + tolerance, counts, paired + tolerance, BETS))


def missed_share(losses: int, items: int) -> float:
    """Return the largest share of requests that a fault could hit, given the losses: a one-sided 95% bound."""
    from ...analyses.inference.intervals import clopper_pearson

    return 1.0 if losses >= items else clopper_pearson(losses, items, 0.1)[1]
