"""A scorecard's tables, as the model card prints them."""

import math
from collections.abc import Sequence

from pydantic import Field

from service.engine.data.column import Column
from service.engine.explain.points import bin_texts
from service.engine.explain.rules import subject
from service.engine.options import Options
from service.engine.tree.scorecard import PointsTable, Scorecard


class PrintedBin(Options):
    bin: str = Field(description="Its condition.")
    points: int
    rows: int | float = Field(description="Training rows.")
    bad_rate: float | None = Field(description="Of those rows, by weight. Null if there are none.")


class PrintedTable(Options):
    feature: str
    item: str | None = Field(default=None, exclude_if=lambda item: item is None)
    max_points: int = Field(description="Those of the best ordinary bin.")
    ordinary_bins: int = Field(description="How many of the first `bins` are ordinary, and can be edited.")
    bins: list[PrintedBin] = Field(
        description="Ordinary ones, then special codes or other levels, then nulls."
    )


class PrintedScorecard(Options):
    base_points: int = Field(description="A score is this plus the points of one bin from each table.")
    tables: list[PrintedTable]


def printed(card: Scorecard, columns: Sequence[Column]) -> PrintedScorecard:
    tables = [_table(table, columns, card.scale.positive) for table in card.tables]
    return PrintedScorecard(base_points=card.base_points, tables=tables)


def _table(table: PointsTable, columns: Sequence[Column], positive: int) -> PrintedTable:
    figures = table.points.tolist(), table.rows.tolist(), table.rates(positive).tolist()
    bins = [
        PrintedBin(
            bin=text,
            points=points,
            rows=rows if rows % 1 else int(rows),
            bad_rate=rate if math.isfinite(rate) else None,
        )
        for text, points, rows, rate in zip(bin_texts(table, columns), *figures, strict=True)
    ]
    return PrintedTable(
        **subject(columns[table.feature]),
        max_points=table.max_points,
        ordinary_bins=table.n_ordinary,
        bins=bins,
    )
