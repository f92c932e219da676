"""Moving and merging a scorecard's bins."""

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError

from service.engine import train
from service.engine.model import Model
from service.engine.report.edits import Edit, check_edits, edited
from service.errors import Invalid
from tests.engine.learn.test_scorecard import fit, loans, points, tables

FRAME = loans(6000)[0]


@pytest.fixture(scope="module")
def model():
    return fit(FRAME)


def revised(model, *edits):
    return Model.from_json(edited(model, [Edit(**edit) for edit in edits], FRAME).to_json())


def cuts(model, feature):
    return next(own.cuts.tolist() for own in model.predictor.scorecard.tables if own.feature == feature)


def test_an_edit_that_changes_nothing_moves_no_point(model):
    same = revised(model, {"feature": "income", "bin": 2, "threshold": cuts(model, 0)[2]})
    assert same.card()["scorecard"] == model.card()["scorecard"]


def test_a_moved_cut_is_counted_and_refitted(model):
    old = cuts(model, 0)
    top = round(0.4 * old[0] + 0.6 * old[1])
    new = revised(model, {"feature": "income", "bin": 0, "threshold": top})
    assert cuts(new, 0) == [top, *old[1:]]
    assert tables(new)["income"][0]["rows"] == (FRAME["income"] <= top).sum()
    assert points(new, "income")[0] > points(model, "income")[0]
    assert (np.diff(points(new, "income")) >= 0).all()
    assert np.abs(points(new, "age") - points(model, "age")).max() <= 1
    assert new.predict_proba(FRAME)[:, 0].mean() == pytest.approx((FRAME["y"] == "bad").mean(), rel=0.02)
    assert "edited" in [warning["code"] for warning in new.card()["warnings"]]


def test_merged_bins_get_points_between_their_old_ones(model):
    old = points(model, "income")
    new = revised(model, *({"feature": "income", "bin": at, "merge": at + 1} for at in (0, 1)))
    assert cuts(new, 0) == cuts(model, 0)[2:]
    assert old[0] < points(new, "income")[0] < old[2]


def test_a_table_merged_into_one_bin_is_dropped_and_the_rest_is_validated_again():
    model = fit(FRAME, validation={"fraction": 0.3})
    merges = [{"feature": "age", "bin": at, "merge": at + 1} for at in range(len(cuts(model, 1)))]
    new = revised(model, *merges)
    assert set(tables(new)) == {"income", "job"} and not new.training.importances["age"]
    assert new.card()["metrics"]["measured_on"] == "validation"
    assert new.card()["metrics"]["auc"] < model.card()["metrics"]["auc"]


def test_levels_move_to_another_bin(model):
    new = revised(model, {"feature": "job", "bin": 0, "levels": ["c", "e"]})
    risks = {job: new.explain({"age": 40, "income": 3000, "job": job, "noise": 0})["risk"] for job in "cde"}
    assert risks["c"] == risks["e"] != risks["d"]


def test_an_ordered_category_is_cut_at_a_level():
    model = fit(FRAME, columns={"job": {"order": list("cadbe")}}, params={"max_bins": 2})
    assert tables(revised(model, {"feature": "job", "bin": 0, "threshold": "c"}))["job"][0]["rows"] == len(
        FRAME.filter(pl.col("job") == "c")
    )


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        ({"node": 0, "prune": True}, "no nodes"),
        ({"feature": "noise", "bin": 0, "merge": 1}, "no table"),
        ({"feature": "income", "bin": 10, "merge": 9}, "ordinary bins"),
        ({"feature": "income", "bin": 0, "merge": 2}, "neighbour"),
        ({"feature": "income", "bin": 0, "threshold": 9e9}, "end before it starts"),
        ({"feature": "income", "bin": 0, "threshold": 1}, "0 training rows"),
        ({"feature": "income", "bin": 0, "threshold": "low"}, "a number"),
        ({"feature": "income", "bin": 0, "levels": ["a"]}, "has an order"),
        ({"feature": "job", "bin": 0, "threshold": "a"}, "no order"),
        ({"feature": "job", "bin": 0, "levels": ["z"]}, "no level"),
        ({"feature": "job", "bin": 0, "levels": ["a", "a"]}, "twice"),
    ],
)
def test_a_bad_edit_is_refused(model, edit, fault):
    with pytest.raises(Invalid, match=fault):
        revised(model, edit)


def test_an_edit_does_one_thing_to_the_right_kind_of_model():
    for edit in ({"feature": "age", "bin": 0}, {"bin": 0, "merge": 1}, {"node": 0, "merge": 1}):
        with pytest.raises(ValidationError):
            Edit(**edit)
    with pytest.raises(Invalid, match="Only a scorecard"):
        check_edits(train(FRAME[:300], target="y"), [Edit(feature="age", bin=0, merge=1)])
