"""Random rules decide a record and a table as plain Python does. The exports' tests run the same ones."""

import polars as pl

from service.engine.report.score import ScoreOptions, score
from tests.engine.report.export.cases import assert_ruled_alike


def test_a_record():
    assert_ruled_alike(lambda model, frame: [model.explain(record) for record in frame.to_dicts()], range(24))


def test_a_table():
    assert_ruled_alike(
        lambda model, frame: pl.concat(score(model, frame, ScoreOptions())).to_dicts(), range(24)
    )
