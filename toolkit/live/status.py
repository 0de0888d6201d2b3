"""A background call at one moment, as text and as HTML. It shows no score, so that watching is no look."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from tqdm import tqdm

from ..engine.watching import Count, Tally, Watch
from ..viewing.text import block, brief, line, shortened

ACTIVE = ("running", "stopping")
NAME_CHARACTERS, MESSAGE_CHARACTERS = 32, 1500
MOST_FAILURES = 10
_BLUE, _GREEN, _AMBER, _RED = "#3b82c4", "#3a9a5c", "#c98a1b", "#d9534f"  # legible on white and on black
_COLOURS = {"running": _BLUE, "stopping": _AMBER, "stopped": _AMBER, "finished": _GREEN, "failed": _RED}
_CELL = "padding:2px 14px 2px 0;font-variant-numeric:tabular-nums;text-align:"


@dataclass(frozen=True)
class Status:
    """`began` and `now` are on the monotonic clock, and `now` stands still once the call has ended."""

    title: str
    state: str
    watch: Watch
    began: float
    now: float
    error: BaseException | None
    result: Any

    @property
    def is_complete(self) -> bool:
        """Whether the call finished with no failure to try again."""
        return self.state == "finished" and not self._failures()

    def as_text(self) -> str:
        lines = [f"{self.state.capitalize()}: {brief(self.title)}, {self._elapsed()}"]
        for noun, tally, arms in self._work():
            rows = [[brief(name, NAME_CHARACTERS), *_cells(arm)] for name, arm in arms.items()]
            table = pd.DataFrame(rows, columns=["condition", *_heads(noun)]).iloc[:, : 1 + _width(arms)]
            lines += [table.to_string(index=False), self._pace(noun, tally, arms)]
        lines += [f"{head}: {shortened(text, MESSAGE_CHARACTERS)}" for _, head, text in self._notices()]
        return "\n".join([*lines, *self._remarks()])

    def as_html(self) -> str:
        dot = f'<span style="color:{_COLOURS[self.state]}">●</span>'
        parts = [f"<div>{dot} <b>{self.state.capitalize()}</b>: {line(self.title)}, {self._elapsed()}</div>"]
        for noun, tally, arms in self._work():
            width = _width(arms)
            rows = [[line(name, NAME_CHARACTERS), _bar(arm), *_cells(arm)[:width]] for name, arm in arms.items()]
            parts += [html_table(["condition", "", *_heads(noun)[:width]], rows, left=2)]
            parts += [f"<div>{self._pace(noun, tally, arms)}</div>"]
        for colour, head, text in self._notices():
            style = f"border-left:3px solid {colour};padding:0 8px;margin:6px 0;max-height:12em;overflow:auto"
            parts.append(f'<div style="{style}"><b>{line(head)}</b>{block(text, MESSAGE_CHARACTERS)}</div>')
        parts += [f'<div style="opacity:.75">{line(text, 400)}</div>' for text in self._remarks()]
        return f'<div class="diptych-status" style="line-height:1.6">{"".join(parts)}</div>'

    def _work(self) -> list[tuple[str, Tally, dict[str, Count]]]:
        work = [(noun, tally, tally.arms.copy()) for noun, tally in self.watch.tallies.copy().items()]
        return [(noun, tally, arms) for noun, tally, arms in work if any(arm.planned for arm in arms.values())]

    def _elapsed(self) -> str:
        return tqdm.format_interval(self.now - self.began)

    def _pace(self, noun: str, tally: Tally, arms: dict[str, Count]) -> str:
        done, planned = sum(arm.done for arm in arms.values()), sum(arm.planned for arm in arms.values())
        parts = [f"{done:,} of {planned:,} {noun}"]
        seconds = (self.now if done < planned else tally.latest) - tally.began
        if tally.finished and seconds > 0:
            rate = tally.finished / seconds
            parts.append(f"{rate:,.1f} a second" if rate >= 1 else f"{60 * rate:.1f} a minute")
            parts += [f"{tally.generated / seconds:,.0f} completion tokens a second"] * bool(tally.generated)
            if self.state == "running" and done < planned:
                parts.append(f"about {tqdm.format_interval((planned - done) / rate)} left")
        return " · ".join(parts)

    def _notices(self) -> Iterator[tuple[str, str, str]]:
        """Yield the colour, heading and text of the error, the warnings and the commonest failures."""
        if self.error is not None:
            yield _RED, type(self.error).__name__, "\n".join([str(self.error), *getattr(self.error, "__notes__", ())])
        yield from ((_AMBER, "Warning", text) for text in list(self.watch.warnings)[:MOST_FAILURES])
        for (status, message), arms in self._failures()[:MOST_FAILURES]:
            names = ", ".join(brief(name, NAME_CHARACTERS) for name in arms)
            yield _RED, f"{arms.total():,} × {status} on {names}", message or "Other messages."

    def _failures(self) -> list[tuple[tuple[str, str], Counter[str]]]:
        """Return each status and message with its count by arm, the commonest first."""
        found: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for name, arm in (each for _, _, arms in self._work() for each in arms.items()):
            for kind, count in arm.failures.copy().items():
                found[kind][name] += count
        return sorted(found.items(), key=lambda each: (not each[0][1], -each[1].total()))

    def _remarks(self) -> Iterator[str]:
        work = self._work()
        if hidden := sum(arms.total() for _, arms in self._failures()[MOST_FAILURES:]):
            yield f"{hidden:,} more failed in other ways."
        if self.state == "running" and not self.watch.planned.is_set():
            yield "Working out what there is to do."
        elif self.state == "stopped":
            yield "All that had finished is saved."
        elif self.state == "finished" and not any(tally.finished for _, tally, _ in work):
            yield "There was nothing left to send."
        elif self.state == "finished" and any(arm.done < arm.planned for *_, arms in work for arm in arms.values()):
            yield "The rest was not sent."
        if isinstance(self.result, pd.DataFrame) and {"score", "status"} <= set(self.result):
            counts = self.result["status"].value_counts()
            yield f"Scores: {', '.join(f'{count:,} {status}' for status, count in counts.items())}."


def html_table(heads: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Return a table of cells that are HTML already. The first `left` columns are words, and the rest numbers."""

    def row(tag: str, cells: Sequence[str]) -> str:
        sides = ["left"] * left + ["right;white-space:nowrap" if tag == "td" else "right"] * len(cells)
        inner = "".join(f'<{tag} style="{_CELL}{sides[at]}">{cell}</{tag}>' for at, cell in enumerate(cells))
        return f'<tr style="background:none">{inner}</tr>'

    body = row("th", heads) + "".join(row("td", cells) for cells in rows)
    return f'<div style="overflow-x:auto"><table style="margin:4px 0;border-collapse:collapse">{body}</table></div>'


def _heads(noun: str) -> list[str]:
    return [noun, "failed", "prompt tokens", "completion tokens"]


def _cells(arm: Count) -> list[str]:
    tokens = [f"{count:,}" if count else "–" for count in (arm.prompt_tokens, arm.completion_tokens)]
    return [f"{arm.done:,} / {arm.planned:,}", f"{arm.done - arm.ok:,}", *tokens]


def _width(arms: dict[str, Count]) -> int:
    """Programs and policies use no tokens, and some servers report none."""
    return 4 if any(arm.prompt_tokens or arm.completion_tokens for arm in arms.values()) else 2


def _bar(arm: Count) -> str:
    shares = [(colour, count / (arm.planned or 1)) for colour, count in ((_BLUE, arm.ok), (_RED, arm.done - arm.ok))]
    fills = "".join(f'<div style="width:{share:.1%};background:{colour}"></div>' for colour, share in shares)
    return f'<div style="display:flex;width:14em;height:.7em;background:rgba(128,128,128,.25)">{fills}</div>'
