"""Running jobs concurrently, with every reply saved as it arrives."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence, Set
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

import anyio

from ..endpoints.client import Client
from ..endpoints.condition import Condition
from ..endpoints.endpoint import Endpoint
from ..endpoints.reply import Reply
from ..store.cases import Case
from ..store.writer import JobKey, Writer
from .progress import Progress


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
    client: Client
    writer: Writer
    progress: Progress

    async def ask(self, turn: int, body: Mapping[str, Any]) -> Reply:
        """Send a turn's request, and save what comes of it."""
        return self.save(turn, await self.client.chat(body, self.job.case.id))

    def save(self, turn: int, reply: Reply) -> Reply:
        """Give a turn its row."""
        self.writer.save(self.job.key, turn, reply)
        self.progress.count(reply.status, reply.error)
        return reply

    def recall(self, turn: int) -> Reply:
        """Return the reply to a turn that is done."""
        return self.writer.reply(self.job.key, turn)


Perform = Callable[[Job, Channel], Awaitable[None]]


async def run_jobs(jobs: Sequence[Job], perform: Perform, writer: Writer, progress: Progress) -> None:
    """Start the jobs in order. Each server has one queue, so that arms on it advance together."""
    queues: dict[tuple[str, ...], list[Job]] = defaultdict(list)
    for job in jobs:
        queues[job.condition.endpoint.urls].append(job)
    lanes: dict[Endpoint, tuple[Client, anyio.Semaphore]] = {}

    async def work(queue: Iterator[Job]) -> None:
        for job in queue:
            client, limit = lanes[job.condition.endpoint]
            async with limit:
                await perform(job, Channel(job, client, writer, progress))

    async with AsyncExitStack() as stack:
        for endpoint in {job.condition.endpoint for job in jobs}:
            lanes[endpoint] = await stack.enter_async_context(Client(endpoint)), anyio.Semaphore(endpoint.concurrency)
        async with anyio.create_task_group() as group:
            for queue in queues.values():
                shared = iter(queue)
                for _ in range(min(len(queue), max(job.condition.endpoint.concurrency for job in queue))):
                    group.start_soon(work, shared)
