"""What there is to judge: a run's replies, two arms' replies side by side, or recorded transcripts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...toolkit.conversations.conversation import Conversation, Message, Reference
from ...toolkit.endpoints.reply import Reply
from ...toolkit.errors import InputError
from ...toolkit.runs.run import Run
from ...toolkit.store.reader import read_snapshot, replies_in

PLACE = ["condition", "item", "case", "turn", "sample"]
RECORDED = "recorded"  # the condition of transcripts that come from no run


@dataclass(frozen=True)
class Unit:
    """One thing to judge. `messages` ends with the reply, and `rival` is a second transcript to show after it."""

    condition: str
    item: str
    case: str
    turn: int
    sample: int
    messages: Sequence[Message] = ()
    reference: Message | None = None
    status: str = "ok"
    """Anything else says why there is nothing to judge."""
    rival: Sequence[Message] | None = None
    first: str | None = None
    """In a pair, the arm that is shown first."""
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def record(self) -> dict[str, Any]:
        """Return what the store keeps: the transcript itself is there already, or in the user's file."""
        return {name: getattr(self, name) for name in (*PLACE, "status", "first", "metadata")}


def run_units(run: Run, whole: bool, conditions: Sequence[str] | None = None) -> Iterator[Unit]:
    """Yield a unit for each planned reply. A `whole` conversation is judged once, at its last turn."""
    snapshot = read_snapshot(run.path)
    if unknown := [name for name in conditions or () if name not in snapshot.arms]:
        raise InputError(f"No condition {unknown[0]!r} in this run. Pass one of {list(snapshot.arms)}.")
    prompts, references = run._prompts(snapshot), run._references(snapshot)
    rows = snapshot.rows[snapshot.rows["condition"].isin(conditions or list(snapshot.arms))]
    for place, reply in zip(rows[PLACE].itertuples(index=False, name=None), replies_in(rows), strict=True):
        condition, _, case, turn, sample = place
        unit = Unit(*place, status=reply.status, metadata=snapshot.cases[case].metadata)
        if whole and turn < snapshot.cases[case].turns:
            yield replace(unit, status="unscorable")
        elif whole and not run._answers_itself(snapshot, condition, case):
            raise InputError(
                f"Under {condition!r} each turn of {case!r} follows the recorded replies, not the model's, so there is "
                "no whole conversation to judge. Pass scope='turn', or replay with history='live'."
            )
        elif reply.status != "ok":
            yield unit
        else:
            reference = references(case, turn)
            messages = [*prompts(condition, case, turn, sample), message_of(reply)]
            yield replace(unit, messages=messages, reference=reference and message_of(reference))


def pair_units(units: Sequence[Unit], baseline: str, candidate: str) -> Iterator[Unit]:
    """Yield each pair of replies in both orders, filed under the candidate."""
    arms = [{(u.case, u.turn, u.sample): u for u in units if u.condition == name} for name in (baseline, candidate)]
    for key, either in (arms[0] | arms[1]).items():
        pair = [arm.get(key) or replace(either, status="absent") for arm in arms]
        status = next((unit.status for unit in pair if unit.status != "ok"), "ok")
        for name, (first, second) in ((baseline, pair), (candidate, pair[::-1])):
            yield replace(first, condition=candidate, status=status, rival=second.messages, first=name)


def transcript_units(conversations: Sequence[Conversation], whole: bool) -> Iterator[Unit]:
    """Yield a unit for each conversation, or for each of its recorded replies."""
    for each in conversations:
        answered = {number: turn.end + 1 for number, turn in enumerate(each.turns, 1) if each.reference(turn)}
        unit = Unit(RECORDED, each.group or each.id, each.id, 1, 0, each.messages, metadata=each.metadata)
        if whole or not answered:
            yield unit if answered else replace(unit, status="unscorable")
        else:
            yield from (replace(unit, turn=number, messages=each.messages[:end]) for number, end in answered.items())


def message_of(reply: Reply | Reference) -> Message:
    return {
        "role": "assistant",
        "content": reply.content,
        "tool_calls": reply.tool_calls,
        "reasoning_content": reply.reasoning,
    }
