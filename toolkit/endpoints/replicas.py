"""An endpoint's replicas: which of them work, and which one a conversation is on."""

import math
import time
import zlib
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

from .failures import Failure
from .limits import Throttle

STRIKES = 3
FIRST_REST = 1.0
LONGEST_REST = 60.0
SHORTEST_TRIAL = 5.0
TRIAL_FACTOR = 4
"""A trial may take so many times as long as the slowest reply."""
_HANG_MEMORY = 2 * LONGEST_REST

# Finding a hang costs a whole time-out, so the next arm, look or round of judging is told: when, and the slowest reply.
_hung: dict[str, tuple[float, float]] = {}


class Replica:
    """One URL. All times are `time.perf_counter`'s."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.throttle = Throttle()
        self.load = self.placed = 0  # conversations on it now, and ever
        self.strikes = 0
        self.answered = self.struck = -math.inf
        self.rest = 0.0
        """For how long it was last put out of use. It is 0 while the replica is up."""
        self.due = -math.inf
        """When it may next be tried."""

    @property
    def up(self) -> bool:
        return not self.rest


@dataclass(slots=True)
class Seat:
    """A conversation's place."""

    pair: Hashable | None = None
    """Names the conversation but not its arm. Arms share a replica, so that a difference between replicas cancels."""
    last: str | None = None
    """The URL that gave its latest reply, and so holds its cache."""
    replica: Replica | None = None

    def take(self, replica: Replica | None) -> None:
        """Move to a replica, or with None leave."""
        if replica is not self.replica:
            if self.replica is not None:
                self.replica.load -= 1
            if replica is not None:
                replica.load += 1
                replica.placed += 1
            self.replica = replica


class Replicas:
    """What the arms on one list of URLs share."""

    def __init__(self, urls: Sequence[str], concurrency: int) -> None:
        self.by_url = {url: Replica(url) for url in urls}
        self._all, self._concurrency = list(self.by_url.values()), concurrency
        self.homes: dict[Hashable, str] = {}
        """Where each pair is."""
        self._slowest = 0.0
        for replica in self._all if len(self._all) > 1 else []:
            when, slowest = _hung.get(replica.url, (-math.inf, 0.0))
            if time.perf_counter() - when < _HANG_MEMORY:
                replica.rest, replica.due, self._slowest = FIRST_REST, when + FIRST_REST, slowest

    def choose(self, seat: Seat, session: str, shunned: Collection[Replica]) -> Replica:
        """Seat a conversation for its next attempt: where it is, else with its pair, else where the load is least."""
        if len(self._all) == 1:
            return self._all[0]
        now, own = time.perf_counter(), seat.replica or self.by_url.get(seat.last or "")
        usable = [each for each in self._all if each.due <= now and each not in shunned]
        if own is not None and own in usable:
            chosen = own
        elif not usable:
            chosen = min(self._all, key=lambda each: (not each.up, each in shunned, each is not own, each.struck))
        elif (chosen := self._home(seat, session, len(usable))) is None or chosen not in usable:
            chosen = min(usable, key=lambda each: (each.load, each.placed))
        if seat.pair is not None and (chosen is not own or seat.pair not in self.homes):
            self.homes[seat.pair] = chosen.url
        seat.take(chosen)
        return chosen

    def trial(self, replica: Replica, timeout: float) -> float | None:
        """If the replica is down and another is up, let one request try it, and return the seconds that it may take."""
        if not self.is_spared(replica):
            return None
        seconds = max(SHORTEST_TRIAL, TRIAL_FACTOR * self._slowest) if self._slowest else timeout
        replica.due = time.perf_counter() + seconds
        return seconds

    def is_spared(self, replica: Replica) -> bool:
        """Return whether the replica is down, and others can do its work."""
        return not replica.up and any(each.up for each in self._all)

    def note(self, replica: Replica, sent: float, failure: Failure | None) -> None:
        """Learn from an attempt."""
        now = time.perf_counter()
        if failure is None:
            self._slowest = max(self._slowest, now - sent)
        if failure is None or not failure.faults_the_server:
            replica.answered, replica.strikes, replica.rest, replica.due = now, 0, 0.0, -math.inf
            _hung.pop(replica.url, None)
            return
        hangs = failure.status == "timeout" and replica.answered < sent
        if hangs:
            _hung[replica.url] = now, self._slowest
        # Requests that were in flight together fail together, and that is one piece of evidence.
        if fresh := sent > replica.struck:
            replica.strikes, replica.struck = replica.strikes + 1, now
        if replica.up:
            # If all fail alike, moving would only lose the caches.
            alone = replica.strikes >= STRIKES and any(not each.strikes for each in self._all)
            if len(self._all) > 1 and (failure.is_gone or hangs or alone):
                replica.rest, replica.due = FIRST_REST, now + FIRST_REST
        elif fresh:
            replica.rest = min(2 * replica.rest, LONGEST_REST)
            replica.due = now + replica.rest

    def _home(self, seat: Seat, session: str, usable: int) -> Replica | None:
        if seat.pair is not None:
            return self.by_url.get(self.homes.get(seat.pair, ""))
        # A lone request, such as a judge's, goes where others about its conversation went, unless that place is full.
        home = self._all[zlib.crc32(session.encode(errors="replace")) % len(self._all)]
        return home if home.load < self._concurrency / usable else None
