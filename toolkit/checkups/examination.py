"""Running the checks: which item is drawn next, and what its answers show."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import anyio

from ..core.html import brief
from ..core.watching import notify
from .areas.uptime import traffic
from .calibration import calibrate
from .check import CONSTANT, Area, Case, Check, Item, Setup, Untestable
from .evidence import FALSE_ALARMS, FEWEST_ITEMS, Example, Tally
from .promises import PROMISES, Promise, foreign_codes
from .rules import LOSS, PROOF, SKIP, UNSURE, Answers, Verdict
from .sending import REFUSED, Sender, codes_in

ITEMS = (15, 30)
"""Items for each check: enough to see a fault that hits 1 request in 5, and on a quick server 1 in 10."""
QUICK_SHARE, MAIN_SHARE, LATE_SHARE = 0.3, 0.88, 0.95
"""The shares of the time limit at which the second helping of items, the main checks and the late ones end."""
PRIMING_SHARE, PREPARING_SHARE, CONFIRMING_SHARE = 0.03, 0.22, 0.15
SUSPECT_PRIORITY, MAIN_CHECK_PRIORITY = 8, 4
COMMON_FAULTS = ("template.system", "tools.streamed", "cache.partial")
"""Checks that come early like each area's first, since so many bug reports are of these kinds."""
OUTPUT_WEIGHT = 4
"""About how many prompt tokens take as long as one token of a request's cap."""
SHARED_PREFIX = 30  # characters
REFUSALS = 3
SMALL_CONTEXT = 2048
TRAFFIC_PAUSE = 0.2


def _verdict(check: Check, case: Case, answers: Answers) -> Verdict:
    """Apply an item's rule. A request that failed is never a wrong answer."""
    failed = next((each for each in answers.values() if each.status not in ("ok", "cancelled")), None)
    if failed is None:
        return case.rule(answers, **case.facts)
    what = "the server refused it" if failed.status in REFUSED else "its requests failed"
    fix = f"; {check.enable}" if check.enable else ""
    return SKIP, f"{what} ({brief(failed.error, 160)}){fix}"


class Examination:
    """One server's check-up in progress."""

    def __init__(self, sender: Sender, setup: Setup, areas: Sequence[Area], nonce: str) -> None:
        self.sender, self.setup, self.areas, self._nonce = sender, setup, areas, nonce
        level = FALSE_ALARMS / sum(len(area.checks) for area in areas)
        self.tallies = [Tally(area.name, check, level) for area in areas for check in area.checks]
        self.broken: dict[tuple[str, Promise], list[tuple[Tally, Example]]] = {}
        """By area and promise, the items that broke it, each with the check that drew it."""

    async def run(self, items: int | None, minutes: float) -> None:
        """Calibrate, and then give every check its items, as far as the time limit allows."""
        limit = self.sender.time_limit
        usual, late = ([each for each in self.tallies if each.check.early == early] for early in (False, True))
        notify(self, "Finding what the model can do")
        await calibrate(self.sender, self.setup)
        for tally in late:
            await self.prime(tally)
        for area in self.areas:
            if area.prepare is not None:
                notify(self, area.name)
                self.sender.allow(PREPARING_SHARE)
                await area.prepare(self.sender, self.setup)
        await self._work(usual, items or ITEMS[0], MAIN_SHARE * limit)
        await self._work(usual, items or ITEMS[1], QUICK_SHARE * limit)
        if minutes:
            await self._keep_busy(60 * minutes)
        await self._work(late, items or ITEMS[1], max(LATE_SHARE * limit, self.sender.elapsed + 0.06 * limit))

    async def prime(self, tally: Tally) -> None:
        """Send the first request of each item of an `early` check."""
        self.sender.allow(PRIMING_SHARE)
        for index in range(tally.check.most):
            if not self.sender.can_spend(0):
                tally.check = replace(tally.check, most=max(index, 1))
                return
            item = self.item(tally, index)
            label, request = next(iter(tally.check.draw(item).requests.items()))
            await self.sender.ask(item, {label: request})

    def item(self, tally: Tally, index: int, size: int | None = None) -> Item:
        check = tally.check
        name = f"{tally.area}.{check.items or check.name}" + ("" if size is None else f".size_{size}")
        # Controls that fail may be in the cache, from an earlier check-up with this seed.
        if check.cold and not check.early and tally.counts[UNSURE] > tally.tested + 1:
            name += f".{self._nonce}"
        return Item(self.setup, name, index, check.size if size is None else size)

    async def judge(self, check: Check, item: Item) -> tuple[Verdict, Case, Answers]:
        """Send an item's requests, and apply its rule."""
        case = check.draw(item)
        answers = await self.sender.ask(item, case.requests, case.together, case.cancel_after)
        if case.follow_up and _verdict(check, case, answers)[0] == LOSS:
            answers |= await self.sender.ask(item, case.follow_up)
        return _verdict(check, case, answers), case, answers

    async def step(self, tally: Tally) -> None:
        """Give a check one more item."""
        began = self.sender.elapsed
        try:
            verdict, case, answers = await self.judge(tally.check, self.item(tally, tally.drawn))
        except Untestable as reason:
            tally.untestable = str(reason)
            return
        for promise in PROMISES:
            self._hold_to(promise, tally, case, answers)
        tally.add(verdict, case, answers)
        tally.cost += self.sender.elapsed - began
        if not tally.judged and tally.drawn >= REFUSALS and any(each.status != "ok" for each in answers.values()):
            tally.untestable = verdict[1]

    async def _work(self, tallies: Sequence[Tally], items: int, until: float) -> None:
        """Give items to the checks that want more, until that time."""
        prices = {each.name: self._price(each) for each in tallies}
        while self.sender.elapsed < until and (wanting := [each for each in tallies if each.wants_more(items)]):
            tally = min(wanting, key=lambda each: self._place_in_queue(each, prices[each.name]))
            notify(self, tally.area)
            for _ in range(FEWEST_ITEMS):  # in a row, they share a cached prefix
                if tally.wants_more(items) and self.sender.elapsed < until:
                    await self.step(tally)

    def _price(self, tally: Tally) -> float:
        """Return what an item costs, in prompt tokens, with a discount for the main checks."""
        try:
            tokens = tally.check.draw(self.item(tally, 0)).tokens(OUTPUT_WEIGHT)
        except Untestable:
            return 0.0
        if tally.area == "context" and tally.check.tolerance >= CONSTANT:
            return 0.0  # its first step has paid for these, or has seen something to confirm
        is_main = tally.name in COMMON_FAULTS or any(tally.check is area.checks[0] for area in self.areas)
        return tokens / (MAIN_CHECK_PRIORITY if is_main else 1)

    def _place_in_queue(self, tally: Tally, price: float) -> tuple[int, float]:
        """Confirm likely faults, then begin each check from the cheapest up, and then share the time among them."""
        if tally.is_undecided and tally.cost < CONFIRMING_SHARE * self.sender.time_limit:
            return 0, tally.cost
        if not tally.drawn or (tally.tested and not tally.is_tested and tally.drawn < 2 * FEWEST_ITEMS):
            return 1, price
        return 2, tally.cost / (SUSPECT_PRIORITY if tally.looks_suspect else 1)

    async def _keep_busy(self, until: float) -> None:
        for index in itertools.count():
            if (left := until - self.sender.elapsed) <= 0:
                return
            notify(self, f"uptime: {left / 60:.0f} minutes to go")
            item = Item(self.setup, "uptime.traffic", index)
            answer = (await self.sender.ask(item, {"traffic": traffic(item)}))["traffic"]
            await anyio.sleep(min(max(TRAFFIC_PAUSE - answer.seconds, 0), until / 500))

    def facts_for(self, promise: Promise) -> dict[str, object]:
        """Return the further arguments of a promise's rule."""
        context = self.setup.stated_context or SMALL_CONTEXT
        return {"leak": {"codes": self.sender.codes}, "under_cap": {"context": context}}.get(promise.name, {})

    def _hold_to(self, promise: Promise, tally: Tally, case: Case, answers: Answers) -> None:
        facts = self.facts_for(promise)
        outcome, fault = promise.rule(answers, **facts)
        if outcome not in (LOSS, PROOF):
            return
        area = "generation" if (promise.name, tally.area) == ("under_cap", "generation") else promise.area
        if promise.name == "leak":
            area, facts, answers = self._trace_leak(case, answers)
        area = area if area in (each.name for each in self.areas) else tally.area
        seen = self.broken.setdefault((area, promise), [])
        # Checks share requests, and one reply must not count twice.
        if not any(each is other for _, known in seen for each in known.answers.values() for other in answers.values()):
            seen.append((tally, Example(replace(case, rule=promise.rule, facts=facts), answers, fault)))

    def _trace_leak(self, case: Case, answers: Answers) -> tuple[str, dict[str, object], Answers]:
        """Return a leak's area, its codes, and the answers, preceded by the request that the first code came from."""
        leaks = [(label, code) for label, each in answers.items() for code in foreign_codes(each, self.sender.codes)]
        label, code = leaks[0]
        source = self.sender.codes[code]
        prompts = [str(each["messages"][0]["content"]) for each in (source, answers[label].request)]
        shares_prefix = prompts[0][:SHARED_PREFIX] == prompts[1][:SHARED_PREFIX]
        if all(each.request != source for each in answers.values()):
            answers = {"earlier": replace(answers[label], request=source, text="", thoughts="", calls=[]), **answers}
        codes = sorted(
            {*(code for _, code in leaks), *(code for each in answers.values() for code in codes_in(each.request))}
        )
        return "cache" if shares_prefix and label not in case.together else "load", {"codes": codes}, answers
