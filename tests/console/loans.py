"""The demo's loans, with what a console could trip on: markup, Chinese, nulls and an id."""

import numpy as np
import polars as pl

from service.demo import synthetic_loans

MARKUP = "<img src=x>"
SCRIPT = "</text><script>alert(1)</script>"


def loans(rows=3000):
    frame = synthetic_loans(rows).rename({"debt_ratio": MARKUP})
    random = np.random.default_rng(1)
    return frame.with_columns(
        pl.col("employment").replace("temporary", SCRIPT),
        pl.when(pl.Series(random.random(rows) > 0.1)).then(pl.col("income")).alias("income"),
        pl.Series("地区", random.choice(["华北", "华东", "华南"], rows)),
        pl.Series("loan_id", np.arange(rows)),
    )


def loans_csv(rows=3000):
    return loans(rows).write_csv().encode()
