"""Waiting for async work from a script or a notebook cell alike."""

import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import TypeVar

import anyio

from .watching import heed_stop

T = TypeVar("T")
SLICE_SECONDS = 0.1
CLEAN_UP_SECONDS = 5.0


def wait_for(work: Callable[[], Awaitable[T]], tick: Callable[[], None] = lambda: None) -> T:
    """Run `work` on a private loop and return its result, calling `tick` on this thread meanwhile.

    A notebook's own loop is busy with the cell, so the work gets a daemon thread. An interrupt cancels it, waits a
    bounded time for its clean-up, and is then raised. So is a stop of a call that runs in the background.
    """
    heed_stop()
    result: Future[T] = Future()
    stop, ended = threading.Event(), threading.Event()

    async def main() -> None:
        async with anyio.create_task_group() as group:

            async def watch() -> None:
                while not stop.is_set():  # noqa: ASYNC110 - the event belongs to another thread
                    await anyio.sleep(SLICE_SECONDS / 5)
                group.cancel_scope.cancel()

            group.start_soon(watch)
            result.set_result(await work())
            group.cancel_scope.cancel()

    def run() -> None:
        try:
            anyio.run(main)
        except BaseException as error:
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            result.set_exception(error)
        finally:
            ended.set()

    try:
        threading.Thread(target=copy_context().run, args=(run,), name="diptych", daemon=True).start()
        while not ended.wait(SLICE_SECONDS):
            heed_stop()
            tick()
    finally:
        stop.set()
        ended.wait(CLEAN_UP_SECONDS)
    return result.result()
