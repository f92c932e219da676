import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

from service.demo import synthetic_loans
from service.engine import train
from service.engine.files.dtypes import widened
from service.engine.files.reading import read_table


def test_a_float_becomes_the_decimal_that_numpy_prints():
    draw = np.random.default_rng(0)
    any_bits = draw.integers(0, 2**32, 30_000, np.uint32).view(np.float32)
    powers = np.concatenate([2.0 ** np.arange(-149, 128), 10.0 ** np.arange(-45, 39)]).astype(np.float32)
    rounded = [draw.lognormal(0, 6, 5000).round(places) for places in range(6)]
    neighbours = [np.nextafter(powers, np.float32(toward)) for toward in (0, np.inf)]
    singles = np.concatenate(
        [any_bits[~np.isnan(any_bits)], powers, *neighbours, *rounded, [0, np.nan, np.inf]], dtype=np.float32
    )
    np.testing.assert_array_equal(widened(singles), singles.astype(str).astype(np.float64))


@pytest.fixture(scope="module")
def singles():
    frame = synthetic_loans().with_columns(pl.col(pl.Float64).cast(pl.Float32))
    frame.write_parquet(out := io.BytesIO())
    doubles, _ = read_table(out.getvalue())
    return frame, doubles, train(doubles, target="status", validation="none")


FRAMES = {
    "polars": lambda frame: frame,
    "pandas": lambda frame: frame.to_pandas(),
    "nullable": lambda frame: frame.to_pandas().astype({"debt_ratio": pd.Float32Dtype()}),
    "arrow": lambda frame: frame.to_pandas(use_pyarrow_extension_array=True),
    "arrays": lambda frame: {cells.name: cells.to_numpy() for cells in frame},
    "scalars": lambda frame: {cells.name: list(cells.to_numpy()) for cells in frame},
}


@pytest.mark.parametrize("form", FRAMES)
def test_a_frame_of_floats_answers_as_its_parquet_file_does(singles, form):
    frame, doubles, model = singles
    expected = model.predict_proba(doubles)
    bit_for_bit = model.predict_proba(frame.with_columns(pl.col(pl.Float32).cast(pl.Float64)))
    few = np.flatnonzero((bit_for_bit != expected).any(axis=1))[:5]
    assert len(few) == 5
    np.testing.assert_array_equal(model.predict_proba(FRAMES[form](frame)), expected)
    np.testing.assert_array_equal(model.predict_proba(FRAMES[form](frame[few])), expected[few])
