"""The decision log as a table, to be joined with outcomes and evaluated."""

import math
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import polars as pl

from service import jsontext
from service.engine.data.exclusions import LOG_ANSWERS, LOG_COLUMNS
from service.engine.report.spreadsheet import to_csv
from service.store import decisions
from service.store.database import LONG_SECONDS, Database, Row
from service.store.decisions import Search
from service.store.ids import time_of

_PAGE = 1000


def decisions_as_csv(database: Database, search: Search) -> Iterator[bytes]:
    """Yield the file a page at a time, with no transaction open in between."""
    # Later decisions might come from a version whose inputs the heading lacks.
    search = search._replace(until=min(time.time(), math.inf if search.until is None else search.until))
    with database.read(LONG_SECONDS) as connection:
        inputs = decisions.input_names(connection, search)
    pages = enumerate(decisions.pages(database, search, _PAGE))
    return (to_csv(_frame(rows, inputs), header=number == 0) for number, rows in pages)


def _frame(rows: Sequence[Row], inputs: list[str]) -> pl.DataFrame:
    names = [*(_apart_from(inputs, name) for name in LOG_COLUMNS), *inputs]
    cells = [[_text(cell) for cell in _cells(row, inputs)] for row in rows]
    return pl.DataFrame(cells, dict.fromkeys(names, pl.String), orient="row")


def _apart_from(inputs: list[str], name: str) -> str:
    """Rename a log column that clashes with an input, which must keep its name to be evaluated."""
    while name in inputs:
        name = f"whytree_{name}"
    return name


def _cells(row: Row, inputs: list[str]) -> list[Any]:
    answer, record = jsontext.load(row.answer.encode()), jsontext.load(row.inputs.encode())
    codes = [reason["code"] for reason in answer.get("explanation", {}).get("reasons", [])]
    created_at = datetime.fromtimestamp(time_of(row.id), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    own = [
        row.id,
        created_at,
        row.reference,
        row.asked,
        *map(answer.get, LOG_ANSWERS),
        ";".join(codes) or None,
    ]
    return [*own, *map(record.get, inputs)]


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else jsontext.dump(value).decode()
