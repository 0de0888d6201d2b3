"""How a run shows itself: what it holds, and what the checks warn about."""

from collections.abc import Sequence
from html import escape

import pandas as pd

from ..checks.finding import Finding
from ..store.reader import UNFINISHED, Snapshot


def as_text(name: str, snapshot: Snapshot, findings: Sequence[Finding]) -> str:
    """Return the run in plain text."""
    lines = [_title(name, snapshot), status_counts(snapshot).to_string(index=False), _tally(findings)]
    return "\n".join([*lines, *(f"  Warning: {text}" for text in _warnings(findings))])


def as_html(name: str, snapshot: Snapshot, findings: Sequence[Finding]) -> str:
    """Return the run as static HTML. Text from users and servers goes in `<code>`, where `$` is no mathematics."""
    counts = status_counts(snapshot)
    head = "".join(f"<th>{column}</th>" for column in counts.columns)
    body = "".join(f"<tr>{''.join(f'<td>{_code(cell)}</td>' for cell in row)}</tr>" for row in counts.to_numpy())
    warnings = "".join(f"<li><b>Warning</b> {_code(text)}</li>" for text in _warnings(findings))
    return (
        f"<div><p>{_code(_title(name, snapshot))}</p><table><tr>{head}</tr>{body}</table>"
        f"<p>{_tally(findings)}</p><ul>{warnings}</ul></div>"
    )


def _title(name: str, snapshot: Snapshot) -> str:
    noun = "episodes" if snapshot.meta.get("workload") == "play" else "requests"
    return f"Run {name}: {snapshot.rows['item'].nunique():,} items, {len(snapshot.rows):,} {noun}"


def status_counts(snapshot: Snapshot) -> pd.DataFrame:
    counts = []
    for name, rows in snapshot.rows.groupby("condition", sort=False):
        ok, unsent = (rows["status"] == "ok").sum(), rows["status"].isin(UNFINISHED).sum()
        arm, cut = snapshot.arms[str(name)], (rows["finish_reason"] == "length").sum()
        player = arm.model or arm.settings.get("model") or arm.settings.get("policy", "")
        counts.append((name, player, ok, len(rows) - ok - unsent, unsent, cut))
    return pd.DataFrame(counts, columns=["condition", "model", "ok", "failed", "not sent", "cut off"])


def _tally(findings: Sequence[Finding]) -> str:
    outcomes = [finding.outcome for finding in findings]
    return "Checks: " + ", ".join(f"{outcomes.count(each)} {each}" for each in ("ok", "unknown", "warning")) + "."


def _warnings(findings: Sequence[Finding]) -> list[str]:
    return [f"{each.check}, {each.condition}: {each.detail}" for each in findings if each.outcome == "warning"]


def _code(text: object) -> str:
    style = "background:none;font-family:inherit;white-space:pre-wrap;padding:0"
    return f'<code style="{style}">{escape(str(text))}</code>'
