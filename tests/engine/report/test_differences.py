import numpy as np
import polars as pl
import pytest

from service.engine.report.evaluate import EvaluateOptions, evaluate_with_differences
from service.errors import Invalid
from tests.engine.report.loans import fit, forest, tree
from tests.engine.report.test_evaluate import NEW, decisions_of, risk_of, ruled


def differing(model, against, frame=NEW, **options):
    return evaluate_with_differences(model, frame, EvaluateOptions(**options), against)[1]


def test_the_table_has_each_row_that_two_versions_decide_differently():
    frame = NEW.with_columns(pl.when(pl.col("debt") < 0.8).then("status"), risk="job", lent=pl.col("id") % 2)
    expected = frame.with_row_index("row", 1).select(
        "id",
        "row",
        source_risk="job",
        outcome="status",
        risk=pl.Series(risk_of(ruled())),
        decision=pl.Series(decisions_of(ruled())),
        against_risk=pl.Series(risk_of(forest())),
        against_decision=pl.Series(decisions_of(forest())),
    )
    expected = expected.filter(pl.col("decision") != pl.col("against_decision"))
    found = differing(ruled(), forest(), frame, keep=["id", "risk"], amount="lent")
    assert found.select(expected.columns).rows() == expected.rows() and expected["outcome"].has_nulls()
    assert differing(ruled(), forest(), frame.drop("status"))["row"].to_list() == expected["row"].to_list()


def test_without_two_policies_it_compares_predictions_or_acceptance():
    bare = fit(policy=None)
    accepted = bare.predict(NEW) == "good", decisions_of(tree()) == "approve"
    assert len(differing(bare, tree())) == np.sum(accepted[0] != accepted[1])
    for target in "kind", "loss":
        other = fit(target=target, params={"max_depth": 1})
        found, ours, theirs = differing(tree(target), other), tree(target).predict(NEW), other.predict(NEW)
        assert found["prediction"].to_list() == ours[ours != theirs].tolist()
        assert found["outcome"].to_list() == NEW[target].filter(ours != theirs).to_list()


def test_equal_versions_give_an_empty_table_and_one_version_none():
    assert differing(tree(), tree(), keep=["id"]).shape == (0, 9) and differing(tree(), None) is None
    with pytest.raises(Invalid, match="`keep` needs `against`"):
        differing(tree(), None, keep=["id"])
