"""From a file to a typed, profiled table, beside pandas doing the same."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.harness import QUICK, compare
from benchmarks.tables import table
from service.engine.data.profile import profile
from service.engine.files.reading import read_table

ROWS = 50_000 if QUICK else 500_000


def loans(rows):
    """Fifteen columns of numbers with gaps, and five of words."""
    source = table(rows, 20, n_categorical=5, missing=0.05)
    frame = pl.DataFrame(source.values.round(4), source.names).fill_nan(None)
    return frame.with_columns(
        *(pl.format("类别{}", pl.col(name).cast(pl.Int8)).alias(name) for name in source.names[15:]),
        status=np.where(source.y, "bad", "good"),
    )


def by_whytree(path):
    profile(read_table(path)[0])


def by_pandas(read, path):
    frame = read(path)
    return frame.isna().sum(), frame.nunique(), frame.select_dtypes("number").agg(["min", "max"])


def main():
    frame = loans(ROWS)
    files = {
        "CSV of 1,000 rows": (frame.head(1000).write_csv, pd.read_csv),
        f"CSV of {ROWS:,} rows": (frame.write_csv, pd.read_csv),
        f"CSV of {ROWS:,} rows with decimal commas": (
            partial(frame.write_csv, separator=";", decimal_comma=True),
            partial(pd.read_csv, sep=";", decimal=","),
        ),
        f"Parquet of {ROWS:,} rows": (frame.write_parquet, pd.read_parquet),
        f"JSON Lines of {ROWS // 10:,} rows": (
            frame.head(ROWS // 10).write_ndjson,
            partial(pd.read_json, lines=True),
        ),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "loans")
        for work, (write, read) in files.items():
            write(path)
            compare(
                f"Read and profile: {work}",
                partial(by_whytree, path),
                {"pandas": partial(by_pandas, read, path)},
            )


if __name__ == "__main__":
    main()
