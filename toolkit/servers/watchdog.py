"""Runs a server until its owner goes away: `python watchdog.py OWNER_PID FOLDER COMMAND...`.

It leads the server's process group and holds one end of a pipe to the owner, so it notices even `kill -9`.
It runs as a script, and imports only the standard library.
"""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import sys


def watch(owner: int, command: list[str]) -> None:
    """Run the command, and end it on SIGTERM or once the owner is gone."""
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    # A fork of the owner keeps the pipe open, so the parent's id is watched too.
    while not signals and server.poll() is None and os.getppid() == owner:
        if select.select([sys.stdin], [], [], 0.1)[0]:
            break
    server.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        print(f"The server exited with status {server.wait(2)}.", flush=True)


if __name__ == "__main__":
    try:
        watch(int(sys.argv[1]), sys.argv[3:])
    except OSError as error:
        print(error, flush=True)
    finally:
        shutil.rmtree(sys.argv[2], ignore_errors=True)
        # Named by our own id, so that this can only reach a group that we lead.
        os.killpg(os.getpid(), signal.SIGKILL)
