"""A column's `missing` markers mean a null wherever the model reads that column."""

from functools import cache

import numpy as np
import polars as pl
import pytest

from service.engine import Model, train
from service.engine.data import large
from service.errors import Invalid
from whytree import read_table

N = 1500
MARKERS = {"debt": "-999", "rate": "unknown", "job": "-999", "since": "1900-01-01"}
COLUMNS = {name: {"missing": [marker]} for name, marker in MARKERS.items()}
COLUMNS["since"]["type"] = "date"
OPTIONS = {"target": "status", "positive_class": "bad", "policy": {"decline": 0.5}, "columns": COLUMNS}
OPTIONS |= {"algorithm": "gbdt", "params": {"n_estimators": 10, "learning_rate": 0.5}}


@cache
def tables():
    """One with the markers, and one with nulls for them. A row with any is bad."""
    rng = np.random.default_rng(0)
    cells = {
        "debt": rng.integers(0, 5000, N).astype(str),
        "rate": [f"{rate},5" for rate in rng.integers(0, 30, N)],
        "job": rng.choice(["clerk", "driver"], N),
        "since": [f"2024-01-{day}" for day in rng.integers(10, 30, N)],
    }
    nulls = pl.DataFrame(cells).select(pl.when(pl.Series(rng.random(N) > 0.1)).then(name) for name in cells)
    nulls = nulls.with_columns(
        status=np.where(nulls.select(pl.any_horizontal(pl.all().is_null()))[:, 0], "bad", "good")
    )
    marked = nulls.with_columns(pl.col(name).fill_null(marker) for name, marker in MARKERS.items())
    return [frame.with_columns(pl.col("debt").cast(int)) for frame in (marked, nulls)]


@pytest.mark.parametrize("by_partitions", [False, True])
def test_training_tables_and_records_read_a_marker_as_a_null(by_partitions, monkeypatch):
    monkeypatch.setattr(large, "MOST_ROWS", 1000 if by_partitions else N)
    marked, nulls = tables()
    content = train(marked, **OPTIONS).to_json()
    model = Model.from_json(content)
    assert [(own.type, own.levels) for own in model.columns][1:3] == [
        ("numeric", []),
        ("categorical", ["clerk", "driver"]),
    ]
    assert model.columns == train(nulls, **OPTIONS).columns
    expected = np.where(nulls["status"] == "bad", "decline", "approve").tolist()
    assert model.decide(marked).tolist() == expected
    assert model.risk(marked).tolist() == model.risk(nulls).tolist()
    assert model.predict(marked[:40]).tolist() == nulls["status"][:40].to_list()
    for record, plain in zip(marked[:40].to_dicts(), nulls.to_dicts(), strict=False):
        assert model.explain(record) == model.explain(plain)
    usual = {"debt": 5, "rate": 1.5, "job": "clerk", "since": "2024-01-15"}
    for cell in ({"debt": -999.0}, {"debt": "-999.0"}, {"job": -999}, {"since": "1900/1/1"}):
        assert model.explain(usual | cell)["decision"] == "decline"


def test_a_marker_in_a_matrix_or_among_items_is_a_null():
    marked, nulls = tables()
    options = {"target": "status", "params": {"max_depth": 1, "pruning": "none"}}
    model = train(marked.select("status", x0="debt"), columns={"x0": {"missing": [-999]}}, **options)
    assert model.predict(np.array([[-999.0], [0]])).tolist() == ["bad", "good"]
    model = train(
        marked.select("status", "job"), columns={"job": COLUMNS["job"] | {"separator": ";"}}, **options
    )
    assert model.columns[0].missing_rate == pytest.approx(0.1, abs=0.03)
    assert model.predict(marked).tolist() == model.predict(nulls).tolist()
    assert model.explain({"job": "-999"}) == model.explain({"job": None})


def test_a_version_that_loses_a_marker_breaks_its_callers_and_the_target_has_none():
    older, newer = (train(tables()[1], **OPTIONS | {"columns": COLUMNS | own}) for own in ({}, {"debt": {}}))
    assert newer.interface.breaking_changes(older.interface) == [
        "It does not read '-999' in `debt` as a null."
    ]
    with pytest.raises(Invalid, match="`status` cannot have `missing`"):
        train(tables()[1], target="status", columns={"status": {"missing": ["x"]}})


def test_python_is_told_which_markers_to_train_with():
    with pytest.warns(
        UserWarning, match=r"columns={'a': {'missing': \['-999'\]}, 'c': {'missing': \['x'\]}}"
    ):
        read_table(b"a,b,c\n1.5,2,x\n-999.0,3,4\n", missing=["-999", "x"])
