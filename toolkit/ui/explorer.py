"""The explorer: two arms' replies side by side, a page at a time."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from ...analyses.comparing.markup import counted
from ..core.html import block, brief, line
from .cards import cards_html, order_note
from .controls import HTML
from .controls import widgets as w
from .pairs import SHOWS, Pairs
from .stored import Stored

_MEANINGS = {
    "all": "Every pair",
    "flips": "The score changed, either way",
    "worse": "The candidate's score is worse",
    "better": "The candidate's score is better",
    "changed": "The replies are not identical",
    "failures": "A request, a scorer or a judge failed",
}


class Explorer:
    """What `explore` returns. Display it, or put its `widget`, an ipywidgets box, in a layout of your own."""

    def __init__(
        self, pairs: Pairs, where: Mapping[str, Any], show: str = "all", text: str = "", page_size: int = 5
    ) -> None:
        self._pairs, self._size, self._number, self._busy = pairs, page_size, 0, False
        self._matches = pairs.matching(show, where, text)
        self._asked = dict(where)
        self._slices: list[dict[str, Any]] = []
        self._baseline, self._candidate, self._metric = (
            _hooked(w.Dropdown(description=name.title()), name, flex="1 1 170px", max_width="300px")
            for name in ("baseline", "candidate", "metric")
        )
        self._slice = _hooked(w.Dropdown(description="Slice"), "slice", flex="1 1 170px", max_width="300px")
        shows = w.ToggleButtons(options=[(each.title(), each) for each in SHOWS], value=show)
        shows.tooltips = [_MEANINGS[each] for each in SHOWS]
        self._show = _hooked(shows, "show")
        self._text = _hooked(w.Text(text, placeholder="Search questions and replies"), "search", flex="1 1 160px")
        self._diff = _hooked(w.Checkbox(True, description="Word diff", indent=False), "diff")
        self._previous, self._next, reload = (
            _hooked(w.Button(description=name.title()), name) for name in ("previous", "next", "reload")
        )
        self._page = _hooked(w.BoundedIntText(1, min=1, tooltip="Page"), "page", width="64px")
        self._status = _hooked(w.HTML(), "status", flex="1 1 300px")
        self._problem, self._cards = _hooked(w.HTML(), "error"), _hooked(w.HTML(), "cards")
        self._offer(self._asked)
        self._draw()
        for control in (self._baseline, self._candidate, self._metric):
            control.observe(self._guarded(self._pair_again), "value")
        for control in (self._slice, self._show, self._text):
            control.observe(self._guarded(lambda _: self._filter()), "value")
        self._diff.observe(self._guarded(lambda _: self._draw()), "value")
        self._page.observe(self._guarded(lambda change: self._turn_to(change.new - 1)), "value")
        self._previous.on_click(self._guarded(lambda _: self._turn_to(self._number - 1)))
        self._next.on_click(self._guarded(lambda _: self._turn_to(self._number + 1)))
        reload.on_click(self._guarded(self._reload))
        bars = [
            [self._baseline, self._candidate, self._metric, self._slice],
            [self._show, self._text, self._diff, reload],
            [self._status, self._previous, self._page, self._next],
        ]
        rows = [w.HBox(bar, layout={"flex_flow": "row wrap", "align_items": "center"}) for bar in bars]
        style = w.HTML(HTML.explorer_style(), layout={"display": "none"})
        self.widget = w.VBox([style, *rows, self._problem, self._cards]).add_class("diptych-explorer")

    @property
    def selection(self) -> pd.DataFrame:
        """The pairs that pass the current filters, on all pages, in the order shown.

        A row has `item, case, turn`, each arm's mean score, status and commonest reply (as `baseline_score` and so on),
        `difference` (candidate minus baseline), `change` in wording from 0 to 1, `failures`, and the item's metadata.
        """
        return self._pairs.frame(self._matches)

    def __repr__(self) -> str:
        names = " against ".join(repr(brief(arm, 60)) for arm in reversed(self._pairs.arms))
        title = f"Explorer of {names}: {len(self._matches):,} of {counted(len(self._pairs.table), 'pair')}"
        table = self._pairs.frame(self._on_page()).filter(
            regex="^(case|turn|(baseline|candidate)_(score|status|reply))$"
        )
        cells = table.map(
            lambda cell: "" if pd.isna(cell) else brief(f"{cell:.3g}" if type(cell) is float else cell, 40)
        )
        return title if table.empty else f"{title}\n{cells.to_string(index=False)}"

    def _repr_html_(self) -> str:
        show, text = "" if self._show.value == "all" else self._show.value, self._text.value
        filters = filter(None, [show, _named(self._slices[self._slice.index]), text.strip() and f"“{text}”"])
        heading = self._summary() + " Showing: " + line(", ".join(filters), 200) + "."
        return cards_html(self._pairs, self._on_page(), heading=heading, diff=self._diff.value)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        live = self.widget._repr_mimebundle_(**options) or {}
        return {**live, "text/html": self._repr_html_(), "text/plain": repr(self)}

    def _guarded(self, action: Callable[[Any], None]) -> Callable[[Any], None]:
        """Show an action's error in place of the cards, and ignore the changes that it makes to other controls."""

        def call(event: Any) -> None:
            if self._busy:
                return
            self._busy = True
            try:
                action(event)
                self._problem.value = ""
            except Exception as error:
                self._problem.value = str(HTML.bold("That did not work.", block(f"{type(error).__name__}: {error}")))
                self._cards.value = self._status.value = ""
            finally:
                self._busy = False

        return call

    def _offer(self, where: dict[str, Any]) -> None:
        """Set the dropdowns' choices and values from the pairs."""
        pairs = self._pairs
        arms, metrics = list(pairs.stored.snapshot.arms), list(pairs.stored.traits)
        slices = [{name: value} for name, values in pairs.values.items() for value in values]
        by_name = {_named(each): each for each in [{}, self._asked, *slices, where]}
        self._slices = list(by_name.values())
        for control, options, chosen in (
            (self._baseline, arms, pairs.arms[0]),
            (self._candidate, arms, pairs.arms[-1]),
            (self._metric, metrics, pairs.metric),
            (self._slice, list(by_name), _named(where)),
        ):
            control.options = [(brief(each, 60), each) for each in options]
            control.value = chosen
            control.layout.display = None if len(options) > 1 else "none"

    def _pair_again(self, change: Any) -> None:
        arms = [self._baseline.value, self._candidate.value]
        if arms[0] == arms[1]:  # choosing the other side's arm swaps the two
            arms = [*self._pairs.arms[::-1], None]
        self._use(Pairs(self._pairs.stored, arms[0], arms[1], self._metric.value))

    def _reload(self, button: Any) -> None:
        number, (baseline, candidate, *_) = self._number, [*self._pairs.arms, None]
        stored = Stored(self._pairs.stored.run, self._pairs.stored.directions)
        self._use(Pairs(stored, baseline, candidate, self._pairs.metric), number)

    def _use(self, pairs: Pairs, page: int = 0) -> None:
        self._pairs = pairs
        self._offer(self._slices[self._slice.index])
        self._filter(page)

    def _filter(self, page: int = 0) -> None:
        self._matches = self._pairs.order[:0]  # if the filter is refused, the last one's pairs must not pass for its
        self._matches = self._pairs.matching(self._show.value, self._slices[self._slice.index], self._text.value)
        self._turn_to(page)

    def _turn_to(self, page: int) -> None:
        self._number = max(0, min(page, self._pages() - 1))
        self._draw()

    def _draw(self) -> None:
        self._page.max, self._page.value = self._pages(), self._number + 1
        self._previous.disabled, self._next.disabled = self._number == 0, self._number + 1 == self._pages()
        self._cards.value = cards_html(self._pairs, self._on_page(), diff=self._diff.value)
        self._status.value = str(self._summary())

    def _pages(self) -> int:
        return max(1, math.ceil(len(self._matches) / self._size))

    def _on_page(self) -> Any:
        return self._matches[self._number * self._size :][: self._size]

    def _summary(self) -> str:
        pairs, start = self._pairs, self._number * self._size
        if not len(self._matches):
            unscored = pairs.metric is None and self._show.value in ("flips", "worse", "better")
            hint = " Flips need scores: call run.score(scorer), then Reload." if unscored else ""
            return f"No pair passes these filters.{hint}"
        table = pairs.table.take(self._matches)
        gain = pairs.sign * table["difference"]
        counts = {"worse": gain < 0, "better": gain > 0, "with a failure": table["failures"] > 0}
        tally = ", ".join(f"{mask.sum():,} {name}" for name, mask in counts.items() if mask.any())
        shown = f"{start + 1:,}–{start + len(self._on_page()):,} of {len(table):,}"
        return HTML.bold(shown, f"{tally and f' ({tally})'}. " + order_note(pairs))


def _hooked(control: Any, name: str, **layout: str) -> Any:
    control.layout = w.Layout(**{"width": "auto"} | layout)
    return control.add_class(f"diptych-{name}")


def _named(where: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}: {value}" for name, value in where.items()) or "all items"
