"""What each of whytree's processes does as it starts."""

import logging
import multiprocessing
import os
import threading
from multiprocessing.process import BaseProcess


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("service").setLevel(logging.INFO)
    logging.getLogger("uvicorn.error").addFilter(_is_news)
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # Its faults go to the caller.


def _is_news(record: logging.LogRecord) -> bool:
    """Java's HttpClient offers HTTP/2 with every request, and uvicorn would warn twice of each offer."""
    return not str(record.msg).startswith(("Unsupported upgrade", "No supported WebSocket"))


def end_with_parent() -> None:
    """A parent that is killed cannot stop its children, so they watch it."""
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_exit_after, args=(parent,), daemon=True).start()


def _exit_after(parent: BaseProcess) -> None:
    parent.join()
    os._exit(1)
