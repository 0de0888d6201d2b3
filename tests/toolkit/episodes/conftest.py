import json
import threading
from contextlib import ExitStack, suppress

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from diptych.toolkit import Condition, clarification
from diptych.toolkit.episodes.task_environment import Game
from diptych.toolkit.testing import ScriptedServer


class ScriptedEnvironment:
    """The clarification task on a loopback socket, with `script(message, answer)` given the last word on each answer.

    The script returns a message, or text to send as it is, or "drop" to break the connection, or "hang".
    """

    def __init__(self, script):
        self.script, self.messages = script, []
        self.server = serve(self._handle, "127.0.0.1", 0, max_size=None, compression=None)
        self.url = f"http://127.0.0.1:{self.server.socket.getsockname()[1]}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    @property
    def resets(self):
        return [message["data"] for message in self.messages if message["type"] == "reset"]

    def _handle(self, socket):
        game = Game()
        with suppress(ConnectionClosed):
            for text in socket:
                self.messages.append(message := json.loads(text))
                if (answer := game.respond(text)) is None or (answer := self.script(message, answer)) == "drop":
                    return
                if answer != "hang":
                    socket.send(answer if isinstance(answer, str) else json.dumps(answer))


@pytest.fixture
def environment():
    """Return a function that starts a scripted environment."""
    with ExitStack() as stack:

        def start(script=lambda message, answer: answer):
            started = ScriptedEnvironment(script)
            stack.callback(started.server.shutdown)
            return started

        yield start


@pytest.fixture
def baseline():
    return Condition("baseline", policy=clarification.baseline)


@pytest.fixture
def careful():
    """A script for a model server: it asks about the first required key, and then proposes the answer."""

    def script(request):
        messages = request["messages"]
        keys = json.loads(messages[1]["content"].split("required_keys: ")[1].splitlines()[0])
        if "answer: " not in (last := messages[-1]["content"]):
            return f'ask_question("What is the {keys[0]}?")'
        plan = dict.fromkeys(keys) | {keys[0]: last.splitlines()[0]}
        return f"propose_plan({json.dumps(plan)})"

    return script


@pytest.fixture
def model(careful):
    with ScriptedServer(careful) as running:
        yield running


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("diptych.toolkit.episodes.playthrough.FIRST_WAIT", 0.001)
    monkeypatch.setattr("diptych.toolkit.episodes.remote.FIRST_WAIT", 0.005)
