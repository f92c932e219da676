"""Reach a Dask cluster, and do work on its workers, starting again if one is lost."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import psutil

from service.engine.container import memory_limit
from service.engine.data.partitions import LocalWorkers, PartitionedTable, Workers
from service.engine.folders.locations import require_extra
from service.engine.jit.threads import thread_count
from service.errors import Unavailable

Result = TypeVar("Result")

_TRIES = 3
_THREADS = 4  # of a local worker

log = logging.getLogger(__name__)


@contextmanager
def connect(address: str | None, memory_bytes: int | None = None) -> Iterator[Any]:
    """Give a client of the scheduler at this address, or else of a local cluster with so much memory."""
    require_extra()
    from service.engine.cluster.local import local_cluster
    from service.engine.cluster.workers import new_client

    count = math.ceil(thread_count() / _THREADS)
    memory = memory_bytes or int(0.8 * min(psutil.virtual_memory().total, memory_limit()))
    threads = math.ceil(thread_count() / count)
    with new_client(address) if address else local_cluster(count, threads, memory // count) as client:
        yield client


def on_workers(
    table: PartitionedTable, cluster: Any, work: Callable[[Workers], Result], row_bytes: float = 0
) -> Result:
    """`cluster` is a Dask client, cluster or address, or None for this process. A row holds `row_bytes`."""
    if cluster is None:
        return work(LocalWorkers(table))
    require_extra()
    from service.engine.cluster.workers import DaskWorkers, WorkerLost, new_client

    count = 0
    for _ in range(_TRIES):
        # A client of its own, so that the scheduler frees the workers' state whenever that client goes.
        with new_client(cluster) as client:
            try:
                workers = DaskWorkers(client, table, row_bytes, count)
                count = len(workers)
                return work(workers)
            except WorkerLost as lost:
                log.warning("A worker of the Dask cluster was lost: %s", lost)
    detail = (
        f"A worker of the cluster was lost in each of {_TRIES} tries, most likely for lack of memory. "
        "Its log has the cause. Give the workers more memory, or add some."
    )
    raise Unavailable("workers_lost", detail)
