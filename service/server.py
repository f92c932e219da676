"""The processes behind `whytree serve` and `whytree worker`."""

import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

import uvicorn

from service import demo
from service.jobs.trainer import trainers
from service.processes import start_logging
from service.serving import meters
from service.settings import Settings, read_settings
from service.store import keys
from service.store.database import Database
from service.store.migration import exclusively, migrated

log = logging.getLogger(__name__)


def serve(host: str, port: int, workers: int, trainer_count: int, with_demo: bool) -> None:
    with _running(trainer_count) as (settings, database), meters.shared() if workers > 1 else nullcontext():
        _make_first_key(settings, database)
        if with_demo:
            threading.Thread(target=demo.show, args=(settings, database, host, port), daemon=True).start()
        uvicorn.run(
            "service.api.app:create_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            http="service.api.wire:Protocol",
            ws="none",
            lifespan="on",
            access_log=False,  # A query can hold a reference.
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # Longer than proxies keep a connection, so that they close it first.
            timeout_graceful_shutdown=20,
            timeout_worker_healthcheck=60,
        )


def work(trainer_count: int) -> None:
    with _running(trainer_count), suppress(KeyboardInterrupt):
        threading.Event().wait()


@contextmanager
def _running(trainer_count: int) -> Iterator[tuple[Settings, Database]]:
    start_logging()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    settings = read_settings()
    with migrated(settings.database_url) as database, trainers(settings, database, trainer_count):
        log.info("Loading the compiled loops. The first start compiles them, which can take a minute or two.")
        yield settings, database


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
