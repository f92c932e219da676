"""Servers that start together, follow each other, and stop."""

import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from service.store import keys
from tests.calls import PLAIN, POOR, ROWS, database_of, new_key, ok, predict, refused, stored, train
from tests.faults import load
from tests.servers import ADMIN_KEY, Server, Worker, bearer, eventually


def test_replicas_share_references_aliases_keys_and_deletions(server, tmp_path, name):
    here = server.http
    train(here, name)
    train(here, name)
    with Server(tmp_path, "--trainers=0", **server.settings) as replica, ThreadPoolExecutor(50) as threads:
        there = replica.http
        answers = list(threads.map(lambda api: ok(predict(api, name, reference="one")), [here, there] * 25))
        (kept,) = ok(there.get("/decisions", params={"model": name}))["items"]
        assert {answer["decision_id"] for answer in answers} == {kept["id"]}
        assert sum(not answer.get("replayed") for answer in answers) == 1

        ok(here.put(f"/models/{name}/aliases/live", json={"version": 2}))
        eventually(lambda: ok(predict(there, name))["model"] == f"{name}:2")
        ok(here.delete(f"/decisions/{kept['id']}"), 204)
        ok(here.delete(f"/models/{name}:1"), 204)
        refused(predict(there, f"{name}:1", reference="late"), 404)
        eventually(lambda: predict(there, f"{name}:1").status_code == 404)


@pytest.mark.soak
def test_two_servers_and_two_workers_start_on_an_empty_database_and_act_as_one(database_url, tmp_path):
    settings = {"database_url": database_url, "admin_key": ""}
    servers = [Server(tmp_path, "--trainers=0", **settings) for _ in range(2)]
    workers = [Worker(tmp_path, **settings) for _ in range(2)]
    with ExitStack() as running:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(running.enter_context, servers + workers))
        with database_of(servers[0]) as database, database.read() as connection:
            assert len(keys.every(connection)) == 1
        admin = bearer((tmp_path / "whytree.key").read_text().strip())
        here, there = (server.http for server in servers)
        here.headers.update(admin)
        there.headers.update(admin)

        eventually(lambda: all("A trainer is ready" in worker.log for worker in workers), 400)
        body = {"name": "a", "rows": ROWS, **PLAIN}
        ids = [load.start(api, body) for api in [here, there] * 6]
        assert {load.ended(there, id)["result"]["model"] for id in ids} == {f"a:{n}" for n in range(1, 13)}

        def within_a_second(request, status, **fields):
            time.sleep(1)
            assert fields.items() <= ok(request(), status).items()

        with (
            load.Traffic(servers[1], lambda http: predict(http, "a", headers=admin), pause=0) as plain,
            load.Traffic(
                servers[1], lambda http: predict(http, "a", headers=admin, reference=str(time.time_ns()))
            ) as recorded,
        ):
            for number in range(2, 13):  # The old version goes before the other server can know of the move.
                ok(here.put("/models/a/aliases/live", json={"version": number}))
                assert here.delete(f"/models/a:{number - 1}").status_code in (204, 409)
                time.sleep(0.1)
            within_a_second(lambda: predict(there, "a"), 200, model="a:12")

            id, key = new_key(servers[0], "predict")
            ok(predict(there, "a", headers=key))
            with database_of(servers[0]) as database, database.write() as connection:
                keys.revoke(connection, id)
            within_a_second(lambda: predict(there, "a", headers=key), 401)

            spare = train(here, "a")["model"]
            ok(predict(there, spare))
            ok(here.delete(f"/models/{spare}"), 204)
            within_a_second(lambda: predict(there, spare), 404)
        assert plain.statuses == recorded.statuses == {200}
        load.assert_recorded(here, "a", recorded)
    assert [program.process.returncode for program in servers + workers] == [0] * 4


@pytest.mark.parametrize(
    ("backend", "workers"),
    [
        ("sqlite", 1),
        *(pytest.param(*case, marks=pytest.mark.soak) for case in [("postgres", 1), ("postgres", 2)]),
    ],
)
@pytest.mark.soak
def test_sigterm_hands_a_job_back_at_once_and_lets_requests_finish(database_url, tmp_path, workers):
    with (
        Server(tmp_path, f"--workers={workers}", database_url=database_url) as server,
        socket.create_connection(("127.0.0.1", server.port)) as slow,
        ThreadPoolExecutor(1) as thread,
    ):
        train(server.http, "live")
        body = json.dumps({"model": "live", "record": POOR, "reference": "last"})
        head = f"POST /predict HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {ADMIN_KEY}\r\n"
        slow.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body[:9]}".encode())
        id = load.start(server.http, load.boosting(server.http, "slow", **load.ENDLESS))
        waiting = thread.submit(server.http.get, f"/jobs/{id}?wait=400")
        load.wait_until_at_work(server, id)

        for process in [*server.spawned(), server.process]:  # As systemd does.
            process.send_signal(signal.SIGTERM)
        eventually(lambda: load.job_row(server, id).status == "queued", 5)
        assert ok(waiting.result(5))["id"] == id

        slow.sendall(body[9:].encode())
        with slow.makefile("rb") as reply:
            assert reply.readline() == b"HTTP/1.1 200 OK\r\n"
        assert server.process.wait(15) == 0
    assert (load.job_row(server, id).crashes, stored(server)["decisions"]) == (0, 1)
