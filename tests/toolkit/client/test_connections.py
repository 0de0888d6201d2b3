"""What lies between the client and the server: proxies, compression and sockets that never answer."""

import gzip
import json
import os
import socket
import socketserver
import threading
import traceback
import zlib

import pytest

from diptych.toolkit import Condition, Endpoint, EndpointError, replay
from diptych.toolkit.testing import Response

BODY = json.dumps({"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}]}).encode()


class Answering(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.asked.append(self.request.recv(2**16).decode())
        head = b"HTTP/1.1 %s\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % (self.server.status, len(BODY))
        self.wfile.write(head + BODY)


@pytest.fixture
def raw(monkeypatch):
    """A server, or a proxy, that gives every request the same `status`. No other proxy is set."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with socketserver.TCPServer(("127.0.0.1", 0), Answering) as server:
        server.asked, server.status, server.url = [], b"200 OK", f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def ask(chats, store):
    return lambda url: replay(chats(1, 1), [Condition("a", Endpoint(url, "m"))], store=store).frame().iloc[0]


def test_a_proxy_is_used_but_not_for_this_machine(raw, ask, server, store, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", raw.url)
    assert ask("http://model.invalid/v1")["content"] == "Hello"
    store.unlink()
    assert ask(server.url.replace("127.0.0.1", "0.0.0.0"))["content"] == "answer c0 1"  # as vLLM prints its address
    posted = [each.split()[1] for each in raw.asked if each.startswith("POST")]
    assert posted == ["http://model.invalid/v1/chat/completions"]
    assert all(" http://model.invalid/" in each for each in raw.asked)


@pytest.mark.parametrize(
    ("scheme", "status"), [("http", b"407 Log in"), ("https", b"407 Log in"), ("https", b"403 No")]
)
def test_a_proxy_that_refuses_stops_the_run(raw, ask, scheme, status, monkeypatch):
    raw.status = status
    monkeypatch.setenv("ALL_PROXY", raw.url)
    with pytest.raises(EndpointError, match=rf"(?s){int(status[:3])}.*HTTPS_PROXY"):
        ask(f"{scheme}://model.invalid/v1")


@pytest.mark.usefixtures("raw")
@pytest.mark.parametrize("proxy", ["http://{}", "socks://me:hunter2@{}", "http://me:hunter2@{}x"])
def test_a_dead_or_miswritten_proxy_is_named_as_the_cause(ask, proxy, dead_url, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.format(dead_url.split("/")[2]))
    with pytest.raises(EndpointError, match="HTTP_PROXY") as raised:
        ask("http://model.invalid/v1")
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_status_line_in_latin_1_is_a_row_and_no_crash(raw, ask):
    raw.status = "502 Passerelle défaillante".encode("latin-1")
    assert ask(raw.url)[["status", "attempts"]].tolist() == ["server_error", 4]


@pytest.mark.parametrize(("name", "packed"), [("gzip", gzip.compress(BODY)), ("deflate", zlib.compress(BODY))])
def test_a_compressed_reply_is_read(server, ask, name, packed):
    server.script = lambda request: Response(body=packed, headers={"Content-Encoding": name})
    assert ask(server.url)["content"] == "Hello"


def test_connecting_has_a_time_limit_of_its_own(ask, monkeypatch):
    monkeypatch.setattr("diptych.toolkit.client.transport.CONNECT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(EndpointError, match="No connection within"):
        ask(f"https://127.0.0.1:{silent.getsockname()[1]}/v1")  # its handshake gets no answer
