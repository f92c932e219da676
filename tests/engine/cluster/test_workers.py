"""Partitions on real Dask workers, which fail, die and run other versions."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import dask
import psutil
import pytest
from distributed import Client

from service.engine.cluster import workers as dask_workers
from service.engine.cluster.connection import connect, on_workers
from service.engine.cluster.local import local_cluster
from service.engine.data.partitions import SlicedFrame
from service.errors import Invalid, TooLarge, Unavailable
from tests.clusters import eventually, held_partitions, kill_a_worker, worker_pids

pytestmark = pytest.mark.soak

TABLE = SlicedFrame({"x": range(101)})


def count_calls(partition):
    partition.state["calls"] = partition.state.get("calls", 0) + 1
    return partition.start, partition.stop, partition.state["calls"]


def refuse(partition):
    time.sleep(0.1 * (partition.start == 0))
    raise Invalid("invalid_value", "A cell is bad.", row=partition.start + 1)


def divide_by_zero(partition):
    return 1 / 0


def die_or_wait(partition):
    return os.kill(os.getpid(), signal.SIGKILL) if partition.start else time.sleep(0.5)


def test_partitions_keep_their_state_until_the_work_ends(client):
    def work(workers):
        workers.run(count_calls)
        assert held_partitions(client) == 2
        return workers.run(count_calls)

    assert on_workers(TABLE, client, work) == [(0, 50, 2), (50, 101, 2)]
    eventually(lambda: held_partitions(client) == 0)


def test_the_first_error_in_row_order_crosses_whole(client):
    with pytest.raises(Invalid, match="A cell is bad") as raised:
        on_workers(TABLE, client, lambda workers: workers.run(refuse))
    assert raised.value.where == {"row": 1}
    with pytest.raises(RuntimeError, match="ZeroDivisionError") as crashed:
        on_workers(TABLE, client, lambda workers: workers.run(divide_by_zero))
    assert crashed.traceback[-1].name == "divide_by_zero"
    eventually(lambda: held_partitions(client) == 0)


def test_a_table_too_large_and_another_version_are_refused(client, monkeypatch):
    with pytest.raises(TooLarge, match="has 1,024"):
        on_workers(TABLE, client, pytest.fail, row_bytes=20 << 20)
    monkeypatch.setattr(dask_workers, "_VERSION", "9.9")
    with pytest.raises(Invalid, match=r"has whytree \d.*but this is 9\.9"):
        on_workers(TABLE, client, pytest.fail)


def test_work_starts_again_when_a_worker_dies_between_calls(client):
    tries = []

    def work(workers):
        tries.append(workers.run(count_calls))
        if len(tries) == 1:
            kill_a_worker(client)
            time.sleep(0.2)
        return workers.run(count_calls)

    found = on_workers(TABLE, client, work)
    assert len(tries) == 2 and found[0][0] == 0 and found[-1][1:] == (101, 2)


def test_workers_that_keep_dying_end_the_work(client):
    client.wait_for_workers(2)
    with pytest.raises(Unavailable, match="each of 3 tries"):
        on_workers(TABLE, client, lambda workers: workers.run(die_or_wait))
    client.wait_for_workers(2)


def hold_partitions(address, security, ready):
    with Client(address, security=security) as own:
        on_workers(TABLE, own, lambda workers: (ready.send(True), time.sleep(60)))


def hold_a_cluster(ready):
    with connect(None) as own:
        ready.send((own.scheduler.address, own.security, worker_pids(own)))
        time.sleep(60)


def started(function, *arguments):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=function, args=(*arguments, theirs))
    process.start()
    assert ours.poll(60)
    return process, ours.recv()


def test_state_is_freed_when_the_coordinator_is_killed(client):
    process, _ = started(hold_partitions, client.scheduler.address, client.security)
    held = held_partitions(client)
    process.kill()
    process.join()
    assert held == 2
    eventually(lambda: held_partitions(client) == 0)


def test_a_local_cluster_listens_only_by_tls_on_loopback_and_ends_with_its_process():
    process, (_, _, pids) = started(hold_a_cluster)
    try:
        family = list(map(psutil.Process, [process.pid, *pids]))
        ports = [own.laddr for each in family for own in each.net_connections() if own.status == "LISTEN"]
        assert {own.ip for own in ports} == {"127.0.0.1"}
        assert len(ports) == 1 + 2 * len(pids)  # the scheduler, and each worker and its nanny
        for port in ports:
            with socket.create_connection(port, timeout=10) as plain:
                plain.sendall(b"GET /health HTTP/1.0\r\n\r\n")
                assert is_refused(plain)
    finally:
        process.kill()
        process.join()
    eventually(lambda: not any(own.is_running() and own.status() != "zombie" for own in family))


def is_refused(plain):
    """Dask would send its greeting, or an HTTP answer. TLS sends an alert at most."""
    try:
        return plain.recv(100)[:1] in (b"", b"\x15")
    except ConnectionResetError:
        return True


def test_a_cluster_that_goes_or_has_no_workers_is_an_error_and_no_hang(monkeypatch):
    process, (address, security, _) = started(hold_a_cluster)
    try:
        with (
            dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
            pytest.raises(Unavailable, match="cannot be reached"),
        ):
            cluster = SimpleNamespace(scheduler_address=address, security=security)
            on_workers(
                TABLE, cluster, lambda workers: (process.kill(), process.join(), workers.run(count_calls))
            )
    finally:
        process.kill()
    monkeypatch.setattr(dask_workers, "_ARRIVAL_SECONDS", 0.2)
    with local_cluster(0, 1, 0) as empty, pytest.raises(Unavailable, match="no worker"):
        on_workers(TABLE, empty, pytest.fail)


def test_an_address_is_reached_with_dasks_own_tls_settings(client, tmp_path):
    address, security = client.scheduler.address, client.security
    files = {"ca-file": "tls_ca_file", "client.cert": "tls_client_cert", "client.key": "tls_client_key"}
    for name, field in files.items():
        (tmp_path / name).write_text(getattr(security, field))
    with (
        dask.config.set({f"distributed.comm.tls.{name}": str(tmp_path / name) for name in files}),
        connect(address) as other,
    ):
        assert len(on_workers(TABLE, other, lambda workers: workers.run(count_calls))) == 2
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}),
        pytest.raises(Unavailable, match="cannot be reached"),
        connect(address),
    ):
        pass


def test_nothing_else_imports_dask():
    script = "import sys, whytree.functions, service.api.app, service.engine.cluster.scoring\n"
    script += "assert not {'dask', 'distributed', 'fsspec'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
