"""Running tasks side by side, each within its endpoint's limit."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack

import anyio

from ..cluster.sending import client_on
from ..endpoints.client import Client
from ..endpoints.endpoint import Endpoint

Task = tuple[Endpoint, Callable[[Client], Awaitable[None]]]


async def run_tasks(tasks: Sequence[Task], cluster: str | None = None) -> None:
    """Start the tasks in order. Each server has one queue, so that the arms on it advance together."""
    queues: dict[tuple[str, ...], list[Task]] = defaultdict(list)
    for task in tasks:
        queues[task[0].urls].append(task)
    lanes: dict[Endpoint, tuple[Client, anyio.Semaphore]] = {}

    async def work(queue: Iterator[Task]) -> None:
        for endpoint, perform in queue:
            client, limit = lanes[endpoint]
            async with limit:
                await perform(client)

    async with AsyncExitStack() as stack:
        for endpoint in {endpoint for endpoint, _ in tasks}:
            client = Client(endpoint) if cluster is None else client_on(cluster, endpoint)
            lanes[endpoint] = await stack.enter_async_context(client), anyio.Semaphore(endpoint.concurrency)
        async with anyio.create_task_group() as group:
            for queue in queues.values():
                shared = iter(queue)
                for _ in range(min(len(queue), max(endpoint.concurrency for endpoint, _ in queue))):
                    group.start_soon(work, shared)
