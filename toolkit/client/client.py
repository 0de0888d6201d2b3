"""Sending one request: its limits, its retries, and keeping secrets out of what comes back."""

import math
import random
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import anyio

from ..core import EndpointError, Reply
from .endpoint import Endpoint
from .failures import Failure, Unreachable, advice
from .limits import Budget, Size, rate_limiter_of
from .redaction import CREDENTIAL, Redactor
from .replicas import Affinity, Replica, Replicas
from .routes import CHAT, Route
from .transport import Transport

FIRST_WAIT = 0.5
LONGEST_BACKOFF = 30.0
LONGEST_ASKED_WAIT = 300.0
MAX_ERROR_CHARACTERS = 1000
FORBIDDEN_IN_A_ROW = 5


@dataclass(slots=True)
class Session:
    """One conversation's use of a client."""

    client: "Client"
    affinity: Affinity = field(default_factory=Affinity)
    budget: Budget | None = None
    clock: anyio.CancelScope | None = None
    """A time limit of the caller's, which stands still while a request is held back."""

    async def send(self, body: Mapping[str, Any], case: str = "", route: Route = CHAT) -> Reply:
        return await self.client.send(body, case, route, self)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock."""
        if (clock := self.clock) is None:
            yield
            return
        began, deadline, clock.deadline = time.perf_counter(), clock.deadline, math.inf
        try:
            yield
        finally:
            clock.deadline = deadline + time.perf_counter() - began


@dataclass(slots=True)
class _Request:
    """A request, and its latest attempt."""

    route: Route
    content: bytes
    stream: bool
    case: str
    size: Size
    session: Session
    excluded: set[Replica] = field(default_factory=set)
    attempts: int = 0
    failovers: int = 0
    """Attempts on a dead replica, which use up no retry."""
    trial: float | None = None
    """If the attempt tries whether a replica is back, the seconds that it may take."""
    url: str = ""
    started: float = 0.0
    sent: float = 0.0


class Client:
    """The live side of an `Endpoint`. Use it with `async with`."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._redactor = Redactor(endpoint)
        self.replicas = Replicas(endpoint.urls, endpoint.concurrency)
        """Clients on the same URLs may be given one to share."""
        self._rate_limiter, self._rate_queue = rate_limiter_of(endpoint), anyio.Lock(fast_acquire=True)
        self._forbidden = 0
        self._answered = False
        self._down = False

    async def __aenter__(self) -> Self:
        self.transport = Transport(self.endpoint)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.transport.close()

    async def send(
        self, body: Mapping[str, Any], case: str = "", route: Route = CHAT, session: Session | None = None
    ) -> Reply:
        """Return a request's reply, or its failure as a status. Requests about one `case` prefer one replica.

        In a `session`, it stays on that session's replica and within its budget. Raises EndpointError where the
        failure shows that the URL, key or model is wrong.
        """
        content = route.encode(body)
        size, stream = Size.of(content, body), bool(body.get("stream"))
        request = _Request(route, content, stream, case, size, session or Session(self))
        affinity = request.session.affinity
        try:
            while isinstance(outcome := await self._try(request), Failure):
                if (wait := self._wait_before_retry(outcome, request)) is None:
                    break
                with request.session.paused():
                    await anyio.sleep(wait)
        finally:
            if session is None:
                affinity.assign(None)
        url, latency, moved = request.url, time.perf_counter() - request.sent, False
        if isinstance(outcome, Failure):
            reply = self._give_up(outcome, url)
        else:
            self._answered, self._down = True, False
            reply, moved, affinity.last = self._redactor.reply(outcome), affinity.last not in (None, url), url
        return replace(reply, started=request.started, latency=latency, attempts=request.attempts, url=url, moved=moved)

    async def _try(self, request: _Request) -> Reply | Failure:
        """Make one attempt as soon as all limits allow it, and tell them what came of it."""
        session, size, outcome = request.session, request.size, None
        with session.paused():
            replica, held, charged = await self._admit(request)
        request.url, request.attempts = replica.url, request.attempts + 1
        request.started, request.sent = time.time(), time.perf_counter()
        replica.limit.in_flight += 1
        try:
            if request.trial is None:
                outcome = await self._attempt(request)
            else:
                with anyio.move_on_after(request.trial):
                    outcome = await self._attempt(request)
                outcome = outcome or Failure("timeout", "The replica still hangs.")
        except Failure as failure:
            outcome = failure
        finally:
            failure = outcome if isinstance(outcome, Failure) else None
            replica.limit.in_flight -= 1
            if outcome is not None:
                replica.limit.note(failure)
                self.replicas.note(replica, request.sent, failure)
            elif session.clock is not None and session.clock.cancel_called:
                self.replicas.note(replica, request.sent, Failure("timeout", "The caller's time ran out."))
            replica.limit.gate.release()
            if self._rate_limiter is not None and self.endpoint.tokens_per_minute:
                self._rate_limiter.settle(charged, size, outcome)
            if session.budget is not None:
                session.budget.settle(held, size.cost(outcome), size)
        assert outcome is not None
        return outcome

    async def _admit(self, request: _Request) -> tuple[Replica, int, float]:
        """Wait for the budget, a replica and the rate limits. Return the replica, and the tokens held and charged."""
        session, replicas = request.session, self.replicas
        replica, held, charged = None, 0, 0.0
        try:
            if session.budget is not None:
                held = await session.budget.hold(request.size)
            while replica is None:
                chosen = replicas.choose(session.affinity, request.case, request.excluded)
                request.trial = replicas.trial(chosen, self.endpoint.timeout)
                await chosen.limit.enter()
                if request.trial is None and replicas.is_excluded(chosen):  # it went down meanwhile
                    chosen.limit.gate.release()
                else:
                    replica = chosen
            if self._rate_limiter is not None:
                async with self._rate_queue:
                    charged = await self._rate_limiter.wait(self.endpoint, request.size)
        except BaseException:
            if replica is not None:
                replica.limit.gate.release()
            if session.budget is not None:
                session.budget.settle(held, 0, request.size)
            raise
        return replica, held, charged

    async def _attempt(self, request: _Request) -> Reply:
        return await self.transport.post(
            request.route, request.url, request.content, request.stream, request.case, request.sent
        )

    def _wait_before_retry(self, failure: Failure, request: _Request) -> float | None:
        allowed, replicas = self.endpoint.retries + 1, self.replicas.by_url
        # Until one has answered, a 404 is taken for a wrong URL or model, which the user should hear of.
        gone = isinstance(failure, Unreachable) or (failure.is_gone and self._answered)
        if gone or failure.status == "timeout":
            request.excluded.add(replicas[request.url])
        if (gone or (request.trial is not None and failure.transient)) and request.failovers < len(replicas) - 1:
            request.failovers += 1
            return 0.0
        attempts = request.attempts - request.failovers
        if attempts == allowed - 1:  # the last chance is worth more than the cache
            request.excluded.add(replicas[request.url])
        if isinstance(failure, Unreachable):
            # A wrong URL should be told in seconds, and a dead server should not cost every row its back-off.
            if self._down or not self._answered:
                allowed = min(allowed, 1 + (not self._down))
        elif failure.code == 501:
            return None
        if not failure.transient or attempts >= allowed or (failure.wait or 0) > LONGEST_ASKED_WAIT:
            return None
        if failure.wait is not None:
            return failure.wait
        return min(FIRST_WAIT * 2 ** min(attempts - 1, 16), LONGEST_BACKOFF) * random.uniform(0.75, 1)

    def _give_up(self, failure: Failure, url: str) -> Reply:
        message = " ".join(self._redactor.error(failure.message).split())[:MAX_ERROR_CHARACTERS]
        message = message.encode(errors="replace").decode()
        self._forbidden += failure.code == 403
        # Moderation and firewalls forbid single prompts, so one 403 that names no key doesn't prove the key wrong.
        one_prompt = failure.code == 403 and self._forbidden < FORBIDDEN_IN_A_ROW and not CREDENTIAL.search(message)
        if fix := advice(failure, self.endpoint, url, self._answered or one_prompt):
            raise EndpointError(f"Cannot use {url}: {message}\n{fix}") from None
        self._down = isinstance(failure, Unreachable)
        return Reply(status=failure.status, error=message)
