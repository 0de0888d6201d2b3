"""A run of replayed conversations."""

import math
from collections.abc import Iterator
from itertools import dropwhile

import pandas as pd

from ..checks.finding import Finding
from ..checks.prompts import prompt_checks
from ..checks.salts import salt_checks
from ..conversations.conversation import Conversation, Message, Reference
from ..conversations.dataset import Conversations
from ..conversations.requests import is_live
from ..conversations.stored import conversation_of
from ..endpoints.reply import Reply
from ..errors import InputError
from ..scorers.commands import CommandOverlap
from ..scorers.intents import IntentMatch
from ..store.reader import KEY, UNFINISHED, Snapshot, read_snapshot, replies_in
from .run import Run
from .scoring import Prompts, References


class ReplayRun(Run):
    """What `replay` returns."""

    workload = "replay"

    @property
    def conversations(self) -> Conversations:
        """The conversations, as the store keeps them."""
        return Conversations(_conversations(read_snapshot(self.path)).values())

    def mlcommons_score(self) -> pd.Series:
        """Return MLCommons' headline figure for each arm: the mean over scorable turns, with failed turns as 0.

        A turn with intent codes is scored by `IntentMatch`, any other by `CommandOverlap`. As in their harness, turns
        that were never sent don't count. Quote it beside their figures; to compare arms, use `analyses.compare`.
        """
        snapshot = read_snapshot(self.path)
        rows, references = snapshot.rows[~snapshot.rows["status"].isin(UNFINISHED)], self._references(snapshot)
        turns = zip(replies_in(rows), rows["case"], rows["turn"], strict=True)
        scores = [_inline_score(reply, references(case, turn)) for reply, case, turn in turns]
        scored = rows.assign(mlcommons_score=pd.Series(scores, rows.index, dtype=float))
        if scored["mlcommons_score"].isna().all():
            raise InputError("No turn has intent codes or a recorded bash call. Use run.score with another scorer.")
        return scored.groupby("condition", sort=False)["mlcommons_score"].mean()

    def _references(self, snapshot: Snapshot) -> References:
        conversations = _conversations(snapshot)
        return lambda case, turn: conversations[case].reference(turn)

    def _prompts(self, snapshot: Snapshot) -> Prompts:
        conversations, rows = _conversations(snapshot), snapshot.rows
        replies = dict(zip(rows[KEY].itertuples(index=False, name=None), replies_in(rows), strict=True))

        def prompt(condition: str, case: str, turn: int, sample: int) -> list[Message]:
            conversation = conversations[case]
            if not is_live(conversation, snapshot.arms[condition].settings.get("history")):
                return conversation.messages[: conversation.turns[turn - 1].end]
            return _live_history(conversation, [replies[condition, case, each, sample] for each in range(1, turn)])

        return prompt

    def _answers_itself(self, snapshot: Snapshot, condition: str, case: str) -> bool:
        conversation = conversation_of(snapshot.cases[case])
        return len(conversation.turns) == 1 or is_live(conversation, snapshot.arms[condition].settings.get("history"))

    def _findings(self, snapshot: Snapshot) -> Iterator[Finding]:
        conversations = _conversations(snapshot)
        yield from salt_checks(snapshot, conversations)
        yield from prompt_checks(snapshot, conversations)
        yield from super()._findings(snapshot)


def _conversations(snapshot: Snapshot) -> dict[str, Conversation]:
    return {name: conversation_of(case) for name, case in snapshot.cases.items()}


def _live_history(conversation: Conversation, earlier: list[Reply]) -> list[Message]:
    """Return the messages up to the turn after the `earlier` replies, which stand in for the recorded ones."""
    recorded, turns = conversation.messages, conversation.turns
    messages = recorded[: turns[0].end]
    for reply, turn, following in zip(earlier, turns, turns[1:], strict=False):
        messages.append({"role": "assistant", "content": reply.content, "reasoning_content": reply.reasoning})
        messages += dropwhile(lambda message: message["role"] == "assistant", recorded[turn.end : following.end])
    return messages


def _inline_score(reply: Reply, reference: Reference | None) -> float:
    if reference is None:
        return math.nan
    # A failed request has an empty reply, which both scorers give 0.
    score = (IntentMatch() if reference.intent_codes else CommandOverlap())(reply, reference)
    return math.nan if score is None else score
