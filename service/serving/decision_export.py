"""The decision log as a table, to be joined with outcomes and evaluated."""

import math
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from service import jsontext
from service.engine.data.decision_log import apart_from
from service.engine.data.exclusions import LOG_COLUMNS
from service.engine.report.score import csv_chunks
from service.engine.report.spreadsheet import check_fits, write_xlsx
from service.store import decisions
from service.store.database import LONG_SECONDS, Database, Row
from service.store.decisions import Search
from service.store.ids import time_of

_PAGE = 1000


def decisions_as_csv(database: Database, search: Search) -> Iterator[bytes]:
    names, pages = _table(database, search)
    return csv_chunks(
        pl.DataFrame(
            [list(map(_text, cells)) for cells in page], dict.fromkeys(names, pl.String), orient="row"
        )
        for page in pages
    )


def write_decisions_xlsx(database: Database, search: Search, path: Path) -> None:
    """Each cell keeps the type that it was recorded with, so a risk is a number and 007 is text."""
    names, pages = _table(database, search)
    check_fits(decisions.count(database, search), len(names))
    frames = (
        pl.DataFrame(
            {name: pl.Series([cells[at] for cells in page], dtype=pl.Object) for at, name in enumerate(names)}
        )
        for page in pages
    )
    with path.open("wb") as file:
        write_xlsx(frames, file)


def _table(database: Database, search: Search) -> tuple[list[str], Iterator[list[list[Any]]]]:
    """Return the heading, and the rows a page at a time, with no transaction open in between."""
    # Later decisions might come from a version whose inputs the heading lacks.
    search = search._replace(until=min(time.time(), math.inf if search.until is None else search.until))
    with database.read(LONG_SECONDS) as connection:
        cards = decisions.cards(connection, search)
    inputs = decisions.recorded_names(cards)
    own = _own_columns(cards, inputs)
    pages = ([_cells(row, own, inputs) for row in rows] for rows in decisions.pages(database, search, _PAGE))
    return [*(apart_from(inputs, name) for name in own), *inputs], pages


def _own_columns(cards: Sequence[dict[str, Any]], inputs: list[str]) -> list[str]:
    """Leave out what no version can fill, unless an input would then be taken for it in training."""
    unused = set()
    if not any(card["algorithm"] == "scorecard" for card in cards):
        unused |= {"score"}
    if not any((card["policy"] or {}).get("rules") for card in cards):
        unused |= {"decided_by", "rules"}
    return [name for name in LOG_COLUMNS if name not in unused or name in inputs]


def _cells(row: Row, own: list[str], inputs: list[str]) -> list[Any]:
    answer, record = jsontext.load(row.answer.encode()), jsontext.load(row.inputs.encode())
    codes = [reason["code"] for reason in answer.get("explanation", {}).get("reasons", [])]
    answer |= {
        "decision_id": row.id,
        "created_at": datetime.fromtimestamp(time_of(row.id), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "reference": row.reference,
        "asked": row.asked,
        "rules": ";".join(answer.get("rules", ())) or None,
        "reasons": ";".join(codes) or None,
    }
    return [*map(answer.get, own), *map(record.get, inputs)]


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else jsontext.dump(value).decode()
