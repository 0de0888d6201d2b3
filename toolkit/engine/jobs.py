"""A workload's jobs, with every reply saved as it arrives."""

from collections.abc import Awaitable, Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..endpoints.client import Client
from ..endpoints.condition import Condition
from ..endpoints.reply import Reply
from ..store.cases import Case
from ..store.writer import JobKey, Writer
from .pool import run_tasks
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
    """Perform the jobs, starting them in order."""

    async def start(job: Job, client: Client) -> None:
        await perform(job, Channel(job, client, writer, progress))

    await run_tasks([(job.condition.endpoint, partial(start, job)) for job in jobs])
