"""JSON rows and JSON Lines. polars' reader would turn a true among numbers into 1, and round a long id."""

import io
import re
from collections.abc import Iterator
from typing import Any

import polars as pl
from pydantic_core import from_json

from service.engine.files.cells import keys_of, series_of
from service.engine.files.layout import clean_names, named_frame
from service.engine.files.settings import Format, Limits, no_rows
from service.errors import Invalid

_PLACE = re.compile(r" at line (\d+) column (\d+)")


def read_records(data: bytes, form: Format, limits: Limits) -> pl.DataFrame:
    records = list(_lines(data)) if form == "jsonl" else _rows_of(_parsed(data))
    keys = keys_of(records)
    if not keys:
        raise no_rows()
    limits.check_shape(len(records), len(keys))
    return named_frame(
        clean_names(keys), [series_of(key, [record.get(key) for record in records]) for key in keys]
    )


def _lines(data: bytes) -> Iterator[Any]:
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(data), "utf-8"), 1):
        if line.strip():
            yield _parsed(line.rstrip(), number)


def _rows_of(document: Any) -> list[Any]:
    """Find the rows in a list of rows, an object around one such list, or a lone row."""
    if isinstance(document, list):
        return document
    values = document.values() if isinstance(document, dict) else ()
    lists = [value for value in values if isinstance(value, list)]
    return lists[0] if len(lists) == 1 and all(isinstance(row, dict) for row in lists[0]) else [document]


def _parsed(text: bytes | str, line: int | None = None) -> Any:
    try:
        return from_json(text)
    except ValueError as error:
        place = _PLACE.search(str(error))
        line = line or (int(place[1]) if place else None)
        cause = _PLACE.sub(r" at column \2", str(error))
        cause = cause.replace("recursion limit exceeded", "nested too deeply")
        advice = "Send a list of flat objects, or one object a line."
        if place and _is_comment(text, int(place[1]), int(place[2])):
            advice = "A comment starts there, and JSON has none. Remove it."
        elif line == 1 and text[:20].lstrip()[:1] not in (b"[", b"{", "[", "{"):
            advice = "Remove whatever stands before the first bracket, and after the last."
        detail = f"Line {line} is not valid JSON: {cause}. {advice}"
        raise Invalid("invalid_json", detail, line=line) from None


def _is_comment(text: bytes | str, line: int, column: int) -> bool:
    lines = (text.encode() if isinstance(text, str) else text).split(b"\n", line)
    return lines[min(line, len(lines)) - 1].startswith((b"//", b"/*", b"#"), column - 1)
