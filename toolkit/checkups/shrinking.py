"""Cutting a fault down to the smallest item that still shows it."""

import math
from dataclasses import replace

from .check import Case, Untestable
from .evidence import Example, Tally
from .examination import Examination
from .rules import LOSS, PROOF

MOST_TRIES = 12


async def shrink(examination: Examination, tally: Tally, until: float) -> list[Example]:
    """Bisect the size of a check's items, to within an eighth. Return the smallest examples that were found."""
    examples = tally.examples
    passes, fails = 0, examples[0].case.size or tally.check.size
    until -= sum(each.seconds for each in examples[0].answers.values())  # so that the last item ends in time too
    while fails - passes > max(1, fails // 8) and examination.sender.elapsed < until:
        size = (passes + fails) // 2
        if found := await _examples_at(examination, tally, size, until):
            examples, fails = found, size
        else:
            passes = size
    return [each._replace(case=_sized(each, fails)) for each in examples]


async def _examples_at(examination: Examination, tally: Tally, size: int, until: float) -> list[Example]:
    """Return fresh items of one size that show the fault. It takes two, since a weak model may give one by chance."""
    found: list[Example] = []
    tries = 1 if tally.counts[PROOF] else min(math.ceil(3 * tally.judged / tally.losses), MOST_TRIES)
    for index in range(tries):
        if examination.sender.elapsed >= until:
            break
        try:
            (outcome, fault), case, answers = await examination.judge(tally.check, examination.item(tally, index, size))
        except Untestable:
            break
        if outcome in (LOSS, PROOF):
            found.append(Example(case, answers, fault))
        if outcome == PROOF or len(found) == 2:
            return found
    return []


def _sized(example: Example, size: int) -> Case:
    return replace(example.case, size=example.case.size or size)
