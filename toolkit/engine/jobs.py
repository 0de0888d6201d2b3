"""A workload's jobs, with every reply saved as it arrives."""

from collections.abc import Awaitable, Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio

from ..endpoints.client import Client
from ..endpoints.condition import Condition, endpoint_of
from ..endpoints.reply import Reply
from ..store.cases import Case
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
    _client: Client | None
    writer: Writer
    progress: Progress

    @property
    def client(self) -> Client:
        assert self._client is not None, "a policy has no server"
        return self._client

    async def ask(self, turn: int, body: Mapping[str, Any]) -> Reply:
        """Send a turn's request, and save what comes of it."""
        return self.save(turn, await self.client.chat(body, self.job.case.id))

    def save(self, turn: int, reply: Reply) -> Reply:
        """Give a turn its row."""
        self.writer.save(self.job.key, turn, reply)
        self.progress.count(self.job.condition.name, reply)
        return reply

    def recall(self, turn: int) -> Reply:
        """Return the reply to a turn that is done."""
        return self.writer.reply(self.job.key, turn)


Perform = Callable[[Job, Channel], Awaitable[None]]


async def run_jobs(
    jobs: Sequence[Job], perform: Perform, writer: Writer, progress: Progress, cluster: str | None = None
) -> None:
    """Perform the jobs, starting them in order."""

    async def start(job: Job, client: Client) -> None:
        await perform(job, Channel(job, client, writer, progress))

    async def start_policies() -> None:
        for job in unserved:
            await perform(job, Channel(job, None, writer, progress))

    unserved = iter([job for job in jobs if job.condition.policy is not None])
    served = [job for job in jobs if job.condition.policy is None]
    async with anyio.create_task_group() as group:
        for _ in range(min(POLICY_JOBS, len(jobs) - len(served))):
            group.start_soon(start_policies)
        await run_tasks([(endpoint_of(job.condition), partial(start, job)) for job in served], cluster)
