"""A workload's jobs, with every reply saved as it arrives."""

import math
import sqlite3
from collections.abc import Awaitable, Callable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio

from ..endpoints.client import Client, Line
from ..endpoints.condition import Condition, endpoint_of
from ..endpoints.limits import Budget, BudgetSpent
from ..endpoints.replicas import Seat
from ..endpoints.reply import Reply
from ..endpoints.routes import CHAT, Route
from ..store.cases import Case
from ..store.traffic import last_replicas, tokens_spent
from ..store.writer import JobKey, Writer
from .pool import run_tasks
from .progress import Progress

POLICY_JOBS = 16  # at once; they have no endpoint to set a limit


@dataclass(frozen=True, slots=True)
class Job:
    """One sample of one case under one condition. Its turns go in order; jobs run side by side."""

    condition: Condition
    case: Case
    sample: int
    done: Set[int]
    """The turns that an earlier launch finished."""

    @property
    def key(self) -> JobKey:
        return self.condition.name, self.case.id, self.sample


@dataclass(frozen=True, slots=True)
class Channel:
    """A job's way to its server and its store."""

    job: Job
    _client: Line | None
    writer: Writer
    progress: Progress

    @property
    def client(self) -> Line:
        assert self._client is not None, "a policy has no server"
        return self._client

    async def ask(self, turn: int, body: Mapping[str, Any], route: Route = CHAT) -> Reply:
        """Send a turn's request, and save what comes of it."""
        reply = await self.client.send(route, body, self.job.case.id)
        await self.writer.save_with_others(self.job.key, turn, reply)
        self.progress.count(self.job.condition.name, reply)
        return reply

    def save(self, turn: int, reply: Reply) -> Reply:
        """Give a turn its row, with no request."""
        self.writer.save(self.job.key, turn, reply)
        self.progress.count(self.job.condition.name, reply)
        return reply

    def recall(self, turn: int) -> Reply:
        """Return the reply to a turn that is done."""
        return self.writer.reply(self.job.key, turn)


Perform = Callable[[Job, Channel], Awaitable[None]]


async def run_jobs(
    jobs: Sequence[Job],
    perform: Perform,
    writer: Writer,
    progress: Progress,
    cluster: str | None = None,
    token_budget: int | None = None,
) -> bool:
    """Perform the jobs, starting them in order. Return whether the budget let them all finish."""

    async def start(job: Job, client: Client) -> None:
        if budget.stopped:
            return
        line = Line(client, Seat(job.key[1:], last.get(job.key)), budget)
        if home := homes.get((client.endpoint.urls, line.seat.pair)):
            client.replicas.homes.setdefault(line.seat.pair, home)
        try:
            await perform(job, Channel(job, line, writer, progress))
        except* BudgetSpent:
            pass  # its remaining turns get no row, and so read as cancelled
        finally:
            line.seat.take(None)
        if token_budget is not None:
            writer.note("tokens", "spent", spent + budget.spent)

    async def start_policies() -> None:
        for job in unserved:
            await perform(job, Channel(job, None, writer, progress))

    unserved = iter([job for job in jobs if job.condition.policy is not None])
    served = [job for job in jobs if job.condition.policy is None]
    last, homes = {}, {}
    if any(len(endpoint_of(job.condition).urls) > 1 for job in served):
        for key, url, urls in last_replicas(writer.connection):
            last[key] = homes[urls, key[1:]] = url
    spent = writer.noted("tokens", "spent") or 0
    budget = Budget(math.inf if token_budget is None else token_budget - tokens_spent(writer.connection))
    try:
        async with anyio.create_task_group() as group:
            for _ in range(min(POLICY_JOBS, len(jobs) - len(served))):
                group.start_soon(start_policies)
            await run_tasks([(endpoint_of(job.condition), partial(start, job)) for job in served], cluster)
    finally:
        with suppress(sqlite3.Error):  # a full disk has an error on its way already
            writer.note("tokens", "spent", spent + budget.spent)
    return not budget.stopped
