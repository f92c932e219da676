"""Columns as risk teams have them: codes, ids, dates, many levels, rare outcomes."""

from datetime import date, timedelta
from itertools import combinations
from typing import get_args

import numpy as np
import pytest

from service.engine import train
from service.engine.options import Algorithm
from tests.engine.learn.tables import grow, mixed_table, rows_by_node, split_of, tree_of

ALGORITHMS = get_args(Algorithm)


def at_rates(rates, n_rows):
    """Each row's segment, and outcomes that have exactly the segments' rates."""
    y = np.concatenate([np.arange(n_rows) < round(rate * n_rows) for rate in rates])
    return np.repeat(np.arange(len(rates)), n_rows), y


def warnings_of(model):
    return {(notice.code, notice.feature) for notice in model.training.warnings}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_special_codes_and_real_values_have_risks_of_their_own(algorithm):
    segment, y = at_rates([0.8, 0.05, 0.2], 1000)
    frame = {"x": np.choose(segment, [-9999, -1, 300 + 100 * (np.arange(3000) % 5)]), "y": y}
    model = train(frame, target="y", algorithm=algorithm, columns={"x": {"special": [-9999, -1]}})
    risks = model.predict_proba({"x": [-9999, -1, 300, -10_000, -5000, 0]})[:, 1]
    assert risks[:3] == pytest.approx([0.8, 0.05, 0.2], abs=0.05)
    assert (risks[3:] == risks[2]).all()


@pytest.mark.parametrize(
    "tilt", [{"class_weight": "balanced"}, {"class_weight": {True: 15}}, {"costs": {True: 15}}]
)
@pytest.mark.parametrize(
    ("algorithm", "params"),
    [
        ("cart", {"shrinkage": 0}),
        ("c4.5", {}),
        ("id3", {}),
        ("random_forest", {"n_estimators": 30}),
        ("gbdt", {"n_estimators": 30, "learning_rate": 0.5, "early_stopping": False}),
    ],
)
def test_class_weights_change_the_prediction_and_leave_risk_a_real_rate(algorithm, params, tilt):
    segment, y = at_rates([0.02, 0.1], 2000)
    options = {"algorithm": algorithm, "params": params | tilt, "validation": "none"}
    model = train({"x": segment, "y": y}, target="y", **options)
    assert model.predict_proba({"x": [0, 1]})[:, 1] == pytest.approx([0.02, 0.1], abs=0.003)
    assert model.predict({"x": [0, 1]}).tolist() == [False, True]


def test_the_three_forms_of_costs_agree():
    frame = mixed_table(0, 300, 2)
    forms = [{1: 6}, {1: {0: 6}}, [[0, 1], [6, 0]]]
    models = [grow(frame, params={"costs": costs, "max_depth": 3}) for costs in forms]
    risk = models[0].predict_proba(frame)[:, 1]
    for model in models:
        assert (model.predict_proba(frame)[:, 1] == risk).all()
        assert (model.predict(frame) == (risk > 1 / 7)).all()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_weight_shapes_the_probabilities(algorithm):
    segment, y = at_rates([0.5, 0.9], 1000)
    params = (
        {"n_estimators": 20, "learning_rate": 0.5, "early_stopping": False} if algorithm == "gbdt" else {}
    )
    model = grow({"x": segment, "y": y, "w": np.where(y, 1, 4)}, algorithm, params, weight="w")
    assert model.predict_proba({"x": [0, 1]})[:, 1] == pytest.approx([0.2, 9 / 13], abs=0.01)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_row_ids_and_undeclared_dates_are_left_out(algorithm):
    rows = np.arange(200)
    opened = [str(date(2024, 1, 1) + timedelta(int(row) // 2)) for row in rows]
    model = grow({"application_id": rows, "opened": opened, "x": rows % 7, "y": rows > 120}, algorithm)
    assert [column.name for column in model.columns] == ["x"]
    assert warnings_of(model) >= {("id_ignored", "application_id"), ("date_ignored", "opened")}


@pytest.mark.parametrize("algorithm", ["cart", "c4.5"])
def test_a_declared_date_is_cut_at_a_date(algorithm):
    days = [date(2024, 1, 1) + timedelta(day) for day in range(100)]
    frame = {"opened": [str(day) for day in days], "y": [day >= date(2024, 3, 1) for day in days]}
    model = grow(frame, algorithm, columns={"opened": {"type": "date"}})
    for day, operator in [("2024-02-29", "<="), ("2024-03-01", ">")]:
        (step,) = model.explain({"opened": day})["explanation"]["paths"][0]["steps"]
        assert (step["operator"], step["threshold"]) == (operator, "2024-02-29")


@pytest.mark.parametrize("n_bins", [2, 10])
@pytest.mark.parametrize("algorithm", ["cart", "random_forest", "gbdt"])
def test_max_bins_allows_only_cuts_between_bins_of_equal_frequency(algorithm, n_bins):
    x = np.random.default_rng(0).lognormal(size=1000)
    few = {} if algorithm == "cart" else {"n_estimators": 5}
    model = grow({"x": x, "y": np.log(x)}, algorithm, {"max_bins": n_bins} | few)
    cuts = np.concatenate([tree.cases["value"] for tree in model.predictor.trees])
    assert {(x <= cut).sum() for cut in cuts} == set(range(1000 // n_bins, 1001, 1000 // n_bins))


def gini_after(left, y):
    return sum(len(side) - (np.bincount(side) ** 2).sum() / len(side) for side in (y[left], y[~left]))


@pytest.mark.parametrize(("n_levels", "shortfall"), [(8, 1e-9), (13, 0.05)])
def test_a_subset_for_many_classes_is_the_best_or_near_it(n_levels, shortfall):
    rng = np.random.default_rng(0)
    level = rng.integers(0, n_levels, 400)
    y = (rng.random((400, 1)) > rng.dirichlet([1] * 4, n_levels).cumsum(axis=1)[level]).sum(axis=1)
    frame = {"x": [f"L{own}" for own in level], "y": y}
    subsets = (own for size in range(1, n_levels // 2 + 1) for own in combinations(range(n_levels), size))
    least = min(gini_after(np.isin(level, subset), y) for subset in subsets)
    found = gini_after(rows_by_node(grow(frame, params={"max_depth": 1}), frame)[1], y)
    assert found - least <= shortfall * (400 - (np.bincount(y) ** 2).sum() / 400 - least)


def test_thousands_of_levels_are_sorted_into_their_classes():
    level = np.arange(12_000) % 3000
    frame = {"x": [f"L{own}" for own in level], "y": np.random.default_rng(0).integers(0, 5, 3000)[level]}
    model = grow(frame)
    assert tree_of(model).n_leaves == 5
    assert (model.predict(frame) == frame["y"]).all()


@pytest.mark.parametrize("seed", range(4))
def test_a_weak_real_feature_beats_500_random_levels(seed):
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=3000), [f"L{own}" for own in rng.integers(0, 500, 3000)]
    model = train({"noise": noise, "x": x, "y": rng.random(3000) < 0.2 + 0.1 * (x > 0)}, target="y")
    assert split_of(model, 0)[0] == "x"


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_column_that_gives_the_outcome_away_is_named(algorithm):
    frame = mixed_table(0, 400, 2)
    params = {"n_estimators": 10} if algorithm in ("random_forest", "gbdt") else {}
    leaking = frame | {
        "recovered": np.where(frame["y"], frame["smooth"], np.nan if algorithm != "c4.5" else 99)
    }
    for table, expected in [(frame, set()), (leaking, {"recovered"})]:
        model = train(table, target="y", algorithm=algorithm, params=params, validation="none")
        assert {feature for code, feature in warnings_of(model) if code == "leakage"} == expected
        assert ("single_leaf", None) not in warnings_of(model)


def test_monotone_leaves_alone_the_rates_that_already_obey_it():
    # Risk falls with tenure both with a record and without, though a long tenure with one is riskier
    # than a short tenure without.
    rates = [0.5, 0.9, 0.05, 0.6]
    segment, y = at_rates(rates, 200)
    kept = (segment % 2 == 0) | (np.arange(800) % 10 == 0)
    frame = {"tenure": segment[kept] // 2, "record": segment[kept] % 2, "y": y[kept]}
    model = grow(frame, columns={"tenure": {"monotone": "decreasing"}}, positive_class=True)
    assert split_of(model, 0)[0] == "tenure"
    risks = model.predict_proba({"tenure": [0, 0, 1, 1], "record": [0, 1, 0, 1]})[:, 1]
    assert risks == pytest.approx(rates)


def test_boosting_with_class_weights_averages_the_real_rate():
    rng = np.random.default_rng(0)
    segment, y = at_rates([0.02, 0.1], 2000)
    frame = {"x": segment, "a": rng.normal(size=4000), "b": rng.normal(size=4000), "y": y}
    model = grow(frame, "gbdt", {"class_weight": "balanced", "early_stopping": False, "n_estimators": 30})
    assert model.predict_proba(frame)[:, 1].mean() == pytest.approx(0.06, abs=0.002)
