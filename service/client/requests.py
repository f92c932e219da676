"""A caller's values as the parts of a request."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

from service.errors import Invalid

File = str | PathLike[str] | bytes | BinaryIO


def path(template: str, *names: str) -> str:
    """Put names into a path, refusing any that could lead to another route."""
    for name in names:
        if not name.strip(".") or "/" in name:
            raise Invalid("bad_name", f"{name!r} is not a name or an id.")
    return template.format(*(quote(name, safe=":@") for name in names))


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def json_body(**fields: Any) -> dict[str, Any]:
    return {"content": _json(given(fields)), "headers": {"Content-Type": "application/json"}}


@contextmanager
def form(file: File, **fields: Any) -> Iterator[dict[str, Any]]:
    """httpx rewinds the file for each attempt, so what comes from a pipe is first read whole."""
    texts = {name: value if isinstance(value, str) else _json(value) for name, value in given(fields).items()}
    if isinstance(file, str | PathLike):
        with Path(file).open("rb") as opened, form(opened, **fields) as request:
            yield request
    else:
        content = file if isinstance(file, bytes) or file.seekable() else file.read()
        yield {"data": texts, "files": {"file": content}}


def _json(value: Any) -> str:
    try:
        return json.dumps(value, default=_plain, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise Invalid("not_json", f"The request cannot be written as JSON: {error}.") from None


def _plain(value: Any) -> Any:
    """Convert the types that database drivers and NumPy give a caller."""
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == value.to_integral_value() else float(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")
