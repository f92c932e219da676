"""Answers of models with items. Their judge is the same trees over ordinary columns."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

from service.engine.data.sparse import SparseRows
from service.engine.explain import batch
from service.engine.explain.schemas import Answer, ExplainOptions
from service.engine.model import Model
from service.engine.tree.nodes import CASE, NODE, TEST, Tree
from service.errors import Invalid
from tests.engine.item_models import (
    APPS,
    KINDS,
    WITH_ITEMS,
    item,
    item_model,
    item_record,
    item_rows,
    source,
    sparse_rows,
)
from tests.engine.random_models import model_of, record_of
from tests.engine.random_trees import numeric

POLICY = {"review": 0.45, "decline": 0.55}
PARTS = {"explain": ["rule", "paths", "reasons", "contributions"], "max_reasons": 10}
ROWS = item_rows(3, 60)


def spread_out(model):
    """The same trees, with each item as a column of its own."""
    plain = {"type": "numeric", "source": None, "item": None, "empty_rate": 0}
    columns = [
        own.model_copy(update=plain) if own.item or own.type == "items" else own for own in model.columns
    ]
    return replace(model, columns=columns)


def of_column(values, name):
    return [value for own, value in zip(WITH_ITEMS, values, strict=True) if own.field == name]


@pytest.mark.parametrize("kind", KINDS)
def test_an_answer_is_that_of_the_dense_model_with_the_items_gathered(kind):
    model = Model.from_json(item_model(kind, policy=POLICY).to_json())
    dense, by_name, n_named = spread_out(model), {own.name: own for own in WITH_ITEMS}, 0
    for row in ROWS:
        ours, theirs = (
            model.explain(item_record(row), **PARTS),
            dense.explain(record_of(row, dense.columns), **PARTS),
        )
        Answer.model_validate(ours)
        assert [ours[key] for key in ("risk", "decision")] == [theirs[key] for key in ("risk", "decision")]
        found, expected = ours["explanation"], theirs["explanation"]
        for line, twin in zip(lines_of(found), lines_of(expected), strict=True):
            column = by_name[twin["feature"]]
            assert (line["feature"], line.get("item"), line["value"]) == (
                column.field,
                column.item,
                twin["value"],
            )
            n_named += "item" in line
        each = expected["contributions"]["features"].values()
        summed = {own.name: sum(of_column(each, own.name)) for own in model.inputs}
        assert found["contributions"]["features"] == pytest.approx(summed, abs=1e-12)
        estimate = ours["risk"] if kind in ("tree", "forest") else math.log(ours["risk"] / (1 - ours["risk"]))
        assert found["contributions"]["base"] + sum(summed.values()) == pytest.approx(estimate)
    assert n_named > 20


def lines_of(explanation):
    return explanation.get("points") or [step for path in explanation["paths"] for step in path["steps"]]


@pytest.mark.parametrize(("kind", "language"), list(zip(KINDS, ["en", "zh"] * 2, strict=True)))
def test_a_column_gives_one_true_reason_whose_text_names_no_item(kind, language):
    model, directions = item_model(kind, 1, policy=POLICY), set()
    for record in map(item_record, item_rows(4, 60)):
        answer = model.explain(record, language=language, **PARTS)
        explanation = answer["explanation"]
        reasons = [reason for reason in explanation["reasons"] if reason["feature"] == "apps"]
        assert len(reasons) <= 1
        for reason in reasons:
            assert reason["code"] == "apps" and not any(name in reason["text"] for name in APPS)
            assert ("item" in reason) == (record["apps"] is not None)
            lost = sum(
                own["max_points"] - own["points"]
                for own in explanation.get("points", ())
                if own["feature"] == "apps"
            )
            total = lost if kind == "scorecard" else explanation["contributions"]["features"]["apps"]
            assert reason["contribution"] is None or reason["contribution"] == pytest.approx(total)
            directions.add(reason["direction"])
            if reason["direction"]:
                count, counts = record["apps"].get(reason["item"], 0), np.arange(0, 11, 0.5)
                others = counts[counts > count if reason["direction"] == "low" else counts < count].tolist()
                cells = [record["apps"] | {reason["item"]: other} for other in others]
                assert model.risk([record | {"apps": cell} for cell in cells]).min() < answer["risk"]
    assert {"low", "high"} <= directions


def stumps(effects, **settings):
    """A booster in which each app that is there adds its effect. Half of the training rows had each."""
    columns, trees = [source("apps", **settings), numeric("income")], []
    for name, effect in effects.items():
        nodes, output = np.zeros(3, NODE), np.array([[0], [effect / 2], [-effect / 2]])  # for the good class
        nodes["first_child"][0], nodes["n_children"][0], nodes["n_tests"][0] = 1, 2, 1
        nodes["samples"] = nodes["weight"] = 2, 1, 1
        tests, cases = np.array([(len(columns), 0, 0, 2)], TEST), np.array([(0, 0), (np.inf, 1)], CASE)
        trees.append(Tree(nodes, tests, cases, np.zeros((3, 0)), output, output))
        columns.append(item("apps", name, columns[0].missing_rate))
    return model_of(trees, columns, {"review": 0.7, "decline": 0.9}, "logit", [0.0], 2)


def reasons_for(model, apps, **options):
    return model.explain({"apps": apps, "income": 5}, **options)["explanation"]["reasons"]


def test_the_reason_is_of_the_side_that_adds_more_risk():
    banks = {f"bank{at}": -0.2 - at / 100 for at in range(10)}
    model = stumps({"loan": 2.0, **banks}, reason={"code": "A1", "text": "Loan apps", "low": {"code": "A2"}})
    # The banks that are there offset most of the loan app, but it is still what raised the risk most.
    (present,) = reasons_for(model, ["loan", *list(banks)[3:]])
    assert [present[key] for key in ("item", "direction", "code", "text")] == [
        "loan",
        "high",
        "A1",
        "Loan apps",
    ]
    # The loan app is the largest single cause, but the ten banks that are lacking add more together.
    (absent,) = reasons_for(model, ["loan"])
    assert [absent[key] for key in ("item", "direction", "code")] == ["bank9", "low", "A2"]
    assert absent["text"] == "apps raised the risk"
    assert absent["contribution"] == pytest.approx((2 - sum(banks.values())) / 2)
    assert reasons_for(model, ["loan", *banks]) == []


def test_many_slight_items_make_a_material_reason_together():
    slight = {f"loan{at}": 0.02 for at in range(200)}
    (reason,) = reasons_for(stumps(slight), list(slight))
    assert reason["direction"] == "high" and reason["contribution"] == pytest.approx(2)


def test_a_plain_text_that_says_too_few_is_not_given_for_an_item_that_is_there():
    model = stumps({"loan": 1.0}, reason={"text": "Too few trusted apps"}, label="Apps")
    assert reasons_for(model, ["loan"])[0]["text"] == "Apps raised the risk"
    assert [notice.code for notice in model.warnings] == ["reason_contradicted"]


def test_a_null_cell_is_no_record():
    (reason,) = reasons_for(stumps({"bank": -1.0}), None, language="zh")
    assert (reason["text"], reason["direction"], "item" in reason) == ("apps：无记录", None, False)


@pytest.mark.parametrize("kind", ["tree", "scorecard"])
def test_a_rule_says_once_that_a_cell_is_null(kind):
    model = item_model(kind)
    answers = [model.explain(item_record(row) | {"apps": None}, explain=["rule"]) for row in ROWS]
    assert max(answer["explanation"]["rule"].count("apps is missing") for answer in answers) == 1


@pytest.mark.parametrize("rate", [0.004, 0.005])
def test_only_a_rarely_null_or_empty_cell_warns_and_only_once(rate):
    model = stumps({"loan": 0.1, "bank": -0.1}, missing_rate=rate, empty_rate=rate, low=1, high=3)
    for cell, word in [(None, "null"), ([], "empty"), ({"loan": 0}, "empty")]:
        answer = model.explain({"apps": cell, "income": 5})
        found = [(own["code"], own["feature"], word in own["detail"]) for own in answer["warnings"]]
        assert found == [("unexpected_missing", "apps", True)] * (rate < 0.005)
        assert answer["decision"] == ("review" if rate < 0.005 else "approve")
    for cell in (["new"], {"loan": 1e9}, {"loan": -5}, [f"app{at}" for at in range(500)]):
        assert model.explain({"apps": cell, "income": 5})["warnings"] == []


def test_an_empty_cell_that_no_path_tests_raises_nothing():
    model = stumps({"loan": 0.1}, empty_rate=0)
    model.predictor.trees[0].tests["feature"] = 1
    assert model.explain({"apps": [], "income": 5})["warnings"] == []


def test_a_rule_may_test_any_item_of_any_column():
    reason = {"reason": {"code": "K1"}}
    rules = [
        {"id": "casino", "when": 'apps["casino"] > 1 and age < 30', "then": "decline", **reason},
        {"id": "codes", "when": 'codes["7995"] > 0 or codes["6051"] > 0', "then": "review", **reason},
        {"id": "faq", "when": 'pages["faq"] > 0', "then": "watch"},
    ]
    model = stumps({"loan": 0.1}).revised(policy={"rules": rules})
    assert model.recorded == ["apps", "income", "age", "codes", "pages"]
    example = model.schema()["example"]
    assert list(example) == model.recorded and model.explain(example)["warnings"] == []
    changes = [{}, {"apps": ["casino"] * 2}, {"codes": [7995]}, {"codes": None}, {"pages": ["faq"]}]
    records = [example | change for change in changes]
    answers = [model.explain(record) for record in records]
    assert [own["rules"] for own in answers] == [[], ["casino"], ["codes"], [], ["faq"]]
    assert [own["decision"] for own in answers] == ["approve", "decline", "review", "review", "approve"]
    assert "a usable value of `codes`." in answers[3]["warnings"][0]["detail"]
    assert model.decide(records).tolist() == [own["decision"] for own in answers]
    assert model.score(records)["warnings"].to_list() == [None, None, None, "rule_unknown:codes", None]


@pytest.mark.parametrize("kind", ["tree", "scorecard"])
def test_a_counterfactual_changes_no_item_and_holds(kind):
    columns = [source("apps", empty_rate=0), *WITH_ITEMS[1:]]
    model = item_model(kind, 0, columns, {"decline": 0.5 if kind == "tree" else 0.02})
    with pytest.raises(Invalid, match="holds items"):
        model.revised(columns={"apps": {"mutable": True}})
    model, n_advised = (
        model.revised(columns={name: {"mutable": True} for name in ("income", "job", "score")}),
        0,
    )
    for record in map(item_record, item_rows(5, 150)):
        if advice := model.explain(record, explain=["counterfactual"])["explanation"]["counterfactual"]:
            changes = {change["feature"]: change["to"] for change in advice["changes"]}
            assert changes.keys() <= {"income", "job", "score"}
            after = model.explain(record | changes)
            assert (after["decision"], after["risk"]) == ("approve", advice["risk"])
            n_advised += bool(changes)
    assert n_advised > 5


@pytest.mark.parametrize("kind", KINDS)
def test_no_answer_depends_on_how_the_rows_are_held_or_divided(kind, monkeypatch):
    model = item_model(
        kind, columns=[source("apps", empty_rate=0, missing_rate=0), *WITH_ITEMS[1:]], policy=POLICY
    )
    records = list(map(item_record, ROWS))
    dense, alone = model.explainer.examine(ROWS, 3, True), [model.explain(record) for record in records]
    monkeypatch.setattr("service.engine.data.sparse._BLOCK_CELLS", 70)
    monkeypatch.setattr(batch, "_BATCH_CELLS", 70)
    monkeypatch.setattr(model.explainer, "_chunk_rows", [20, 20])
    monkeypatch.setattr(SparseRows, "to_dense", None)
    assert 0 < dense.unfamiliar[:, 0].sum() < len(ROWS) / 2
    for ours, theirs in zip(model.explainer.examine(sparse_rows(ROWS), 3, True), dense, strict=True):
        assert ours.tobytes() == theirs.tobytes()
    assert json.dumps(model.answer(records, ExplainOptions())) == json.dumps(alone)
