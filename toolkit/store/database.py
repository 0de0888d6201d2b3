"""Opening a store: its format, its version, and who may write to it."""

import logging
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

import filelock
import psutil

from ..core import StoreError

DatabaseError = sqlite3.Error
APPLICATION_ID = 0x44505459  # "DPTY"
BUSY_SECONDS = 30.0
CUT_SHORT = "cut short"  # the outcome of a launch that could not record its own: a kill, a crash or a full disk
_LOCAL_DISKS = {"apfs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "hfs", "ntfs", "overlay", "tmpfs", "xfs", "zfs"}

# Step i takes a store from version i to version i + 1. A released step is never edited: append another.
MIGRATIONS = (
    """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE launches (id INTEGER PRIMARY KEY, started REAL NOT NULL, outcome TEXT, record TEXT NOT NULL);
    CREATE TABLE cases (
        id TEXT PRIMARY KEY, item TEXT NOT NULL, rank INTEGER NOT NULL, turns INTEGER NOT NULL,
        hash TEXT NOT NULL, metadata TEXT NOT NULL, payload BLOB NOT NULL
    );
    CREATE TABLE conditions (name TEXT PRIMARY KEY, settings TEXT NOT NULL, model TEXT, repeat_of TEXT);
    CREATE TABLE jobs (
        condition TEXT NOT NULL REFERENCES conditions, case_id TEXT NOT NULL REFERENCES cases,
        sample INTEGER NOT NULL, launch INTEGER NOT NULL REFERENCES launches,
        PRIMARY KEY (condition, case_id, sample)
    ) WITHOUT ROWID;
    CREATE TABLE replies (
        condition TEXT NOT NULL, case_id TEXT NOT NULL, sample INTEGER NOT NULL, turn INTEGER NOT NULL,
        launch INTEGER NOT NULL REFERENCES launches, status TEXT NOT NULL, error TEXT, finish_reason TEXT,
        prompt_tokens INTEGER, cached_tokens INTEGER, completion_tokens INTEGER,
        started REAL, latency REAL, ttft REAL, tpot REAL, attempts INTEGER, moved INTEGER,
        url TEXT, model TEXT, system_fingerprint TEXT, content TEXT, reasoning TEXT, tool_calls TEXT, logprobs TEXT,
        PRIMARY KEY (condition, case_id, sample, turn),
        FOREIGN KEY (condition, case_id, sample) REFERENCES jobs
    );
    CREATE TABLE artifacts (
        kind TEXT NOT NULL, condition TEXT NOT NULL, case_id TEXT NOT NULL, sample INTEGER NOT NULL,
        turn INTEGER NOT NULL, value BLOB NOT NULL, PRIMARY KEY (kind, condition, case_id, sample, turn)
    );
    CREATE TABLE metrics (name TEXT PRIMARY KEY, traits TEXT NOT NULL);
    CREATE TABLE scores (
        metric TEXT NOT NULL REFERENCES metrics, condition TEXT NOT NULL, case_id TEXT NOT NULL,
        sample INTEGER NOT NULL, turn INTEGER NOT NULL, score REAL, status TEXT NOT NULL,
        PRIMARY KEY (metric, condition, case_id, sample, turn)
    ) WITHOUT ROWID;
    CREATE TABLE looks (items INTEGER PRIMARY KEY, at REAL NOT NULL);
    CREATE TABLE claims (hypothesis TEXT PRIMARY KEY, at REAL NOT NULL, before_data INTEGER NOT NULL);
    CREATE TABLE judge_calls (
        condition TEXT NOT NULL, case_id TEXT NOT NULL, sample INTEGER NOT NULL, turn INTEGER NOT NULL,
        request TEXT NOT NULL, reply TEXT NOT NULL, PRIMARY KEY (condition, case_id, sample, turn, request)
    );
    CREATE TABLE judgings (name TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE rollouts (judging TEXT NOT NULL REFERENCES judgings, unit INTEGER NOT NULL, record TEXT NOT NULL);
    CREATE TABLE labellings (name TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE labels (
        labelling TEXT NOT NULL REFERENCES labellings, rater TEXT NOT NULL, condition TEXT NOT NULL,
        case_id TEXT NOT NULL, sample INTEGER NOT NULL, turn INTEGER NOT NULL, at REAL NOT NULL, record TEXT NOT NULL,
        PRIMARY KEY (labelling, rater, condition, case_id, sample, turn)
    );
    """,
)


@contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    """Open an existing store for one short transaction. It sees one state, even while a run is writing."""
    if not path.is_file():
        raise StoreError(f"There is no store at {path}. Pass the path that was given as store=.")
    with _explained(path), closing(_connect_to_read(path)) as connection:
        if _version(connection, path) == 0:
            raise StoreError(f"{path} holds no run. Pass the path that was given as store=.")
        _migrate(connection, path)
        _show_dead_launches(connection, path)
        with transaction(connection, write=False):
            yield connection


@contextmanager
def edited(path: Path) -> Iterator[sqlite3.Connection]:
    """Open an existing store for one short write, which may come between the writes of a live run."""
    with opened(path) as connection:
        connection.commit()
        with transaction(connection):
            yield connection


def owned(path: Path) -> AbstractContextManager[sqlite3.Connection]:
    """Open or create a store as the only process that may add replies to it."""
    return _held(path, _locked)


def judged(path: Path) -> AbstractContextManager[sqlite3.Connection]:
    """Open or create a store as the only judge of it. This waits for another judge, and never for a live run."""
    return _held(path, _queued)


@contextmanager
def _held(
    path: Path, lock: Callable[[sqlite3.Connection, Path], AbstractContextManager[None]]
) -> Iterator[sqlite3.Connection]:
    with _explained(path):
        if path.is_dir():
            raise StoreError(f"{path} is a folder. Name a file, such as {path / 'run.db'}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        connection = _connect(path)
    with closing(connection), lock(connection, path), _explained_sql(path):
        _migrate(connection, path)
        if _can_use_wal(path):
            _start_wal(connection)
        try:
            yield connection
        finally:
            # At rest a store is one file, which can be copied, and read from a read-only folder.
            with suppress(sqlite3.Error):
                connection.execute("PRAGMA busy_timeout = 200")
                connection.execute("PRAGMA journal_mode = DELETE")


def _start_wal(connection: sqlite3.Connection) -> None:
    """SQLite waits for another connection's write everywhere but here."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if _kind(error) != "SQLITE_BUSY" or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = NORMAL")  # a commit still survives the death of the process


@contextmanager
def transaction(connection: sqlite3.Connection, write: bool = True) -> Iterator[None]:
    """Make the statements within take effect together, or not at all."""
    connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
    with connection:
        yield


def is_begun(path: Path) -> bool:
    """Return whether anything has been written at a store's path."""
    return path.exists() and path.stat().st_size > 0


def is_store(path: Path) -> bool:
    """Return whether a file is an SQLite database, and so meant as a store."""
    # Only SQLite may open it: to close it in any other way drops the locks of a run that is live in this process.
    try:
        if not path.is_file() or path.stat().st_size <= 1:
            return False
        with closing(_connect(path, frozen=True)) as connection:
            connection.execute("PRAGMA schema_version")
    except (OSError, sqlite3.DatabaseError) as error:
        return _kind(error) == "SQLITE_CORRUPT"
    return True


def _connect(path: Path, frozen: bool = False) -> sqlite3.Connection:
    """Open a database. A `frozen` one is only read, with no lock and no regard for a journal."""
    address = f"{path.resolve().as_uri()}?mode=ro&immutable=1" if frozen else path
    connection = sqlite3.connect(
        address, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=frozen
    )
    connection.row_factory = sqlite3.Row
    return connection


def _connect_to_read(path: Path) -> sqlite3.Connection:
    """A store that a crash left in WAL mode needs new files beside it, which a read-only or full disk refuses."""
    connection = _connect(path)
    try:
        connection.execute("PRAGMA schema_version")
    except sqlite3.DatabaseError as error:
        connection.close()
        journals = (path.with_name(path.name + end) for end in ("-wal", "-journal"))
        unwritable = _kind(error) in ("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_IOERR")
        if not unwritable or _is_owned(path) or any(each.exists() and each.stat().st_size for each in journals):
            raise
        return _connect(path, frozen=True)
    return connection


def _show_dead_launches(connection: sqlite3.Connection, path: Path) -> None:
    """Give an outcome to launches whose process is gone. A view does it, so that reading never needs to write."""
    (last,) = connection.execute("SELECT max(id) FROM launches WHERE outcome IS NULL").fetchone()
    if last is not None and not _is_owned(path):
        connection.execute("PRAGMA temp_store = MEMORY")
        connection.execute(
            f"""CREATE TEMP VIEW launches AS SELECT id, started, json_remove(record, '$.owner') AS record,
            coalesce(outcome, CASE WHEN id <= {last} THEN '{CUT_SHORT}' END) AS outcome FROM main.launches"""
        )


def _is_owned(path: Path) -> bool:
    """Return whether a process holds the run's lock. Readers test it shared, so as not to take each other for one."""
    try:
        with _lock_path(path).open("rb") as file:
            if sys.platform == "win32":
                return True
            import fcntl

            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False


def _lock_path(path: Path) -> Path:
    return path.with_name(path.name + ".lock")


def _version(connection: sqlite3.Connection, path: Path) -> int:
    """Return the store's format version: 0 for an empty file."""
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    # SQLite takes a file of one byte for an empty database.
    if application != APPLICATION_ID and (tables or application or path.stat().st_size == 1):
        raise StoreError(f"{path} is not a Diptych store, and was left as it is. Choose another path.")
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{path} has store format {version}, and this Diptych reads up to {len(MIGRATIONS)}. Upgrade Diptych."
        )
    return version


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    for version in range(_version(connection, path), len(MIGRATIONS)):
        stamp = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version + 1};"
        connection.executescript(f"BEGIN IMMEDIATE; {MIGRATIONS[version]} {stamp} COMMIT;")


@contextmanager
def _locked(connection: sqlite3.Connection, path: Path) -> Iterator[None]:
    """Hold the run's lock. The system drops it when its process dies, so a crash leaves nothing stale."""
    lock = filelock.FileLock(_lock_path(path), timeout=0.5)  # a reader may be testing it
    with _explained(path):
        version = _version(connection, path)
        try:
            lock.acquire()
        except filelock.Timeout:
            query = "SELECT json_extract(record, '$.owner') FROM launches WHERE outcome IS NULL ORDER BY id DESC"
            row = connection.execute(query).fetchone() if version else None
            owner = row[0] if row else "another call"
            raise StoreError(f"{path} is being written by {owner}. Wait for it, or read it with open_run.") from None
    with _released(lock):
        if version:
            with _explained_sql(path):
                ended = "UPDATE launches SET outcome = ?, record = json_remove(record, '$.owner') WHERE outcome IS NULL"
                connection.execute(ended, (CUT_SHORT,))
        yield


@contextmanager
def _queued(connection: sqlite3.Connection, path: Path) -> Iterator[None]:
    lock = filelock.FileLock(path.with_name(path.name + "-judge.lock"))
    with _explained(path):
        _version(connection, path)
        try:
            lock.acquire(timeout=1)
        except filelock.Timeout:
            logging.getLogger(__name__).warning("Waiting for another judge to finish with %s.", path.name)
            lock.acquire()
    with _released(lock):
        yield


@contextmanager
def _released(lock: filelock.BaseFileLock) -> Iterator[None]:
    try:
        yield
    finally:
        with suppress(OSError):  # while it is still held, since filelock lets go of a file that has been removed
            Path(lock.lock_file).unlink()
        lock.release()


def _can_use_wal(path: Path) -> bool:
    """A write-ahead log needs shared memory, which network disks lack, and an SQLite that can't corrupt it."""
    disks = [disk for disk in psutil.disk_partitions(all=True) if path.resolve().is_relative_to(disk.mountpoint)]
    disk = max(reversed(disks), key=lambda each: len(each.mountpoint), default=None)
    return sqlite3.sqlite_version_info >= (3, 51, 3) and disk is not None and disk.fstype.lower() in _LOCAL_DISKS


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        with _explained_sql(path):
            yield
    except OSError as error:
        raise StoreError(f"Cannot use {path}: {error.strerror}. Choose a path that you can write to.") from None


@contextmanager
def _explained_sql(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        fixes = {
            "SQLITE_NOTADB": "It is not a Diptych store, and was left as it is. Choose another path.",
            "SQLITE_CORRUPT": "Restore it from a copy, or try the sqlite3 shell's .recover on one.",
            "SQLITE_FULL": "Free some space and run again: the replies saved so far are kept.",
            "SQLITE_IOERR": "Check the disk and its free space, and run again: the replies saved so far are kept.",
            "SQLITE_READONLY": "Copy it, with any -wal or -journal file, to a folder that you can write to.",
            "SQLITE_CANTOPEN": "Use a folder that you can write to, and bring along any -wal or -journal file.",
            "SQLITE_BUSY": "Close the other program that has it open, and run again.",
        }
        if _kind(error) not in fixes:
            raise
        raise StoreError(f"Cannot use {path}: {error}. {fixes[_kind(error)]}") from None


def _kind(error: Exception) -> str:
    return "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
