"""A stand-in server, which has a child and ignores SIGTERM when asked to, shows how processes are ended."""

import json
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from diptych.toolkit import EndpointError
from diptych.toolkit.servers.process import ServerProcess

pytestmark = pytest.mark.usefixtures("cache")

SERVER = """
import http.server, json, os, signal, socketserver, subprocess, sys
if "STUBBORN" in os.environ:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
child = subprocess.Popen(["sleep", "60"])
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"ids": [os.getppid(), os.getpid(), child.pid], "env": dict(os.environ)}).encode())
socketserver.TCPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
OWNER = """
import json, os, signal, sys, time
from diptych.toolkit.servers.process import ServerProcess
signal.signal(signal.SIGINT, lambda *_: None)
server = ServerProcess(sys.executable)
server.start(["-c", sys.argv[1], str(server.port)], {}, ready="/")
print(json.dumps(server.ask("/")["ids"]), flush=True)
exec(sys.stdin.readline())
"""


def start(**settings):
    server = ServerProcess(sys.executable)
    server.start(["-c", SERVER, str(server.port)], settings, ready="/")
    return server, [psutil.Process(pid) for pid in server.ask("/")["ids"]]


@pytest.fixture
def owner():
    command = [sys.executable, "-c", OWNER, SERVER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        yield process, [psutil.Process(pid) for pid in json.loads(process.stdout.readline())]


@pytest.mark.parametrize("settings", [{}, {"STUBBORN": "1"}])
def test_stop_leaves_nothing_and_can_be_repeated(settings, survivors, cache):
    server, family = start(**settings)
    server.stop()
    server.stop()
    assert not server.running
    assert survivors(family) == []
    assert list((cache / "servers").iterdir()) == []


@pytest.mark.parametrize(
    "ending",
    [
        "pass",
        "raise ValueError",
        "os.kill(os.getpid(), signal.SIGKILL)",
        "os.killpg(os.getpid(), signal.SIGKILL)",
        "os.kill(os.getpid(), signal.SIGKILL) if os.fork() else sys.stdin.read()",
    ],
)
def test_the_server_ends_with_its_owner(owner, ending, survivors, cache):
    process, family = owner
    process.stdin.write(ending.encode() + b"\n")
    process.stdin.flush()
    assert survivors(family) == []
    assert list((cache / "servers").iterdir()) == []


@pytest.mark.parametrize("event", ["os.killpg(os.getpid(), signal.SIGINT)", "os.wait() if os.fork() else sys.exit()"])
def test_the_server_outlasts_an_interrupt_and_the_exit_of_a_fork(owner, event):
    process, family = owner
    output, _ = process.communicate(f"{event}; time.sleep(0.3); print(server.ask('/')['ids'])\n".encode())
    assert json.loads(output) == [each.pid for each in family]


def test_stop_works_after_the_watchdog_was_killed(survivors):
    server, family = start()
    os.kill(family[0].pid, signal.SIGKILL)
    assert survivors(family[:1]) == []
    server.stop()
    assert survivors(family) == []


def test_the_users_settings_and_keys_stay_behind(monkeypatch):
    private = {"OLLAMA_DEBUG", "LLAMA_ARG_CTX_SIZE", "OPENAI_API_KEY", "HF_TOKEN"}
    for name in [*private, "CUDA_VISIBLE_DEVICES"]:
        monkeypatch.setenv(name, "1")
    server, _ = start()
    seen = server.ask("/")["env"]
    server.stop()
    assert not private & set(seen)
    assert (seen["HOME"], seen["CUDA_VISIBLE_DEVICES"]) == (str(server.folder), "1")


def test_a_failed_start_shows_the_end_of_the_log():
    with pytest.raises(EndpointError, match=r"(?s)did not start.*out of memory.*status 3"):
        ServerProcess(sys.executable).start(["-c", "print('x\\n' * 9999, 'out of memory'); exit(3)"], {}, ready="/")


def test_a_port_that_was_taken_is_not_mistaken_for_the_server():
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(EndpointError, match="has taken port"):
        ServerProcess(sys.executable, other.getsockname()[1]).start(["-c", "pass"], {}, ready="/")
