import math

import numpy as np
import pytest

from service.engine.explain.policy import decision_of
from service.engine.options import Policy
from tests.engine.random_models import model_of, random_model, random_records
from tests.engine.random_trees import COLUMNS, chain, numeric

POLICY = {"review": 0.15, "decline": 0.3, "grades": {"C": 0.15, "A": 0.01, "B": 0.05}}


def with_risk(risk, policy=POLICY, **fields):
    """Every record has this risk. Only x is tested."""
    tree = chain(1)
    tree.output[:] = [risk, 1 - risk]
    return model_of([tree], [numeric("x", **fields), numeric("unused", missing_rate=0)], policy)


@pytest.mark.parametrize(
    ("risk", "decision", "grade"),
    [
        (0, "approve", None),
        (0.05, "approve", "B"),
        (math.nextafter(0.15, 0), "approve", "B"),
        (0.15, "review", "C"),
        (math.nextafter(0.3, 0), "review", "C"),
        (0.3, "decline", "C"),
    ],
)
def test_a_risk_on_a_bound_reaches_it(risk, decision, grade):
    answer = with_risk(risk).explain({"x": 1, "unused": 1})
    assert (answer["decision"], answer["grade"]) == (decision, grade)
    assert decision_of(Policy(**POLICY), risk) == decision


@pytest.mark.parametrize(
    ("policy", "decisions"),
    [
        ({"review": 0.5}, ["approve", "review"]),
        ({"decline": 0.5}, ["approve", "decline"]),
        (None, [None] * 2),
    ],
)
def test_a_policy_may_have_one_bound_or_be_absent(policy, decisions):
    answers = [with_risk(risk, policy).explain({"x": 1, "unused": 1}) for risk in (0.1, 1)]
    assert [answer.get("decision") for answer in answers] == decisions


@pytest.mark.parametrize(
    ("fields", "x", "unused", "codes"),
    [
        ({"missing_rate": 0.004}, None, 1, ["unexpected_missing"]),
        ({"missing_rate": 0.005}, None, 1, []),
        ({}, 20, None, []),
        ({}, -10, 1e9, []),
        ({}, 20.5, 1, ["out_of_range"]),
        ({}, -11, 1, ["out_of_range"]),
        ({"range": (0, 5)}, 6, 1, ["out_of_range"]),
        ({"range": (0, 500)}, 500, 1, []),
        ({}, None, None, ["all_missing"]),
        ({"missing_rate": 0}, None, None, ["unexpected_missing", "all_missing"]),
    ],
)
def test_a_warning_turns_an_approval_into_a_review(fields, x, unused, codes):
    record = {"x": x, "unused": unused}
    answer = with_risk(0.1, **fields).explain(record)
    assert [warning["code"] for warning in answer["warnings"]] == codes
    assert answer["decision"] == ("review" if codes else "approve")
    assert [reason["code"] for reason in answer["explanation"]["reasons"]] == ["UNFAMILIAR_INPUT"] * bool(
        codes
    )
    assert with_risk(0.1, **fields).explain(record, explain=False)["decision"] == answer["decision"]
    assert with_risk(0.1, POLICY | {"unfamiliar": "score"}, **fields).explain(record)["decision"] == "approve"
    assert with_risk(0.9, **fields).explain(record)["decision"] == "decline"


def test_warnings_are_about_the_values_that_the_path_met():
    """A surrogate does not excuse the null that it stands in for, and a special code is no outlier."""
    columns = [column.model_copy(update={"missing_rate": 0}) for column in COLUMNS]
    for seed in range(10):
        model = random_model(seed, "surrogate", columns)
        for row, record in random_records(seed, 30):
            answer = model.explain(record)
            steps, warned = (
                answer["explanation"]["paths"][0]["steps"],
                {w["feature"] for w in answer["warnings"]},
            )
            odd = {
                column.name
                for column, value in zip(columns, row, strict=True)
                if np.isnan(value) or value == -1
            }
            assert odd & {step.get("instead_of", step["feature"]) for step in steps} <= warned <= odd
