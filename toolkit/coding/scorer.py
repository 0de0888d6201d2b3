"""Grading a whole run. What a program did is kept in the store, so that no program is run twice."""

import hashlib
import json
import math
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from ...analyses.showing import Shown
from ..arguments import choice, whole
from ..endpoints.reply import Reply
from ..engine.progress import Progress
from ..errors import InputError, StoreError
from ..store.artifacts import RowKey, read_artifacts, save_artifact
from ..store.database import edited
from ..store.reader import KEY, Snapshot, read_snapshot
from .extraction import STRATEGIES
from .grading import Grade, Submission, executions_of, submit
from .prompts import problem_of
from .sandbox import MEMORY_MB, SECONDS, WORKER, Execution, Limits

if TYPE_CHECKING:
    from ..runs.run import Run

SAVE_EVERY = 200
_NO_GRADE = ("starved", "lost")
_WHOLE_RUN: RowKey = ("", "", 0, 0)


@dataclass(frozen=True, kw_only=True)
class UnitTests(Shown):
    """Scores a reply 1 if its code passes the problem's tests, and 0 if not. A harness error is no score.

    Args:
        extraction: "robust", or a naive strategy to test as a hypothesis: "first_block", "prompt_dropped" or "none".
            A dict gives some conditions a strategy of their own, and leaves the rest robust.
        seconds: The time that a program may spend working or asleep. Waiting for a busy core does not count.
        memory_mb: The memory that it may use.
        sandbox: "bubblewrap", or "none" to run the model's code with your own rights, files and network.
        workers: Programs to run at once. The default is one for each core.
        cluster: The address of a running Ray cluster, or "auto", whose workers then run the programs.
        name: The metric's name. The default is "passed", or such as "passed_first_block".
    """

    extraction: str | Mapping[str, str] = field(default="robust", hash=False)
    seconds: float = SECONDS
    memory_mb: int = MEMORY_MB
    sandbox: str = "bubblewrap"
    workers: int | None = None
    cluster: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.extraction, Mapping):
            object.__setattr__(self, "extraction", dict(self.extraction))
        for strategy in self.extraction.values() if isinstance(self.extraction, Mapping) else [self.extraction]:
            choice("extraction", strategy, STRATEGIES)
        if self.workers is not None:
            whole("workers", self.workers, least=1)
        if self.name is not None and not (isinstance(self.name, str) and self.name.strip()):
            raise InputError(f"name= needs the metric's name, such as 'passed', not {self.name!r}.")
        limits_of(self)

    @property
    def metric(self) -> str:
        """The name in the score table."""
        if self.name or self.extraction == "robust":
            return self.name or "passed"
        return f"passed_{self.extraction if isinstance(self.extraction, str) else 'by_arm'}"

    def _score_run(self, run: "Run", /) -> pd.DataFrame:
        if run.workload != "solve":
            raise InputError("UnitTests scores code problems. Use it on the run of solve() or import_solutions().")
        snapshot = read_snapshot(run.path)
        grades = grades_of(run.path, snapshot, self)
        limits = limits_of(self)
        settings = {"extraction": self.extraction, "seconds": limits.seconds, "memory_mb": limits.memory_mb}
        _save(run.path, {("harness", _WHOLE_RUN): settings})
        # With no reply at all, the metric must still be named, or the failures would vanish from the table.
        scored = scores_of(grades) if grades else snapshot.rows[KEY].assign(score=math.nan, status="unscored")
        return scored.assign(metric=self.metric)


def limits_of(tests: UnitTests) -> Limits:
    """Return what a scorer allows each program."""
    return Limits(seconds=tests.seconds, memory_mb=tests.memory_mb, sandbox=tests.sandbox, cluster=tests.cluster)


def strategy_of(tests: UnitTests, condition: str) -> str:
    """Return how a scorer extracts an arm's code."""
    return tests.extraction if isinstance(tests.extraction, str) else tests.extraction.get(condition, "robust")


def mode_of(snapshot: Snapshot, condition: str) -> str:
    """Return how an arm was prompted."""
    return snapshot.arms[condition].settings.get("prompting", "chat")


def last_used(path: Path) -> UnitTests:
    """Return the scorer with which a run was last scored, or the default one."""
    stored = read_artifacts(path, "harness").get(_WHOLE_RUN, {})
    # A store must never choose its reader's sandbox or cluster.
    return UnitTests(**{name: stored[name] for name in ("extraction", "seconds", "memory_mb") if name in stored})


def scores_of(grades: Mapping[RowKey, Grade]) -> pd.DataFrame:
    """Return `condition, case, sample, turn, score, status` for each grade."""
    rows = [(*key, each.passed, "harness_error" if each.passed is None else "ok") for key, each in grades.items()]
    return pd.DataFrame(rows, columns=["condition", "case", "sample", "turn", "score", "status"]).astype(
        {"score": float}
    )


def submissions_of(snapshot: Snapshot, tests: UnitTests) -> dict[RowKey, Submission]:
    """Return each successful reply, ready to run."""
    for name in [] if isinstance(tests.extraction, str) else tests.extraction:
        if name not in snapshot.arms:
            raise InputError(f"extraction= names {name!r}, which is no condition. The run has {list(snapshot.arms)}.")
    problems = {name: problem_of(case) for name, case in snapshot.cases.items()}
    rows = snapshot.rows.loc[
        snapshot.rows["status"] == "ok", ["condition", "case", "sample", "content", "finish_reason"]
    ]
    return {
        (arm, case, sample, 1): submit(problems[case], text, mode_of(snapshot, arm), strategy_of(tests, arm), reason)
        for arm, case, sample, text, reason in rows.itertuples(index=False, name=None)
    }


def grades_of(path: Path, snapshot: Snapshot, tests: UnitTests) -> dict[RowKey, Grade]:
    """Grade each successful reply. A program is run only if the store lacks its result under this very harness."""
    submissions, limits = submissions_of(snapshot, tests), limits_of(tests)
    harness = harness_hash(limits)
    stored = (value for strategy in STRATEGIES for value in read_artifacts(path, f"execution/{strategy}").values())
    ended = {value["program"]: Execution(*value["execution"]) for value in stored if value["harness"] == harness}
    missing = {each.draft.program: key for key, each in submissions.items() if each.draft.program not in ended}
    planned = Counter(key[0] for program, key in missing.items() if program)
    unsaved: dict[tuple[str, RowKey], Any] = {}
    with (
        Progress(planned, False, "programs") as progress,
        closing(executions_of(list(missing), limits, tests.workers)) as results,
    ):
        try:
            for program, execution in results:
                ended[program], key = execution, missing[program]
                if _is_lasting(execution):
                    record = {"harness": harness, "program": program, "execution": execution}
                    unsaved[f"execution/{strategy_of(tests, key[0])}", key] = record
                if len(unsaved) == SAVE_EVERY:
                    _save(path, unsaved)
                    unsaved = {}
                lost = execution.ending in _NO_GRADE
                progress.count(key[0], Reply(status="harness_error", error=execution.error) if lost else Reply())
                progress.draw()
        finally:
            if unsaved:
                _save(path, unsaved)
    return {key: each.graded(ended.get(each.draft.program)) for key, each in submissions.items()}


def _is_lasting(execution: Execution) -> bool:
    """A harness error may pass, and a missing package may be installed."""
    return execution.ending not in _NO_GRADE and not execution.error.startswith("ModuleNotFoundError")


def harness_hash(limits: Limits) -> str:
    """The program holds the extracted code, the guard and the tests, so this covers the rest."""
    parts = [limits.seconds, limits.memory_mb, limits.sandbox, sys.version_info[:2], WORKER.read_text("utf-8")]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def _save(path: Path, values: Mapping[tuple[str, RowKey], Any]) -> None:
    with suppress(StoreError), edited(path) as connection:  # a store that is only readable can still be graded
        for (kind, key), value in values.items():
            save_artifact(connection, kind, key, value)
