"""The sections that say what was found, as HTML."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import pandas as pd

from ...analyses import Comparison, Comparisons
from ...analyses.comparing.markup import counted
from ...analyses.comparing.wording import details
from ..checks.replies import texts
from ..runs.played import PlayRun
from ..runs.run import Run
from ..store.reader import KEY, Snapshot
from ..viewing.differences import largest_differences
from ..viewing.stored import Stored
from .analysis import Analysis
from .page import bullets, card, element, figure, table
from .question import Question

MOST_SENTENCES = 12
MOST_FIGURES = 8
MOST_ROWS = 30  # in one forest plot
GLOSSARY = (
    "Different: a change beyond chance. Negligible: a real change, but inside the margin. "
    "Equivalent: any change is inside the margin. Inconclusive: the data cannot tell either way."
)
Tidy = Callable[[object], str]


def foremost(results: Comparisons | None, count: int) -> list[Comparison]:
    """Return at most so many results in their own order, keeping the clearest changes if some must go."""
    kept = sorted(results or (), key=lambda each: (each.verdict != "different", each.p_value))[:count]
    return [each for each in results or () if each in kept]


def verdicts(analysis: Analysis, alerts: Sequence[str], tidy: Tidy) -> str:
    """Return the verdicts, after whatever would change how they are read and before the smaller caveats."""
    parts = [card(alert, "alert") for alert in alerts]
    shown = foremost(analysis.verdicts, MOST_SENTENCES)
    parts += [card(each.summary, _colour(each)) for each in shown]
    parts += [card(each.summary) for each in analysis.means]
    if analysis.verdicts:
        parts += [_table(analysis.verdicts), element("p", GLOSSARY, "note")]
    results = filter(None, [analysis.verdicts, *analysis.means])
    warned = [*analysis.obstacles, *(warning for each in results for warning in each.warnings)]
    if caveats := bullets(dict.fromkeys(map(tidy, warned))):
        parts += [element("h3", "Caveats"), caveats]
    return "\n".join(parts)


def slices(analysis: Analysis, tidy: Tidy) -> str:
    """Return the verdicts within each slice, if any were asked for."""
    if not analysis.slices:
        return ""
    note = "These are corrected among themselves. A slice chosen after seeing the data only suggests a next study."
    skipped = bullets(tidy(f"Left out {reason}") for reason in analysis.slices.skipped)
    return element("p", note) + _table(analysis.slices) + skipped


def noise_floor(snapshot: Snapshot, question: Question, analysis: Analysis) -> str:
    """Return how each A/A arm compares with the arm that it repeats."""
    if not analysis.floors:
        return ""
    lead = "The same condition was run twice, so these differences are the server's and the scorer's own noise."
    for again, first in question.repeats.items() if snapshot.meta["workload"] != "play" else ():
        ours, theirs = (texts(snapshot.replies(arm).set_index(KEY[1:])) for arm in (again, first))
        same = ours.eq(theirs)[ours.index.intersection(theirs.index)]
        lead += f' "{question.labels[again]}" repeated {same.sum():,} of {len(same):,} replies word for word.'
    return element("p", lead) + "".join(map(_table, analysis.floors))


def checks(found: pd.DataFrame, labels: Mapping[str, str], tidy: Tidy) -> str:
    """Return the checks, warnings first. Those that passed are folded."""
    tally = ", ".join(f"{(found['outcome'] == each).sum()} {each}" for each in ("ok", "unknown", "warning"))
    parts = [element("p", f"Did the conditions take effect? Outcomes: {tally}.")]
    rows = [
        (outcome, check, labels.get(condition, condition), tidy(detail))
        for check, condition, outcome, detail in found[["check", "condition", "outcome", "detail"]].to_numpy()
    ]
    head = ("Outcome", "Check", "Condition", "Evidence")
    if doubts := sorted((row for row in rows if row[0] != "ok"), key=lambda row: row[0] != "warning"):
        parts.append(table(head, doubts))
    if passed := [row for row in rows if row[0] == "ok"]:
        parts.append(
            f"<details>{element('summary', counted(len(passed), 'passed check'))}{table(head, passed)}</details>"
        )
    return "\n".join(parts)


def figures(run: Run, analysis: Analysis) -> str:
    """Return a forest plot for each metric with several rows, and the items behind the foremost verdicts."""
    drawn = list(_forests(analysis))
    for result in foremost(analysis.verdicts, MOST_FIGURES):
        caption = f"{_subject(result)}. Items: {dict(details(result))['Items']}."
        drawn.append(figure(result.plot, caption, result.summary))
    if isinstance(run, PlayRun) and (analysis.verdicts or analysis.means):
        drawn.append(figure(run.plot, "What the episodes' traces show.", "Each condition's episode scores"))
    return f'<div class="figures">{"".join(drawn)}</div>' if drawn else ""


def ledger(claims: pd.DataFrame, tidy: Tidy) -> str:
    """Return each claim with its outcome, and whether it came before its data."""
    if claims.empty:
        return ""
    rows = [
        (
            each["claim"],
            each["outcome"],
            "before the data" if each["before_data"] else "after the data",
            tidy(each["evidence"]),
        )
        for each in claims.to_dict("records")
    ]
    note = "Each claim is tested alone, with no correction for the others."
    return table(("Claim", "Outcome", "Entered", "Evidence"), rows) + element("p", note, "note")


def differences(run: Run, question: Question, analysis: Analysis, count: int, tidy: Tidy) -> str:
    """Return the replies that moved the foremost verdicts most."""
    results = foremost(analysis.verdicts, MOST_FIGURES)
    # Where no score moved, the wording may have, and that is the same on every metric.
    moved = [each for each in results if each.pairs["difference"].any() or each.metric == results[0].metric]
    if not (moved and count):
        return ""
    names, stored = {label: name for name, label in question.labels.items()}, Stored(run)
    stored.snapshot.rows["error"] = stored.snapshot.rows["error"].map(tidy, na_action="ignore").astype(object)
    cards = partial(largest_differences, stored, baseline=question.baseline, count=count)
    return "\n".join(
        element("h3", _subject(each)) + cards(candidate=names[each.candidate], metric=each.metric) for each in moved
    )


def _subject(result: Comparison) -> str:
    return f'"{result.candidate}" against "{result.baseline}" on {result.metric}'


def _forests(analysis: Analysis) -> Iterator[str]:
    """Metrics have scales of their own, so each has a plot of its own."""
    floors = [each for floor in analysis.floors for each in floor]
    for results, others in ((analysis.verdicts, floors), (analysis.slices, [])):
        for metric in list(dict.fromkeys(each.metric for each in results or ()))[:MOST_FIGURES]:
            rows = [each for each in results or () if each.metric == metric]
            rows += [each for each in others if (each.metric, each.baseline) == (metric, rows[0].baseline)]
            if 1 < len(rows) <= MOST_ROWS:
                caption = f'Differences from "{rows[0].baseline}" on {metric}'
                caption += f", by {rows[0].slice[0]}." if rows[0].slice else "."
                yield figure(partial(Comparisons(tuple(rows)).plot), caption, f"{caption} The tables have the numbers.")


def _table(results: Comparisons) -> str:
    cells = results._cells()
    notes = [note for note in results._notes() if not note.startswith("Warning: ")]
    return table(cells.columns, cells.to_numpy().tolist()) + element("p", " ".join(notes), "note")


def _colour(result: Comparison) -> str:
    """A verdict that may not stand gets no colour."""
    if result.unfinished or result.missing_could_overturn:
        return ""
    return str(result.direction) if result.verdict == "different" else result.verdict
