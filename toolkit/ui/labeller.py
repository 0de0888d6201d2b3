"""Labelling a run's replies blind."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd

from ...analyses.comparing.markup import card_html, card_text, counted
from ...judges.rubrics.schemas import spelled
from ..core import InputError
from ..core.html import brief
from ..engine.run import Run
from ..store.labels import read_answers, save_label
from .controls import HTML, Controls, refill, widgets
from .label_questions import Question
from .label_queue import Screen, queue_of

_STOPPED = (
    "The run was stopped, so these are its early turns and quick replies, and no random sample of the whole. "
    "To correct a judge, finish the run first, and then rerun this cell."
)


class Labeller(Controls):
    """What `label` returns. Show it in a notebook, or put its `widget` in a layout. `name` is for `run.labels`."""

    def __init__(
        self,
        run: Run,
        question: Question,
        conditions: Sequence[str] | None,
        items: int | None,
        rater: str,
        seed: int | None,
    ) -> None:
        self.name, self._run, self._question, self._rater = question.name, run, question, rater
        self._read_queue = lambda: queue_of(question.units(run, conditions), seed, rater, items)
        self._answers = read_answers(run.path, self.name, question.record(), rater)
        self._queue = self._read_queue()
        if not self._queue.screens and not self._queue.waiting:
            lacking = " with the reference that this rubric requires" if question.rubric.reference == "required" else ""
            raise InputError(f"This run has no replies{lacking} to label. See run.frame() for each one's status.")
        self._trail = [screen for screen in self._queue.screens if self._answer(screen) is not None]
        self._screen: Screen | None = None
        self._progress, self._transcript = widgets.HTML(), widgets.HTML().add_class("diptych-transcript")
        self._choices = widgets.HBox(layout={"flex_flow": "row wrap"}).add_class("diptych-choices")
        self._back, self._skip = self._button("Back", self._go_back), self._button("Skip", self._pass_over)
        self._revisit, self._check = (
            self._button("Show skipped", self._go_to_skipped),
            self._button("Check again", self._go_on),
        )
        moves = widgets.HBox([self._back, self._skip, self._revisit, self._check])
        asked = widgets.HTML(HTML.question(question.text))
        super().__init__("diptych-labeller", [asked, self._choices, moves, self._progress], [self._transcript])
        self._show(self._first_open())

    def labels(self, *, metric: str | None = None) -> pd.DataFrame:
        """Return every rater's answers to this question, as `run.labels` does."""
        return self._run.labels(self.name, metric=metric)

    def _static(self) -> tuple[str, str]:
        details = [("Question", brief(self._question.text, 400)), ("Rater", brief(self._rater))]
        return card_text(self._status(), details, []), card_html(self._status(), details, [])

    def _answer(self, screen: Screen) -> Any:
        """Return the saved answer, or None if one of the screen's replies has none."""
        answers = [self._answers.get(key) for key in screen.keys]
        return None if None in answers else answers[0]

    def _skipped(self) -> list[Screen]:
        return [screen for screen in self._trail if "label" not in self._answer(screen)]

    def _first_open(self) -> Screen | None:
        return next((screen for screen in self._queue.screens if self._answer(screen) is None), None)

    def _save(self, screen: Screen, label: Any) -> None:
        if screen is not self._screen:  # a second click, made before the next reply was on show
            return
        answer = {} if label is None else {"label": label}
        if pair := self._question.pair:
            answer["swapped"] = screen.units[0].first == pair[1]
        save_label(self._run.path, self.name, self._question.record(), self._rater, screen.keys, answer)
        self._answers |= dict.fromkeys(screen.keys, answer)
        if self._position() == len(self._trail):
            self._trail.append(screen)
        self._go_on()

    def _save_number(self, screen: Screen, box: Any) -> None:
        low, high = self._question.field.bounds
        try:
            number = float(box.value)
        except ValueError:
            number = math.nan
        if not (math.isfinite(number) and low <= number <= high):
            raise InputError(f"Type a number from {low:g} to {high:g}.")
        self._save(screen, number)

    def _pass_over(self) -> None:
        """Skipping never rubs out a label."""
        if self._screen and self._answer(self._screen) is None:
            self._save(self._screen, None)
        else:
            self._go_on()

    def _go_on(self) -> None:
        following = self._first_open()
        if self._queue.waiting and (following is None or following.round > 1):
            self._queue = self._read_queue()
            following = self._first_open()
        self._show(following)

    def _go_back(self) -> None:
        self._show(self._trail[max(self._position() - 1, 0)])

    def _go_to_skipped(self) -> None:
        skipped, here = self._skipped(), self._position()
        self._show(next((screen for screen in skipped if self._trail.index(screen) > here), skipped[0]))

    def _position(self) -> int:
        return next((at for at, screen in enumerate(self._trail) if screen is self._screen), len(self._trail))

    def _status(self) -> str:
        labelled = [screen for screen in self._trail if "label" in self._answer(screen)]
        done, total = (len({screen.units[0].item for screen in each}) for each in (labelled, self._queue.screens))
        skipped = f", {count:,} skipped" if (count := len(self._skipped())) else ""
        more = " that the run has finished" if self._queue.waiting else ""
        return f"{counted(len(labelled), 'label')}{skipped}, on {done:,} of {counted(total, 'item')}{more}."

    def _show(self, screen: Screen | None) -> None:
        """Nothing here may depend on the arm: the browser gets only the transcript and the counts."""
        self._screen = screen
        refill(self._choices, self._answer_controls(screen) if screen else [])
        self._back.disabled, self._skip.disabled = self._position() == 0, screen is None
        self._revisit.layout.display = None if self._skipped() else "none"
        self._check.layout.display = None if self._queue.waiting and screen is None else "none"
        if screen is None:
            waiting = "The run has not finished the next item. If the run was killed, resume it."
            note = waiting if self._queue.waiting else "That is all. run.labels() returns the labels."
        else:
            note = (
                "Every item has had a visit: you may stop here, or go on to further turns." if screen.round > 1 else ""
            )
        doubt = HTML.notice(_STOPPED) if self._queue.stopped else ""
        self._progress.value = str(HTML.bold(self._rater, f": {self._status()} {note}" + doubt))
        self._transcript.value = str(HTML.transcript(*self._question.view(screen.units[0]))) if screen else ""

    def _answer_controls(self, screen: Screen) -> list[Any]:
        """Each screen has buttons of its own, so that a late click cannot label a reply that nobody has read."""
        question, earlier = self._question, self._answer(screen) or {}
        if question.pair and earlier.get("swapped") not in (None, screen.units[0].first == question.pair[1]):
            earlier = {}  # given under another seed, with the sides the other way round
        given = earlier.get("label")
        name = widgets.HTML(HTML.bold(question.field.name, ":\N{NO-BREAK SPACE}"))
        if not question.choices:
            limits = "{:g} to {:g}".format(*question.field.bounds)
            box = widgets.Text("" if given is None else f"{given:g}", placeholder=limits, layout={"width": "10em"})
            return [name, box, self._button("Save", partial(self._save_number, screen, box), "info")]
        return [name] + [
            self._button(
                f"{'✓ ' if each == given else ''}{brief(spelled(each), 40)}", partial(self._save, screen, each), "info"
            )
            for each in question.choices
        ]
