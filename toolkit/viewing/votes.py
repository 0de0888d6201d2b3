"""A judge's votes on one reply or pair, with its reasons and the messages that they cite."""

import html
import json
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from ...judges.judging.rollouts import Rollout
from ...judges.judging.strategies import Strategy, Verdict, stages
from ...judges.judging.transcripts import render
from ...judges.judging.units import Unit
from ...judges.rubrics.rubric import Rubric
from ...judges.rubrics.schemas import Field, spelled
from ..store.database import opened
from ..store.judging import read_judgings
from .text import block, fold, labelled, line, preformatted, printable, shortened, tag

MOST_VOTES = 15
MOST_CITATIONS = 5
REASON_CHARACTERS = 1500
AROUND_QUOTE = 200


class Judging:
    """One judging in a store. Unlike `Judgements`, it works out only the verdicts that are shown."""

    def __init__(self, name: str, record: dict[str, Any], rollouts: dict[int, list[str]]) -> None:
        self.name, self.pair, self._rollouts = name, record["pair"], rollouts
        self._rubric, self._strategy = Rubric(**record["rubric"]), Strategy(**record["strategy"])
        self._voted = [field for field in self._rubric._fields.values() if field.voted]
        self._units = {
            (unit["first"] or unit["condition"], unit["case"], unit["turn"], unit["sample"]): number
            for number, unit in enumerate(record["units"])
            if unit["status"] == "ok"
        }

    def html(self, unit: Unit) -> str:
        """Return the verdict on a unit, which opens to each vote. A pair is known by the arm that was shown first."""
        number = self._units.get((unit.condition, unit.case, unit.turn, unit.sample))
        if number is None:
            return ""
        firsts, seconds = stages([Rollout(**json.loads(each)) for each in self._rollouts.get(number, [])])
        rollouts = firsts + seconds
        verdict = self._strategy.verdict(self._rubric, rollouts)
        sides = {}
        if self.pair:
            sides = {"A": unit.condition, "B": next(arm for arm in self.pair if arm != unit.condition)}
        name = self.name.removesuffix(f": {self.pair[1]} against {self.pair[0]}") if self.pair else self.name
        order = f", with {line(unit.condition, 30)} as A" if sides else ""
        summary = tag(f"Judge {line(name, 60)}{order} ·", "dim")
        if verdict.status == "ok":
            summary += "; ".join(self._tally(verdict, field, sides) for field in self._voted[:6])
        else:
            summary += tag(f"no verdict: {line(verdict.status)}", "dim" if verdict.status == "pending" else "failed")
        if failed := sum(each.status != "ok" for each in rollouts):
            summary += " " + tag(f"· {failed} of {len(rollouts)} rollouts failed", "dim")
        if any(not citation["found"] for each in rollouts for citation in each.citations):
            summary += " " + tag("false citation", "failed")
        # The store doesn't say whether the judge was shown the reasoning, so a quote is looked for both ways.
        views = [
            render(unit, whole=False, limit=sys.maxsize, reasoning=each, cite=False).shown
            for each in (False, True)
            if any(rollout.citations for rollout in rollouts)
        ]
        votes = [self._vote(each, sides, views) for each in rollouts[:MOST_VOTES]]
        if len(rollouts) > MOST_VOTES:
            votes.append(tag(f"{len(rollouts) - MOST_VOTES} more are in open_judgements(run).", "dim"))
        return tag(fold(summary, "".join(votes)), "judge", "div")

    def _tally(self, verdict: Verdict, field: Field, sides: dict[str, str]) -> str:
        label, votes = verdict.label(field), Counter(verdict.values(field))
        if verdict.basis == "logprobs":
            shares = [f"{_value(value, sides)} {chance:.0%}" for value, chance in verdict.chances(field).items()]
        elif len(votes) == 1:
            shares = [f"{votes.total()} of {len(verdict.voters)}"]
        else:
            shares = [f"{count} × {_value(value, sides)}" for value, count in votes.most_common()]
        return (
            f"{line(field.name, 40)}: <b>{_value(label, sides)}</b> "
            + tag(f"({', '.join(shares[:6])})", "dim").rstrip()
        )

    def _vote(self, rollout: Rollout, sides: dict[str, str], views: list[dict[str, str]]) -> str:
        name = f"{'Vote' if rollout.subset is None else 'Reflection'} {rollout.rollout + 1}"
        if rollout.output is None or rollout.status != "ok":
            head = tag(line(rollout.status), "failed") + line(rollout.problem or "", 300)
            body = block(rollout.raw, REASON_CHARACTERS) if rollout.raw else ""
        else:
            voted = {field.name for field in self._voted}
            head = ", ".join(f"<b>{_value(rollout.output.get(field.name), sides)}</b>" for field in self._voted[:6])
            reasons = [value for key, value in rollout.output.items() if key not in voted and value is not None]
            body = block("\n".join(map(str, reasons)), REASON_CHARACTERS) if reasons else ""
        body += "".join(_cited(each, views) for each in rollout.citations[:MOST_CITATIONS])
        notes = ["transcript shortened"] * rollout.shortened + ["repaired"] * bool(rollout.repairs)
        notes += [f"by {line(rollout.model, 40)}"] * rollout.fallback
        return tag(f"{tag(name, 'dim')}{head} {tag(', '.join(notes), 'dim')}{body}", "vote", "div")


def read_votes(path: Path) -> list[Judging]:
    """Return a store's judgings, with their rollouts left as text until they are shown."""
    rollouts = defaultdict[str, dict[int, list[str]]](dict)
    with opened(path) as connection:
        records = read_judgings(connection)
        for name, unit, record in connection.execute("SELECT judging, unit, record FROM rollouts"):
            rollouts[name].setdefault(unit, []).append(record)
    return [Judging(name, record, rollouts[name]) for name, record in records.items()]


def _value(value: Any, sides: dict[str, str]) -> str:
    text = "none" if value is None else f"{value:g}" if isinstance(value, float) else spelled(value)
    return line(sides.get(text, text), 40)


def _cited(citation: dict[str, Any], views: list[dict[str, str]]) -> str:
    """Return the cited message, with the quoted words marked."""
    label, quote = citation["message"], citation["quote"]
    texts = [view[label] for view in views if label in view]
    body = block(texts[0], 2 * AROUND_QUOTE) if texts else ""
    if not citation["found"]:
        wrong = f"does not say “{line(quote)}”" if texts and quote else "was not shown to the judge"
        body = tag(wrong, "failed") + body
    elif quote:
        pattern = re.compile(r"\s+".join(map(re.escape, quote.split())))
        if found := next(filter(None, map(pattern.search, texts)), None):
            before, after = found.string[: found.start()], found.string[found.end() :]
            before = "…" * (len(before) > AROUND_QUOTE) + before[-AROUND_QUOTE:]
            after = after[:AROUND_QUOTE] + "…" * (len(after) > AROUND_QUOTE)
            parts = [html.escape(printable(each)) for each in (before, shortened(found.group()), after)]
            body = preformatted("{}<mark>{}</mark>{}".format(*parts))
    return tag(labelled(label, body), "cited", "blockquote")
