"""What each of whytree's processes does as it starts."""

import logging
import multiprocessing
import os
import sys
import threading
import warnings
from multiprocessing.process import BaseProcess
from typing import Any

from service import logs

log = logging.getLogger(__name__)


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logs.TextLines() if sys.stderr.isatty() else logs.JsonLines())
    logging.basicConfig(handlers=[handler], force=True)
    logging.raiseExceptions = False  # It would print the arguments of a line that it failed to write.
    for name in logs.TRUSTED:
        logging.getLogger(name).setLevel(logging.INFO)
    logging.getLogger("uvicorn.error").addFilter(_is_worth_logging)
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # Its faults go to the caller.
    sys.excepthook = lambda _, error, __: log.critical("The process failed", exc_info=error)
    threading.excepthook = lambda hook: log.error("A thread failed", exc_info=hook.exc_value)
    sys.unraisablehook = lambda hook: log.error("A clean-up failed", exc_info=hook.exc_value)
    warnings.showwarning = _show_warning


def start_child_logging() -> None:
    """Start logging, and drop what compiled libraries print: a panic in a file's reader quotes the cell."""
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    start_logging()


def _show_warning(message: object, category: type, filename: str, lineno: int, *_: Any, **__: Any) -> None:
    log.warning("%s at %s:%s", category.__name__, filename, lineno)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Java's HttpClient offers HTTP/2 with every request, and uvicorn would warn twice of each offer."""
    return not str(record.msg).startswith(("Unsupported upgrade", "No supported WebSocket"))


def end_with_parent() -> None:
    """A parent that is killed cannot stop its children, so they watch it."""
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_exit_after, args=(parent,), daemon=True).start()


def _exit_after(parent: BaseProcess) -> None:
    parent.join()
    os._exit(1)
