"""A parameter is used or refused, never ignored."""

import pytest

from service.engine import train
from service.errors import Invalid
from tests.engine.learn.tables import mixed_table


def refusal_of(n_classes, **options):
    with pytest.raises(Invalid) as refusal:
        train(mixed_table(0, 60, n_classes), target="y", **options)
    return refusal.value


@pytest.mark.parametrize(
    ("algorithm", "n_classes", "params", "cause"),
    [
        ("cart", 2, {"n_estimators": 5}, "not used by `cart`"),
        ("c4.5", 2, {"max_leaf_nodes": 5}, "not used by `c4.5`"),
        ("id3", 2, {"min_samples_leaf": 5}, "not used by `id3`"),
        ("id3", 2, {"missing": "learned"}, "not used by `id3`"),
        ("random_forest", 2, {"pruning": "mdl"}, "not used by `random_forest`"),
        ("gbdt", 2, {"criterion": "gini"}, "not used by `gbdt`"),
        ("cart", 2, {"ccp_alpha": 0.1, "pruning": "mdl"}, "only used with `pruning: cost_complexity`"),
        ("c4.5", 2, {"confidence": 0.1, "pruning": "none"}, "only used with `pruning: error_based`"),
        ("cart", 2, {"missing": "fractional"}, "`learned`, `surrogate`"),
        ("c4.5", 2, {"missing": "surrogate"}, "can only be `fractional`"),
        ("gbdt", 2, {"missing": "surrogate"}, "can only be `learned`"),
        ("id3", 2, {"criterion": "gini"}, "can only be `entropy`"),
        ("cart", 2, {"max_bins": 8, "missing": "surrogate"}, "exact values"),
        ("cart", 2, {"criterion": "squared_error"}, "needs a number"),
        ("cart", 0, {"criterion": "gini"}, "needs classes"),
        ("cart", 0, {"pruning": "error_based"}, "needs classes"),
        ("cart", 0, {"pruning": "pessimistic"}, "needs classes"),
        ("cart", 0, {"pruning": "mdl"}, "needs classes"),
        ("gbdt", 0, {"class_weight": "balanced"}, "needs classes"),
        ("cart", 0, {"costs": {1: 2}}, "needs classes"),
        ("cart", 2, {"costs": [[0, 1]]}, "a row and a column"),
        ("cart", 2, {"costs": [[1, 1], [1, 0]]}, "0 for a right answer"),
        ("cart", 2, {"costs": {1: 0}}, "above 0"),
        ("cart", 2, {"class_weight": {5: 2}}, "not a class"),
        ("gbdt", 9, {"n_estimators": 5000}, "a tree for each"),
    ],
)
def test_the_first_parameter_is_refused_with_its_cause(algorithm, n_classes, params, cause):
    refusal = refusal_of(n_classes, algorithm=algorithm, params=params)
    assert refusal.where["field"] == f"params.{next(iter(params))}"
    assert cause in refusal.detail


@pytest.mark.parametrize("algorithm", ["c4.5", "id3"])
def test_a_classifier_refuses_a_number_to_predict(algorithm):
    assert refusal_of(0, algorithm=algorithm).where == {"field": "algorithm"}


@pytest.mark.parametrize(
    ("algorithm", "params"), [("c4.5", {}), ("id3", {}), ("cart", {"missing": "surrogate"})]
)
def test_monotone_is_refused_where_it_cannot_be_guaranteed(algorithm, params):
    columns = {"smooth": {"monotone": "increasing"}}
    refusal = refusal_of(2, algorithm=algorithm, params=params, columns=columns, positive_class=1)
    assert refusal.where == {"field": "columns.smooth.monotone"}


@pytest.mark.parametrize(
    ("algorithm", "params", "pruning"),
    [("c4.5", {"ccp_alpha": 0.01}, "cost_complexity"), ("cart", {"confidence": 0.1}, "error_based")],
)
def test_a_prunings_own_parameter_selects_it(algorithm, params, pruning):
    model = train(mixed_table(0, 60, 2), target="y", algorithm=algorithm, params=params)
    assert model.training.params.items() >= (params | {"pruning": pruning}).items()


def test_null_lifts_a_limit_and_elsewhere_means_the_default():
    options = {"target": "y", "algorithm": "gbdt", "validation": "none"}
    usual, nulled = (
        train(mixed_table(0, 60, 2), params=params, **options).training.params
        for params in ({}, {"max_depth": None, "learning_rate": None, "subsample": None})
    )
    assert usual["max_depth"] and nulled["max_depth"] is None
    assert nulled | {"max_depth": usual["max_depth"]} == usual
