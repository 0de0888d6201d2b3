"""That servers and sandboxes die with their owner is tested in local/test_process.py and coding/test_sandbox.py."""

import fcntl
import random
import threading
import time

import pytest

from diptych import judges
from diptych.toolkit import ExactMatch, StoreError, open_run
from diptych.toolkit.store.database import edited, is_store
from diptych.toolkit.testing import Response

pytestmark = pytest.mark.slow

KILLS = 3


def stalling(server, answer, after):
    """Make the server answer so many requests, and then no more."""
    server.script = lambda request: Response(answer(request), delay=100 * (len(server.requests) > after))


@pytest.mark.parametrize("journal", ["wal", "rollback"])
@pytest.mark.parametrize("kind", ["replay", "solve", "play", "judge"])
def test_after_kills_at_random_moments_a_run_resumes(kind, journal, child, elsewhere, server, undisturbed, store):
    expected, rng = undisturbed(kind), random.Random(f"{kind} {journal}")
    server.script = lambda request: Response(child.answer(request), delay=0.005)
    code = (f"use_journal({journal!r})", f"work({kind!r}, {server.url!r}, {str(store)!r})")
    # The first kill comes while the store is being made.
    for requests in [0, *sorted(rng.sample(range(1, len(expected)), KILLS))]:
        with elsewhere.killed(*code, once=lambda least=requests: store.exists() and len(server.requests) >= least):
            time.sleep(rng.uniform(0, 0.01))
            assert journal == "wal" or not store.with_name("run.db-wal").exists()
        if requests and kind == "judge":
            assert list(judges.open_judgements(store))
        elif requests:
            assert set(child.statuses(store)) <= {"ok", "cancelled"}
        assert not requests or child.integrity(store) == "ok"
    assert sorted(map(tuple, elsewhere(*code))) == expected
    assert len(server.requests) <= len(expected) + (KILLS + 1) * child.CONCURRENCY
    assert [each.name for each in store.parent.iterdir()] == [store.name]


@pytest.mark.parametrize("journal", ["wal", "rollback"])
def test_a_live_store_is_read_but_not_written_and_a_dead_one_says_so(journal, child, elsewhere, server, store):
    stalling(server, child.answer, after=10)
    code = (f"use_journal({journal!r})", f"work('replay', {server.url!r}, {str(store)!r})")
    with elsewhere.killed(*code, once=lambda: len(server.requests) == 10 + child.CONCURRENCY) as pid:
        assert store.with_name("run.db-wal").exists() == (journal == "wal")
        assert open_run(store).score(ExactMatch())["status"].value_counts().to_dict() == {"ok": 10, "pending": 50}
        with pytest.raises(StoreError, match=f"being written by process {pid} on "):
            child.work("replay", server.url, store)
        assert child.statuses(store) == {"ok": 10, "pending": 50}
    assert child.statuses(store) == {"ok": 10, "cancelled": 50}
    server.script = child.answer
    for outcomes in (["cut short"], ["cut short", "finished"]):
        launches = open_run(store).record()["launches"]
        assert [(each["outcome"], each.get("owner")) for each in launches] == [(each, None) for each in outcomes]
        child.work("replay", server.url, store)
    assert len(server.requests) == 60 + child.CONCURRENCY


def test_readers_of_a_dead_store_mislead_neither_each_other_nor_the_next_run(child, elsewhere, server, store):
    stalling(server, child.answer, after=0)
    with elsewhere.killed(f"work('replay', {server.url!r}, {str(store)!r})", once=lambda: server.requests):
        pass
    with store.with_name("run.db.lock").open("rb") as other_reader:
        fcntl.flock(other_reader, fcntl.LOCK_SH)
        assert child.statuses(store) == {"cancelled": 60}
        server.script = child.answer
        (leaving := threading.Timer(0.05, fcntl.flock, (other_reader, fcntl.LOCK_UN))).start()
        assert len(child.work("replay", server.url, store)) == 60
        leaving.join()


def test_a_look_at_a_store_keeps_the_lock_of_a_write_in_the_same_process(child, elsewhere, server, store):
    child.work("replay", server.url, store)
    with edited(store):
        assert is_store(store)
        assert "locked" in elsewhere(f"sqlite3.connect({str(store)!r}, timeout=0).execute('BEGIN IMMEDIATE')")
