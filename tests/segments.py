"""Small tables that are given by their counts."""

import polars as pl

from service.engine import train

BASE = {0: (15, 300), 90: (140, 200)}
RISK = {"target": "y", "positive_class": "bad", "policy": {"decline": 0.3}}


def segments(counts):
    """`{x: (bad, rows)}`. With None for `bad`, the rows have no label."""
    rows = [
        (x, None if bad is None else "bad" if row < bad else "good")
        for x, (bad, n_rows) in counts.items()
        for row in range(n_rows)
    ]
    return pl.DataFrame(rows, {"x": pl.Int64, "y": pl.String}, orient="row")


def fitted(counts=BASE, x=None, **options):
    """`x` has the column's settings."""
    return train(segments(counts), **RISK | {"columns": {"x": x or {}}} | options)


def codes_of(notices):
    return [notice["code"] for notice in notices]
