"""`Workers` on Dask. Each partition is an actor, whose calls go straight to its worker."""

import asyncio
import pickle
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import numba
import numpy as np
from distributed import Client
from tblib import pickling_support

from service import VERSION
from service.engine.data.partitions import Partition, PartitionedTable
from service.errors import Invalid, TooLarge, Unavailable, WhytreeError

Result = TypeVar("Result")

_PROCESS = uuid4()
# The engine's source is hashed too, since other code under the same number could give another model.
_SOURCE = sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))).hexdigest()
_VERSION = f"{VERSION} ({_SOURCE[:8]})"
_WATCH_SECONDS = 1.0
_RETURN_SECONDS, _ARRIVAL_SECONDS = 10, 60  # for a lost worker to be restarted, and for a first one to join
_RESIDENT_BYTES = 320 << 20  # a worker's libraries, and the batch that it is reading
_USABLE = 0.95  # of its limit, at which Dask ends a worker


class WorkerLost(Exception):
    """A partition's state is gone, so the work must start again."""


def new_client(cluster: Any) -> Client:
    """Connect to the scheduler of a client, a cluster or an address. TLS is by Dask's own settings."""
    security = getattr(cluster, "security", None)
    scheduler = cluster.scheduler if isinstance(cluster, Client) else None
    address = scheduler.address if scheduler else getattr(cluster, "scheduler_address", cluster)
    if not isinstance(address, str):
        detail = "`cluster` must be an open Dask client or cluster, or a scheduler's address."
        raise Invalid("invalid_option", detail, field="cluster")
    try:
        return Client(address, security=security, direct_to_workers=True, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        detail = (
            f"The Dask scheduler cannot be reached ({type(error).__name__}). "
            "Check that it runs, and its address and TLS settings."
        )
        raise Unavailable("cluster_unavailable", detail) from None


class DaskWorkers:
    """The state lasts until the client closes. Rows are shared out by the workers' threads."""

    def __init__(self, client: Client, table: PartitionedTable, row_bytes: float, expected: int = 0) -> None:
        self.table, self._client = table, client
        self._futures: list[Any] = []
        self._about = about = self._present(expected)
        _check_versions(*self._all(lambda: [self._versions()]))
        threads = [own["nthreads"] for own in about.values()]
        bounds = [table.height * own // sum(threads) for own in np.cumsum([0, *threads]).tolist()]
        _check_memory(about.values(), np.diff(bounds) * row_bytes, expected)
        self._futures = [
            client.submit(_Holder, actor=True, pure=False, workers=[address]) for address in about
        ]
        self._actors = self._all(lambda: map(self._actor, self._futures))
        starts = zip(self._actors, bounds, bounds[1:], threads, strict=False)
        packed = pickle.dumps(table)
        self._all(lambda: [actor.start(packed, *own, _PROCESS) for actor, *own in starts])

    def __len__(self) -> int:
        return len(self._actors)

    def run(self, function: Callable[..., Result], *arguments: Any) -> list[Result]:
        call = pickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL)
        replies = [own.loaded() for own in self._all(lambda: [actor.run(call) for actor in self._actors])]
        if error := next((error for _, error in replies if error), None):
            raise error
        return [result for result, _ in replies]

    def _present(self, expected: int) -> dict[str, Any]:
        try:
            with suppress(TimeoutError):
                self._client.wait_for_workers(
                    expected or 1, _RETURN_SECONDS if expected else _ARRIVAL_SECONDS
                )
            found = self._client.scheduler_info(n_workers=-1)["workers"]
        except OSError:
            raise WorkerLost from None
        if running := {address: own for address, own in found.items() if own["status"] == "running"}:
            return running
        raise Unavailable(
            "cluster_unavailable", "The Dask cluster has no worker that is running. Start some."
        )

    async def _versions(self) -> dict[str, Any]:
        """Return each process's version, or its error. The scheduler too imports what it hands out."""
        found = await self._client.run(_version, workers=list(self._about), on_error="return")
        (own,) = await asyncio.gather(self._client.run_on_scheduler(_version), return_exceptions=True)
        return {f"worker at {address}": version for address, version in found.items()} | {"scheduler": own}

    async def _actor(self, future: Any) -> Any:
        with self._client.as_current():  # An actor belongs to whichever client is current when it arrives.
            return await future

    def _all(self, start: Callable[[], Iterable[Awaitable[Any]]]) -> list[Any]:
        """Start calls and await them all, in one visit to the client's thread."""
        return self._client.sync(self._watched, start)  # type: ignore[no-any-return]

    async def _watched(self, start: Callable[[], Iterable[Awaitable[Any]]]) -> list[Any]:
        """A call to a dead worker may never return, so the scheduler is asked which are alive."""
        calls: list[asyncio.Future[Any]] = []
        try:
            calls += map(asyncio.ensure_future, start())
            while True:
                done, pending = await asyncio.wait(
                    calls, timeout=_WATCH_SECONDS, return_when="FIRST_EXCEPTION"
                )
                if not pending or any(call.exception() for call in done):
                    return [call.result() for call in calls]
                is_erred = any(own.status not in ("pending", "finished") for own in self._futures)
                if is_erred or self._about.keys() - await self._client.nthreads():
                    raise WorkerLost
        except (Exception, asyncio.CancelledError) as error:  # The work's own errors come as results.
            raise WorkerLost from error
        finally:
            for call in calls:
                call.cancel()


def _check_versions(found: dict[str, Any]) -> None:
    for process, version in found.items():
        if isinstance(version, OSError):
            raise WorkerLost from version
        if version != _VERSION:
            theirs = f"whytree {version}" if isinstance(version, str) else "another whytree, or none"
            detail = (
                f"The Dask {process} has {theirs}, but this is {_VERSION}. "
                "Install the same on the scheduler and every worker, and restart them."
            )
            raise Invalid("cluster_mismatch", detail)


def _check_memory(workers: Iterable[dict[str, Any]], needs: Iterable[float], expected: int) -> None:
    for worker, need in zip(workers, needs, strict=True):
        if need and 0 < (limit := worker["memory_limit"] or 0) < (
            wanted := (need + _RESIDENT_BYTES) / _USABLE
        ):
            if expected:
                raise WorkerLost
            detail = (
                f"A Dask worker needs about {wanted / 2**20:,.0f} MiB for its share of the rows, and has "
                f"{limit / 2**20:,.0f}. Add workers or memory, or `ignore` some columns."
            )
            raise TooLarge("cluster_too_small", detail)


def _version() -> str:
    return _VERSION


class _Reply:
    """A pickled result or error. Its arrays stay outside the pickle, so that Dask sends them uncopied."""

    def __init__(self, result: Any, error: Exception | None = None) -> None:
        self._buffers: list[Any] = []
        self._pickled = pickle.dumps((result, error), 5, buffer_callback=self._buffers.append)

    def loaded(self) -> Any:
        """A kernel takes only arrays that are aligned, as a small buffer within a message may not be."""
        arrays = (np.frombuffer(own, np.uint8) for own in self._buffers)
        return pickle.loads(
            self._pickled, buffers=[own.copy() if own.ctypes.data % 16 else own for own in arrays]
        )


class _Holder:
    """The actor. Its calls and results come pickled, so a call is pickled once for all the workers."""

    def start(self, table: bytes, start: int, stop: int, threads: int, coordinator: Any) -> None:
        self._partition = Partition(pickle.loads(table), start, stop)
        if coordinator != _PROCESS:  # Workers that share a machine must not each take all its cores.
            numba.config.NUMBA_NUM_THREADS = threads

    def __del__(self) -> None:
        """A pass refers to its partition, and that cycle would keep every row until the next collection."""
        if hasattr(self, "_partition"):
            self._partition.state.clear()

    def run(self, call: bytes) -> _Reply:
        """An error is returned, since Dask would log it with whatever values it quotes."""
        try:
            function, arguments = pickle.loads(call)
            return _Reply(function(self._partition, *arguments))
        except (WhytreeError, MemoryError) as error:
            return _Reply(None, error)
        except BaseException as error:  # A panic in polars is no Exception, and cannot be pickled.
            fault = RuntimeError(f"On a worker: {error!r}").with_traceback(error.__traceback__)
            pickling_support.install(fault)
            return _Reply(None, fault)
