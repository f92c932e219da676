"""The log: a line of JSON an event, or plain text at a terminal. It never holds a record's values or a key.

An exception's message may quote a value, so only its kind and its frames are written. For the same reason
a library's message is written without its arguments.
"""

import json
import logging
import os
import re
import time
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar, copy_context
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from service.errors import WhytreeError
from service.printable import printable

Result = TypeVar("Result")

# Each line that is logged while one of these is set has it as a field.
request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
job_id: ContextVar[str | None] = ContextVar("job_id", default=None)

TRUSTED = ("service", "uvicorn")
_QUOTING = re.compile(r"""[\n(<\[{'"].*""", re.DOTALL)


def with_ids(work: Callable[[], Result]) -> Callable[[], Result]:
    """Wrap `work` so that it logs under the present request or job, in whichever process it runs."""
    return partial(_run_under, request_id.get(), job_id.get(), work)


def _run_under(request: str | None, job: str | None, work: Callable[[], Result]) -> Result:
    context = copy_context()
    context.run(request_id.set, request)
    context.run(job_id.set, job)
    return context.run(work)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": moment, "level": record.levelname.lower(), "message": _message(record)}
        fields = {**line, "process": record.process, **_fields(record)}
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))


class TextLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = _fields(record)
        frames = fields.pop("frames", [])
        words = [time.strftime("%H:%M:%S", time.localtime(record.created)), f"{record.levelname:7}"]
        words += [_message(record), *(f"{name}={value}" for name, value in fields.items())]
        return "\n    ".join([" ".join(words), *frames])


def _message(record: logging.LogRecord) -> str:
    message = str(record.msg)
    if record.name.partition(".")[0] not in TRUSTED:
        message = f"{record.name}: {_QUOTING.sub('', message)}"
    elif record.args:
        message %= tuple(_described(it) if isinstance(it, BaseException) else it for it in record.args)
    return printable(message.strip())


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    """Return a line's extra fields. A call adds its own with `extra={"fields": {...}}`."""
    fields = {**getattr(record, "fields", {}), "request_id": request_id.get(), "job_id": job_id.get()}
    if record.exc_info and (error := record.exc_info[1]):
        fields["error"] = _described(error)
        fields["frames"] = [
            f"{frame.filename}:{frame.lineno} in {frame.name}"
            for cause in _chain(error)
            for frame in traceback.extract_tb(cause.__traceback__)
        ]
    return {name: value for name, value in fields.items() if value is not None}


def _described(error: BaseException) -> str:
    return ", from ".join(f"{type(cause).__name__} {_safe_detail(cause)}".strip() for cause in _chain(error))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ if error.__suppress_context__ else error.__context__


def _safe_detail(error: BaseException) -> str:
    """Return the part of an error that cannot come from a caller's data."""
    if isinstance(error, WhytreeError):
        return error.code
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    if code := getattr(error, "sqlite_errorname", None) or getattr(error, "sqlstate", None):
        return str(code)
    # With no SQLSTATE, it is libpq's own account of a failed connection.
    is_connection = (type(error).__module__, type(error).__name__) == ("psycopg", "OperationalError")
    return " ".join(str(error).split()) if is_connection else ""
