import csv
import io

import numpy as np
import polars as pl
import pytest

from service.engine import Model
from service.engine.data.preparation import split
from service.engine.report.rules import RulesOptions, rules, rules_table
from service.engine.report.spreadsheet import to_csv
from service.errors import TooLarge
from tests.engine.random_models import model_of, random_model
from tests.engine.random_trees import SHAPES, chain, numeric
from tests.engine.report.loans import fit, forest, loans, scorecard, tree

ALL = RulesOptions()


def matching(rule, frame):
    """The rows of which a rule's text is true, when it is read as SQL."""
    sql = rule.replace("is missing", "is null").replace("is present", "is not null")
    sql = sql.replace("[", "(").replace("]", ")").replace('"', "'")
    for name in ("income", "debt"):
        sql = sql.replace(f" < {name} <= ", f" < {name} and {name} <= ")
    return frame.sql(f"select * from self where {sql}")


@pytest.mark.parametrize("model", [tree, forest])
def test_each_rules_metrics_are_those_of_the_rows_that_its_text_matches(model):
    model = model()
    found = rules(model, ALL)
    parts = [
        loans()[part.rows]
        for part in split(model.columns, model.target, model.options, model.grouping, loans())
    ]
    assert found.approximate == (found.fidelity is not None) == model.predictor.is_ensemble
    assert len(found.items) > 7
    for rule in found.items:
        for observed, part in zip((rule, rule.validation), parts, strict=True):
            rows, overall = matching(rule.rule, part), (part["status"] == "bad").mean()
            rate = (rows["status"] == "bad").mean()
            assert (observed.samples, observed.hit_rate) == pytest.approx((len(rows), len(rows) / len(part)))
            assert (observed.bad_rate, observed.lift) == pytest.approx((rate, rate and rate / overall))


def test_risk_is_the_models_and_bad_rate_the_observed():
    model = fit(params={"max_depth": 2, "pruning": "none", "shrinkage": 2000})
    for rule in (rule for rule in rules(model, ALL).items if rule.is_leaf):
        answer = model.explain(matching(rule.rule, loans()).row(0, named=True))
        assert (rule.risk, rule.decision, rule.prediction) == (
            answer["risk"],
            answer["decision"],
            answer["prediction"],
        )
        assert rule.risk != pytest.approx(rule.bad_rate)


def test_a_rule_that_does_not_hold_up_is_flagged():
    steady = rules(tree(), ALL, loans(1, 1500))
    assert not steady.in_sample
    assert not any({"rate_differs", "reversed"} & set(rule.flags) for rule in steady.items[:2])
    turned = rules(tree(), ALL, loans(1, 1500).with_columns(income=16e6 / pl.col("income")))
    assert (turned.items[0].flags, turned.items[1].flags) == ([], ["rate_differs", "reversed"])
    assert rules(tree(), ALL, loans(1, 1500).head(10)).items[1].flags == ["few_validation_rows"]


def test_the_rules_of_numbers_and_of_many_classes():
    root = rules(tree("loss"), ALL, loans(1, 1500).with_columns(pl.col("loss") + 20)).items[0]
    assert (root.mean, root.bad_rate, root.flags) == (pytest.approx(root.prediction), None, ["rate_differs"])
    assert sum(rules(tree("kind"), ALL).items[1].validation.class_shares) == pytest.approx(1)


def test_csv_has_a_row_a_rule_and_no_formula():
    frame = loans().rename({"income": "=income"})
    found = rules(fit(frame), ALL)
    rows = list(csv.DictReader(io.StringIO(to_csv(rules_table(found)).decode())))
    assert [float(row["validation_bad_rate"] or "nan") for row in rows] == pytest.approx(
        [np.nan if rule.validation.bad_rate is None else rule.validation.bad_rate for rule in found.items],
        nan_ok=True,
    )
    assert rows[0]["feature"] == "'=income"
    assert "mean" not in rows[0]


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_has_rules(shape, n_classes):
    model = random_model(1, shape, n_classes=n_classes)
    found = rules(model, ALL)
    assert sorted(rule.node for rule in found.items) == list(range(model.n_nodes))
    assert all(rule.exact for rule in found.items) == (shape in ("binary", "many_way"))
    assert len(list(csv.reader(io.StringIO(to_csv(rules_table(found)).decode())))) == model.n_nodes + 1


def test_a_deep_trees_rules_stay_short_and_a_huge_one_needs_a_depth():
    found = rules(model_of([chain(1499)], [numeric("x")]), ALL).items
    assert (len(found), found[-2].rule) == (2999, "1497 < x <= 1498")
    huge = model_of([chain(50_000)], [numeric("x")])
    with pytest.raises(TooLarge, match="`max_depth` 49999 or less"):
        rules(huge, ALL)
    assert len(rules(huge, RulesOptions(max_depth=2)).items) == 5


def test_a_condition_comes_as_clauses_too_but_not_in_the_csv():
    found = rules(tree(), ALL)
    for rule in found.items:
        assert rule.condition == " or ".join(rule.clauses)
        assert rule.takes_missing == rule.clauses[-1].endswith(" is missing")
    assert any(rule.takes_missing and len(rule.clauses) == 2 for rule in found.items)
    assert {"clauses", "takes_missing"}.isdisjoint(
        next(csv.reader(io.StringIO(to_csv(rules_table(found)).decode())))
    )


def test_a_scorecards_bins_have_the_rates_of_the_rows_that_their_text_matches():
    model = Model.from_json(scorecard().to_json())
    sides = split(model.columns, model.target, model.options, model.grouping, loans())
    trained, held = (loans()[side.rows] for side in sides)
    found, later = rules(model, ALL), rules(model, ALL, loans(1))
    for own, other in zip(found.bins, later.bins, strict=True):
        for rates, frame in (own, trained), (own.validation, held), (other.validation, loans(1)):
            is_bad = matching(own.rule, frame)["status"] == "bad"
            assert (rates.samples, rates.bad_rate) == (len(is_bad), pytest.approx(is_bad.mean()))
    rows = list(csv.DictReader(io.StringIO(to_csv(rules_table(found)).decode("utf-8-sig"))))
    assert [(row["rule"], int(row["points"])) for row in rows] == [
        (own.rule, own.points) for own in found.bins
    ]
    assert not (found.items or found.approximate) and "approximate" not in rows[0]
