"""The processes behind `whytree serve` and `whytree worker`."""

import logging
import resource
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import FrameType

import uvicorn
from uvicorn.supervisors import Multiprocess

from service import demo
from service.jobs.trainer import trainers
from service.processes import start_logging
from service.serving import metrics
from service.settings import Settings, read_settings
from service.store import keys
from service.store.database import Database
from service.store.migration import exclusively, migrated

_OPEN_FILES = 10_240  # The most that every macOS allows.

log = logging.getLogger(__name__)


def serve(host: str, port: int, workers: int, trainer_count: int, with_demo: bool) -> None:
    with (
        _running(trainer_count) as (settings, database, stopping),
        metrics.shared() if workers > 1 else nullcontext(),
    ):
        _make_first_key(settings, database)
        _allow_many_connections()
        if with_demo:
            demo.start(settings, database, host, port)
        config = uvicorn.Config(
            "service.api.app:create_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            http="service.api.connections:Protocol",
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,  # A query can hold a reference.
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # Longer than proxies keep a connection, so that they close it first.
            timeout_graceful_shutdown=20,
            timeout_worker_healthcheck=60,
        )
        (_ManyProcesses if workers > 1 else _OneProcess)(config, stopping).run()


def work(trainer_count: int) -> None:
    with _running(trainer_count):
        threading.Event().wait()


class _OneProcess(uvicorn.Server):
    """uvicorn takes the signals for itself, and would pass them on only once every request has ended."""

    def __init__(self, config: uvicorn.Config, stopping: threading.Event) -> None:
        super().__init__(config)
        self._stopping = stopping

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        self._stopping.set()


class _ManyProcesses(Multiprocess):
    def __init__(self, config: uvicorn.Config, stopping: threading.Event) -> None:
        super().__init__(config, [config.bind_socket()])
        self.should_exit = stopping

    def terminate_all(self) -> None:
        self.sockets[0].close()  # Otherwise new callers would wait in its backlog, for nobody.
        super().terminate_all()


@contextmanager
def _running(trainer_count: int) -> Iterator[tuple[Settings, Database, threading.Event]]:
    start_logging()
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: sys.exit())
    settings = read_settings()
    with migrated(settings.database_url) as database, trainers(settings, database, trainer_count) as stopping:
        log.info("Loading the compiled loops. The first start compiles them, which can take a minute or two.")
        yield settings, database, stopping


def _allow_many_connections() -> None:
    """A shell's usual limit on open files is 1,024, or 256 on macOS. Idle callers alone could use it up."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))


def _make_first_key(settings: Settings, database: Database) -> None:
    with exclusively(database) as connection:
        if settings.admin_key or keys.every(connection):
            return
        path = settings.key_file.absolute()
        # The file comes first: a key that is stored but written nowhere would lock its owner out.
        with NamedTemporaryFile("w", dir=path.parent, delete=False) as file:  # It has mode 0600.
            file.write(keys.create(connection, "first", "admin")[1] + "\n")
        Path(file.name).replace(path)
    log.info("Made an admin key, and wrote it to %s", path)
