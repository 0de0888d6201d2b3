"""Compare two conditions in a store or a file of scores.

The exit status is 0, or 1 if --require is not met, or 2 for any error.
"""

import argparse
import json
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from ...analyses import Comparison

COLUMNS = ("condition", "item", "score", "metric", "turn", "sample")
GATES = ("equivalent", "non-inferior", "better")
FLAGS = {f"{role}=": f"--{role}-column" for role in COLUMNS} | {"arms=": "--baseline and --candidate"}
FLAGS |= {f"{name}=": f"--{name}" for name in ("metric", "margin", "bounds", "confidence", "failures", "seed")}
# The first two alternatives step over quoted text, which is the user's.
ARGUMENT = re.compile(rf"""(?<![\w=])'[^']*'|"[^"]*"|(?<![^ ])({"|".join(FLAGS)})(?=([^.,; ])?)""")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a store, or a CSV, JSON Lines or Parquet file, long or wide")
    parser.add_argument("--baseline", required=True, help="the condition before the change")
    parser.add_argument("--candidate", required=True, help="the condition after the change")
    parser.add_argument("--metric", help="which metric, if there are several")
    parser.add_argument("--margin", type=float, help="the largest difference that does not matter, in score units")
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
    scores = _scores(options)
    try:
        result = analyses.compare(
            scores,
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
        objection = options.require and _objection(result, options.require)
    except analyses.InputError as error:
        raise analyses.InputError(f"{options.file}: {_with_flags(str(error))}") from None
    result = replace(result, warnings=tuple(map(_with_flags, result.warnings)))
    if options.figure:
        analyses.save_figure(result.plot(), options.figure)
    gate = {"require": options.require, "passed": not objection} if options.require else {}
    text = json.dumps(result.to_dict() | gate, indent=2) if options.json else str(result).replace("−", "-")
    encoding = sys.stdout.encoding or "utf-8"  # A pipe on Windows cannot take every name.
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    if objection:
        print(f"diptych: not shown to be {options.require}: {objection}.", file=sys.stderr)
    return 1 if objection else 0


def _scores(options: argparse.Namespace) -> "pd.DataFrame":
    from ..core.errors import InputError
    from ..files.scores import load_scores
    from ..store.database import is_store

    columns = {role: getattr(options, f"{role}_column") for role in COLUMNS}
    if is_store(options.file):
        from ..workloads import open_run

        if named := [role for role in COLUMNS if columns[role]]:
            raise InputError(f"{options.file} is a store, whose columns are fixed. Leave out --{named[0]}-column.")
        return open_run(options.file).scores()
    try:
        return load_scores(options.file, arms=[options.baseline, options.candidate], **columns)
    except InputError as error:
        raise InputError(_with_flags(str(error), FLAGS | {"metric=": "--metric-column"})) from None


def _objection(result: "Comparison", gate: str) -> str | None:
    """Return why a result does not pass a gate. Whatever the missing scores are, it must still pass."""
    from ..core.errors import InputError

    if gate != "better":
        if result.bounds is None or result.margin is None:
            raise InputError(f"--require {gate} needs the score's range. Pass it as --bounds LOW HIGH.")
        if result.margin >= result.bounds[1] - result.bounds[0]:
            raise InputError(f"Any scores would pass --margin {result.margin:g}. Give it in score units, not in %.")
    if result.unfinished:
        return "the run is unfinished"
    if gate == "better" and (result.verdict, result.direction) != ("different", "better"):
        return f"the verdict is {result.verdict}" + (f" ({result.direction})" if result.direction else "")
    if result.missing and result.missing_bounds is None:
        return "with no --bounds, the missing scores could be anything"
    limit, name = (0, "0") if gate == "better" else (result.margin or 0, "the margin")
    for finding in (result, *result._workings.extremes):
        harm, gain = (-finding.low, finding.high) if result.higher_is_better else (finding.high, -finding.low)
        if harm >= limit or (gate == "equivalent" and gain >= limit):
            return f"the interval reaches {name}" + ("" if finding is result else " if the missing scores are extreme")
    return None


def _with_flags(message: str, flags: dict[str, str] = FLAGS) -> str:
    """Name this command's flags where a message names the Python arguments."""
    return ARGUMENT.sub(lambda found: flags[found[1]] + (" " if found[2] else "") if found[1] else found[0], message)
