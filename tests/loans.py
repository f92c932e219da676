"""A small book of loans with gaps, and calls that run a version over a dataset."""

import io
from datetime import date, timedelta

import numpy as np
import polars as pl
from openpyxl import load_workbook

from service.demo import synthetic_loans
from service.engine.report.spreadsheet import XLSX
from tests.calls import ok

OPTIONS = {
    "positive_class": "bad",
    "ignore": ["id", "opened"],
    "params": {"max_depth": 3, "min_samples_leaf": 20, "pruning": "none"},
    "validation": {"fraction": 0.25},
    "policy": {"review": 0.15, "decline": 0.3},
}
INPUTS = ["income", "debt_ratio", "late_payments", "employment"]

_ALL = synthetic_loans(1000).with_columns(
    id=pl.Series([f"1101011990{row:08}" for row in range(1000)]),
    opened=pl.Series([date(2026, 1, 1) + timedelta(row % 90) for row in range(1000)]),
    income=pl.when(pl.Series(np.arange(1000) % 11 > 0)).then("income"),
)
BOOK, LATER = _ALL.head(800), _ALL.tail(200)


def run(api, ref, kind, dataset, **options):
    """An evaluate, score or report job that succeeded."""
    job = ok(api.post(f"/models/{ref}/{kind}?wait=400", json={"dataset": dataset, **options}))
    assert job["status"] == "succeeded", job
    return job


def answers(api, ref, frame, **options):
    records = frame.select(INPUTS).to_dicts()
    return ok(api.post("/predict", json={"model": ref, "records": records, **options}))["results"]


def table(response):
    """A CSV answer's cells, as text."""
    assert response.status_code == 200 and response.headers["content-type"].startswith("text/csv")
    return pl.read_csv(io.BytesIO(response.content), infer_schema=False)


def sheet(response):
    """The rows of an XLSX answer's sheet, each by its heading."""
    assert response.status_code == 200 and response.headers["content-type"] == XLSX, response.text
    book = load_workbook(io.BytesIO(response.content))
    heading, *rows = book.active.iter_rows()
    assert not any(cell.data_type == "f" for row in rows for cell in row)
    return [{name.value: cell.value for name, cell in zip(heading, row, strict=True)} for row in rows]
