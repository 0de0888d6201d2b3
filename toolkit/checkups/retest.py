"""A check-up's faults as the test of a bisection: the checks that found them, on fresh items, at each launch."""

import math
from pathlib import Path

import pandas as pd

from ..client.condition import Condition
from ..core import EndpointError, InputError
from ..engine.progress import Progress
from .areas import AREAS
from .check import Setup
from .evidence import Tally
from .examination import Examination
from .promises import PROMISES
from .result import Checkup
from .rules import LOSS, PROOF, SKIP
from .running import recording, send_with
from .sending import Sender

METRIC = "free_of_faults"
LOSSES = 14
"""A bisection confirms on half of the items, and needs about five losses among those."""
MOST_ITEMS = 120


class Retest:
    """Scores a launch 1 on each item where none of the check-up's faults shows."""

    def __init__(self, found: Checkup) -> None:
        if not found.faults:
            raise InputError("This check-up found no fault, so there is nothing to bisect. Run it with the changes on.")
        self._found = found
        # One fault for each area, the most frequent, so that no area outweighs the others.
        causes = (each for each in found.faults if each.area != "uptime" and not each.follows)
        faults = sorted(causes, key=lambda each: each.repro["share"])
        if not faults:
            raise InputError("A fault of uptime takes too long to bisect. Run checkup(minutes=) for each build.")
        chosen = {fault.area: fault for fault in faults}.values()
        self._faults = {
            f"{fault.check}/{index}": (fault, index)
            for fault in chosen
            for index in range(min(math.ceil(LOSSES / fault.repro["share"]), MOST_ITEMS))
        }
        self.items = list(self._faults)

    def scores(self, condition: Condition, store: Path, progress: bool, /) -> pd.DataFrame:
        setup = Setup(**self._found._found["setup"])
        setup.seed += 10**6  # items that found the fault would be biased towards it

        async def retest(sender: Sender) -> list[tuple[str, float]]:
            examination = Examination(sender, setup, list(AREAS.values()), "")
            return [(item, await self._score(examination, item)) for item in self.items]

        with recording(store, condition, {}) as writer:
            shown = Progress({condition.name: 0}, progress)
            rows = send_with(retest, condition, writer, shown, setup, {"time_limit": math.inf, "token_budget": None})
        table = pd.DataFrame(rows, columns=["item", "score"])
        if table["score"].isna().all():
            raise EndpointError(f"Every request of {condition.name!r} failed. See the server's log.")
        return table.assign(
            condition=condition.name,
            metric=METRIC,
            status=table["score"].isna().map({False: "ok", True: "server_error"}),
        )

    async def _score(self, examination: Examination, item: str) -> float:
        """Return NaN if a request failed. A refusal is no fault: it is how a sound server treats a long prompt."""
        fault, index = self._faults[item]
        tally: Tally = next(each for each in examination.tallies if each.name == fault.repro["source"])
        (outcome, _), _, answers = await examination.judge(
            tally.check, examination.item(tally, index, fault.repro.get("size"))
        )
        if promise := next((each for each in PROMISES if each.rule.__name__ == fault.repro["rule"][1]), None):
            outcome, _ = promise.rule(answers, **examination.facts_for(promise))
        if outcome in (LOSS, PROOF):
            return 0.0
        failed = any(each.status in ("server_error", "connection", "timeout") for each in answers.values())
        return math.nan if failed and outcome == SKIP else 1.0
