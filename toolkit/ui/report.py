"""A run as one HTML file."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ...analyses.arguments import Bounds
from ...analyses.comparing.markup import counted, printable
from ..checks.finding import Finding
from ..core import InputError, check_int
from ..core.html import brief, macros
from ..engine.run import Run
from ..files.text import FilePath
from ..files.values import shown
from ..files.writing import replacing
from ..store.database import is_store
from ..store.reader import UNFINISHED, Snapshot
from ..store.results import read_traits
from ..workloads import run_of
from .report_analysis import Analysis, analyse
from .report_question import Question, pose
from .report_sections import Sections

MOST_DIFFERENCES = 100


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
    opened = run_of(run, "A report")
    target, count = checked_target(path, opened.path), check_int("differences", differences, 0, MOST_DIFFERENCES)
    reader = opened._read()
    snapshot, traits = reader.snapshot, read_traits(opened.path)
    question = pose(
        opened.path, snapshot, traits, baseline=baseline, margin=margin, metrics=metrics, bounds=bounds, by=by
    )
    scores = opened.scores() if traits else None
    analysis = Analysis() if scores is None else analyse(scores, question)
    found = Sections(opened, reader, question, analysis)
    alerts = [*_gaps(snapshot, scores, question, analysis), *_doubts(found.findings, analysis), *question.departures]
    size = f"{counted(snapshot.rows['item'].nunique(), 'item')} under {counted(len(snapshot.arms), 'condition')}"
    subtitle = f"{opened._title}: {size}. Written by Diptych on {time.strftime('%Y-%m-%d')}."
    page = macros("ui/templates/report.html").report(brief(title or opened.path.stem), subtitle, found, alerts, count)
    with replacing(target) as draft:
        draft.write_text(printable(page), encoding="utf-8")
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


def _doubts(findings: Sequence[Finding], analysis: Analysis) -> Iterator[str]:
    """Say what casts doubt on the instrument."""
    if warned := dict.fromkeys(each.check for each in findings if each.outcome == "warning"):
        yield f"Checks that warn: {', '.join(warned)}. Read them before you trust a verdict."
    for result in (result for floor in analysis.floors for result in floor if result.verdict == "different"):
        yield (
            f'Noise floor: "{result.baseline}" differs from its own repeat on {result.metric}, '
            "by chance or because the server drifts. A difference of that size may not come from the change."
        )
