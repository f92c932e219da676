import math

import numpy as np
import polars as pl
import pytest

from service.engine.data.encoding import encode_table
from service.engine.report.drift import drift, drift_of_rows
from tests.engine.report.loans import fit, forest, loans, tree

NEW = loans(1, 1500)


def shifts(found):
    return {shift.name: shift for shift in found.inputs}


@pytest.mark.parametrize(
    "keywords",
    [{}, {"weight": "w"}, {"target": "loss"}, {"target": "kind"}, {"algorithm": "c4.5", "params": {}}],
)
def test_the_training_rows_have_not_drifted(keywords):
    found = drift(fit(validation="none", **keywords), loans())
    assert [shift.psi for shift in (found.score, found.leaves, *found.inputs)] == pytest.approx(
        [0] * 5, abs=1e-12
    )


@pytest.mark.parametrize("model", [tree, forest])
def test_new_rows_from_the_same_source_are_stable(model):
    found = drift(model(), NEW.drop("status"))
    assert {shift.verdict for shift in (found.score, *found.inputs)} == {"stable"}
    assert drift_of_rows(model(), encode_table(model().columns, NEW)) == found


def test_psi_is_the_textbooks():
    before, now = (
        [(part["job"] == job).mean() for job in ("stable", "temp", "自雇")] for part in (loans(), NEW)
    )
    expected = sum((b - a) * math.log(b / a) for a, b in zip(before, now, strict=True))
    assert shifts(drift(fit(validation="none"), NEW))["job"].psi == pytest.approx(expected)


def test_weighted_training_rows_stand_for_the_population():
    population = NEW[np.random.default_rng(0).choice(len(NEW), 3000, p=NEW["w"] / NEW["w"].sum())].drop("w")
    assert shifts(drift(fit(weight="w"), population))["job"].verdict == "stable"
    assert shifts(drift(tree(), population))["job"].verdict == "major"


def test_a_bin_without_traffic_gives_a_finite_psi():
    found = drift(tree(), NEW.with_columns(pl.col("income") * 100))
    assert found.inputs[0].name == "income"
    for shift in (found.inputs[0], found.score, found.leaves):
        assert shift.verdict == "major"
        assert math.isfinite(shift.psi)


def test_missing_and_unseen_rates_and_unreadable_rows():
    frame = pl.DataFrame(
        {
            "income": ["1", None, None, "2", "abc"],
            "debt": 0.5,
            "job": ["temp", "小程序", None, "temp", "temp"],
        }
    )
    found = drift(tree(), frame)
    job, income = shifts(found)["job"], shifts(found)["income"]
    assert (found.rows, found.unreadable_rows) == (4, 1)
    assert (job.unseen_rate, job.missing_rate, job.training_missing_rate) == (0.25, 0.25, 0)
    assert (income.missing_rate, income.unseen_rate) == (0.5, None)


def test_a_few_ordinary_rows_raise_no_alarm():
    found = drift(tree(), NEW.head(12))
    assert {shift.verdict for shift in (found.score, found.leaves, *found.inputs)} <= {
        "stable",
        "too_few_rows",
    }


def test_a_constant_column_has_a_psi_of_zero():
    assert shifts(drift(fit(loans().with_columns(debt=1)), NEW.with_columns(debt=1)))["debt"].psi == 0


@pytest.mark.parametrize("frame", [pl.DataFrame(), NEW.clear(), []])
def test_no_rows_is_plainly_no_data(frame):
    found = drift(tree(), frame)
    assert (found.status, found.rows, found.score, found.inputs) == ("no_data", 0, None, [])
