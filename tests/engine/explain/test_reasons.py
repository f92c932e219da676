from collections import Counter

import numpy as np
import pytest

from service.engine.tree.nodes import FRACTIONAL
from tests.engine.random_models import model_of, random_ensemble, random_model, random_records
from tests.engine.random_trees import COLUMNS, SHAPES, average_risk, chain, numeric

POLICY = {"review": 0.4, "decline": 0.55}
EVERYTHING = ["paths", "reasons", "contributions"]


@pytest.mark.parametrize("shape", SHAPES)
def test_reasons_are_the_material_features_on_the_paths_that_raised_the_risk(shape):
    fallbacks = set()
    for seed in range(12):
        model = random_model(seed, shape, policy=POLICY, depth=2)
        for row, record in random_records(seed, 30):
            answer = model.explain(record, explain=EVERYTHING, max_reasons=9)
            explanation = answer["explanation"]
            values, rises = explanation["contributions"]["features"], rises_of(model, explanation["paths"])
            raised = sorted((name for name in rises if values[name] > 1e-12), key=lambda name: -values[name])
            least = min(0.005, answer["risk"] / 20)
            expected = [(name, values[name]) for name in raised if not is_at_best(model, row, name, least)]
            floor = max(least, expected[0][1] / 20 if expected else 0)
            if answer["decision"] == "review" and answer["risk"] < 0.4:
                expected.insert(0, ("UNFAMILIAR_INPUT", None))
            expected = expected[:1] + [reason for reason in expected[1:] if reason[1] >= floor]
            expected = expected or [(name, values[name]) for name in raised[:1]]
            if answer["decision"] != "approve" and not expected:
                name, rise = rises.most_common(1)[0]
                expected = [(name if rise > 1e-12 else "BASELINE_RISK", None)]
            assert [(reason["code"], reason["contribution"]) for reason in explanation["reasons"]] == expected
            assert (
                model.explain(record, max_reasons=1)["explanation"]["reasons"] == explanation["reasons"][:1]
            )
            fallbacks |= {code for code, contribution in expected if contribution is None}
    assert fallbacks >= {"UNFAMILIAR_INPUT", "BASELINE_RISK"}


def is_at_best(model, row, name, least):
    """No ordinary value is safer on average, nor much safer for this record."""
    feature, tree = [column.name for column in COLUMNS].index(name), model.predictor.trees[0]
    column, value = COLUMNS[feature], row[feature]
    if np.isnan(value) or value in column.special or (column.levels and value < 0):
        return False
    others = [
        other for other in column.percentiles or range(len(column.levels)) if other not in column.special
    ]
    rows = np.tile(row, (len(others) + 1, 1))
    rows[1:, feature] = others
    own, *risks = model.predictor.outputs(rows)[:, 0]
    safest = min(average_risk(tree, feature, other) for other in others)
    return min(risks) >= own - least and safest >= average_risk(tree, feature, value) - 1e-12


def rises_of(model, paths):
    rises = Counter()
    for path in paths:
        before = model.predictor.trees[0].output[0, 0]
        for step in path["steps"]:
            rises[step["feature"]] += path["weight"] * (step["estimate"] - before)
            before = step["estimate"]
    return rises


def test_an_ensembles_adverse_decisions_have_reasons():
    model = random_ensemble("boosted", policy=POLICY)
    for _, record in random_records(0, 100):
        answer = model.explain(record, explain=["reasons", "contributions"])
        reasons, values = answer["explanation"]["reasons"], answer["explanation"]["contributions"]["features"]
        assert reasons or answer["decision"] == "approve"
        assert all(
            r["contribution"] == values[r["feature"]] > 0 for r in reasons if r["contribution"] is not None
        )


def test_features_that_give_the_same_code_make_one_reason():
    shared = {"low": {"code": "R1"}, "high": {"code": "R1"}}
    apart = random_model(2, "binary", [numeric(column.name) for column in COLUMNS], leaf_rate=0)
    model, merged = apart.revised(columns={column.name: {"reason": shared} for column in COLUMNS}), 0
    for _, record in random_records(0, 50, apart.columns):
        each = apart.explain(record, max_reasons=9)["explanation"]["reasons"]
        each = [reason for reason in each if reason["direction"] and reason["contribution"]]
        found = [r for r in model.explain(record)["explanation"]["reasons"] if r["code"] == "R1"]
        if each:
            # It also gathers the parts that are too small to be listed alone.
            (reason,), total = found, sum(reason["contribution"] for reason in each)
            assert reason["feature"] == each[0]["feature"]
            assert total - 1e-12 <= reason["contribution"] < total + 0.02
        merged += len(each) > 1
    assert merged


def low_scores_are_risky(missing=0, **fields):
    tree = chain(1, missing=missing)
    cases = np.array([(-9999, 0), (5, 0), (np.inf, 1)], tree.cases.dtype)
    tree.tests["n_keys"], tree.output[1:] = 1, [[0.9, 0.1], [0.1, 0.9]]
    tree = type(tree)(tree.nodes, tree.tests, cases, tree.counts, tree.totals, tree.output)
    return model_of([tree], [numeric("score", special=[-9999], **fields)], {"decline": 0.2})


OWN = {"label": "征信分", "reason": {"code": "R07", "text": {"en": "Score is too low", "zh": "征信分过低"}}}


@pytest.mark.parametrize(
    ("fields", "value", "language", "text"),
    [
        ({}, 1, "en", "score raised the risk"),
        ({"label": "{征信分}"}, 1, "zh", "{征信分}使风险升高"),
        (OWN, 1, "en", "Score is too low"),
        (OWN, 1, "zh", "征信分过低"),
        ({"reason": {"text": "Too low"}}, 1, "zh", "Too low"),
        ({"reason": {"text": {"zh": "过低"}}}, 1, "en", "过低"),
        (OWN, None, "en", "征信分: no record"),
        (OWN, None, "zh", "征信分：无记录"),
        (OWN, -9999, "zh", "征信分：无有效数值"),
    ],
)
def test_texts(fields, value, language, text):
    answer = low_scores_are_risky(**fields).explain({"score": value}, language=language)
    (reason,) = answer["explanation"]["reasons"]
    assert (reason["text"], reason["code"]) == (text, "R07" if fields is OWN and value == 1 else "score")


def test_rounding_makes_no_reason():
    """A null that is spread over both branches tells the model nothing."""
    model = low_scores_are_risky(missing=FRACTIONAL)
    tree = model.predictor.trees[0]
    tree.output[0] = tree.nodes["weight"][1:] @ tree.output[1:] / tree.nodes["weight"][0]
    reasons = model.explain({"score": None})["explanation"]["reasons"]
    assert [reason["code"] for reason in reasons] == ["BASELINE_RISK"]


def test_a_batch_has_the_reasons_of_its_records():
    model, pairs = random_ensemble("forest", policy=POLICY), random_records(0, 6000)
    found = model.explainer.examine(np.array([row for row, _ in pairs], order="F"), max_reasons=3)
    for codes, (_, record) in zip(
        model.explainer.reasons.codes[found.reasons][::97], pairs[::97], strict=True
    ):
        alone = [reason["code"] for reason in model.explain(record, max_reasons=3)["explanation"]["reasons"]]
        assert codes.tolist() == [*alone, None, None, None][:3]
