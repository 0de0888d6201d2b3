"""Compare two conditions in a store or a file of scores.

The exit status is 0, or 1 if --require is not met, or 2 if the input cannot be used.
"""

import argparse
import json
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from ...analyses import Comparison

COLUMNS = ("condition", "item", "score", "metric", "turn", "sample")
GATES = ("equivalent", "non-inferior", "better")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a store, or a CSV, JSON Lines or Parquet file, long or wide")
    parser.add_argument("--baseline", required=True, help="the condition before the change")
    parser.add_argument("--candidate", required=True, help="the condition after the change")
    parser.add_argument("--metric", help="which metric, if there are several")
    parser.add_argument("--margin", type=float, help="the smallest difference that matters, in the score's units")
    parser.add_argument("--bounds", type=float, nargs=2, metavar=("LOW", "HIGH"), help="the score's range, if not 0 1")
    parser.add_argument("--lower-is-better", action="store_true", help="the score is a cost")
    parser.add_argument("--confidence", type=float, default=0.95, help="the intervals' level (default: 0.95)")
    parser.add_argument(
        "--weight", choices=("item", "turn"), default="item", help="what counts equally (default: item)"
    )
    parser.add_argument(
        "--failures", choices=("drop", "worst", "refuse"), default="drop", help="for missing scores (default: drop)"
    )
    parser.add_argument("--seed", type=int, default=0, help="for the bootstrap and the test (default: 0)")
    parser.add_argument("--require", choices=GATES, help="exit with 1 unless the candidate is shown to be this")
    parser.add_argument("--json", action="store_true", help="print the result's fields as JSON")
    parser.add_argument("--figure", type=Path, metavar="PATH", help="save the estimation plot as PDF, SVG or PNG")
    names = parser.add_argument_group("column names, where the file has others")
    for role in COLUMNS:
        names.add_argument(f"--{role}-column", metavar="NAME")


def run(options: argparse.Namespace) -> int:
    from ... import analyses

    if options.require in ("equivalent", "non-inferior") and options.margin is None:
        raise analyses.InputError(f"--require {options.require} needs --margin: how large a difference matters?")
    try:
        result = analyses.compare(
            _scores(options),
            options.baseline,
            options.candidate,
            metric=options.metric,
            margin=options.margin,
            bounds=options.bounds and tuple(options.bounds),
            higher_is_better=False if options.lower_is_better else None,
            confidence=options.confidence,
            weight=options.weight,
            failures=options.failures,
            seed=options.seed,
        )
    except analyses.InputError as error:
        message = str(error) if options.file.name in str(error) else f"{options.file}: {error}"
        raise analyses.InputError(_with_flags(message)) from None
    if options.figure:
        analyses.save_figure(result.plot(), options.figure)
    objection = options.require and _objection(result, options.require)
    gate = {"require": options.require, "passed": not objection} if options.require else {}
    print(json.dumps(result.to_dict() | gate, indent=2) if options.json else _with_flags(str(result)))
    if objection:
        print(f"diptych: not shown to be {options.require}: {objection}.", file=sys.stderr)
    return 1 if objection else 0


def _scores(options: argparse.Namespace) -> "pd.DataFrame":
    from ..files.scores import load_scores
    from ..store.database import is_store

    if is_store(options.file):
        from ..runs.opening import open_run

        return open_run(options.file).scores()
    columns = {role: getattr(options, f"{role}_column") for role in COLUMNS}
    return load_scores(options.file, arms=[options.baseline, options.candidate], **columns)


def _objection(result: "Comparison", gate: str) -> str | None:
    """Return why a result does not pass a gate. Whatever the missing scores are, it must still pass."""
    if result.unfinished:
        return "the run is unfinished"
    if gate == "better":
        if result.verdict != "different" or result.direction != "better":
            return f"the verdict is {result.verdict}" + (f" ({result.direction})" if result.direction else "")
        return "the missing scores could overturn the verdict" if result.missing_could_overturn else None
    if result.bounds is None or result.margin is None:
        return "the score's range is unknown, so pass --bounds"
    for (low, high), why in (
        ((result.low, result.high), "the interval"),
        (result._widest, "with the missing scores, it"),
    ):
        harm, gain = (-low, high) if result.higher_is_better else (high, -low)
        if harm >= result.margin or (gate == "equivalent" and gain >= result.margin):
            return f"{why} reaches past the margin"
    return None


def _with_flags(message: str) -> str:
    """Name this command's flags where a message names the Python arguments."""
    columns = "column" in message
    flags = {role: f"--{role}-column" for role in COLUMNS if columns or role != "metric"}
    names = "|".join([*COLUMNS, "baseline", "candidate", "margin", "bounds", "confidence", "weight", "failures"])
    return re.sub(rf"(?<= )({names})=(?=[.,; ]|$)", lambda match: flags.get(match[1], f"--{match[1]}"), message)
