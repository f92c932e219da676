from collections import Counter

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as oracle

from service.engine.explain.schemas import ExplainOptions
from service.engine.report.evaluate import EvaluateOptions, evaluate
from service.errors import Invalid
from tests.engine.random_rules import with_policy
from tests.engine.report.loans import POLICY, fit, forest, loans, scorecard, tree

NEW = loans(1, 1500)
IS_BAD = (NEW["status"] == "bad").to_numpy()


def run(model, frame=NEW, against=None, **options):
    return evaluate(model, frame, EvaluateOptions(**options), against)


def risk_of(model, frame=NEW):
    return model.predict_proba(frame)[:, 0]


def decisions_of(model):
    return np.array(
        [answer["decision"] for answer in model.answer(NEW.to_dicts(), ExplainOptions(explain=False))]
    )


def test_the_own_dataset_gives_the_cards_metrics():
    card, found = dict(tree().evaluation.metrics), run(tree(), loans())
    assert not found.in_sample
    for key in ("auc", "ks", "brier", "rows", "measured_on", "in_sample"):
        assert found.metrics[key] == pytest.approx(card[key])
        assert run(tree(), loans(), subset="train").metrics[key] == pytest.approx(card["training"][key])
    assert run(tree(), loans(), subset="all").metrics["rows"] == 3000


def test_training_rows_never_pass_for_held_out_ones():
    assert run(tree(), loans(), subset="all").in_sample
    assert run(fit(validation={"folds": 2}), loans(), subset="train").in_sample
    assert run(tree(), pl.concat([NEW, loans().sample(fraction=0.5, shuffle=True, seed=0)])).in_sample
    assert run(fit(NEW)).metrics["measured_on"] == "validation"
    assert run(tree(), against=fit(NEW)).against.metrics["in_sample"]
    assert not run(tree()).in_sample


def test_rows_that_are_alike_by_chance_are_not_taken_for_training_rows():
    coarse = [frame.with_columns(pl.col("income") > 4000, pl.col("debt") > 0.5) for frame in (loans(), NEW)]
    assert not run(fit(coarse[0]), coarse[1]).in_sample


def test_an_amount_weights_every_metric():
    frame = NEW.with_columns(amount=pl.when(pl.col("job") == "temp").then(0).otherwise("amount"))
    found = run(tree(), frame, amount="amount")
    expected = oracle.roc_auc_score(IS_BAD, risk_of(tree()), sample_weight=frame["amount"])
    assert found.metrics["auc"] == pytest.approx(expected)
    assert found.cutoffs[-1].bad_rate == pytest.approx(np.average(IS_BAD, weights=frame["amount"]))


@pytest.mark.parametrize("model", [tree, forest])
def test_each_cutoff_and_band_is_what_the_rows_show(model):
    found, risk = run(model()), risk_of(model())
    assert [found.cutoffs[0].approval_rate, found.cutoffs[-1].approval_rate] == [0, 1]
    assert len(found.cutoffs) <= 201
    for point in found.cutoffs[1:-1]:
        approved = risk < point.cutoff
        expected = (
            approved.mean(),
            IS_BAD[approved].mean(),
            (~approved)[IS_BAD].mean(),
            (~approved)[~IS_BAD].mean(),
        )
        assert (
            point.approval_rate,
            point.bad_rate,
            point.bad_declined,
            point.good_declined,
        ) == pytest.approx(expected)
    assert sum(band.rows for band in found.bands) == len(NEW)
    for band in found.bands:
        inside = (band.low <= risk) & (risk <= band.high)
        rate = IS_BAD[inside].mean()
        assert (band.rows, band.mean_risk, band.bad_rate) == pytest.approx(
            (inside.sum(), risk[inside].mean(), rate)
        )
        assert (band.lift, band.bad_captured) == pytest.approx(
            (rate / IS_BAD.mean(), (risk >= band.low)[IS_BAD].mean())
        )


def test_a_month_with_one_class_has_no_auc_and_the_others_are_scored():
    frame = NEW.filter((pl.col("month") != "2024-02-15") | (pl.col("status") == "good"))
    groups = {group.value: group.metrics for group in run(tree(), frame, by="month", period="month").groups}
    assert list(groups) == [f"2024-0{month}" for month in range(1, 7)]
    assert groups["2024-02"]["auc"] is None
    assert "Every row is 'good'" in groups["2024-02"]["undefined"]["auc"]
    march = frame.filter(month="2024-03-15")
    assert groups["2024-03"]["auc"] == pytest.approx(
        oracle.roc_auc_score(march["status"] == "bad", risk_of(tree(), march))
    )


@pytest.mark.parametrize(
    ("cells", "period", "values"),
    [
        (["b", " A", "a", None], None, ["a", "b", None]),
        ([10, 9, 10, 2], None, ["2", "9", "10"]),
        ([20240105, 20240401, None, 20240105], "quarter", ["2024-Q1", "2024-Q2", None]),
        (["2024年12月30日", "2025-01-05", "2025-01-06", ""], "week", ["2025-W01", "2025-W02", None]),
        (["2024-01-05 10:00", "2024-01-31", "2023-12-31", "2024-01-01"], None, ["2023-12", "2024-01"]),
    ],
)
def test_groups_come_in_order_and_leave_no_row_out(cells, period, values):
    frame = NEW.head(12).with_columns(part=pl.Series(cells * 3))
    groups = run(tree(), frame, by="part", period=period).groups
    assert [group.value and group.value.lower() for group in groups] == [
        value and value.lower() for value in values
    ]
    assert sum(group.metrics["rows"] for group in groups) == 12


def test_a_number_goes_by_decile_or_by_the_edges_given():
    groups = run(tree(), by="income").groups
    assert len(groups) == 11 and groups[-1].value is None
    assert [group.share for group in groups] == pytest.approx([0.09] * 10 + [0.1], abs=0.015)
    found = {
        group.value: group.metrics["rows"] for group in run(tree(), by="amount", bins=[3000, 1000]).groups
    }
    counts = np.histogram(NEW["amount"], [0, 1001, 3001, 9999])[0]
    assert found == dict(zip(["<= 1000", "(1000, 3000]", "> 3000"], counts, strict=True))


@pytest.mark.parametrize(
    ("name", "first", "bins"), [("branch", 0, None), ("shop_id", 0, None), ("vintage", 1990, "none")]
)
def test_codes_are_not_binned(name, first, bins):
    frame = NEW.with_columns((pl.col("id") % 30 + first).alias(name))
    assert len(run(tree(), frame, by=name, bins=bins).groups) == 30


def test_swap_sets_are_the_rows_that_two_models_decide_differently():
    other = fit(ignore=["id", "month", "amount", "w", "loss", "kind", "income"])
    ours, theirs, found = decisions_of(tree()), decisions_of(other), run(tree(), against=other, by="job")
    gained = (ours == "approve") & (theirs != "approve")
    assert (found.against.swap_in.rows, found.against.swap_in.bad_rate) == (
        gained.sum(),
        IS_BAD[gained].mean(),
    )
    assert found.against.swap_out.rows == ((ours != "approve") & (theirs == "approve")).sum()
    assert sum(swap.rows for swap in found.against.swaps) == len(NEW)
    for swap in found.against.swaps:
        assert swap.rows == ((ours == swap.model) & (theirs == swap.against)).sum()
    assert found.against.metrics["auc"] == pytest.approx(oracle.roc_auc_score(IS_BAD, risk_of(other)))
    assert found.decisions["review"].rows == (ours == "review").sum()
    assert all(group.against["auc"] < group.metrics["auc"] for group in found.groups)


def test_many_classes_and_regression_have_their_own_metrics():
    kinds, losses = run(tree("kind"), against=tree("kind")), run(tree("loss"), against=tree("loss"))
    assert kinds.metrics["accuracy"] == pytest.approx(
        (tree("kind").predict(NEW) == NEW["kind"].to_numpy()).mean()
    )
    assert all(swap.model == swap.against for swap in kinds.against.swaps)
    assert losses.metrics["r2"] == pytest.approx(oracle.r2_score(NEW["loss"], tree("loss").predict(NEW)))
    assert kinds.bands is losses.cutoffs is losses.against.swaps is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "mnth"}, "Did you mean `month`"),
        ({"by": "loss", "bins": "none"}, "limit is 1,000"),
        ({"by": "job", "bins": [1]}, "must be a finite number"),
        ({"by": "job", "period": "year"}, "must be a date"),
        ({"amount": "income"}, r"`income` in row \d+ is empty"),
        ({"amount": "job"}, "must be a finite number"),
        ({"subset": "validation"}, "own dataset"),
    ],
)
def test_bad_options_say_what_is_wrong(options, message):
    with pytest.raises(Invalid, match=message):
        run(tree(), **options)


def test_models_of_different_outcomes_are_not_compared():
    with pytest.raises(Invalid, match="cannot be compared"):
        run(tree(), against=tree("kind"))


RULES = [
    {"id": "poor", "when": "income < 2500", "then": "decline", "reason": {"code": "K1"}},
    {"id": "large", "when": "amount > 4000", "then": "review", "reason": {"code": "K2"}},
    {"id": "safe", "when": "debt < 0.2", "then": "approve"},
    {"id": "trial", "when": "job == 'temp' or apps > 3", "then": "watch"},
]


def ruled(**cutoffs):
    return with_policy(tree(), {"unfamiliar": "score", "rules": RULES} | (cutoffs or POLICY))


def test_the_funnel_counts_each_rules_hits_and_those_that_only_it_has():
    hits = NEW.select(pl.sql_expr(rule["when"].partition(" or")[0]).alias(rule["id"]) for rule in RULES)
    hits = hits.fill_null(False).to_numpy()
    found = run(ruled()).rules
    assert [(rule.id, rule.then) for rule in found] == [(rule["id"], rule["then"]) for rule in RULES]
    for at, rule in enumerate(found):
        alone = hits[:, at] & ~hits[:, [other for other in range(3) if other != at]].any(axis=1)
        for figures, rows in (rule, hits[:, at]), (rule.only, alone):
            expected = rows.sum(), rows.mean(), IS_BAD[rows].mean()
            assert (figures.rows, figures.share, figures.bad_rate) == pytest.approx(expected)
    assert [rule.unknown_rows for rule in found] == [NEW["income"].null_count(), 0, 0, (~hits[:, 3]).sum()]


def test_decisions_groups_and_swaps_follow_the_rules():
    found, ours, theirs = run(ruled(), against=tree(), by="job"), decisions_of(ruled()), decisions_of(tree())
    assert {name: own.rows for name, own in found.decisions.items()} == Counter(ours)
    assert {(swap.model, swap.against): swap.rows for swap in found.against.swaps} == Counter(
        zip(ours, theirs, strict=True)
    )
    assert found.against.swap_in.rows and found.against.swap_out.rows
    assert run(tree(), against=ruled()).against.swap_out == found.against.swap_in
    for group in found.groups:
        approved = ours[(NEW["job"] == group.value).to_numpy()] == "approve"
        assert group.decisions["approve"].share == pytest.approx(approved.mean())
    assert found.metrics == run(tree()).metrics


def test_each_cutoffs_approvals_are_what_it_would_give_beside_the_rules():
    frame = NEW.with_columns(pl.when(pl.col("debt") < 0.9).then("status"))
    for point, alone in zip(run(ruled(), frame).cutoffs, run(tree(), frame).cutoffs, strict=True):
        approved = run(ruled(decline=point.cutoff or 1), frame).decisions["approve"]
        assert (point.approval_rate, point.bad_rate) == pytest.approx((approved.share, approved.bad_rate))
        assert (point.bad_declined, point.good_declined) == (alone.bad_declined, alone.good_declined)


def test_rules_decide_beside_out_of_fold_risks():
    plain = fit(validation={"folds": 2}, policy={"decline": 0.3, "unfamiliar": "score"})
    watched = with_policy(plain, {"decline": 0.3, "unfamiliar": "score", "rules": RULES[3:]})
    assert (
        run(watched, loans()).decisions
        == run(plain, loans()).decisions
        != run(plain, loans(), subset="train").decisions
    )
    found = run(with_policy(plain, {"decline": 1, "rules": RULES[:1]}), loans())
    assert found.decisions["decline"].rows == (loans()["income"] < 2500).sum() and not found.in_sample


def test_a_table_needs_the_fields_of_the_deciding_rules_unless_they_are_left_out():
    with pytest.raises(Invalid, match="A rule reads `amount`"):
        run(tree(), NEW.drop("amount"), against=ruled())
    with pytest.raises(Invalid, match="`amount` in row 1 is 'n'"):
        run(ruled(), NEW.with_columns(amount=pl.lit("n")))
    bare = with_policy(tree(), POLICY | {"unfamiliar": "score"})
    assert run(ruled(), NEW.drop("amount"), rules=False) == run(bare)


def test_an_unlabelled_row_that_a_rule_cannot_read_is_not_counted():
    rule = {"id": "late", "when": "late > 0", "then": "decline", "reason": {"code": "K01"}}
    model = tree().revised(policy={"rules": [rule]})
    late = pl.when(pl.row_index() < 10).then(pl.lit("x")).otherwise(pl.lit("0"))
    found = run(model, NEW.with_columns(status=pl.when(pl.row_index() >= 100).then("status"), late=late))
    assert found.unlabelled_rows == 90
    assert sum(own.rows for own in found.decisions.values()) == found.metrics["rows"] + 90


def test_a_scorecards_bands_and_cutoffs_are_in_points_too():
    found = run(scorecard())
    scores = np.array(
        [answer["score"] for answer in scorecard().answer(NEW.to_dicts(), ExplainOptions(explain=False))]
    )
    for band in found.bands:
        assert band.rows == ((scores >= band.scores[0]) & (scores <= band.scores[1])).sum()
    for point in found.cutoffs[:-1]:
        assert point.approval_rate == pytest.approx((scores > point.score).mean())
