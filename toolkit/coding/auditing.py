"""The harness's audit of itself: is it the model, or is it us?"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ...analyses.comparing.markup import counted
from ..arguments import whole
from ..checks.finding import Finding, Result, some
from ..errors import InputError
from ..store.artifacts import RowKey, read_artifacts
from ..store.reader import Snapshot, read_snapshot
from .audit import Audit
from .controls import broken_result, controls, reference_result
from .extraction import STRATEGIES
from .gap import Gap, gap_result, published_scores, split_gap
from .grading import Grade, executions_of
from .prompts import problem_of
from .scorer import UnitTests, grades_of, limits_of, scores_of, strategy_of
from .smells import Smell, causes, smell_of, why_flipped
from .syntax import parsed

Grades = Mapping[RowKey, Grade]


class _Flip(NamedTuple):
    condition: str
    item: str
    sample: int
    extraction: str
    was: str
    becomes: str
    cause: str
    name: str
    detail: str


class _Suspect(NamedTuple):
    condition: str
    item: str
    sample: int | None
    outcome: str
    cause: str
    name: str
    detail: str


def audit(path: Path, tests: UnitTests, published: Any, reruns: int) -> Audit:
    """Audit the harness that `tests` describes, on the replies in a store."""
    snapshot, reruns = read_snapshot(path), whole("reruns", reruns, least=0)
    expected = published_scores(published, snapshot)
    auditor = _Auditor(path, snapshot, tests, reruns)
    findings, gaps = list(auditor.control_findings()), []
    audited, robust = scores_of(auditor.grades), scores_of(auditor.under["robust"])
    for arm in snapshot.arms:
        findings += [Finding(check, arm, *result) for check, result in auditor.arm_findings(arm)]
        if arm in expected:
            gap = split_gap(arm, expected[arm], audited, robust, snapshot)
            gaps += [gap] if gap else []
            findings.append(Finding("published score", arm, *gap_result(gap)))
    return Audit(
        pd.DataFrame(findings, columns=Finding._fields),
        auditor.rates,
        pd.DataFrame(auditor.flips, columns=_Flip._fields),
        pd.DataFrame(auditor.suspects, columns=_Suspect._fields).astype({"sample": "Int64"}),
        pd.DataFrame(gaps, columns=Gap._fields).set_index("condition"),
    )


class _Auditor:
    """Holds a run's grades under every strategy, and collects flips and suspects as it makes its findings."""

    def __init__(self, path: Path, snapshot: Snapshot, tests: UnitTests, reruns: int) -> None:
        self.tests, self.reruns, self.arms = tests, reruns, list(snapshot.arms)
        self.problems = {name: problem_of(case) for name, case in snapshot.cases.items()}
        self.verdicts = read_artifacts(path, "verdict")
        self.grades = grades_of(path, snapshot, tests)
        if not self.grades:
            raise InputError(f"{path} holds no successful reply to audit. See run.frame() for what failed.")
        self.under = {name: grades_of(path, snapshot, replace(tests, extraction=name)) for name in STRATEGIES}
        self.rates = pd.DataFrame({name: _pass_rates(grades) for name, grades in self.under.items()})
        self.flips: list[_Flip] = []
        self.suspects: list[_Suspect] = []

    def control_findings(self) -> Iterator[Finding]:
        for strategy in dict.fromkeys(strategy_of(self.tests, arm) for arm in self.arms):
            known = controls(list(self.problems.values()), strategy, limits_of(self.tests), self.tests.workers)
            for problem, kind, should_pass, grade in known:
                if grade.passed != should_pass:
                    cause = f"{'the reference' if should_pass else 'a broken solution'}, {kind}"
                    self.suspects.append(_Suspect("", problem.id, None, grade.outcome, cause, "", grade.detail))
            yield Finding("references", "", *reference_result(known, strategy))
            yield Finding("broken solutions", "", *broken_result(known, strategy))

    def arm_findings(self, arm: str) -> Iterator[tuple[str, Result]]:
        grades = {key: each for key, each in self.grades.items() if key[0] == arm}
        if not grades:
            yield "extraction", ("unknown", "It has no successful reply.")
            return
        if errors := [each for each in grades.values() if each.passed is None]:
            yield "harness errors", ("warning", f"{len(errors)} replies have no grade. The first: {errors[0].detail}")
        yield "extraction", self._extraction(arm, grades)
        if verdicts := {key: value for key, value in self.verdicts.items() if key in grades}:
            yield "recorded verdicts", self._verdicts(verdicts)
        if failed := {key: each for key, each in grades.items() if each.passed is False}:
            yield "flaky", self._flaky(failed)
            yield "suspect failures", self._smells(failed)

    def _extraction(self, arm: str, grades: Grades) -> Result:
        flips = []
        for strategy, others in self.under.items():
            for key, ours in grades.items():
                if {ours.passed, (theirs := others[key]).passed} == {True, False}:
                    failed, passed = (theirs, ours) if ours.passed else (ours, theirs)
                    why = why_flipped(self.problems[key[1]], failed, passed)
                    flips.append(_Flip(*key[:3], strategy, ours.outcome, theirs.outcome, *why, failed.detail))
        self.flips += flips
        own, gains = strategy_of(self.tests, arm), [each for each in flips if each.becomes == "passed"]
        if lost := [(each.item, Smell(each.cause, each.name)) for each in gains if each.extraction == "robust"]:
            return (
                "warning",
                f"{own!r} fails {len(lost)} of {len(grades)} replies that 'robust' passes: {causes(lost)}.",
            )
        if gains:
            items = some(each.item for each in gains)
            return "unknown", f"Another strategy passes replies to {items} that {own!r} fails. See audit.flips."
        return "ok", f"No other strategy passes a reply that {own!r} fails."

    def _verdicts(self, verdicts: Mapping[RowKey, bool]) -> Result:
        """Hold the verdicts that came with imported replies against each strategy's."""
        differ = {
            name: [key for key in verdicts if grades[key].passed == (not verdicts[key])]
            for name, grades in self.under.items()
        }
        robust, disputed = self.under["robust"], differ["robust"]
        if not disputed:
            return "ok", f"All {len(verdicts)} agree with 'robust'."
        for key in disputed:
            self._suspect(
                key, robust[key], Smell(f"the recorded verdict is a {'pass' if verdicts[key] else 'failure'}")
            )
        detail = f"{len(disputed)} of {len(verdicts)} recorded verdicts differ from those of 'robust'"
        nearest = min(differ, key=lambda name: len(differ[name]))
        naive = self.under[nearest]
        shared = [key for key in disputed if robust[key].passed and not naive[key].passed]
        if not shared or 2 * len(differ[nearest]) > len(disputed):
            return "unknown", f"{detail}, on {some(key[1] for key in disputed)}. No naive strategy explains that."
        why = causes((key[1], why_flipped(self.problems[key[1]], naive[key], robust[key])) for key in shared)
        return "warning", f"{detail}, and only {len(differ[nearest])} from those of {nearest!r}. It seems that {why}."

    def _flaky(self, failed: Grades) -> Result:
        if not self.reruns:
            return "unknown", "Failures were not run again."
        ran = {key: each for key, each in failed.items() if each.code and parsed(each.code)}
        programs, passing = [each.program for each in ran.values()], set()
        for seed in range(1, self.reruns + 1):
            again = executions_of(programs, limits_of(self.tests), self.tests.workers, seed)
            passing |= {program for program, execution in again if execution.ending == "end"}
        flaky = [key for key, each in ran.items() if each.program in passing]
        for key in flaky:
            self._suspect(key, ran[key], Smell("it passed when run again"))
        if flaky:
            items = some(key[1] for key in flaky)
            return "warning", f"{len(flaky)} of {len(failed)} failures passed when run with other seeds: {items}."
        return "ok", f"None of {len(ran)} failing programs passed in {counted(self.reruns, 'more run')}."

    def _smells(self, failed: Grades) -> Result:
        smells = {key: smell for key, each in failed.items() if (smell := smell_of(self.problems[key[1]], each))}
        for key, smell in smells.items():
            self._suspect(key, failed[key], smell)
        if not smells:
            return "ok", f"None of {len(failed)} failures smells of the harness."
        why = causes((key[1], smell) for key, smell in smells.items())
        return "unknown", f"{len(smells)} of {len(failed)} failures may be the harness's doing: {why}."

    def _suspect(self, key: RowKey, grade: Grade, smell: Smell) -> None:
        self.suspects.append(_Suspect(*key[:3], grade.outcome, *smell, grade.detail))


def _pass_rates(grades: Grades) -> pd.Series:
    by_problem = scores_of(grades).groupby(["condition", "case"], sort=False)["score"].mean()
    return by_problem.groupby("condition", sort=False).mean()
