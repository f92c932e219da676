"""A cluster on this machine. A scheduler runs the code of whoever reaches it, so only its starter can."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from logging import CRITICAL
from typing import Any

import dask
from distributed import Client, Nanny, Scheduler, Security, SpecCluster, Worker

_SETTINGS = {
    # The default has the allocator return every large array to the system, and fault it in again.
    "distributed.nanny.pre-spawn-environ": {},
    "distributed.worker.profile.enabled": False,
    # A worker holds nothing that Dask could spill, and a paused one would never resume.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
}


class _WithoutHttp:
    """Dask serves HTTP without authentication even with its dashboard off, and has no setting to stop it."""

    def start_http_server(self, *_: Any, **__: Any) -> None:
        pass


class _Scheduler(_WithoutHttp, Scheduler):  # type: ignore[misc]
    pass


class _Worker(_WithoutHttp, Worker):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        atexit.register(os._exit, 0)  # Unloading the compiled kernels would add seconds to every job.


@contextmanager
def local_cluster(n_workers: int, threads: int, memory_bytes: int) -> Iterator[Client]:
    """Start workers with so many threads and bytes each, on loopback with temporary TLS.

    The scheduler is a thread of this process. The workers end with it, even if it is killed.
    """
    security = Security.temporary()
    shared = {"host": "127.0.0.1", "protocol": "tls", "security": security}
    limits = {"nthreads": threads, "memory_limit": memory_bytes, "env": {"POLARS_MAX_THREADS": threads}}
    scheduler = {"cls": _Scheduler, "options": {**shared, "port": 0, "dashboard": False}}
    nanny = {"cls": Nanny, "options": {**shared, **limits, "worker_class": _Worker, "silence_logs": CRITICAL}}
    workers = dict.fromkeys(range(n_workers), nanny)
    with (
        dask.config.set(_SETTINGS),
        SpecCluster(workers, scheduler, security=security, silence_logs=CRITICAL) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
