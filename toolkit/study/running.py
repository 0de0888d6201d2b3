"""Running a study file from start to finish."""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import groupby

from ..engine.run import Run
from ..files.text import FilePath
from ..scorers.scorer import RunScorer
from ..ui.report import report
from .plugins import importing_from
from .study import Study


def run_study(path: FilePath) -> Run:
    """Check a YAML study file, send what its store lacks, score it, write any report, and return the run.

    Calling it again resumes. The file can name Python code, so run only one that you trust.
    """
    return carry_out(checked_study(path))


def checked_study(path: FilePath) -> Study:
    """Return a study that has passed every check that takes no request."""
    study = Study(path)
    with importing_from(study.folder):
        study.prepare()
    return study


def carry_out(study: Study, before_scoring: Callable[[Run], None] = lambda run: None) -> Run:
    """Run a checked study."""
    with importing_from(study.folder), ExitStack() as servers:
        for model in study.endpoints.models.values():
            servers.enter_context(model)
        if study.endpoints.models:
            study.endpoints.serving = True
            study.prepare()
        before_scoring(run := study.call(**study.arguments))
        # Rules go together, and the others one by one, so that a judge that fails costs no other its scores.
        scorers = (each.scorer for each in study.scorers)
        for _, group in groupby(scorers, lambda each: isinstance(each, RunScorer) and id(each)):
            run.score(*group)
    if "path" in study.report:
        report(run, **study.report)
    return run
