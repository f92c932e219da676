from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from service.engine.explain.schemas import ExplainOptions
from service.engine.tree.predictor import Predictor
from service.errors import Invalid, TooLarge
from tests.engine.explain.policies import random_rules
from tests.engine.random_models import (
    model_of,
    random_ensemble,
    random_model,
    random_records,
    random_scorecard,
)
from tests.engine.random_trees import SHAPES, average_risk, categorical, chain, numeric, random_tree

COLUMNS = (
    numeric("income", mutable="up"),
    categorical("job", ["a", "b", "c", "d"], mutable=True),
    numeric("score", special=[-9999, 5], mutable=True, range=(1, 9)),
    numeric("age"),
)
CHOICES = (range(11), range(4), [1, 2, 3, 4, 6, 7, 8, 9], [])


def counterfactual_of(model, record):
    return model.explain(record, explain=["counterfactual"])["explanation"]["counterfactual"]


def least_cost(model, row):
    """Try every record that a person could have."""
    rows = np.array(list(product(*([value, *choices] for value, choices in zip(row, CHOICES, strict=True)))))
    rows[:, np.isnan(row)] = np.nan
    found = model.explainer.examine(rows)
    reached = found.decisions == 0 if model.options.policy else found.labels != found.labels[0]
    if not reached[0]:  # No advice aims at an `approve` rule.
        reached &= model.explainer.examine(rows, rules=False).decisions == 0
    if model.options.policy or found.labels[0] == model.target.positive_index:
        reached &= is_advisable(model, row, rows)
    reached &= ~(rows[:, 0] < row[0])
    return min((cost(row, changed) for changed in np.unique(rows[reached], axis=0)), default=None)


def is_advisable(model, row, rows):
    """No job that is riskier on average, and no move of the score towards its riskier end."""
    if card := model.predictor.scorecard:
        jobs = -card.tables[1].points[card.tables[1].level_bins(4)]
    else:
        jobs = np.array([average_risk(model.predictor.trees[0], 1, level) for level in range(4)])
    fine = (
        np.ones(len(rows), bool)
        if not row[1] >= 0
        else jobs[rows[:, 1].astype(int)] <= jobs[int(row[1])] + 1e-12
    )
    way = {"low": 1, "high": -1, None: 0}[model.card()["inputs"][2]["direction"]]
    return fine if row[2] in COLUMNS[2].special else fine & ~(way * (rows[:, 2] - row[2]) < 0)


def cost(row, changed):
    moves = [
        1 if column.levels or before in column.special else abs(after - before) / 10
        for column, before, after in zip(COLUMNS, row, changed, strict=True)
        if before != after and not np.isnan(before)
    ]
    return len(moves), round(sum(moves), 9)


@pytest.mark.parametrize("n_rules", [0, 4])
@pytest.mark.parametrize("shape", [*SHAPES, "scorecard"])
def test_every_counterfactual_is_confirmed_and_least(shape, n_rules):
    sizes = set()
    for seed in range(9):
        policy = [{"decline": 0.35}, {"review": 0.45, "unfamiliar": "score"}, None][seed % 3]
        if n_rules:
            policy = (policy or {"review": 0.6}) | {"rules": random_rules(seed, COLUMNS, n_rules)[0]}
        if shape == "scorecard":
            policy = policy and policy | {"review": 1 / (1 + 50 * 2 ** (seed / 2)), "decline": None}
            model = random_scorecard(seed, COLUMNS, policy)
            costs = Predictor(model.predictor.trees, "logit", [600], [[0, 50], [1, 0]], model.predictor.scale)
            model = replace(model, predictor=costs)
        else:
            model = random_model(seed, shape, COLUMNS, policy)
        for row, record in random_records(seed, 8 + 2 * n_rules, COLUMNS):
            found, least = counterfactual_of(model, record), least_cost(model, row)
            assert (found is None) == (least is None)
            if found:
                assert all(change["from"] == record[change["feature"]] for change in found["changes"])
                changed = record | {change["feature"]: change["to"] for change in found["changes"]}
                answer = model.explain(changed)
                assert (answer["risk"], answer.get("decision")) == (found["risk"], found["decision"])
                assert found["decision"] == ("approve" if policy else None)
                changed["job"] = {None: np.nan, "new": -1, "a": 0, "b": 1, "c": 2, "d": 3}[changed["job"]]
                assert cost(row, np.array(list(changed.values()), float)) == least
                sizes.add(len(found["changes"]))
    assert sizes >= {0, 1, 2}


def test_a_change_passes_every_rule_and_aims_at_no_approve_rule():
    def advice(x, *rules, **others):
        rules = [{"id": when, "when": when, "then": then, "reason": {"code": "K"}} for when, then in rules]
        model = one_cut(numeric("x", mutable=True), 4, "high").revised({"rules": rules})
        found = counterfactual_of(model, {"x": x} | others)
        return found and [change["to"] for change in found["changes"]]

    assert advice(1, ("x < 7", "decline"), ("x == 7", "review"), ("x == 8", "watch")) == [8]
    assert advice(1, ("x == 2", "approve")) == [5]
    assert advice(2, ("x == 2", "approve")) == []
    assert advice(1, ("age < 18 and x < 9", "decline"), age=17) == [9]
    assert advice(1, ("age < 18 and x < 9", "decline"), age=None) == [9]
    assert advice(1, ("age < 18", "decline"), age=17) is None


def one_cut(column, threshold, good_side):
    tree = chain(1)
    tree.cases["value"][0] = threshold
    tree.output[1:] = [[0.1, 0.9], [0.9, 0.1]][:: 1 if good_side == "low" else -1]
    return model_of([tree], [column], {"decline": 0.5})


@pytest.mark.parametrize(
    ("fields", "threshold", "good_side", "value", "expected"),
    [
        ({}, 4.5, "high", 1.5, 5),
        ({}, 4, "high", 1, 5),
        ({}, 4.5, "low", 9, 4),
        ({"decimals": 2}, 0.7, "high", 0.1, 0.71),
        ({"decimals": 2}, 0.29, "low", 1, 0.29),
        ({"decimals": None}, 0.7, "high", 0.1, 0.70001),
        ({"range": (0, 4)}, 4.5, "high", 1, None),
        ({}, 4.5, "high", 5000, None),
        ({"mutable": "down"}, 4.5, "high", 5000, 10),
        ({"mutable": "down"}, 4.5, "high", 1, None),
        ({"type": "date"}, 4.5, "high", "1970-01-01", "1970-01-06"),
    ],
)
def test_a_change_is_written_at_the_columns_precision(fields, threshold, good_side, value, expected):
    found = counterfactual_of(
        one_cut(numeric("x", **{"mutable": True} | fields), threshold, good_side), {"x": value}
    )
    assert (found and found["changes"]) == (expected and [{"feature": "x", "from": value, "to": expected}])


def test_an_ordered_category_moves_to_the_nearest_level():
    levels, tree = list("ABCD"), random_tree(0, "binary", [categorical("grade", ["A", "B"])], depth=1)
    cases = np.array([(0, 0), (1, 0), (2, 0), (3, 1)], tree.cases.dtype)
    tree.tests["n_keys"], tree.output[1:] = 4, [[0.1, 0.9], [0.9, 0.1]]
    tree = type(tree)(tree.nodes, tree.tests, cases, tree.counts, tree.totals, tree.output)
    for order, expected in [(levels, "C"), (None, "B")]:
        column = categorical("grade", levels, mutable=True, order=order, counts=[5, 50, 5, 5, 0, 0])
        found = counterfactual_of(model_of([tree], [column], {"decline": 0.5}), {"grade": "D"})
        assert found["changes"][0]["to"] == expected


@pytest.mark.parametrize(
    "model", [random_model(0), random_model(0, columns=COLUMNS, n_classes=0), random_ensemble("forest")]
)
def test_a_model_that_cannot_give_one_says_why(model):
    with pytest.raises(Invalid, match="A counterfactual needs"):
        counterfactual_of(model, dict.fromkeys(column.name for column in model.columns))


def test_the_search_counts_against_the_limit_on_steps():
    model = model_of([chain(1500)], [numeric("x", mutable="down")], {"decline": 0.1})
    with pytest.raises(TooLarge):
        model.answer([{"x": 1400}], ExplainOptions(explain=["counterfactual"]), max_steps=10)
