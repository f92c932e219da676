"""A warm, low-priority process that runs one function at a time, and can be killed at any moment."""

import errno
import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import psutil

from service.engine.container import memory_limit
from service.errors import TooLarge, Unavailable, WhytreeError, disk_full
from service.processes import end_with_parent, start_child_logging
from service.settings import MIB, Settings

Result = TypeVar("Result")

_TICK_SECONDS = 0.1
_LISTING_SECONDS = 1  # To list a process's descendants reads the whole process table.
_MOST_IDLE_BYTES = 2048 * MIB  # Allocators hold on to freed memory, so a larger child is replaced.

log = logging.getLogger(__name__)


class Progress(NamedTuple):
    progress: float
    stage: str


def died() -> Unavailable:
    detail = "The process that did the work died, most likely for lack of memory. Give it more, or less data."
    return Unavailable("process_died", detail)


class Child:
    def __init__(self, settings: Settings, warm_up: Callable[[], None] | None = None) -> None:
        self._most_seconds = settings.max_job_seconds
        self._most_bytes = most_job_bytes(settings)
        self._is_ready = False
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        # It is no daemon, since a daemon may not start the workers of a local cluster.
        self._process = context.Process(target=_serve, args=(theirs, warm_up), daemon=False)
        self._process.start()
        theirs.close()
        _lower_priority(cast(int, self._process.pid))
        Finalize(self, self._process.kill, exitpriority=0)  # At exit it would get a SIGTERM, and ignore it.

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def is_ready(self) -> bool:
        """Return whether the warm-up has ended, after waiting a moment for it."""
        if not self._is_ready and self._pipe.poll(_TICK_SECONDS):
            self._is_ready = self._receive()
        return self._is_ready

    def call(self, work: Callable[[], Result], watch: Callable[[Progress], None]) -> Result:
        """`watch` runs several times a second. If it raises, or a limit is passed, the child is killed."""
        try:
            while not self.is_ready():
                watch(Progress(0, "starting"))
            self._pipe.send(work)
            outcome = self._follow(watch)
        except ConnectionError:
            self.kill()
            raise died() from None
        except BaseException:
            self.kill()
            raise
        if self._bytes([]) > min(_MOST_IDLE_BYTES, self._most_bytes):
            self.kill()
        if isinstance(outcome, WhytreeError):
            raise outcome
        return cast(Result, outcome)

    def kill(self) -> None:
        descendants = self._descendants()
        self._process.kill()
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.join()
        self._pipe.close()

    def _follow(self, watch: Callable[[Progress], None]) -> Any:
        progress, started = Progress(0, "starting"), time.monotonic()
        descendants: list[psutil.Process] = []
        listed = started
        while True:
            while self._pipe.poll():
                if not isinstance(message := self._receive(), Progress):
                    return message
                progress = message
            if time.monotonic() > listed + _LISTING_SECONDS:
                descendants, listed = self._descendants(), time.monotonic()
            self._check_limits(time.monotonic() - started, self._bytes(descendants))
            watch(progress)
            self._pipe.poll(_TICK_SECONDS)

    def _receive(self) -> Any:
        try:
            return self._pipe.recv()
        except (EOFError, OSError):
            raise died() from None

    def _check_limits(self, seconds: float, held_bytes: int) -> None:
        if seconds > self._most_seconds:
            detail = f"The work took over {self._most_seconds:g} seconds. Raise WHYTREE_MAX_JOB_SECONDS."
            raise TooLarge("out_of_time", detail)
        if held_bytes > self._most_bytes:
            detail = (
                f"The work needed over {self._most_bytes // MIB:,} MiB of memory. "
                "Use fewer rows or columns, or raise WHYTREE_MAX_JOB_MEMORY_BYTES."
            )
            raise TooLarge("out_of_memory", detail)

    def _descendants(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            if self.is_alive:  # Otherwise its id may be another's by now.
                return psutil.Process(self._process.pid).children(recursive=True)
        return []

    def _bytes(self, descendants: list[psutil.Process]) -> int:
        total = 0
        for pid in [self._process.pid, *(process.pid for process in descendants)]:
            with suppress(psutil.NoSuchProcess):
                total += psutil.Process(pid).memory_info().rss
        return total


def _lower_priority(pid: int) -> None:
    """Yield cores and memory to predictions. Linux sets priority by thread, so this must precede imports."""
    os.setpriority(os.PRIO_PROCESS, pid, os.nice(0) + 10)
    if sys.platform == "linux":
        with suppress(OSError):  # Some sandboxes forbid it.
            Path(f"/proc/{pid}/oom_score_adj").write_text("1000")


def most_job_bytes(settings: Settings) -> int:
    return settings.max_job_memory_bytes or int(0.8 * min(psutil.virtual_memory().total, memory_limit()))


def _serve(pipe: Connection, warm_up: Callable[[], None] | None) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)  # Ctrl-C and systemd tell the whole group; the parent decides.
    end_with_parent()
    start_child_logging()
    report.pipe = pipe
    if warm_up:
        warm_up()
    gc.freeze()  # Otherwise reading the log spends a third of its time walking the imported libraries.
    gc.set_threshold(50_000)
    pipe.send(True)
    while True:
        try:
            work = pipe.recv()
        except EOFError:
            return
        pipe.send(_outcome(work))


def _outcome(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except WhytreeError as error:
        return error
    except MemoryError:
        return TooLarge("out_of_memory", "The machine lacks the memory. Use fewer rows or columns.")
    except BaseException as error:  # A panic in polars is no Exception.
        if os.strerror(errno.ENOSPC) in str(error):  # polars gives no errno.
            return disk_full()
        log.exception("The work failed")
        return WhytreeError("internal_error", "whytree failed. Its log has the cause.")


class _Reporter:
    """Tells the parent of progress, from any thread, no more often than it can be seen."""

    def __init__(self) -> None:
        self.pipe: Connection | None = None
        self._lock, self._stage, self._due = threading.Lock(), "", 0.0

    def __call__(self, fraction: float, stage: str) -> None:
        with self._lock:
            if self.pipe and (stage != self._stage or time.monotonic() > self._due):
                self._stage, self._due = stage, time.monotonic() + _TICK_SECONDS
                self.pipe.send(Progress(float(fraction), stage))


report = _Reporter()
