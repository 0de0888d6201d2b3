import json
import os
import runpy
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from diptych.toolkit.servers.process import find_program
from diptych.toolkit.testing import ScriptedServer

CHILD = Path(__file__).with_name("child.py")


class Elsewhere:
    """Runs lines of code in a new process, which has the names of child.py. The last line gives the value."""

    def __init__(self, process):
        self.process = process

    def start(self, *lines):
        """Return the new process's id."""
        print(json.dumps(lines), file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())

    def finish(self):
        """Wait for it, and return its value, or its error as text."""
        said = []
        while (line := self.process.stdout.readline()).startswith("{"):
            said.append(json.loads(line))
        return said[0].get("value", said[0].get("error")) if said else line.strip()

    def __call__(self, *lines):
        self.start(*lines)
        return self.finish()

    @contextmanager
    def killed(self, *lines, once):
        """Start the code, enter the block when `once()` is true, and then kill the process. Gives its id."""
        pid, deadline = self.start(*lines, "import time", "time.sleep(200)"), time.monotonic() + 100
        try:
            while not once():
                assert time.monotonic() < deadline
                time.sleep(0.001)
            yield pid
        finally:
            os.kill(pid, signal.SIGKILL)
            assert self.finish() == "ended 9"


@pytest.fixture(scope="session")
def disks(tmp_path_factory):
    """Folders. To `elsewhere`, `small` is a disk of 8 MiB, and `read_only` shows what `writable` holds."""
    return SimpleNamespace(**{name: tmp_path_factory.mktemp(name) for name in ("small", "writable", "read_only")})


@pytest.fixture(scope="session")
def elsewhere(need, disks):
    need("bwrap")
    mounts = ["--dev-bind", "/", "/", "--size", str(2**23), "--tmpfs", disks.small]
    mounts += ["--ro-bind", disks.writable, disks.read_only]
    command = [find_program("bwrap"), "--die-with-parent", *mounts, sys.executable, CHILD]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}, **pipes) as process:
        yield Elsewhere(process)


@pytest.fixture(scope="session")
def child():
    """The names of child.py, for use in this process."""
    return SimpleNamespace(**runpy.run_path(str(CHILD)))


@pytest.fixture
def server(child):
    with ScriptedServer(child.answer) as running:
        yield running


@pytest.fixture(scope="session")
def undisturbed(child, tmp_path_factory):
    """Return a function that gives a workload's rows when nothing goes wrong."""
    known = {}

    def rows(kind):
        if kind not in known:
            with ScriptedServer(child.answer) as server:
                known[kind] = child.work(kind, server.url, tmp_path_factory.mktemp(kind) / "run.db")
            assert {status for _, status, _ in known[kind]} == {"ok"}
            assert len({text for _, _, text in known[kind]}) == len(known[kind]) == len(server.requests) >= 24
        return sorted(known[kind])

    return rows
