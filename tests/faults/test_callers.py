"""Callers who are slow, who vanish, or who all send a lot at once."""

import asyncio
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil
import pytest
import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from service.api import connections
from service.settings import MIB
from tests.calls import POOR, log_lines, ok, predict, stored, train, upload
from tests.faults import load
from tests.servers import ADMIN_KEY, Server, eventually, free_port

REPLY_BYTES = 16 * MIB  # More than the kernel takes on a reader's behalf.


def head(path, length=0):
    fields = f"Host: a\r\nAuthorization: Bearer {ADMIN_KEY}\r\nContent-Length: {length}"
    return f"POST {path} HTTP/1.1\r\n{fields}\r\n\r\n".encode()


def connect(port, text=b""):
    caller = socket.create_connection(("127.0.0.1", port), timeout=60)
    caller.sendall(text)
    return caller


def read_reply(file):
    assert file.readline() == b"HTTP/1.1 200 OK\r\n"
    fields = dict(line.split(b": ") for line in iter(file.readline, b"\r\n"))
    return file.read(int(fields[b"content-length"]))


async def app(scope, receive, send):
    request = Request(scope, receive)
    with suppress(ClientDisconnect):
        size = len(await request.body())
        await asyncio.sleep(0.6 if request.url.path == "/slow" else 0)
        while request.url.path == "/wait" and not connections.is_ending(request):
            await asyncio.sleep(0.01)
        reply = bytes(REPLY_BYTES) if request.url.path == "/large" else b"%d" % size
        await Response(reply)(scope, receive, send)


@pytest.fixture(scope="module")
def bare():
    """whytree's connections in this process, where their limits can be lowered."""
    options = {"http": connections.Protocol, "ws": "none", "lifespan": "off", "log_config": None}
    server = uvicorn.Server(uvicorn.Config(app, port=free_port(), timeout_keep_alive=1, **options))
    thread = threading.Thread(target=server.run)
    thread.start()
    eventually(lambda: server.started)
    yield server
    server.should_exit = server.force_exit = True
    thread.join()


def test_a_caller_who_stalls_is_dropped_and_one_who_waits_for_us_is_not(bare, monkeypatch):
    monkeypatch.setattr(connections, "STALL_SECONDS", 0.2)
    stalls = [b"", b"POST / HT", head("/", 9) + b"half", head("/"), head("/large")]
    with ExitStack() as callers:
        *_, patient = [
            callers.enter_context(connect(bare.config.port, text)) for text in [*stalls, head("/slow")]
        ]
        with patient.makefile("rb") as file:
            assert read_reply(file) == b"0"
        eventually(lambda: not bare.server_state.connections and not bare.server_state.tasks, 10)


def test_a_wait_ends_when_its_caller_leaves(bare):
    with connect(bare.config.port, head("/wait")):
        eventually(lambda: bare.server_state.tasks)
    eventually(lambda: not bare.server_state.tasks, 10)


def test_a_large_request_may_arrive_before_the_last_is_answered(bare):
    both = head("/slow") + head("/", 20 * MIB) + bytes(20 * MIB)
    with connect(bare.config.port, both) as caller, caller.makefile("rb") as file:
        assert [read_reply(file), read_reply(file)] == [b"0", b"%d" % (20 * MIB)]


def test_unread_replies_give_way_oldest_first(bare, monkeypatch):
    monkeypatch.setattr(connections, "MOST_UNSENT_BYTES", REPLY_BYTES)
    with ExitStack() as callers:
        files = []
        for _ in range(4):
            caller = callers.enter_context(connect(bare.config.port, head("/large")))
            caller.recv(1, socket.MSG_PEEK)
            files.append(callers.enter_context(caller.makefile("rb")))
        assert len(read_reply(files[-1])) == REPLY_BYTES
        assert len(read_reply(files[0])) < REPLY_BYTES


def test_a_batch_is_dropped_when_its_caller_hangs_up(sqlite_server, name):
    forest = {"algorithm": "random_forest", "params": {"n_estimators": 30}}
    train(sqlite_server.http, name, dataset=upload(sqlite_server.http, load.noise(3000)), **forest)
    records = [dict.fromkeys("abcde", 0.5)] * 5000
    batch = json.dumps(
        {"model": name, "records": records, "references": list(map(str, range(5000)))}
    ).encode()
    request = head("/predict", len(batch)).replace(b"Host: a", b"Host: a\r\nX-Request-ID: " + name.encode())
    cpu = psutil.Process(sqlite_server.process.pid).cpu_times
    ok(predict(sqlite_server.http, name, records[0]))
    with connect(sqlite_server.port, request + batch):
        before = cpu().user
        eventually(lambda: cpu().user > before + 0.2, 10)
    (line,) = eventually(
        lambda: [line for line in log_lines(sqlite_server) if line.get("request_id") == name]
    )
    assert line["status"] == 422
    assert ok(sqlite_server.http.get("/decisions", params={"model": name}))["items"] == []


@pytest.mark.soak
def test_predictions_go_on_among_slow_callers_and_many_uploads_within_bounded_memory(database_url, tmp_path):
    server, folder = Server(tmp_path, database_url=database_url), tmp_path / "temporary"
    server.environment["TMPDIR"] = str(folder)
    folder.mkdir()
    file = load.noise(400_000)
    batch = json.dumps({"model": "live", "records": [{**POOR, "note": "x" * 1000}] * 10_000}).encode()
    stalls = [
        *[b"POST /predict HT"] * 1500,
        *[head("/predict", len(batch)) + batch[:-1]] * 60,
        *[head("/datasets", len(file)) + file[: 4 * MIB]] * 60,
        *[head("/predict", len(batch)) + batch] * 40,  # Their replies are never read.
    ]
    with server, ThreadPoolExecutor(20) as threads:
        api, sizes = server.http, []
        train(api, "live", positive_class="good")  # The limit below is for replies of 380 bytes a record.
        memory = psutil.Process(server.process.pid).memory_info
        resting = memory().rss

        def measure(http):
            sizes.append(memory().rss)
            return http.get("/readyz")

        with (
            load.predictions(server, "live") as plain,
            load.decisions(server, "live") as recorded,
            load.Traffic(server, measure, callers=1),
            ExitStack() as callers,
        ):
            uploads = threads.map(lambda _: api.post("/datasets", content=file), range(20))
            for text in stalls:
                callers.enter_context(connect(server.port, text))
            assert ok(api.post("/predict", content=batch))["errors"] == 0
            assert {ok(response, 201)["rows"] for response in uploads} == {400_000}

        assert plain.statuses == recorded.statuses == {200}
        assert max(call.seconds for call in plain.calls + recorded.calls) < 5
        assert max(sizes) - resting < 700 * MIB  # They sent 1,700 MiB.
        eventually(lambda: not list(folder.iterdir()))
        assert stored(server)["datasets"] == 21
