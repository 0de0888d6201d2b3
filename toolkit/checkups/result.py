"""A check-up's result, in a terminal, a notebook and a file."""

import base64
import io
import json
import os
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from markupsafe import Markup

from ...analyses.comparing import markup
from ...analyses.showing import shortened
from ..core import InputError, StoreError
from ..core.html import macros
from ..files.writing import replacing
from ..store.database import is_store
from ..store.reader import read_contents
from .evidence import NO_TIME
from .findings import FAILED, Fault
from .repro import repro_script

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RECORD = "checkup"
"""The key of a launch's record that holds a check-up."""
FORMATS = (".md", ".json", ".html", ".txt")
WIDTH = 110
HEADLINE_AREAS = 3
SHOWN_REQUESTS = 4


class Report:
    """A headline, a line for each area and some faults, in every format."""

    headline: str
    faults: list[Fault]
    _rows: Sequence[Mapping[str, str]]
    _about: Sequence[str]

    def frame(self) -> pd.DataFrame:
        """Return a row for each area."""
        return pd.DataFrame(self._rows)

    def to_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def to_markdown(self) -> str:
        """Return a report for the server's bug tracker. It holds no key and no address."""
        escape = markup.escape_markdown
        table = markup.table_markdown(self.frame(), [], "l" * len(self._rows[0])).strip()
        return (
            "\n\n".join(
                [f"**{escape(self.headline)}**", table, *map(_fault_markdown, self.faults), *map(escape, self._about)]
            )
            + "\n"
        )

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write it as `.md`, `.json`, `.html` or `.txt`, and return the path."""
        target = checked_report(path)
        forms = {".md": self.to_markdown, ".json": self._json, ".html": self._page, ".txt": lambda: f"{self}\n"}
        return _write(target, forms[target.suffix.lower()]())

    def __repr__(self) -> str:
        lines = [textwrap.fill(markup.one_line(self.headline), WIDTH), ""]
        for *cells, evidence in (row.values() for row in self._rows):
            start = "  " + "".join(f"{cell:<12}" for cell in cells)
            style = {"initial_indent": start, "subsequent_indent": " " * len(start), "break_on_hyphens": False}
            lines.append(textwrap.fill(markup.one_line(evidence), WIDTH, **style))
        for area, (fault, *_) in self._faults_by_area().items():
            lines += ["", f"An item that shows the fault in {area}:"]
            style = {"initial_indent": "  ", "subsequent_indent": "    ", "max_lines": 3, "placeholder": " …"}
            lines += [textwrap.fill(markup.one_line(line), WIDTH, **style) for line in _got(fault).splitlines()]
        return "\n".join([*lines, "", *(textwrap.fill(markup.one_line(each), WIDTH) for each in self._about)])

    def _repr_html_(self) -> str:
        faults = [(fault, _request(fault), _got(fault)) for fault in self.faults]
        return str(macros("checkups/report.html").body(self.headline, self._rows, faults, self._about, self._figure()))

    def _faults_by_area(self) -> dict[str, list[Fault]]:
        return {fault.area: [each for each in self.faults if each.area == fault.area] for fault in self.faults}

    def _page(self) -> str:
        return str(macros("checkups/report.html").page(Markup(self._repr_html_())))

    def _json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"

    def _figure(self) -> str:
        return ""


class Checkup(Report):
    """What `checkup` returns. It shows itself in a notebook or a terminal.

    Attributes:
        headline: The finding, in a sentence or two.
        passed: Whether there was no fault, in a check-up that tested something and ran to its end.
        faults: Each fault, with its `area`, `summary`, `expected` and `got`.
        path: The store, which `toolkit.explore` and `toolkit.diff` open.
    """

    def __init__(self, found: Mapping[str, Any], path: Path) -> None:
        self._found, self.path, self._rows = found, path, found["areas"]
        self.faults = [Fault(**each) for each in found["faults"]]
        self._blocker = self._why_no_pass()
        self.passed: bool = not self.faults and not self._blocker
        self.headline = self._headline()
        server, spent = found["server"], found["spent"]
        named = ", ".join(f"{name} {server[name]}" for name in ("engine", "version", "quantization") if name in server)
        self._about = [
            f"{server['model']}{f' ({named})' if named else ''}, {server['protocol']} protocol: "
            f"{spent['requests']:,} requests and {spent['tokens']:,} tokens in {spent['seconds']:.0f} s. "
            f"Diptych {server['diptych']}, "
            f"seed {found['asked']['seed']}, {server['date']}."
        ]
        if found["retried"]:
            self._about.insert(
                0, f"Warning: {markup.counted(found['retried'], 'request')} got HTTP 5xx before a retry worked."
            )

    def frame(self) -> pd.DataFrame:
        """Return a row for each area: `area, outcome, evidence`. An outcome is "ok", "fault" or "untested"."""
        return super().frame()

    @property
    def checks(self) -> pd.DataFrame:
        """A row for each check: its `items`, `losses`, `gains` and `p_value`, and the share that it `rules_out`."""
        return pd.DataFrame(self._found["checks"]).drop(columns="undecided")

    @property
    def recall(self) -> pd.DataFrame:
        """A row for each code in a long prompt: the `length` in tokens, the `depth`, and whether it was `right`."""
        return pd.DataFrame(self._found["setup"]["found"].get("recall", []), columns=["length", "depth", "right"])

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw recall by the prompt's length and the code's depth."""
        from ...analyses.figures.recall import draw

        if self.recall.empty:
            raise InputError("This check-up measured no recall. Run one that includes the area 'context'.")
        return draw(self.recall, self._found["setup"]["stated_context"], ax)

    def write_repro(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write `AREA.py` for each area with a fault, and return the paths.

        `python AREA.py URL` needs only the standard library. It exits with 1 while a fault shows, with 0 once none
        does, and with 2 if it cannot ask or tell. A key is read from the endpoint's `api_key_env`.
        """
        return [
            _write(Path(folder).expanduser() / f"{area}.py", repro_script(faults, self._found))
            for area, faults in self._faults_by_area().items()
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the findings as plain values that strict JSON can hold."""
        faults = [{name: value for name, value in vars(each).items() if name != "repro"} for each in self.faults]
        kept = {name: self._found[name] for name in ("areas", "checks", "server", "asked", "spent", "stopped")}
        recall = self._found["setup"]["found"].get("recall", [])
        return {"headline": self.headline, "passed": self.passed, "faults": faults, **kept, "recall": recall}

    def _areas(self, outcome: str) -> list[str]:
        return [row["area"] for row in self._rows if row["outcome"] == outcome]

    def _skipped_share(self) -> float:
        """Return the share of the checks that there was no time for."""
        return sum(each["reason"] == NO_TIME for each in self._found["checks"]) / len(self._found["checks"])

    def _why_no_pass(self) -> str:
        if self._found["stopped"]:
            return self._found["stopped"]
        if undecided := next((each for each in self._found["checks"] if each["undecided"]), None):
            failed = undecided["check"].endswith(f".{FAILED}")
            fix = "See the server's log." if failed else "Raise time_limit=, or check fewer areas."
            return f"{undecided['area']}: {undecided['reason']}. {fix}"
        if any(row["evidence"].lower().startswith(NO_TIME) for row in self._rows) or self._skipped_share() > 1 / 3:
            return (
                f"Time ran out for {self._skipped_share():.0%} of the checks. Raise time_limit=, or check fewer areas."
            )
        if not self._found["setup"]["can_answer"]:
            return "The model could not repeat a code from a short prompt, so either it or the server is of little use."
        return "" if self._areas("ok") or self.faults else "Nothing could be tested."

    def _headline(self) -> str:
        if by_area := self._faults_by_area():
            own = {area: first for area, (first, *_) in by_area.items() if not first.follows}
            named = [f"{area}: {fault.summary}." for area, fault in own.items()]
            more = f" Also {', '.join(list(own)[HEADLINE_AREAS:])}." if len(named) > HEADLINE_AREAS else ""
            if following := [area for area in by_area if area not in own]:
                more += f" That may explain the failures in {', '.join(following)}."
            return f"{markup.counted(len(named), 'fault')}. {' '.join(named[:HEADLINE_AREAS])}{more}"
        if self._blocker:
            return f"Not passed, though no fault was confirmed. {self._blocker}"
        untested = f" Untested: {', '.join(self._areas('untested'))}." if self._areas("untested") else ""
        if self._skipped_share():
            untested += f" Time ran out for {self._skipped_share():.0%} of the checks."
        return f"No fault found in {markup.counted(len(self._areas('ok')), 'area')}.{untested}"

    def _figure(self) -> str:
        if self.recall.empty:
            return ""
        from matplotlib.figure import Figure

        from ...analyses.figures.canvas import for_print

        figure, picture = Figure(figsize=(4.6, 1.7), layout="constrained"), io.BytesIO()
        self.plot(ax=for_print(figure.subplots()))
        figure.savefig(picture, format="png", dpi=200)
        return base64.b64encode(picture.getvalue()).decode()


def as_checkup(source: object) -> Checkup | None:
    """Return the check-up that a result, a run or a store's path holds, or None if it is something else."""
    if isinstance(source, Checkup):
        return source
    path = getattr(source, "path", source)
    if not isinstance(path, str | os.PathLike) or not is_store(path := Path(path).expanduser()):
        return None
    records = [each[RECORD] for each in read_contents(path).launches if "asked" in each.get(RECORD, ())]
    if records and "found" not in records[-1]:
        raise StoreError(f"The check-up in {path} is unfinished. Run it again with that store to finish it.")
    return Checkup(records[-1]["found"], path) if records else None


def checked_report(path: object) -> Path:
    """Return where a report may be written."""
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in FORMATS:
        raise InputError(f"Cannot tell the format of {path}. End its name in one of {', '.join(FORMATS)}.")
    if is_store(target := Path(path).expanduser()):
        raise InputError(f"{path} is a store, and a report would replace it. Name another file.")
    return target


def _write(target: Path, text: str) -> Path:
    with replacing(target) as draft:
        draft.write_text(markup.printable(text), encoding="utf-8")
    return target


def _request(fault: Fault) -> str:
    """Return the request of a fault's first item that went wrong, with long texts shortened."""

    def short(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: short(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(short, value))
        return shortened(value, 300) if isinstance(value, str) else value

    requests = fault.repro["items"][0]["requests"].items()
    label, body = [each for each in requests if not re.search("^whole again|^alone|, sampled$", each[0])][-1]
    return f"{label}: {shortened(json.dumps(short(body), ensure_ascii=False), 2000)}"


def _got(fault: Fault) -> str:
    lines = [f"{label}: {text}" for label, text in fault.got.items()]
    more = [f"… and {len(lines) - SHOWN_REQUESTS} more"] if len(lines) > SHOWN_REQUESTS else []
    return "\n".join([*lines[:SHOWN_REQUESTS], *more])


def _fault_markdown(fault: Fault) -> str:
    def fenced(text: str) -> str:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        return f"{fence}text\n{markup.printable(text)}\n{fence}"

    escape = markup.escape_markdown
    smallest = f" The smallest item that shows it has {fault.smallest}." if fault.smallest else ""
    blocks = [
        f"### {fault.area}: {escape(fault.summary)}",
        f"To reproduce it, run `python {fault.area}.py URL`.{smallest}",
    ]
    blocks += [
        "**Request**",
        fenced(_request(fault)),
        f"**Expected:** {escape(fault.expected)}",
        "**Got**",
        fenced(_got(fault)),
    ]
    return "\n\n".join(blocks)
