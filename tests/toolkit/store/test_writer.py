import asyncio
import sqlite3
from contextlib import closing

import pytest

from diptych.toolkit.core import Reply, RowKey, StoreError
from diptych.toolkit.store.writer import launch, store_path


@pytest.fixture
def writer(store, monkeypatch):
    """A writer whose commits wait for the disk."""
    monkeypatch.setattr("diptych.toolkit.store.database._can_use_wal", lambda path: False)
    with launch(store, "replay") as writer:
        yield writer


def save_at_once(writer, models):
    """Return, for each reply, its error or how many replies another connection could see once it was saved."""

    async def save(turn, model):
        await writer.save_with_others(RowKey("a", "c", 0, turn), Reply(model=model))
        with closing(sqlite3.connect(writer.path)) as other:
            return other.execute("SELECT count(*) FROM replies").fetchone()[0]

    async def main():
        return await asyncio.gather(*(save(*each) for each in enumerate(models)), return_exceptions=True)

    return asyncio.run(main())


def test_replies_that_come_together_share_a_commit_and_a_refused_one_costs_no_other(writer):
    first, refused, last = save_at_once(writer, ["m", "other", "m"])
    assert isinstance(refused, StoreError)
    assert first == last == 2


def test_every_reply_of_a_failed_commit_hears_of_it(writer):
    writer.connection.execute("PRAGMA query_only = ON")
    outcomes = save_at_once(writer, [None] * 3)
    writer.connection.execute("PRAGMA query_only = OFF")
    assert [type(each) for each in outcomes] == [sqlite3.OperationalError] * 3


def test_an_unusable_cache_is_explained(store, monkeypatch):
    store.touch()
    monkeypatch.setenv("DIPTYCH_CACHE", str(store))
    with pytest.raises(StoreError, match="DIPTYCH_CACHE"):
        store_path(None)
