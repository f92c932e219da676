"""Job events, between the routes and the trainers of one process. Between processes, both sides poll."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

job_queued = threading.Event()

_waiters: dict[Callable[[], object], str] = {}


@contextmanager
def end_of(job_id: str) -> Iterator[asyncio.Event]:
    """Give an event that is set when a trainer of this process has ended an attempt at the job."""
    ended = asyncio.Event()
    wake = partial(asyncio.get_running_loop().call_soon_threadsafe, ended.set)
    _waiters[wake] = job_id
    try:
        yield ended
    finally:
        del _waiters[wake]


def notify_end(job_id: str) -> None:
    for wake, awaited in _waiters.copy().items():
        if awaited == job_id:
            wake()
