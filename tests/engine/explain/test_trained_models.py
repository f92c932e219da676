"""Explanations of trees that training made, on tables that trip up other tools."""

import math

import numpy as np
import pytest

from service.engine import Model, train
from service.engine.explain.schemas import ExplainOptions
from service.errors import Invalid
from tests import reference
from tests.engine.explain.test_paths import check_steps, holds

GROWN = {"pruning": "none"}


def fitted(table, params=GROWN, **options):
    return train(table, target="y", params=params, validation="none", **options)


def loans(names, segments, **options):
    """Each segment is its values, its number of loans and how many of them went bad."""
    rows = [
        dict(zip(names, values, strict=True), y="bad" if index < n_bad else "good")
        for *values, n, n_bad in segments
        for index in range(n)
    ]
    return fitted(rows, positive_class="bad", **options)


def reasons_of(answer):
    return [reason["feature"] for reason in answer["explanation"]["reasons"]]


@pytest.fixture(scope="module")
def job_and_debt():
    segments = [("stable", "low", 600, 12), ("stable", "high", 100, 30)]
    segments += [("unstable", "low", 200, 10), ("unstable", "high", 100, 40)]
    return loans(["job", "debt"], segments, policy={"decline": 0.2}, columns={"debt": {"mutable": True}})


def test_a_favourable_step_is_no_reason(job_and_debt):
    answer = job_and_debt.explain({"job": "stable", "debt": "high"})
    assert {step["feature"] for step in answer["explanation"]["paths"][0]["steps"]} == {"job", "debt"}
    assert (answer["decision"], reasons_of(answer)) == ("decline", ["debt"])
    assert reasons_of(job_and_debt.explain({"job": "unstable", "debt": "high"})) == ["debt", "job"]


def test_the_counterfactual_lowers_the_debt(job_and_debt):
    answer = job_and_debt.explain({"job": "stable", "debt": "high"}, explain=["counterfactual"])
    assert answer["explanation"]["counterfactual"] == {
        "changes": [{"feature": "debt", "from": "high", "to": "low"}],
        "prediction": "good",
        "risk": 0.02,
        "decision": "approve",
    }


def test_a_feature_that_was_never_looked_at_is_no_reason():
    segments = [(0, 0, 400, 120), (0, 1, 100, 30), (1, 0, 480, 48), (1, 1, 20, 14)]
    model = loans("ab", segments, params=GROWN | {"min_impurity_decrease": 1e-9}, policy={"decline": 0.25})
    explanation = model.explain({"a": 0, "b": 1}, explain=["reasons", "contributions"])["explanation"]
    assert explanation["contributions"]["features"]["a"] < 0 < explanation["contributions"]["features"]["b"]
    assert [(reason["feature"], reason["contribution"]) for reason in explanation["reasons"]] == [("a", None)]


@pytest.mark.parametrize(
    "values",
    [
        (0.1, 0.2),
        (0, 1e-7),
        (0.001, 0.002, 0.003),
        (300000.0, 300000.01),
        (1, math.nextafter(1, 2)),
        (-1e308, 1e308),
    ],
)
def test_the_printed_rule_is_the_one_that_runs(values):
    model = fitted({"x": np.array(values), "y": list("abc")[: len(values)]})
    rules = {
        model.explain({"x": x})["explanation"]["rule"]: model.explain({"x": x})["prediction"] for x in values
    }
    assert list(rules.values()) == list("abc")[: len(values)]
    for x in (*values, 0.15, 0.15000000000000002, values[0] / 2 + values[1] / 2):
        assert [label for rule, label in rules.items() if holds(rule, {"x": x})] == [
            *model.predict({"x": [x]})
        ]


def test_nulls_that_mark_the_bad_rows_read_is_missing():
    model = fitted({"x": [1, 2, 3, None, None], "y": ["good"] * 3 + ["bad"] * 2})
    answer = model.explain({"x": None})
    assert (answer["prediction"], answer["explanation"]["rule"]) == ("bad", "x is missing")
    assert answer["explanation"]["paths"][0]["steps"][0]["operator"] == "is missing"


def test_a_tree_1499_deep_is_stored_and_explained():
    model = Model.from_json(fitted({"x": np.arange(1500), "y": np.arange(1500) % 2}).to_json())
    answers = [model.explain({"x": x}) for x in (0, 1499)]
    assert [answer["prediction"] for answer in answers] == [0, 1]
    assert max(len(answer["explanation"]["paths"][0]["steps"]) for answer in answers) == 1499


def test_odd_values_are_refused_or_warned_of():
    model = fitted({"income": [3000, 3500, 8000, 9000], "y": [1, 1, 0, 0]})
    for value in (math.inf, True, "abc"):
        with pytest.raises(Invalid, match="income"):
            model.explain({"income": value})
    with pytest.raises(Invalid, match=r"income.*incme"):
        model.explain({"incme": 1})
    for value, code in [(None, "unexpected_missing"), (850_000, "out_of_range")]:
        assert model.explain({"income": value})["warnings"][0]["code"] == code


def test_a_level_is_the_same_in_any_spelling_and_names_come_back_as_written():
    for name in ("月收入(元)", "a b", "<b>x</b>", "it's"):
        model = fitted({name: [1, 2], "y": ["bad", "good"]}, columns={name: {"type": "categorical"}})
        first, *others = (model.explain({name: value}) for value in (1, 1.0, "1"))
        assert (others, first["explanation"]["rule"]) == ([first, first], f'`{name}` in ["1"]')


@pytest.mark.parametrize("algorithm", ["c4.5", "id3"])
def test_a_level_that_did_not_reach_a_node_gets_its_parents_answer(algorithm):
    segments = [("p", "u", 20, 20), ("p", "v", 10, 0), *(("q", b, 40, 0) for b in "uvw")]
    answer = loans("ab", segments, algorithm=algorithm).explain({"a": "p", "b": "w"})
    step = answer["explanation"]["paths"][0]["steps"][-1]
    assert (step["feature"], step["via"], "note" in step, answer["warnings"]) == ("b", "unseen", True, [])
    assert answer["risk"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("algorithm", "params"),
    [("cart", {}), ("cart", {"missing": "surrogate"}), ("c4.5", {}), ("id3", {})],
)
def test_every_step_on_real_loans_is_true(algorithm, params):
    frame, options = reference.dataset("credit_data")
    model = train(
        frame, **options, algorithm=algorithm, params=params, positive_class="bad", validation="none"
    )
    records = frame.to_dicts()[::9]
    answers = Model.from_json(model.to_json()).answer(records, ExplainOptions())
    assert [answer["risk"] for answer in answers] == model.predict_proba(frame)[::9, 0].tolist()
    for record, answer in zip(records, answers, strict=True):
        assert holds(answer["explanation"]["rule"], record)
        for path in answer["explanation"]["paths"]:
            check_steps(path, record, model.predictor.trees[0])


@pytest.mark.parametrize("algorithm", ["random_forest", "gbdt"])
def test_a_trained_ensembles_contributions_add_up_to_its_risk(algorithm):
    frame, options = reference.dataset("credit_data")
    model = train(frame, **options, algorithm=algorithm, params={"n_estimators": 10}, positive_class="bad")
    asked = ExplainOptions(explain=["rule", "contributions"])
    answers = Model.from_json(model.to_json()).answer(frame.to_dicts()[::40], asked)
    assert [answer["risk"] for answer in answers] == model.predict_proba(frame)[::40, 0].tolist()
    for answer in answers:
        found, risk = answer["explanation"]["contributions"], answer["risk"]
        expected = math.log(risk / (1 - risk)) if algorithm == "gbdt" else risk
        assert found["base"] + sum(found["features"].values()) == pytest.approx(expected, abs=1e-12)
        assert answer["explanation"]["approximate"]
