"""`train` as a whole: validation, retraining, progress, and tables that are barely tables."""

import json
from typing import get_args

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from service.engine import Model, train
from service.engine.data.holdout import assign_folds
from service.engine.options import Algorithm
from service.errors import Invalid
from tests.engine.learn.tables import COLUMNS, grow, mixed_table, shape_of, tree_of

ALGORITHMS = get_args(Algorithm)
SHALLOW = {"max_depth": 3}


def part(frame, rows):
    return {name: np.asarray(column)[rows].tolist() for name, column in frame.items()}


@pytest.mark.parametrize(
    ("n_rows", "validation", "measured_on", "n_trained", "n_measured"),
    [
        (1000, None, "cross_validation", 1000, 1000),
        (1010, None, "validation", 808, 202),
        (400, {"fraction": 0.25}, "validation", 300, 100),
        (400, {"folds": 3}, "cross_validation", 400, 400),
        (400, {"dataset": mixed_table(1, 70, 2)}, "validation", 400, 70),
        (400, "none", "training", 400, 400),
    ],
)
def test_each_kind_of_validation(n_rows, validation, measured_on, n_trained, n_measured):
    model = grow(mixed_table(0, n_rows, 2), params=SHALLOW, validation=validation)
    metrics = model.card()["metrics"]
    assert (metrics["measured_on"], metrics["rows"]) == (measured_on, n_measured)
    assert tree_of(model).nodes["samples"][0] == n_trained


def test_out_of_time_validation_learns_from_the_earlier_rows_alone():
    frame = mixed_table(0, 600, 2)
    is_late = np.arange(600) % 3 == 0
    dated = frame | {"opened": np.where(is_late, "2024-07-01", "2024-06-30")}
    model = grow(dated, params=SHALLOW, validation={"column": "opened", "from": "2024-07-01"})
    assert shape_of(model) == shape_of(grow(part(frame, ~is_late), params=SHALLOW))
    risk = model.predict_proba(part(frame, is_late))[:, 1]
    assert model.evaluation.metrics["auc"] == pytest.approx(roc_auc_score(frame["y"][is_late], risk))


@pytest.mark.parametrize("params", [{"pruning": "none", "max_depth": 4}, {"pruning": "cost_complexity"}])
def test_cross_validation_scores_each_row_with_a_model_that_never_saw_it(params):
    frame, risk = mixed_table(0, 300, 2), np.empty(300)
    folds = assign_folds(frame["y"].astype(float), True, 3, 0)
    for held in (folds == fold for fold in range(3)):
        risk[held] = grow(part(frame, ~held), params=params).predict_proba(part(frame, held))[:, 1]
    metrics = grow(frame, params=params, validation={"folds": 3}).evaluation.metrics
    y = frame["y"]
    aucs = [roc_auc_score(y[folds == fold], risk[folds == fold]) for fold in range(3)]
    pairs = [np.bincount(y[folds == fold]).prod() for fold in range(3)]
    assert metrics["auc"] == pytest.approx(np.average(aucs, weights=pairs))
    assert metrics["brier"] == pytest.approx(np.mean((risk - y) ** 2))


def test_excluded_labels_leave_no_trace():
    frame = mixed_table(0, 300, 3)
    model = train(frame, target="y", exclude_labels=[1])
    assert model.classes == [0, 2]
    assert shape_of(model) == shape_of(train(part(frame, frame["y"] != 1), target="y"))


def test_retraining_keeps_every_setting_that_is_left_out():
    columns = COLUMNS | {"smooth": {"monotone": "increasing", "reason": {"code": "R1"}}}
    settings = {"columns": columns, "positive_class": 1, "policy": {"decline": 0.6}, "ignore": ["count"]}
    earlier = train(mixed_table(0, 300, 2), target="y", params=SHALLOW, **settings)
    fresh = mixed_table(1, 300, 2)
    later = train(fresh, based_on=earlier, params={"min_samples_leaf": 9})
    expected = train(fresh, target="y", params=SHALLOW | {"min_samples_leaf": 9}, **settings)
    assert later.card() == expected.card()
    assert shape_of(later) == shape_of(expected)


@pytest.mark.parametrize("validation", ["none", {"folds": 2}])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_progress_never_goes_back(algorithm, validation):
    calls = []
    options = {
        "algorithm": algorithm,
        "validation": validation,
        "params": {} if algorithm == "scorecard" else SHALLOW,
    }
    train(mixed_table(0, 100, 2), target="y", progress=lambda *call: calls.append(call), **options)
    shares = np.array([share for share, _ in calls])
    assert shares[0] == 0 and shares[-1] <= 1 and np.diff(shares).min() > -1e-12
    assert (calls[0][1], calls[-1][1]) == ("preparing", "assessing")


TINY = {
    "two rows": {"x": [1.0, 2.0], "y": ["a", "b"]},
    "two numbers": {"x": [1.0, 2.0], "y": [0.5, 1.5]},
    "a class for each row": {"x": ["p", "q", None], "y": ["a", "b", "c"]},
    "a class with one row": {"x": list(range(10)), "y": ["a"] * 9 + ["b"]},
    "a constant column": {"x": [7] * 6, "level": ["p"] * 6, "y": ["a", "b"] * 3},
    "a null column": {"x": [None] * 4, "z": [1, 2, 3, 4], "y": ["a", "b"] * 2},
    "only nulls": {"x": [None] * 4, "y": ["a", "b"] * 2},
    "a constant target": {"x": [1, 2, 3, 4], "y": [0.5] * 4},
    "every kind of column": mixed_table(0, 7, 2),
}


@pytest.mark.parametrize("name", TINY)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_tiny_table_gives_a_model_that_works(algorithm, name):
    frame = TINY[name]
    is_number, has_two = isinstance(frame["y"][0], float), len(set(frame["y"])) == 2
    if (is_number and algorithm in ("c4.5", "id3")) or (
        algorithm == "scorecard" and (is_number or not has_two)
    ):
        with pytest.raises(Invalid, match=r"needs (two )?classes"):
            train(frame, target="y", algorithm=algorithm)
        return
    model = Model.from_json(train(frame, target="y", algorithm=algorithm).to_json())
    json.dumps([model.card(), model.explain(model.schema()["example"])], allow_nan=False)
    if model.classes:
        assert model.predict_proba(frame).sum(axis=1) == pytest.approx(1)
    else:
        assert min(frame["y"]) <= model.predict(frame).min() <= model.predict(frame).max() <= max(frame["y"])


@pytest.mark.parametrize(
    ("frame", "code"),
    [({"x": [1], "y": ["a"]}, "one_row"), ({"x": [1, 2, 3], "y": ["a"] * 3}, "one_class")],
)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_table_with_nothing_to_learn_is_refused(algorithm, frame, code):
    with pytest.raises(Invalid) as refusal:
        train(frame, target="y", algorithm=algorithm)
    assert refusal.value.code == code
