"""A trainer: a thread that leases jobs and heartbeats, while its child does the work."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from service.engine import warm_up
from service.errors import Unavailable, WhytreeError
from service.jobs.child import Child, Progress, died
from service.jobs.kinds import perform
from service.settings import Settings
from service.store import blobs, leases
from service.store.database import Database, Row

_POLL_SECONDS = 0.2
_HEARTBEAT_SECONDS = 0.5
_SWEEP_SECONDS = 60

log = logging.getLogger(__name__)

# Spares a job the polling delay when it was queued by this very process.
job_queued = threading.Event()


@contextmanager
def trainers(settings: Settings, database: Database, count: int) -> Iterator[None]:
    """On leaving, running jobs go back to the queue."""
    stopping = threading.Event()
    threads = [Trainer(settings, database, stopping) for _ in range(count)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        for thread in threads:
            thread.join()


class Trainer(threading.Thread):
    def __init__(self, settings: Settings, database: Database, stopping: threading.Event) -> None:
        super().__init__(name="trainer")
        self._settings, self._database, self._stopping = settings, database, stopping
        self._child = Child(settings, _warm_up)
        self._sweep_due = 0.0

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._step()
            except Exception as error:
                log.warning(
                    "The trainer will try again: %s", error, exc_info=not isinstance(error, Unavailable)
                )
                self._stopping.wait(2)
        self._child.kill()

    def _step(self) -> None:
        if not self._child.is_alive:
            self._child = Child(self._settings, _warm_up)
        if not self._child.is_ready():
            return
        job_queued.clear()
        self._recover()
        if job := self._claim():
            self._supervise(job)
        else:
            job_queued.wait(_POLL_SECONDS)

    def _recover(self) -> None:
        """Clear up after processes that died."""
        with self._database.read() as connection:
            abandoned = leases.expired(connection)
        for job in abandoned:
            with self._database.write() as connection:
                leases.retry(connection, job, died())
        if time.monotonic() > self._sweep_due:
            self._sweep_due = time.monotonic() + _SWEEP_SECONDS
            blobs.sweep(self._database)

    def _claim(self) -> Row | None:
        with self._database.read() as connection:
            if not leases.has_work(connection):
                return None
        with self._database.write() as connection:
            return leases.claim(connection, self._settings.lease_seconds)

    def _supervise(self, job: Row) -> None:
        heartbeat = _Heartbeat(self._database, job, self._settings.lease_seconds, self._stopping)
        try:
            self._child.call(partial(perform, self._database, job), heartbeat)
        except WhytreeError as error:
            log.info("Job %s stopped: %s", job.id, error.code)
            # Each of these does nothing if the lease is lost.
            with self._database.write() as connection:
                if self._stopping.is_set():
                    leases.hand_back(connection, job)
                elif isinstance(error, Unavailable):
                    leases.retry(connection, job, error)
                else:
                    leases.fail(connection, job, error)
        else:
            log.info("Job %s succeeded", job.id)


class _Heartbeat:
    """Renews the lease, and raises when the child should be stopped."""

    def __init__(self, database: Database, job: Row, lease_seconds: float, stopping: threading.Event) -> None:
        self._database, self._job, self._seconds, self._stopping = database, job, lease_seconds, stopping
        self._due = time.monotonic() + _HEARTBEAT_SECONDS
        self._is_held = True

    def __call__(self, progress: Progress) -> None:
        if self._stopping.is_set():
            raise Unavailable("shutting_down", "The trainer is stopping.")
        if time.monotonic() < self._due:
            return
        # A child that has just committed has ended the lease too, so it gets one more beat to say so.
        if not self._is_held:
            raise leases.lost()
        # The work can outlast a short outage: if the lease lapses meanwhile, it cannot commit.
        with suppress(Unavailable), self._database.write() as connection:
            self._is_held = leases.renew(connection, self._job, self._seconds, **progress._asdict())
        self._due = time.monotonic() + _HEARTBEAT_SECONDS


def _warm_up() -> None:
    started = time.monotonic()
    warm_up()
    log.info("A trainer is ready, after %.1f s", time.monotonic() - started)
