"""What a store holds about its replies, read for display. Nothing here sends, runs or saves anything."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ..core import Exchange, InputError
from ..engine.run import Run
from ..files.text import FilePath
from ..store.judging import read_judgings
from ..store.results import read_scores
from ..workloads import run_of
from .votes import Judging


class Stored:
    """A store as it was when it was read. `Run.scores` is avoided, since it records a look at the results."""

    def __init__(self, run: Run | FilePath, directions: Mapping[Any, bool] | None = None) -> None:
        self.run = run_of(run, "Showing replies")
        self.reader = self.run._read()
        self.snapshot = self.reader.snapshot
        if not self.snapshot.arms:
            raise InputError(f"{self.run.path} holds no replies yet. Open it again once the run has begun.")
        self.scores, self.traits = read_scores(self.run.path)
        self.directions = directions or {}
        """Whether higher is better, for the metrics on which the user overrules the scorer."""
        self.changes: dict[frozenset[str], list[float]] = {}
        """How much the wording differs between two arms, kept for when the metric changes or the arms swap."""

    @cached_property
    def judgings(self) -> list[Judging]:
        return [Judging(*each) for each in read_judgings(self.run.path).items()]

    @cached_property
    def texts(self) -> list[str]:
        return self.reader.texts()

    def exchanges(self, rows: list[int]) -> dict[int, Exchange]:
        """Return some of the snapshot's rows, by position."""
        return dict(zip(rows, self.reader.exchanges(self.snapshot.rows.take(rows), logprobs=True), strict=True))
