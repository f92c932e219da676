"""A trainer: a thread that leases jobs and heartbeats, while its child does the work."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial

from service import engine, logs
from service.errors import Unavailable, WhytreeError
from service.jobs import events
from service.jobs.child import Child, Progress, died
from service.jobs.erasure import erase_decisions
from service.jobs.evaluation import evaluate_dataset
from service.jobs.exploring import mine_dataset, screen_dataset
from service.jobs.folders import clear_abandoned
from service.jobs.performance import extract_dataset, measure_performance
from service.jobs.reporting import write_report
from service.jobs.scoring import score_dataset
from service.jobs.training import train, update
from service.settings import Settings
from service.store import blobs, leases
from service.store.database import Database, Row

# Each kind of job does its work on entry, and on exit drops whatever it staged that was not committed.
KINDS: dict[str, Callable[[Database, Row], AbstractContextManager[leases.Commit]]] = {
    "update": update,
    "screen": screen_dataset,
    "rules": mine_dataset,
    "report": write_report,
    "erase": erase_decisions,
    "performance": measure_performance,
    "dataset": extract_dataset,
}
# These can also work on a folder, for which the settings name the roots and the cluster.
FOLDER_KINDS = {"train": train, "evaluate": evaluate_dataset, "score": score_dataset}
_POLL_SECONDS = 0.1
_HEARTBEAT_SECONDS = 0.5
_RECOVER_SECONDS = 1
_RETRY_SECONDS = 1

log = logging.getLogger(__name__)


def perform(database: Database, job: Row, settings: Settings) -> None:
    work = KINDS.get(job.kind) or partial(FOLDER_KINDS[job.kind], settings=settings)
    with work(database, job) as commit, database.write() as connection:
        leases.succeed(connection, job, commit(connection))


@contextmanager
def trainers(settings: Settings, database: Database, count: int) -> Iterator[threading.Event]:
    """Run trainers. On leaving, or as soon as the event is set, their jobs go back to the queue."""
    stopping = threading.Event()
    threads = [Trainer(settings, database, stopping) for _ in range(count)]
    for thread in threads:
        thread.start()
    try:
        yield stopping
    finally:
        stopping.set()
        for thread in threads:
            thread.join()


class Trainer(threading.Thread):
    def __init__(self, settings: Settings, database: Database, stopping: threading.Event) -> None:
        super().__init__(name="trainer")
        self._settings, self._database, self._stopping = settings, database, stopping
        # Hours of work must not be lost because they end during an outage.
        self._child_database = Database(settings.database_url, outage_seconds=settings.max_outage_seconds)
        self._child = Child(settings, _warm_up)
        self._recover_due = 0.0

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._step()
            except Exception as error:
                log.warning(
                    "The trainer will try again: %s", error, exc_info=not isinstance(error, Unavailable)
                )
                # In an outage no trainer can renew its lease, so each gets the time to do that afterwards.
                self._recover_due = time.monotonic() + _RETRY_SECONDS + self._settings.lease_seconds
                self._stopping.wait(_RETRY_SECONDS)
        self._child.kill()

    def _step(self) -> None:
        if not self._child.is_alive:
            self._child = Child(self._settings, _warm_up)
        if not self._child.is_ready():
            return
        if time.monotonic() > self._recover_due:
            self._recover()
        events.job_queued.clear()
        if job := self._claim():
            self._supervise(job)
        else:
            events.job_queued.wait(_POLL_SECONDS)

    def _recover(self) -> None:
        """Clear up after processes that died."""
        self._recover_due = time.monotonic() + _RECOVER_SECONDS
        with self._database.write() as connection:
            abandoned = leases.expired(connection)
            for job in abandoned:
                leases.retry(connection, job, died())
        for job in abandoned:
            blobs.erase_unless_kept(self._database, leases.blob_id(job))
        blobs.sweep(self._database)
        clear_abandoned(self._database, self._settings)

    def _claim(self) -> Row | None:
        with self._database.read() as connection:
            if not leases.has_work(connection) or self._stopping.is_set():
                return None
        with self._database.write() as connection:
            return leases.claim(connection, self._settings.lease_seconds)

    def _supervise(self, job: Row) -> None:
        logs.job_id.set(job.id)
        heartbeat = _Heartbeat(self._database, job, self._settings.lease_seconds, self._stopping)
        try:
            self._child.call(
                logs.with_ids(partial(perform, self._child_database, job, self._settings)), heartbeat
            )
        except WhytreeError as error:
            log.info("The job stopped: %s", error)
            self._settle(job, error)
            blobs.erase_unless_kept(self._database, leases.blob_id(job))
            clear_abandoned(self._database, self._settings)
        else:
            log.info("The job succeeded")
        finally:
            events.notify_end(job.id)
            logs.job_id.set(None)

    def _settle(self, job: Row, error: WhytreeError) -> None:
        """Store the failure, waiting out any outage: a lapsed lease would pass for a crash and be rerun."""
        while True:
            with suppress(Unavailable), self._database.write() as connection:
                # Each of these does nothing if the lease is lost.
                if self._stopping.is_set():
                    leases.requeue(connection, job)
                elif isinstance(error, Unavailable) and error.code != "disk_full":
                    leases.retry(connection, job, error)
                else:
                    leases.fail(connection, job, error)
                return
            if self._stopping.wait(_RETRY_SECONDS):
                return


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
    engine.warm_up()
    log.info("A trainer is ready, after %.1f s", time.monotonic() - started)
