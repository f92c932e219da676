"""A lender's text is given only where it is true, and advice never goes the riskier way."""

from typing import get_args

import numpy as np
import pandas as pd
import polars as pl
import pytest

from service.engine import Model, train
from service.engine.explain.profiles import build_profiles
from service.engine.explain.schemas import ExplainOptions
from service.engine.options import Algorithm
from service.engine.report.edits import Edit, edited
from service.engine.report.export import export
from service.errors import Invalid
from tests import reference
from tests.engine.random_models import random_model
from tests.engine.random_trees import COLUMNS, average_risk
from tests.segments import BASE, RISK, codes_of, fitted, segments

U_SHAPE = {1000: (120, 200), 5000: (10, 200), 90000: (100, 200)}
TOO_LOW = {"code": "R1", "text": "Income is too low"}


def reasons_of(model, **record):
    reasons = model.explain(record)["explanation"]["reasons"]
    return [(reason["code"], reason["text"], reason["direction"]) for reason in reasons]


def advice(model, x):
    found = model.explain({"x": x}, explain=["counterfactual"])["explanation"]["counterfactual"]
    return found and found["changes"][0]["to"]


def test_nobody_has_too_many_of_what_they_have_none_of():
    x = {"monotone": "increasing", "reason": {"code": "R1", "text": "Too many derogatory reports"}}
    model = fitted({None: (8, 400), 0: (70, 200), 3: (90, 200)}, x, params={"pruning": "none"})
    assert reasons_of(model, x=0) == [("x", "x raised the risk", None)]
    assert reasons_of(model, x=3) == [("R1", "Too many derogatory reports", "high")]


def test_an_input_at_its_best_gives_way_to_any_other():
    table = segments({None: (8, 400), 0: (70, 200), 3: (90, 200)})
    worse = table.with_columns(y=pl.when(pl.int_range(800) % 10 == 9).then(pl.lit("bad")).otherwise("y"))
    frame = pl.concat([table.with_columns(z=0), worse.with_columns(z=1)])
    model = train(frame, **RISK, params={"pruning": "none"})
    contributions = model.explain({"x": 0, "z": 1}, explain=["contributions"])["explanation"]["contributions"]
    assert contributions["features"]["x"] > contributions["features"]["z"] > 0
    assert reasons_of(model, x=0, z=1) == [("z", "z raised the risk", "high")]


def test_each_end_has_its_own_words():
    model = fitted(U_SHAPE, {"reason": TOO_LOW})
    assert model.card()["inputs"][0]["direction"] == "low"
    assert reasons_of(model, x=1000) == [("R1", "Income is too low", "low")]
    assert reasons_of(model, x=90000) == [("x", "x raised the risk", "high")]
    both = model.revised(columns={"x": {"reason": TOO_LOW | {"high": {"code": "R2", "text": "Unproven"}}}})
    assert reasons_of(Model.from_json(both.to_json()), x=90000) == [("R2", "Unproven", "high")]


@pytest.mark.parametrize(("mutable", "moves_down"), [(True, False), ("up", False), ("down", True)])
def test_advice_keeps_its_direction(mutable, moves_down):
    model = fitted(U_SHAPE, {"mutable": mutable})
    assert (advice(model, 90000) is not None, advice(model, 1000) is None) == (moves_down, moves_down)


def test_a_text_keeps_its_meaning_when_the_trees_change():
    first = fitted(U_SHAPE, {"reason": {"code": "R1", "text": "Income"}, "mutable": True})
    frame = segments(U_SHAPE | {90000: (190, 200)})
    assert train(frame, **RISK).card()["inputs"][0]["direction"] == "high"
    second = train(frame, based_on=train(frame, based_on=first))
    assert [reasons_of(second, x=x)[0][0] for x in (1000, 90000)] == ["R1", "x"]
    assert (advice(second, 1000), advice(second, 90000)) == (None, None)
    without_the_poor = edited(first, [Edit(node=0, threshold=2000)], segments(U_SHAPE))
    assert without_the_poor.options.columns["x"].direction == "low"


@pytest.mark.parametrize("text", ["Price is too high", "High price", {"zh": "价格高"}])
def test_a_text_that_says_the_opposite_of_the_trees_is_withheld(text):
    model = fitted({10: (140, 200), 90: (15, 300)}, {"reason": {"text": text}})
    heir = train(segments({10: (140, 200), 90: (15, 300)}), based_on=model)
    for each in (model, heir):
        assert reasons_of(each, x=10) == [("x", "x raised the risk", "low")]
        assert "reason_contradicted" in codes_of(each.card()["warnings"])
    assert (
        reasons_of(model.revised(columns={"x": {"reason": {"low": {"text": "Cheap"}}}}), x=10)[0][1]
        == "Cheap"
    )


def test_nor_does_advice_go_against_the_lenders_words():
    model = fitted(U_SHAPE | {90000: (190, 200)}, {"reason": TOO_LOW, "mutable": True})
    assert (advice(model, 1000), advice(model, 90000)) == (None, None)


def test_a_new_text_is_held_to_the_inherited_direction_and_keeps_the_rest():
    first = fitted(x={"reason": {"code": "R1", "text": "Balance is too high"}})
    for change in (
        lambda x: first.revised(columns={"x": x}),
        lambda x: train(segments(BASE), based_on=first, columns={"x": x}),
    ):
        assert reasons_of(change({"reason": {"text": "Balance is too low"}}), x=90)[0][0] == "x"
        assert reasons_of(change({"reason": {"low": {"code": "R2"}}}), x=90)[0][0] == "R1"


def test_with_more_classes_only_a_stated_side_is_said():
    frame = {"x": np.repeat([1, 2, 3], 50), "y": np.repeat(list("abc"), 50)}
    model = train(frame, target="y", columns={"x": {"reason": {"code": "P", "low": {"code": "L"}}}})
    assert [reasons_of(model, x=x)[0][::2] for x in (1, 3)] == [("L", "low"), ("x", "high")]


@pytest.mark.parametrize("x", [{"mutable": "up"}, {"direction": "low"}, {"reason": {"low": {"code": "L"}}}])
def test_a_category_needs_an_order_to_have_a_direction(x):
    with pytest.raises(Invalid, match="has no `order`"):
        fitted(x=x | {"type": "categorical"})


@pytest.mark.parametrize("shape", ["binary", "surrogate"])
def test_a_profile_is_the_average_risk_of_each_value(shape):
    numeric = [column for column in COLUMNS if not column.levels]
    for seed in range(20):
        model = random_model(seed, shape, numeric)
        profiles = build_profiles(model.predictor, numeric, model.target)
        tree, values = model.predictor.trees[0], np.arange(-1, 12, 0.7)
        for feature in range(len(numeric)):
            expected = [average_risk(tree, feature, value) - average_risk(tree, None, 0) for value in values]
            assert profiles.at(feature, values)[0] == pytest.approx(expected, abs=1e-12)


def test_a_column_of_whole_numbers_is_cut_at_a_whole_number():
    model = fitted({0: (10, 200), 1: (80, 200), 2: (180, 200)}, params={"pruning": "none"})
    assert model.explain({"x": 1})["explanation"]["rule"] == "0 < x <= 1"


@pytest.mark.parametrize("format", ["text", "svg"])
def test_a_listing_names_nulls_only_where_training_had_some(format):
    assert b"is missing" not in export(fitted(U_SHAPE), format).content
    assert b"is missing" in export(fitted(U_SHAPE | {None: (1, 50)}), format).content


def untruths(frame, algorithm, columns, **options):
    """Each claim is checked by sending the record again with every value that training had. Gives the counts
    of claims, of false ones, of reasons too small to list, of changes advised, and of those the wrong way."""
    names = [name for name in frame.columns if name != options["target"]]
    columns = {
        name: {"reason": {"code": "OWN " + name}, "mutable": True} | columns.get(name, {}) for name in names
    }
    params = {"n_estimators": 10} if algorithm in ("random_forest", "gbdt") else {}
    options |= {"columns": columns, "params": params, "policy": {"decline": 0.3}, "validation": "none"}
    model = train(frame, algorithm=algorithm, **options)
    inputs = {each["name"]: each for each in model.card()["inputs"]}
    records = frame.sample(min(frame.height, 400), seed=0).to_dicts()
    parts = ["reasons", *["counterfactual"] * (not params)]
    counts = dict.fromkeys(["claims", "false", "small", "advised", "wrong way"], 0)
    for record, answer in zip(
        records, model.answer(records, ExplainOptions(explain=parts), 10**8), strict=True
    ):
        reasons = answer["explanation"]["reasons"]
        if answer["decision"] == "decline":
            counts["small"] += sum(reason["contribution"] < 0.005 for reason in reasons[1:])
        for reason in reasons:
            if (is_own := reason["code"].startswith("OWN")) or reason["direction"]:
                about = inputs[reason["feature"]]
                is_true = is_safer_elsewhere(model, frame, record, about, reason["direction"], answer["risk"])
                counts["claims"] += 1
                counts["false"] += not is_true or (is_own and reason["direction"] != about["direction"])
        for change in (answer["explanation"].get("counterfactual") or {}).get("changes", []):
            about = inputs[change["feature"]]
            if about["type"] == "numeric" and change["from"] not in about["special"]:
                way = about["mutable"] if about["mutable"] is not True else about["direction"]
                counts["advised"] += 1
                counts["wrong way"] += way in (
                    ("down", "high") if change["to"] > change["from"] else ("up", "low")
                )
    return counts


def is_safer_elsewhere(model, frame, record, about, direction, risk):
    name, value = about["name"], record[about["name"]]
    if value is None or value in about["special"]:
        return False
    others = frame[name].drop_nulls().unique().to_list()
    others = [other for other in others if other not in about["special"]]
    if about["type"] == "numeric":
        others = [other for other in others if (other > value if direction == "low" else other < value)]
    rows = {key: np.full(len(others), np.nan if cell is None else cell) for key, cell in record.items()}
    return (
        bool(others)
        and model.predict_proba(rows | {name: others})[:, model.target.positive_index].min() < risk
    )


def awkward_loans(seed, n=900):
    """A U-shape, an effect that reverses by segment, and nulls and codes that are safer than any value."""
    random = np.random.default_rng(seed)
    income, reports = random.integers(1, 60, n) * 100.0, random.poisson(0.5, n).astype(float)
    score, job = random.integers(30, 80, n) * 10.0, random.choice(list("abcd"), n)
    reports[random.random(n) < 0.3], score[random.random(n) < 0.1] = np.nan, -9999
    by_score = np.where(score < 0, -1, (score - 550) / 150 * np.where(job == "a", 1, -1))
    log_odds = ((income - 3400) / 1700) ** 2 - 2 + np.nan_to_num(0.6 * reports, nan=-2) + by_score
    columns = {"income": income, "reports": reports, "score": score, "job": job}
    return pl.DataFrame(columns | {"y": random.logistic(size=n) < log_odds}, nan_to_null=True)


@pytest.mark.parametrize("algorithm", get_args(Algorithm))
@pytest.mark.parametrize("seed", range(2))
def test_no_claim_is_false_and_no_advice_goes_the_wrong_way(algorithm, seed):
    columns = {"score": {"special": [-9999]}, "income": {"mutable": ["up", True][seed]}}
    counts = untruths(awkward_loans(seed), algorithm, columns, target="y", positive_class=True)
    assert counts["claims"] > 100 and (counts["advised"] > 10 or algorithm in ("random_forest", "gbdt"))
    assert (counts["false"], counts["small"], counts["wrong way"]) == (0, 0, 0)


def real_loans(name):
    if name == "hmeq":
        table = pd.read_sas(reference.path("files/hmeq.sas7bdat"), encoding="utf-8")
        return pl.from_pandas(table), {"target": "BAD", "positive_class": 1}
    return reference.dataset(name)[0].drop("fold"), {"target": "Status", "positive_class": "bad"}


@pytest.mark.parametrize("name", ["hmeq", "credit_data"])
def test_nor_on_real_loans(name):
    frame, options = real_loans(name)
    counts = untruths(frame, "cart", {}, **options)
    assert counts["claims"] > 100 and counts["advised"] > 10
    assert (counts["false"], counts["small"], counts["wrong way"]) == (0, 0, 0)
