from datetime import date
from functools import cache

import numpy as np
import polars as pl
import pytest
from fairlearn import metrics as fairlearn
from sklearn import metrics as oracle

from service.engine.explain.schemas import ExplainOptions
from service.engine.report.evaluate import EvaluateOptions, evaluate
from service.errors import Invalid
from tests.engine.report.loans import POLICY, fit, forest, loans, tree

PROTECTED = {"race": {"protected": True}, "age": {"protected": True, "special": [-1]}}


def people(seed, n=3000):
    """`job` stands in for race, and nothing does for age."""
    frame, rng = loans(seed, n), np.random.default_rng(seed + 100)
    is_b = rng.random(n) < np.where(frame["job"].to_numpy() == "temp", 0.8, 0.1)
    race = np.where(is_b, "b", rng.choice(["a", "丙"], n, p=[0.8, 0.2]))
    return frame.with_columns(race=race, age=np.where(rng.random(n) < 0.05, -1, rng.integers(18, 80, n)))


NEW = people(1)


@cache
def model(weight=None):
    rules = [{"id": "r", "when": "job == 'temp' and debt > 0.3", "then": "review", "reason": {"code": "K"}}]
    return fit(people(0), columns=PROTECTED, weight=weight, policy=POLICY | {"rules": rules})


def measured(frame=NEW, own=None, against=None, **options):
    found = evaluate(own or model(), frame, EvaluateOptions(**options), against).fairness
    return {entry.column: entry for entry in found}


def rates(entry):
    return [(group.value, group.rows, group.approval_rate, group.impact_ratio) for group in entry.groups]


@pytest.mark.parametrize("weight", [None, "w"])
def test_the_figures_equal_fairlearns(weight):
    answers = model(weight).answer(NEW.to_dicts(), ExplainOptions(explain=False))
    approved = np.array([answer["decision"] == "approve" for answer in answers])
    risk, is_bad = np.array([answer["risk"] for answer in answers]), (NEW["status"] == "bad").to_numpy()
    race, weights = NEW["race"].to_numpy(), NEW["w"].to_numpy() if weight else np.ones(len(NEW))
    entry = measured(own=model(weight))["race"]
    for field, metric, predicted in [
        ("approval_rate", fairlearn.selection_rate, approved),
        ("false_positive_rate", fairlearn.false_positive_rate, ~approved),
        ("false_negative_rate", fairlearn.false_negative_rate, ~approved),
        ("bad_rate", fairlearn.selection_rate, is_bad),
        ("mean_risk", fairlearn.mean_prediction, risk),
        ("auc", oracle.roc_auc_score, risk),
    ]:
        expected = fairlearn.MetricFrame(
            metrics=metric,
            y_true=is_bad * 1,
            y_pred=predicted * 1,
            sensitive_features=race,
            sample_params={"sample_weight": weights},
        )
        found = {group.value: (group.metrics | dict(group))[field] for group in entry.groups}
        assert found == pytest.approx(expected.by_group.to_dict())
    least = fairlearn.demographic_parity_ratio(
        is_bad, approved, sensitive_features=race, sample_weight=weights
    )
    assert min(group.impact_ratio for group in entry.groups) == pytest.approx(least)
    assert least < 0.8


def test_approvals_need_no_labels_and_count_people_whatever_their_amounts():
    expected = rates(measured()["race"])
    for frame in NEW.drop("status"), NEW.with_columns(status=None):
        entry = measured(frame)["race"]
        assert rates(entry) == expected
        assert entry.groups[0].false_positive_rate is entry.groups[0].bad_rate is None
    unlent = NEW.with_columns(pl.when(pl.col("debt") < 0.5).then(pl.col("status", "amount")))
    assert rates(measured(unlent, amount="amount")["race"]) == expected
    with pytest.raises(Invalid, match="no column `status`"):
        measured(NEW.drop("status", "race", "age"))


def test_neither_a_small_group_nor_the_unknown_is_the_reference():
    safest = pl.Series(model().predict_proba(NEW)[:, 0] + (NEW["job"] == "temp").to_numpy()).rank("ordinal")
    race = pl.when(safest <= 29).then(pl.lit("few")).when(safest > 100).then("race")
    entry = measured(NEW.with_columns(race=race))["race"]
    ratios = {group.value: group.impact_ratio for group in entry.groups}
    assert ratios["few"] > 1 and ratios[None] > 1 and ratios[entry.reference] == 1
    assert measured(NEW.head(20))["race"].reference is None


def test_numbers_and_dates_are_binned_but_codes_are_not():
    groups = measured()["age"].groups
    assert len(groups) == 11 and (groups[-1].value, groups[-1].rows) == ("= -1", (NEW["age"] == -1).sum())
    assert groups[0].rows == NEW["age"].is_between(0, int(groups[0].value.removeprefix("<= "))).sum()
    born = pl.Series([date(2020 - age, 1 + age % 12, 1) for age in NEW["age"]])
    assert measured(NEW.with_columns(age=born))["age"].groups[0].value.startswith("<= 194")
    assert len(measured(NEW.with_columns(race=pl.col("id") % 56))["race"].groups) == 56


def test_proxies_are_the_inputs_that_tell_a_group_apart():
    found = measured()
    assert [(proxy.feature, proxy.group) for proxy in found["race"].proxies] == [("job", "b")]
    expected = oracle.roc_auc_score(NEW["race"] == "b", NEW["job"] == "temp")
    assert found["race"].proxies[0].auc == pytest.approx(expected, abs=0.02)
    assert found["age"].proxies == []


def test_an_input_with_many_levels_is_no_proxy_by_chance():
    frame = people(0).with_columns(shop=pl.format("s{}", pl.col("id") % 1000))
    assert [
        proxy.feature
        for proxy in measured(frame, fit(frame, columns=PROTECTED), subset="all")["race"].proxies
    ] == ["job"]


def test_a_column_that_cannot_be_measured_says_why():
    found = measured(NEW.drop("race").with_columns(age=pl.format("n{}", "id")))
    assert "no column `race`" in found["race"].detail and "3,000 groups" in found["age"].detail
    assert measured(own=tree()) == {}


def test_two_versions_are_measured_on_what_either_protects():
    entry = measured(own=forest(), against=model())["race"]
    assert entry.against == measured()["race"].groups != entry.groups


@pytest.mark.parametrize("weight", [None, "w"])
def test_applicants_with_an_excluded_label_count_as_those_with_none(weight):
    def marked(frame, label):
        is_refused = (pl.col("race") == "b") & (pl.col("debt") > 0.3)
        return frame.with_columns(
            status=pl.when(is_refused).then(pl.lit(label, pl.String)).otherwise("status")
        )

    own_rows = marked(people(0), "rejected")
    own = fit(own_rows, columns=PROTECTED, weight=weight, policy=POLICY, exclude_labels=["rejected"])
    found, expected = (evaluate(own, marked(NEW, label), EvaluateOptions()) for label in ("rejected", None))
    assert found.fairness == expected.fairness
    assert (found.metrics, found.unlabelled_rows) == (expected.metrics, 0)
    for frame in (
        own_rows,
        marked(NEW, "rejected").with_columns(w=pl.when(pl.col("status") != "rejected").then("w")),
    ):
        groups = measured(frame, own, subset="all")["race"].groups
        assert {group.value: group.rows for group in groups} == dict(frame["race"].value_counts().rows())
