"""Faults on the way to a real server, made by a proxy in between."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from service.client import (
    Client,
    Conflict,
    Invalid,
    NoAnswer,
    StillRunning,
    Unavailable,
    WhytreeError,
    connection,
)
from tests.calls import CSV, PLAIN, POOR, stored, train
from tests.servers import ADMIN_KEY, free_port


class Relay(BaseHTTPRequestHandler):
    """Each request meets the next of the server's `faults`, or is passed on."""

    def relay(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests += 1
        fault = proxy.faults.pop(0) if proxy.faults else None
        if isinstance(fault, tuple):
            self.reply(*fault)
        elif fault == "stall":
            self.rfile.read()
        else:
            answer = proxy.behind.request(self.command, self.path, content=body, headers=dict(self.headers))
            if fault != "lose the answer":
                self.reply(answer.status_code, answer.content)

    do_GET = do_POST = do_PUT = relay

    def reply(self, status, content, headers=()):
        self.send_response_only(status)
        for header in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)


@pytest.fixture
def proxy(sqlite_server, monkeypatch):
    monkeypatch.setattr(connection, "_FIRST_PAUSE", 0.001)
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.behind, proxy.faults, proxy.requests = sqlite_server.http, [], 0
        proxy.url = f"http://127.0.0.1:{proxy.server_port}"
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        yield proxy
        proxy.shutdown()


@pytest.fixture
def client(proxy):
    with Client(proxy.url, ADMIN_KEY, timeout=60) as client:
        yield client


def test_a_lost_answer_makes_no_second_job_or_decision(client, proxy, sqlite_server, name, tmp_path):
    (path := tmp_path / "loans.csv").write_text(CSV)
    before, proxy.faults = stored(sqlite_server), ["lose the answer", None, *[(502, b"")] * 4]
    assert client.train(name, file=path, **PLAIN).result().model == f"{name}:1"
    proxy.faults = ["lose the answer", (503, b"<html>")]
    assert client.predict(name, POOR, reference="1").replayed
    after = stored(sqlite_server)
    assert [after[table] - before[table] for table in ("jobs", "datasets", "decisions")] == [1, 1, 1]


@pytest.mark.parametrize("fault", ["lose the answer", (504, b"")])
def test_what_would_happen_twice_is_not_sent_again(client, proxy, name, fault):
    train(proxy.behind, name, positive_class="bad")
    proxy.faults = [fault] * 3
    for call in (
        lambda: client.revise(name, policy={"decline": 0.5}),
        lambda: client.upload(CSV.encode()),
        lambda: client.move_alias(name, "live", 1),
    ):
        with pytest.raises(Unavailable):
            call()
    assert proxy.requests == 3


def test_retries_end_with_their_number_or_the_time(client, proxy):
    proxy.faults = [(503, b"")] * 3 + [(503, b"", {"Retry-After": 600}), "stall"]
    for requests in (3, 4):
        with pytest.raises(Unavailable, match="HTTP 503"):
            client.predict("any", POOR)
        assert proxy.requests == requests
    with Client(proxy.url, ADMIN_KEY, timeout=0.3) as hasty, pytest.raises(NoAnswer, match="in time"):
        hasty.predict("any", POOR)
    assert proxy.requests == 5


@pytest.mark.parametrize("answer", [(200, b"<html>"), (404, b"{}"), (302, b"", {"Location": "/elsewhere"})])
def test_another_programs_answer_is_no_verdict(client, proxy, answer):
    proxy.faults = [answer]
    with pytest.raises(WhytreeError) as failure:
        client.predict("any", POOR)
    assert (type(failure.value), failure.value.code, proxy.requests) == (WhytreeError, "bad_answer", 1)


def test_a_wait_ends_with_its_time_or_a_cancellation(client, proxy):
    job = {"id": "1", "progress": 0, "stage": "", "result": None, "error": None}
    proxy.faults = [
        (200, json.dumps({**job, "status": status}).encode()) for status in ("queued", "cancelled")
    ]
    with pytest.raises(StillRunning, match="still queued"):
        client.job("1").result(timeout=0)
    with pytest.raises(Conflict, match="cancelled"):
        client.job("1").result()


def test_no_server_and_bad_arguments_say_so_without_the_key():
    with (
        Client(f"http://127.0.0.1:{free_port()}", "secret", retries=0) as client,
        pytest.raises(NoAnswer) as failure,
    ):
        client.predict("any", POOR)
    assert failure.value.code == "unreachable"
    for url, key in [
        ("localhost:8000", "secret"),
        ("http://host:port", "secret"),
        ("http://127.0.0.1", "sec\nret"),
    ]:
        with pytest.raises(Invalid) as failure:
            Client(url, key)
        assert "sec" not in str(failure.value)
