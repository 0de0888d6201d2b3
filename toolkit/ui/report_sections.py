"""The values that `report.html` draws: what was found, and how. Addresses and the machine's name are left out."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from markupsafe import Markup

from ...analyses import Comparison, Comparisons
from ..checks.replies import texts
from ..core import KEY
from ..engine import display
from ..engine.reader import Reader
from ..engine.run import Run
from ..store.judging import read_judge_records
from .differences import largest_differences
from .report_analysis import Analysis
from .report_figures import MOST_FIGURES, figures, foremost, subject
from .report_question import Question
from .report_sharing import public, settings_text, shareable
from .stored import Stored

MOST_SENTENCES = 12
_FACTS = ("server", "edition", "bits_per_weight", "context_length")
Rows = Sequence[Sequence[object]]


class Sections:
    """`tidy` makes a stored message fit to pass around."""

    def __init__(self, run: Run, reader: Reader, question: Question, analysis: Analysis) -> None:
        self.run, self.snapshot, self.question, self.analysis = run, reader.snapshot, question, analysis
        self.findings, self.tidy = list(reader.findings()), partial(shareable, labelled=question.labels)
        self.tally = display.tally(self.findings)

    def sentences(self) -> list[tuple[str, str]]:
        """Return each foremost result's summary, with its colour."""
        verdicts = [(each.summary, _colour(each)) for each in foremost(self.analysis.verdicts, MOST_SENTENCES)]
        return verdicts + [(each.summary, "") for each in self.analysis.means]

    def caveats(self) -> list[str]:
        results = filter(None, [self.analysis.verdicts, *self.analysis.means])
        warned = [*self.analysis.obstacles, *(warning for each in results for warning in each.warnings)]
        return list(dict.fromkeys(map(self.tidy, warned)))

    def repeats(self) -> Iterator[str]:
        """Say how many replies each A/A arm gave again."""
        for again, first in () if self.run._has_moves else self.question.repeats.items():
            ours, theirs = (texts(self.snapshot.replies(arm).set_index(KEY[1:])) for arm in (again, first))
            same = ours.eq(theirs)[ours.index.intersection(theirs.index)]
            yield f'"{self.question.labels[again]}" repeated {same.sum():,} of {len(same):,} replies word for word.'

    def checks(self, *outcomes: str) -> Rows:
        return [
            (outcome, each.check, self.question.labels.get(each.condition, each.condition), self.tidy(each.detail))
            for outcome in outcomes
            for each in self.findings
            if each.outcome == outcome
        ]

    def figures(self) -> Sequence[Any]:
        return figures(self.run, self.analysis)

    def claims(self) -> Rows:
        return [
            (claim, outcome, "before the data" if before_data else "after the data", self.tidy(evidence))
            for claim, outcome, before_data, evidence, _ in self.run.ledger().to_numpy()
        ]

    def differences(self, count: int) -> Iterator[tuple[str, Markup]]:
        """Yield the replies that moved the foremost verdicts most."""
        results = foremost(self.analysis.verdicts, MOST_FIGURES)
        # Where no score moved, the wording may have, and that is the same on every metric.
        moved = [each for each in results if each.pairs["difference"].any() or each.metric == results[0].metric]
        if moved and count:
            names, stored = {label: name for name, label in self.question.labels.items()}, Stored(self.run)
            rows = stored.snapshot.rows
            rows["error"] = rows["error"].map(self.tidy, na_action="ignore").astype(object)
            cards = partial(largest_differences, stored, baseline=self.question.baseline, count=count)
            for each in moved:
                yield subject(each), Markup(cards(candidate=names[each.candidate], metric=each.metric))

    def conditions(self) -> Rows:
        rows = []
        for name, model, *counts in display.status_counts(self.snapshot).to_numpy().tolist():
            arm = self.snapshot.arms[name]
            facts = {key: value for key, value in arm.endpoint.get("facts", {}).items() if key in _FACTS}
            settings = {key: value for key, value in arm.settings.items() if key not in ("model", "policy")} | facts
            rows.append(
                (self.question.labels[name], public(model), settings_text(settings), *(f"{n:,}" for n in counts))
            )
        return rows

    def judges(self) -> Iterator[tuple[str, str, str]]:
        """Yield each judge's name, settings and rubric. A preference is no stored score, and is left out."""
        for name, record in read_judge_records(self.run.path).items():
            if not record["pair"]:
                first, strategy = record["models"][0], record["strategy"]
                strategy = {"strategy": strategy.pop("name"), **strategy}
                settings = {"model": first["endpoint"]["model"], "temperature": first.get("temperature"), **strategy}
                unused = () if "reflection" in strategy.values() else ("subsets", "subset_size", "reflections")
                used = {key: value for key, value in settings.items() if key not in unused}
                yield name, settings_text(used), record["rubric"]["text"]

    def launches(self) -> Rows:
        return [
            (
                time.strftime("%Y-%m-%d %H:%M", time.gmtime(launch["started"])),
                launch["outcome"] or "not ended",
                ", ".join(f"{key}={launch[key]}" for key in ("samples", "order", "margin") if launch.get(key)),
                ", ".join(f"{name} {version}" for name, version in launch["versions"].items()),
            )
            for launch in self.snapshot.launches
        ]

    def code(self) -> str:
        """Return the lines that give the same verdicts."""
        question = self.question
        options = {"metrics": question.metrics, "margin": question.margins, "bounds": question.bounds}
        given = "".join(f", {name}={value!r}" for name, value in options.items() if value)
        return (
            f"from diptych import analyses, toolkit\n\nscores = toolkit.open_run({self.run.path.name!r}).scores()\n"
            f"analyses.compare_many(scores, {question.baseline!r}, {question.candidates!r}{given})"
        )

    @staticmethod
    def table(results: Comparisons) -> tuple[Sequence[object], Rows, str]:
        """Return the heads, rows and notes of some verdicts."""
        cells, notes = results._cells(), [note for note in results._notes() if not note.startswith("Warning: ")]
        return list(cells.columns), cells.to_numpy().tolist(), " ".join(notes)


def _colour(result: Comparison) -> str:
    """A verdict that may not stand gets no colour."""
    if result.unfinished or result.missing_could_overturn:
        return ""
    return str(result.direction) if result.verdict == "different" else result.verdict
