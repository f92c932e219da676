"""A caller's values as the parts of a request."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from decimal import Decimal
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, Protocol, cast
from urllib.parse import quote

from service.errors import Invalid


class Frame(Protocol):
    """A DataFrame, or a SciPy matrix."""

    @property
    def shape(self) -> tuple[int, ...]: ...


File = str | PathLike[str] | bytes | BinaryIO | Frame | Mapping[str, Any]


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
        yield {"data": texts, "files": {"file": _content(file)}}


def _content(file: Any) -> bytes | BinaryIO:
    if isinstance(file, Mapping) or hasattr(file, "shape"):
        return _parquet(file)
    return cast(bytes | BinaryIO, file if isinstance(file, bytes) or file.seekable() else file.read())


def _parquet(table: Any) -> bytes:
    """The engine converts it, so that the server gets the cells that `whytree.train` would read."""
    from service.engine.data.frames import as_frame

    as_frame(table).write_parquet(content := BytesIO())
    return content.getvalue()


def _json(value: Any) -> str:
    try:
        return json.dumps(value, default=_plain, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise Invalid("not_json", f"The request cannot be written as JSON: {error}.") from None


def _plain(value: Any) -> Any:
    """Convert the types that database drivers, NumPy and SciPy give a caller."""
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == value.to_integral_value() else float(value)
    if hasattr(value, "tocoo") and (value.ndim == 1 or value.shape[0] == 1):  # a row of a SciPy matrix
        row = value.tocoo(copy=True)
        row.sum_duplicates()
        return dict(zip(row.col.tolist(), row.data.tolist(), strict=True))
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")
