"""A run of replayed conversations."""

import math
from collections.abc import Iterator

import pandas as pd

from ..checks.finding import Finding
from ..checks.prompts import prompt_checks
from ..checks.salts import salt_checks
from ..conversations.conversation import Conversation, Reference
from ..conversations.dataset import Conversations
from ..conversations.stored import conversation_of
from ..endpoints.reply import Reply
from ..scorers.commands import CommandOverlap
from ..scorers.intents import IntentMatch
from ..store.reader import UNFINISHED, Snapshot, read_snapshot, replies_in
from .run import Run
from .scoring import References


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
        return scored.groupby("condition", sort=False)["mlcommons_score"].mean()

    def _references(self, snapshot: Snapshot) -> References:
        conversations = _conversations(snapshot)
        return lambda case, turn: conversations[case].reference(conversations[case].turns[turn - 1])

    def _findings(self, snapshot: Snapshot) -> Iterator[Finding]:
        conversations = _conversations(snapshot)
        yield from salt_checks(snapshot, conversations)
        yield from prompt_checks(snapshot, conversations)
        yield from super()._findings(snapshot)


def _conversations(snapshot: Snapshot) -> dict[str, Conversation]:
    return {name: conversation_of(case) for name, case in snapshot.cases.items()}


def _inline_score(reply: Reply, reference: Reference | None) -> float:
    if reference is None:
        return math.nan
    # A failed request has an empty reply, which both scorers give 0.
    score = (IntentMatch() if reference.intent_codes else CommandOverlap())(reply, reference)
    return math.nan if score is None else score
