"""Replaying conversations."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio

from ..arguments import number
from ..conversations.conversation import Conversation
from ..conversations.load import load_conversations
from ..conversations.requests import History, is_live, refuse_impossible_history
from ..conversations.stored import case_of
from ..endpoints.condition import Condition
from ..endpoints.reply import Reply
from ..engine.execution import Work, execute
from ..engine.jobs import Channel, Job
from ..engine.plan import EarlyStop, Plan
from ..errors import InputError
from ..runs.replayed import ReplayRun

if TYPE_CHECKING:
    from ...analyses import Hypothesis


def replay(
    conversations: Sequence[Conversation] | Any,
    conditions: Sequence[Condition],
    samples: int = 1,
    store: str | os.PathLike[str] | None = None,
    *,
    noise_floor: bool = False,
    order: str = "interleaved",
    between: Callable[[Condition], object] | None = None,
    delays: float = 0.0,
    margin: float | None = None,
    early_stop: EarlyStop | None = None,
    token_budget: int | None = None,
    hypotheses: Sequence["Hypothesis"] = (),
    probe: bool = False,
    cache_metrics: bool = False,
    cluster: str | None = None,
    progress: bool = True,
) -> ReplayRun:
    """Send every turn of the conversations under each condition, and return the run: all that the store then holds.

    Only what the store lacks is sent, so calling it again resumes. An interrupt keeps what has finished.

    Args:
        conversations: What `load_conversations` returns, or anything that it takes.
        conditions: The arms. The first is the baseline.
        samples: Replies to draw for each turn.
        store: The SQLite file. With none, a new one is made in the cache folder; `run.path` names it.
        noise_floor: Add an A/A arm: the first condition once more, named "<name> again".
        order: "interleaved" spreads a server's drift over all arms. "sequential" runs one arm after another, as
            studies of latency or the cache on one server need.
        between: With sequential arms, called with each later condition before it starts: to clear a cache, say.
        delays: The factor on the recorded pauses before each turn: 0 for none, 1 for real time.
        margin: The smallest difference that matters. It is recorded, and if there are too few items ever to show
            equivalence within it, a warning comes before anything is sent.
        early_stop: Stop at the first planned look that gives a verdict.
        token_budget: The most prompt and output tokens to spend, those of earlier calls on this store included. The
            run stops with a warning before a request that might pass it, and a larger budget resumes it.
        hypotheses: Claims to enter in the store's ledger before anything is sent.
        probe: Also run `endpoint.probe()`, so that the checks can tell whether tools and reasoning reach the model.
        cache_metrics: Read vLLM's or SGLang's `/metrics` around each arm, for servers that report no cached tokens.
        cluster: The address of a running Ray cluster, or "auto", whose workers then send the requests.
        progress: Show a progress bar.
    """
    plan = Plan.of(locals())
    delays = number("delays", delays, least=0)
    loaded = {conversation.id: conversation for conversation in load_conversations(conversations)}
    for condition in plan.conditions:
        if condition.prompting == "raw":
            raise InputError(f"Condition {condition.name!r} has prompting='raw', but a conversation needs a template.")
        refuse_impossible_history(condition, loaded.values())
    work = Work(list(map(case_of, loaded.values())), partial(_perform, loaded, delays), {"delays": delays})
    return execute(ReplayRun, work, plan, store)


async def _perform(conversations: dict[str, Conversation], delays: float, job: Job, channel: Channel) -> None:
    conversation = conversations[job.case.id]
    history = History(conversation, job.condition, job.sample)
    live, obstacle = is_live(conversation, job.condition.history), None
    for position, turn in enumerate(conversation.turns, 1):
        if position in job.done:
            reply = channel.recall(position) if live else None
        elif obstacle:
            reply = channel.save(position, Reply(status="skipped", error=obstacle))
        else:
            if pause := turn.delay * delays:
                await anyio.sleep(pause)
            reply = await channel.ask(position, history.request(position))
        if live and reply is not None and not obstacle:
            if reply.status != "ok":
                obstacle = f"Live history needs the reply to turn {position}, which failed."
            elif reply.tool_calls:
                obstacle = f"The model called a tool in turn {position}, and live history has no result to give it."
            else:
                history.answer(turn, reply)
