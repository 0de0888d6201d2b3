"""A run as one HTML file."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ...analyses.arguments import Bounds
from ...analyses.comparing.markup import counted
from ..arguments import whole
from ..errors import InputError
from ..files.text import FilePath
from ..files.values import shown
from ..files.writing import replacing
from ..runs.opening import open_run
from ..runs.run import Run
from ..store.database import is_store
from ..store.reader import UNFINISHED, Snapshot, read_snapshot
from ..store.results import read_scores
from ..viewing.text import brief, printable
from . import sections
from .analysis import Analysis, analyse
from .methods import methods
from .page import page
from .question import Question, pose
from .sharing import shareable

MOST_DIFFERENCES = 100
_WORK = {"replay": "Replayed conversations", "solve": "Code problems", "play": "Episodes"}


def report(
    run: Run | FilePath,
    path: FilePath,
    *,
    baseline: str | None = None,
    margin: float | Mapping[str, float] | None = None,
    metrics: Sequence[str] | None = None,
    bounds: Bounds | Mapping[str, Bounds] | None = None,
    by: str | None = None,
    differences: int = 3,
    title: str | None = None,
) -> Path:
    """Write a run's stored scores as one HTML file that loads nothing, and return its path. No request is sent.

    Args:
        run: A run, or its store.
        baseline: What the other arms are compared with. By default the first.
        margin: By default the one planned in the store; any other is marked as chosen after the fact. One number is
            for every metric that has no unit, and a dict gives them by metric.
        metrics: Report only these, and say so. By default Holm's correction covers all that are stored.
        bounds: The range of scores that are not in [0, 1]: a pair, or a dict by metric.
        by: A column to slice by in a further table, such as "turn".
        differences: How many of each comparison's largest differences to show. With 0, no transcript is in the file.
        title: By default the store's name.
    """
    if not isinstance(run, Run | str | os.PathLike):
        raise InputError(f"A report needs a run or the path of its store, not {shown(run)}.")
    opened = run if isinstance(run, Run) else open_run(run)
    target, count = checked_target(path, opened.path), whole("differences", differences, 0, MOST_DIFFERENCES)
    snapshot, traits = read_snapshot(opened.path), read_scores(opened.path)[1]
    question = pose(
        opened.path, snapshot, traits, baseline=baseline, margin=margin, metrics=metrics, bounds=bounds, by=by
    )
    scores = opened.scores() if traits else None
    analysis = Analysis() if scores is None else analyse(scores, question)
    checks, tidy = opened.checks(), partial(shareable, labelled=question.labels)
    alerts = [*_gaps(snapshot, scores, question, analysis), *_doubts(checks, analysis), *question.departures]
    body = {
        "Verdicts": sections.verdicts(analysis, alerts, tidy),
        "Noise floor": sections.noise_floor(snapshot, question, analysis),
        "Checks": sections.checks(checks, question.labels, tidy),
        "Slices": sections.slices(analysis, tidy),
        "Figures": sections.figures(opened, analysis),
        "Hypotheses": sections.ledger(opened.ledger(), tidy),
        "Largest differences": sections.differences(opened, question, analysis, count, tidy),
        "Methods": methods(opened.path, snapshot, question, analysis),
    }
    with replacing(target) as draft:
        draft.write_text(printable(page(brief(title or opened.path.stem), _subtitle(snapshot), body)), encoding="utf-8")
    return target


def checked_target(path: Any, store: Path) -> Path:
    """Return where a report may be written: never over a store, or over a file that SQLite keeps beside one."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A report needs the path of a file, such as 'report.html', not {shown(path)}.")
    target = Path(path).expanduser()
    real = target.resolve()
    owner = Path(re.sub(r"(-wal|-shm|-journal|(-judge)?\.lock)$", "", str(real)))
    if owner == store or is_store(real) or is_store(owner):
        raise InputError(f"{path} belongs to a store, and a report would replace it. Name a file such as report.html.")
    if real.exists() and not real.is_file():
        raise InputError(f"{path} is not a file. Name one, such as report.html.")
    return target


def _subtitle(snapshot: Snapshot) -> str:
    size = f"{counted(snapshot.rows['item'].nunique(), 'item')} under {counted(len(snapshot.arms), 'condition')}"
    return f"{_WORK[snapshot.meta['workload']]}: {size}. Written by Diptych on {time.strftime('%Y-%m-%d')}."


def _gaps(snapshot: Snapshot, scores: pd.DataFrame | None, question: Question, analysis: Analysis) -> Iterator[str]:
    """Say why there is no verdict, and what is missing."""
    status = snapshot.rows["status"]
    if unsent := status.isin(UNFINISHED).sum():
        yield f"Unfinished: {unsent:,} of {len(status):,} planned results are not in yet. Run it again to finish."
    if not (status == "ok").any():
        yield "No verdict: there is no successful reply to score. The checks say why."
    elif scores is None:
        yield "No verdict: nothing is scored yet. Call toolkit.open_run(store).score(...), and report again."
    elif not question.candidates:
        yield "No verdict: there is no other condition to compare."
    elif not analysis.verdicts:
        yield "No verdict: too few items have scores under both conditions."
    if scores is not None and (late := scores["status"].eq("unscored") & scores["metric"].isin(question.metrics)).any():
        yield f"Not scored: {counted(late.sum(), 'score')} of replies that came later. Score the run again."


def _doubts(checks: pd.DataFrame, analysis: Analysis) -> Iterator[str]:
    """Say what casts doubt on the instrument."""
    if warned := list(checks.loc[checks["outcome"] == "warning", "check"].unique()):
        yield f"Checks that warn: {', '.join(warned)}. Read them before you trust a verdict."
    for result in (result for floor in analysis.floors for result in floor if result.verdict == "different"):
        yield (
            f'Noise floor: "{result.baseline}" differs from its own repeat on {result.metric}, '
            "by chance or because the server drifts. A difference of that size may not come from the change."
        )
