"""One pair as a card of HTML: what was asked, each arm's replies side by side, and the evidence for their scores."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ...analyses.comparing.markup import counted
from ...judges.judging.units import Unit, message_of
from ..conversations.conversation import Message
from ..endpoints.reply import Reply
from ..store.reader import UNFINISHED
from .pairs import NO_FAILURE, SIDES, Pairs
from .stored import Place, calls_text, message_text
from .style import STYLE
from .text import block, fold, labelled, line, preformatted, tag
from .tokens import first_difference
from .traces import FULL_CHARACTERS, episode_html, grade_html, history_html
from .words import marked

OPEN_GROUPS = 2
MOST_GROUPS = 8
_NO_SCORE = {"unscorable": "nothing to score against", "unscored": "not scored yet"}


@dataclass(frozen=True)
class Group:
    """An arm's samples that came out the same. The first of them stands for all."""

    rows: list[int]
    place: Place
    reply: Reply
    status: str
    """The score's status, which may be a failure though the request was none."""


def cards_html(pairs: Pairs, numbers: Iterable[int], *, heading: str = "", diff: bool = True) -> str:
    """Return some pairs as one element that carries its own style sheet and holds no script."""
    caveat = (
        tag(f"<b>Warning:</b> {line(caveat, 600)}", "note", "div") if (caveat := pairs.traits.get("caveat")) else ""
    )
    cards = "".join(Card(pairs, int(number), diff).html() for number in numbers)
    return f'<div class="dx mathjax_ignore"><style>{STYLE}</style>{tag(heading, "note", "div")}{caveat}{cards}</div>'


def score_text(score: float, signed: bool = False) -> str:
    """Write a score briefly."""
    sign = "+" if signed and score else ""
    return f"{score:{sign}{',.0f' if 1000 <= abs(score) < 1e9 else '.3g'}}".replace("-", "−", int(score < 0))


class Card:
    def __init__(self, pairs: Pairs, number: int, diff: bool) -> None:
        self.pairs, self.stored, self.number, self.diff = pairs, pairs.stored, number, diff
        self.row = pairs.table.iloc[number].to_dict()
        self.case = self.stored.case(self.row["case"])
        self.reference = self.case.reference(self.row["turn"])
        self.members = [pairs.members(arm, number) for arm in range(len(pairs.arms))]
        self.groups = [self._grouped(rows) for rows in self.members]
        self.repeated = any(len(rows) > 1 for rows in self.members)
        self.leaders = [next((each for each in arm if each.reply.status == "ok"), None) for arm in self.groups]
        shown = [group for arm in self.groups for group in arm[:MOST_GROUPS]]
        # After a failure, a live history has gaps that were never sent.
        known = [group for group in shown if group.reply.status == "ok"] or shown[:1]
        self.histories = {group.place: self.case.history(group.place) for group in known}
        first, *others = self.histories.values()
        self.shared: list[Message] | None = first if all(each == first for each in others) else None

    def html(self) -> str:
        sides = "".join(f"<td>{self._side(arm)}</td>" for arm in range(len(self.groups)))
        context = self._history(self.shared) if self.shared is not None else ""
        body = tag(context, "context", "div") + tag(f"<tr>{sides}</tr>", "sides", "table")
        return tag(self._head() + body + tag(self._foot(), "foot", "div"), "card", "div")

    def _grouped(self, rows: list[int]) -> list[Group]:
        """Return the replies, commonest first, and then the failures."""
        groups: dict[tuple[object, ...], Group] = {}
        for row in rows:
            reply, status = self.case.replies[row], str(self.pairs.rows.at[row, "status"])
            key = (status, reply.error, reply.finish_reason == "length", self.stored.texts[row])
            groups.setdefault(key, Group([], self.case.places[row], reply, status)).rows.append(row)
        return sorted(groups.values(), key=lambda group: (group.reply.status != "ok", -len(group.rows)))

    def _head(self) -> str:
        row, slices = self.row, self.pairs.slices
        notes = [f"turn {row['turn']}"] * (self.stored.snapshot.cases[row["case"]].turns > 1)
        values = {name: slices[name].iloc[self.number] for name in self.pairs.values if name != "turn"}
        notes += [f"{line(name, 20)}: {line(value, 30)}" for name, value in values.items() if value == value][:4]
        badge = tag("identical" if row["change"] == 0 else "", "dim")
        if gain := self.pairs.sign * (0 if math.isnan(row["difference"]) else row["difference"]):
            word = "better" if gain > 0 else "worse"
            badge += tag(f"{score_text(row['difference'], signed=True)} {word}", word)
        elif row["change"] > 0:
            badge += tag("same score" if row["difference"] == 0 else "replies differ", "dim")
        title = f"<b>{line(row['case'], 60)}</b> {tag(' · '.join(notes), 'dim')}"
        return tag(f"<span>{title}</span> <span>{badge}</span>", "head", "div")

    def _side(self, arm: int) -> str:
        groups, rows = self.groups[arm], self.members[arm]
        failed = sum(len(group.rows) for group in groups if group.status not in NO_FAILURE)
        head = f"<b>{line(self.pairs.arms[arm], 48)}</b> " + tag(SIDES[arm] * (len(self.groups) > 1), "dim")
        if self.repeated:
            distinct = len({self.stored.texts[each.rows[0]] for each in groups if each.reply.status == "ok"})
            head += tag(f"· {counted(len(rows), 'sample')}, {distinct} distinct", "dim")
            head += tag(f"{failed} failed" * bool(failed), "failed")
        score = self._score(rows)
        score = score and tag(line(self.pairs.metric, 32), "dim") + score
        shown = [self._group(arm, group) for group in groups[:MOST_GROUPS]]
        if len(groups) > MOST_GROUPS:
            shown.append(tag(f"{len(groups) - MOST_GROUPS:,} more are in run.frame().", "dim"))
        rest = sum(len(group.rows) for group in groups[OPEN_GROUPS:])
        more = fold(counted(rest, "more sample"), "".join(shown[OPEN_GROUPS:])) if rest else ""
        body = "".join(shown[:OPEN_GROUPS]) + more or tag("This arm was not given this request.", "dim")
        return tag(f"<span>{head}</span> <span>{score}</span>", "arm", "div") + body

    def _score(self, rows: list[int]) -> str:
        scores = self.pairs.rows["score"].loc[rows].dropna()
        if scores.empty:
            return ""
        partial = tag(f"from {len(scores)} of {len(rows)}", "dim") if len(scores) < len(rows) else ""
        return f"<b>{score_text(scores.mean())}</b> {partial}"

    def _group(self, arm: int, group: Group) -> str:
        reply, element = group.reply, ("del", "ins")[arm]
        rival = self.leaders[1 - arm] if self.diff and len(self.leaders) > 1 and reply.status == "ok" else None
        samples = ", ".join(str(self.case.places[row][3]) for row in group.rows[:6]) + ", …" * (len(group.rows) > 6)
        named = tag(f"sample{'s' * (len(group.rows) > 1)} {samples}", "dim")
        notes = tag(f"{len(group.rows)} ×", "count") + named if self.repeated else ""
        if len(self.groups[arm]) > 1 and (score := self._score(group.rows)):
            notes += tag(f"· scored {score}", "dim")
        notes += _status(group) + tag("cut off by the token limit" * (reply.finish_reason == "length"), "dim")
        parts = [self._history(self.histories.get(group.place, [])) if self.shared is None else ""]
        parts += [tag(notes, "notes", "div"), block(reply.error, 2000) if reply.error else ""]
        if episode := self.stored.trace(group.place):
            other = rival and self.stored.trace(rival.place)
            parts.append(episode_html(episode, self.stored.moves(group.place), other, element))
        elif reply.status == "ok":
            parts.append(_reply(reply, rival and rival.reply, element))
        if reply.status == "ok" and self.stored.run.workload == "solve":
            row = self.stored.snapshot.rows.take(group.rows[:1])
            parts.append(grade_html(*self.stored.grade(row, self.pairs.metric)))
        if reply.status == "ok":
            parts += self._verdicts(group)
        return tag("".join(parts), "group", "div")

    def _verdicts(self, group: Group) -> list[str]:
        """A judge rolls afresh for each sample, so identical replies can have different votes."""
        judgings = [each for each in self.stored.judgings if not each.pair]
        units = [self._unit(row) for row in group.rows[:MOST_GROUPS] if judgings]
        votes = ["".join(judging.html(unit) for judging in judgings) for unit in units]
        if len(set(votes)) < 2:
            return votes[:1]
        return [labelled(f"sample {unit.sample}", each) for unit, each in zip(units, votes, strict=True) if each]

    def _history(self, messages: list[Message]) -> str:
        if self.stored.run.workload == "replay" or not messages:
            return history_html(messages)
        text = message_text(messages[0])  # a problem or an opening is long, and much like the others
        return fold("Problem" if self.stored.run.workload == "solve" else f"Start: {line(text, 110)}", block(text))

    def _foot(self) -> str:
        parts = []
        if self.reference:
            text = message_text(message_of(self.reference))
            short = len(text) <= 200 and text.count("\n") < 3
            parts.append(
                tag(labelled("reference", block(text)), "half", "div") if short else fold("Reference", block(text))
            )
        if len(self.leaders) == 2 and self.leaders[0] and self.leaders[1]:
            parts += [tag(self._parting(self.leaders[0], self.leaders[1]), "half", "div"), *self._preferences()]
        return "".join(parts)

    def _parting(self, first: Group, second: Group) -> str:
        """After different histories, the two arms' probabilities answer different questions, so none are shown."""
        if self.histories[first.place] != self.histories[second.place]:
            return ""
        ours, theirs = self.stored.trace(first.place), self.stored.trace(second.place)
        if not ours or not theirs:
            return first_difference(self.pairs.arms, first.reply, second.reply)
        moves = zip(
            self.stored.moves(first.place), self.stored.moves(second.place), ours.steps, theirs.steps, strict=False
        )
        for number, (one, other, step, rival) in enumerate(moves, 1):
            if step != rival or one.reasoning != other.reasoning:
                return first_difference(self.pairs.arms, one, other, f" of step {number}")
        return ""

    def _preferences(self) -> list[str]:
        """Return the pairwise judges' verdicts, in both orders, on each sample that both arms answered."""
        judgings = [each for each in self.stored.judgings if each.pair and set(each.pair) == set(self.pairs.arms)]
        places, replies = self.case.places, self.case.replies
        answered = [{places[row][3]: row for row in rows if replies[row].status == "ok"} for rows in self.members]
        parts = []
        for sample in sorted(answered[0].keys() & answered[1].keys())[: MOST_GROUPS if judgings else 0]:
            units = [self._unit(arm[sample]) for arm in answered]
            orders = [replace(first, rival=second.messages) for first, second in (units, units[::-1])]
            votes = "".join(judging.html(unit) for judging in judgings for unit in orders)
            parts.append(labelled(f"sample {sample}", votes) if self.repeated and votes else votes)
        return parts

    def _unit(self, row: int) -> Unit:
        arm, case, turn, sample = place = self.case.places[row]
        messages = [*self.case.prompt(place), message_of(self.case.replies[row])]
        return Unit(arm, self.row["item"], case, turn, sample, messages, self.reference and message_of(self.reference))


def _status(group: Group) -> str:
    if group.status in UNFINISHED:
        return tag(f"no reply yet: {group.status}", "dim")
    if group.status in NO_FAILURE:
        return tag(_NO_SCORE.get(group.status, ""), "dim")
    return tag(f"{'no score' if group.reply.status == 'ok' else 'failed'}: {line(group.status)}", "failed")


def _reply(reply: Reply, rival: Reply | None, element: str) -> str:
    def shown(text: str, other: str) -> str:
        if rival is None or text == other:
            return block(text, FULL_CHARACTERS)
        diff = marked(text, other, element)
        return preformatted(diff.markup) + ("" if diff.whole else fold("Unmarked text", block(text, FULL_CHARACTERS)))

    other, parts = rival or reply, []
    if reply.reasoning:
        differs = tag("differs", "dim") if reply.reasoning != other.reasoning else ""
        parts.append(fold(f"Reasoning {differs}", shown(reply.reasoning, other.reasoning)))
    if reply.content.strip() or not reply.tool_calls:
        parts.append(shown(reply.content, other.content) + tag("empty reply" * (not reply.content.strip()), "dim"))
    if reply.tool_calls:
        calls = shown(calls_text(reply.tool_calls), calls_text(other.tool_calls))
        parts.append(tag(labelled("calls", calls), "calls", "div"))
    return "".join(parts)
