"""A private server process: on loopback, with a home of its own, and never outliving its owner."""

import atexit
import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core import EndpointError, cache_folder

START_SECONDS = 600
PACKAGES = {"ollama": "ollama", "llama-server": "llama.cpp"}
# What a server needs to find its libraries and devices. Keys, proxies and the user's own settings stay behind.
INHERITED = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "LANG", "LC_ALL")
INHERITED_SUFFIX = "_VISIBLE_DEVICES"


def find_program(name: str) -> str:
    """Return a program's path. A notebook's kernel is often not activated, so look beside the interpreter first."""
    if found := shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name):
        return str(Path(found).absolute())
    raise EndpointError(
        f"A local model needs the program `{name}`, which is neither beside this Python nor on PATH. "
        f"Install it with `conda install -c conda-forge {PACKAGES[name]}` (or mamba, or micromamba). "
        'Or use a server of your own: toolkit.Endpoint("http://localhost:8000/v1", model="NAME") in Python, '
        "or `diptych demo --url URL --model NAME`."
    )


def free_port() -> int:
    """Return a loopback port that nothing listens on."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RefusedError(EndpointError):
    """The server answered, with an error."""


class ServerProcess:
    """One server under a watchdog. `folder` is its home and working folder, and is deleted with it."""

    def __init__(self, program: str, port: int | None = None) -> None:
        self.program = find_program(program)
        self.port = port or free_port()
        homes = cache_folder() / "servers"
        homes.mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(dir=homes))
        self._log = tempfile.TemporaryFile(dir=homes)  # noqa: SIM115 - it lasts until stop()
        self._owner = os.getpid()
        self._watchdog: subprocess.Popen[bytes] | None = None
        atexit.register(self.stop)

    def start(self, arguments: Sequence[str], settings: Mapping[str, str], ready: str) -> None:
        """Start the program with `settings` as environment variables, and wait until the path `ready` answers."""
        inherited = {key: value for key, value in os.environ.items() if key in INHERITED or INHERITED_SUFFIX in key}
        watchdog = [sys.executable, "-I", "-S", str(Path(__file__).with_name("watchdog.py"))]
        try:
            self._require_port()
            self._watchdog = subprocess.Popen(
                [*watchdog, str(self._owner), str(self.folder), self.program, *arguments],
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                cwd=self.folder,
                env={**inherited, "HOME": str(self.folder), "TMPDIR": str(self.folder), **settings},
                start_new_session=True,  # interrupting a notebook signals the kernel's whole group
            )
            self._wait_for(ready)
        except BaseException:
            self.stop()
            raise

    @property
    def running(self) -> bool:
        """Whether the server is still there."""
        if self._watchdog is None or self._watchdog.returncode is not None:
            return False
        if self._watchdog.poll() is not None:
            self._end_group(self._watchdog)
        return self._watchdog.returncode is None

    def stop(self) -> None:
        """End the server and its children, and delete its folder. Does nothing a second time, or in a fork."""
        if os.getpid() != self._owner:
            return
        if watchdog := self._watchdog:
            if self.running:
                watchdog.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    watchdog.wait(10)
                self._end_group(watchdog)
            if watchdog.stdin:
                watchdog.stdin.close()
        self._log.close()
        shutil.rmtree(self.folder, ignore_errors=True)
        atexit.unregister(self.stop)

    def ask(self, path: str, body: Mapping[str, Any] | None = None, *, timeout: float | None = START_SECONDS) -> Any:
        """GET a path, or POST a body to it, and return the JSON reply. `http.client` uses no proxy."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=timeout)) as connection:
            try:
                payload = None if body is None else json.dumps(body).encode()
                connection.request("GET" if body is None else "POST", path, payload)
                response = connection.getresponse()
                text = response.read().decode(errors="replace")
                if response.status != 200:
                    raise RefusedError(f"{Path(self.program).name} answered {response.status}: {text[:500]}")
                return json.loads(text)
            except (OSError, ValueError, http.client.HTTPException) as error:
                raise self.failure(f"gave no answer ({error})") from error

    def failure(self, what: str) -> EndpointError:
        """Return an error that ends with the last lines of the server's log."""
        log = self._log.fileno()
        # pread leaves alone the file position, which the server shares.
        end = os.pread(log, 4000, max(0, os.fstat(log).st_size - 4000)).decode(errors="replace")
        lines = "\n".join(end.splitlines()[-15:])
        return EndpointError(f"{Path(self.program).name} {what}. The end of its log:\n{lines}")

    def _require_port(self) -> None:
        # Otherwise whatever took the port during a restart would be mistaken for our server.
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind(("127.0.0.1", self.port))
            except OSError as error:
                raise EndpointError(
                    f"Another program has taken port {self.port}. Make a new LocalModel, which picks a free one."
                ) from error

    def _wait_for(self, path: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.running:
            with contextlib.suppress(EndpointError):
                self.ask(path, timeout=5)
                return
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready after {START_SECONDS} seconds")
            time.sleep(0.05)
        raise self.failure("did not start")

    @staticmethod
    def _end_group(watchdog: "subprocess.Popen[bytes]") -> None:
        # The watchdog does this itself, unless it was killed.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(watchdog.pid, signal.SIGKILL)
        watchdog.wait()
