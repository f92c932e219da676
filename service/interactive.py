"""What a person at a terminal or a notebook is told while the library works: progress, and warnings."""

import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol, TypeAlias

from service.printable import printable

Progress: TypeAlias = Callable[[float, str], None]

QUIET_SECONDS = 2.0  # Shorter work shows no progress.
_REDRAW_SECONDS = 0.25
_BAR = 24
_LIBRARIES = ("service.", "whytree.", "sklearn.", "joblib.")


class ModelWarning(UserWarning):
    """One of the `warnings` on a model's card. The message starts with its `code`, for filters."""

    def __init__(self, code: str, detail: str, feature: str | None = None) -> None:
        super().__init__(code, detail, feature)  # These arguments let it cross a process boundary.
        self.code, self.detail, self.feature = code, detail, feature

    def __str__(self) -> str:
        return f"{self.code}: {printable(self.detail)}"


class _Notice(Protocol):
    @property
    def code(self) -> str: ...
    @property
    def detail(self) -> str: ...
    @property
    def feature(self) -> str | None: ...


def warn(notices: Iterable[_Notice]) -> None:
    """Issue each as a warning at the user's own line, even from inside a scikit-learn pipeline."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        level, frame = level + 1, frame.f_back
    for notice in notices:
        warnings.warn(ModelWarning(notice.code, notice.detail, notice.feature), stacklevel=level)


def unwatched(done: float, stage: str) -> None:
    """Ignore the progress."""


@contextmanager
def watched(progress: Progress | bool = True) -> Iterator[Progress]:
    """Yield a function to report progress to. With `True`, long work gets a bar if it is seen."""
    if callable(progress):
        yield progress
    elif progress and _is_seen():
        bar = _Bar()
        bar.start()
        try:
            yield bar.report
        finally:
            bar.ended.set()
            bar.join()
    else:
        yield unwatched


def _is_seen() -> bool:
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel.")
    is_terminal = getattr(sys.stderr, "isatty", bool)()
    return (is_notebook or is_terminal) and threading.current_thread() is threading.main_thread()


class _Bar(threading.Thread):
    """A thread draws it, so that its clock runs while kernels are compiled. It erases itself at the end."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.ended, self._state = threading.Event(), (0.0, "starting")

    def report(self, done: float, stage: str) -> None:
        self._state = done, stage

    def run(self) -> None:
        start, line = time.monotonic(), ""
        while not self.ended.wait(_REDRAW_SECONDS if line else QUIET_SECONDS):
            (done, stage), seconds = self._state, time.monotonic() - start
            line = f"{stage:<11}[{'#' * round(done * _BAR):<{_BAR}}]{done:5.0%} {seconds:.0f} s".ljust(
                len(line)
            )
            print("\r" + line, end="", file=sys.stderr, flush=True)
        if line:
            print("\r" + " " * len(line) + "\r", end="", file=sys.stderr, flush=True)
