import numpy as np
import polars as pl
import pytest

from service.engine import Model, train
from service.engine.options import parse
from service.engine.report.edits import Edit, edited
from service.engine.report.evaluate import EvaluateOptions, evaluate
from service.engine.report.rules import RulesOptions, rules
from service.errors import Invalid
from tests.engine.report.loans import fit, forest, loans, tree


def edit(model, *edits, frame=None, validation_frame=None):
    return edited(
        model, [parse(Edit, each) for each in edits], loans() if frame is None else frame, validation_frame
    )


def rules_of(model):
    return {rule.node: rule for rule in rules(model, RulesOptions()).items}


def test_a_moved_cut_is_recounted_and_validated_again():
    before = fit(
        validation={"dataset": loans(1, 1500)}, params={"max_depth": 1, "pruning": "none", "shrinkage": 500}
    )
    after = edit(before, {"node": 0, "threshold": 5000}, validation_frame=loans(1, 1500))
    low = rules_of(after)[1]
    takes_nulls = "missing" in low.rule
    rows = loans().filter((pl.col("income") <= 5000).fill_null(takes_nulls))
    rate, overall = (rows["status"] == "bad").mean(), (loans()["status"] == "bad").mean()
    assert "income <= 5000" in low.rule
    assert (low.samples, low.bad_rate) == (len(rows), pytest.approx(rate))
    assert low.risk == pytest.approx(overall + (rate - overall) / (1 + 500 / 3000))
    auc = evaluate(after, loans(1, 1500), EvaluateOptions()).metrics["auc"]
    assert after.card()["metrics"]["auc"] == pytest.approx(auc)
    assert auc < before.card()["metrics"]["auc"]
    assert rules_of(before)[0].threshold != 5000
    assert Model.from_json(after.to_json()).card() == after.card()


@pytest.mark.parametrize(
    "keywords",
    [
        {"weight": "w", "params": {"max_depth": 4, "pruning": "none", "class_weight": "balanced"}},
        {"params": {"max_depth": 4, "pruning": "none", "missing": "surrogate", "criterion": "entropy"}},
        {"algorithm": "c4.5", "params": {"max_depth": 5, "pruning": "none"}},
        {"target": "loss"},
        {"params": {}},
    ],
)
def test_an_edit_that_changes_nothing_gives_the_trained_tree(keywords):
    before = fit(**keywords)
    after = edit(before, {"node": 0, "threshold": rules_of(before)[0].threshold})
    old, new = before.predictor.trees[0], after.predictor.trees[0]
    np.testing.assert_allclose(new.output, old.output, atol=1e-9)
    for field in ("samples", "weight", "impurity"):
        np.testing.assert_allclose(new.nodes[field], old.nodes[field], atol=1e-9)


def test_fractional_routing_follows_the_rows_with_a_value_at_the_new_threshold():
    before = fit(algorithm="c4.5", params={"max_depth": 3, "pruning": "none"}, validation="none")
    known = loans()["income"].drop_nulls()
    assert rules_of(edit(before, {"node": 0, "threshold": 6000}))[1].samples == pytest.approx(
        3000 * (known <= 6000).mean()
    )


def test_pruning_equals_growing_less():
    stump = fit(params={"max_depth": 1, "pruning": "none"})
    after = edit(tree(), {"node": 1, "prune": True}, {"node": 2, "prune": True}, {"node": 3, "prune": True})
    assert after.predict_proba(loans()).tolist() == stump.predict_proba(loans()).tolist()
    for part in ("metrics", "importances", "n_leaves"):
        assert after.card()[part] == stump.card()[part]
    assert edit(tree(), {"node": 0, "prune": True}).card()["n_leaves"] == 1


def test_cross_validated_metrics_do_not_survive_an_edit():
    card = edit(fit(validation={"folds": 2}), {"node": 1, "prune": True}).card()
    assert card["metrics"]["in_sample"]
    assert "in-sample" in next(own for own in card["warnings"] if own["code"] == "edited")["detail"]


def test_a_cut_that_strands_a_node_below_it_is_noted():
    frame = pl.DataFrame({"x": range(90), "y": ["a"] * 20 + ["b"] * 30 + ["c"] * 40})
    before = train(frame, target="y", params={"pruning": "none"}, validation="none")
    after = edit(before, {"node": 0, "threshold": 10}, frame=frame)
    assert "empty_branch" in [warning["code"] for warning in after.card()["warnings"]]
    assert after.predict({"x": [5, 30]}).tolist() == ["a", "c"]


def test_an_edit_that_breaks_monotone_is_refused():
    frame = pl.DataFrame({"x": range(100), "y": ["bad"] * 5 + ["good"] * 55 + ["bad"] * 40})
    keywords = {"positive_class": "bad", "validation": "none", "params": {"pruning": "none", "max_depth": 1}}
    before = train(frame, target="y", columns={"x": {"monotone": "increasing"}}, **keywords)
    assert rules_of(edit(before, {"node": 0, "threshold": 50}, frame=frame))[0].threshold == 50
    with pytest.raises(Invalid, match="against `x` being increasing"):
        edit(before, {"node": 0, "threshold": 4}, frame=frame)


def test_a_date_is_cut_at_a_date():
    frame = pl.DataFrame({"day": [f"2024-01-{day:02}" for day in range(1, 31)], "y": [0] * 10 + [1] * 20})
    before = train(
        frame, target="y", columns={"day": {"type": "date"}}, params={"pruning": "none"}, validation="none"
    )
    after = edit(before, {"node": 0, "threshold": "2024-01-15"}, frame=frame)
    assert (rules_of(after)[0].threshold, rules_of(after)[1].samples) == ("2024-01-15", 15)


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([{"node": 99, "prune": True}], "no node 99"),
        ([{"node": 14, "prune": True}], "is a leaf"),
        ([{"node": 0}], "either a `threshold` or"),
        ([{"node": 0, "threshold": "abc"}], "must be a number"),
        ([{"node": 0, "threshold": True}], "must be a number"),
        ([{"node": 1, "threshold": -5}], "gets no training row"),
        ([{"node": 0, "threshold": 1e9}], "gets no training row"),
        ([{"node": 0, "threshold": 4000}, {"node": 0, "prune": True}], "two edits"),
        ([{"node": 0, "prune": True}, {"node": 1, "threshold": 0.5}], "would be lost"),
    ],
)
def test_a_bad_edit_says_what_is_wrong(edits, message):
    with pytest.raises(Invalid, match=message):
        edit(tree(), *edits)


def test_what_cannot_be_edited():
    with pytest.raises(Invalid, match="single tree"):
        edit(forest(), {"node": 0, "prune": True})
    with pytest.raises(Invalid, match="another table"):
        edit(tree(), {"node": 0, "prune": True}, frame=loans(1, 1500))
    with pytest.raises(Invalid, match="at one threshold"):
        edit(fit(algorithm="id3", params={}), {"node": 0, "threshold": 1})
