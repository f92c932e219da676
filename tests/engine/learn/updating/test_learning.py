"""An update keeps what still holds, and follows what changed."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from service.engine import train
from service.engine.report.edits import Edit, edited
from tests.engine.learn.updating.months import (
    KINDS,
    counted,
    kinds_of,
    month,
    risk,
    swapped,
    trained,
    updated,
    usual,
)

SHAPES = {"regrown", "split", "pruned", "added"}


def auc(model, frame):
    return roc_auc_score(frame["status"] == "bad", risk(model, frame))


def steps(loans):
    return np.where(
        loans["age"] > 45, -3.5 + 2 * (loans["debt"] > 0.7), -2.5 + 2 * (loans["job"] == "temporary")
    )


@pytest.mark.parametrize(("keep", "rate"), [(1, 75 / 500), (0.5, 67.5 / 350), (0, 60 / 200)])
def test_a_plain_trees_rates_are_those_of_the_kept_rows_and_the_new(keep, rate):
    first = counted((0, 15, 300), (90, 140, 200))
    model = trained(first, ignore=[], params={"pruning": "none"}, validation="none")
    answer = updated(model, counted((0, 60, 200), (90, 70, 100)), keep).explain({"x": 0})
    leaf = answer["explanation"]["paths"][0]["leaf"]
    assert answer["risk"] == pytest.approx(rate)
    assert leaf["counts"] == {"bad": 15 * keep + 60, "good": 285 * keep + 140}


@pytest.mark.parametrize("algorithm", KINDS)
def test_more_of_the_same_changes_little(algorithm):
    model, test = trained(month(0), algorithm), month(9)
    new = updated(updated(model, month(1)), month(2))
    assert (new.training.update.keep, new.training.update.number) == (1, 2)
    assert np.mean((risk(model, test) > 0.3) != (risk(new, test) > 0.3)) < 0.08
    assert auc(new, test) > auc(model, test) - 0.004


@pytest.mark.parametrize("algorithm", KINDS)
def test_an_input_that_replaces_another_is_learned(algorithm):
    model, frame, test = trained(month(0), algorithm), month(1, 6_000, swapped), month(9, 6_000, swapped)
    new = updated(model, frame)
    assert new.training.update.keep <= 0.3
    assert auc(new, test) > max(auc(model, test) + 0.1, auc(trained(frame, algorithm), test) - 0.015)
    assert next(iter(new.training.importances)) == "spare"
    assert any("`spare`" in change.detail for change in new.training.changes)
    assert new.card()["metrics"]["auc"] > new.card()["update"]["previous_metrics"]["auc"] + 0.1


@pytest.mark.parametrize("algorithm", KINDS)
def test_keep_sets_how_far_the_risk_moves(algorithm):
    model, frame = trained(month(0), algorithm), month(1, log_odds=lambda loans: usual(loans) + 1)
    was, found = risk(model, frame).mean(), (frame["status"] == "bad").mean()
    moved = [(risk(updated(model, frame, keep), frame).mean() - was) / (found - was) for keep in (1, 0.3, 0)]
    assert moved == sorted(moved)
    assert 0.15 < moved[0] < 0.65
    assert moved[2] == pytest.approx(1, abs=0.1)


def test_a_tree_that_is_right_keeps_its_shape():
    model = trained(month(0, 6_000, steps))
    reshaped = [SHAPES & kinds_of(updated(model, month(seed, 3_000, steps))) for seed in range(1, 21)]
    assert sum(map(bool, reshaped)) <= 2


@pytest.mark.parametrize("params", [{}, {"teacher": "none"}, {"ccp_alpha": 0.002}])
def test_only_the_subtree_that_changed_is_regrown(params):
    def before(loans):
        return np.where(
            loans["age"] > 45, -4.5 + 1.5 * (loans["debt"] > 0.7), -1.5 + 1.5 * (loans["debt"] > 0.5)
        )

    def after(loans):
        return np.where(loans["age"] > 45, before(loans), -1.5 + 1.5 * (loans["spare"] > 0.5))

    model, test = trained(month(0, 6_000, before), params=params), month(9, 3_000, after)
    new = updated(model, month(1, 6_000, after))
    rules = [change.rule for change in new.training.changes if change.kind in SHAPES]
    assert rules
    assert all("age <= 45" in rule for rule in rules)
    older = test.filter(pl.col("age") > 45)
    assert np.abs(risk(new, older) - risk(model, older)).mean() < 0.015
    assert auc(new, test) > auc(model, test) + 0.03


@pytest.mark.parametrize("seed", range(3))
def test_a_fall_in_the_overall_rate_does_not_prune_what_still_tells_rows_apart(seed):
    def halved(frame):
        turns_good = pl.Series(np.random.default_rng(seed).random(len(frame)) < 0.5)
        return frame.with_columns(frame["status"].set(turns_good, "good"))

    model, test = trained(month(seed, 6_000)), halved(month(9, 20_000))
    new = updated(model, halved(month(seed + 3, 1_500)))
    assert new.card()["n_leaves"] > 0.7 * model.card()["n_leaves"]
    assert auc(new, test) > auc(model, test) - 0.02


def test_a_split_whose_sides_no_longer_differ_is_pruned():
    model = trained(counted((0, 50, 1_000), (90, 400, 1_000)), ignore=[])
    new = updated(model, counted((0, 200, 1_000), (90, 200, 1_000)))
    assert new.card()["n_leaves"] == 1
    assert "no longer splits on `x`" in new.training.changes[1].detail
    assert new.explain({"x": 90})["risk"] == pytest.approx(0.2, abs=0.02)


def test_a_hand_edit_stays_until_the_rows_change():
    first = month(0, log_odds=steps)
    model = edited(trained(first), [Edit(node=1, prune=True), Edit(node=2, prune=True)], first)
    same = updated(model, month(1, log_odds=steps))
    assert same.card()["n_leaves"] == 2
    assert "edited" in {notice.code for notice in same.training.warnings}
    assert updated(same, month(2, log_odds=lambda loans: swapped(loans) + 1)).card()["n_leaves"] > 2


@pytest.mark.parametrize("algorithm", KINDS)
def test_constraints_and_settings_carry_over(algorithm):
    limits = {"cart": {"max_depth": 4, "max_leaf_nodes": 9}, "gbdt": {"max_depth": 3, "n_estimators": 30}}
    columns = {"debt": {"monotone": "increasing"}, "age": {"monotone": "decreasing"}}
    model = first = trained(month(0), algorithm, columns=columns, params=limits.get(algorithm, {}))
    for seed, log_odds in enumerate(
        [lambda own: usual(own | {"debt": abs(2 * own["debt"] - 1)}), swapped], 1
    ):
        model, rows = updated(model, month(seed, log_odds=log_odds)), month(9, 200)
        for name, values in {"debt": np.linspace(0, 1, 25), "age": np.arange(70, 17, -2)}.items():
            risks = [risk(model, rows.with_columns(pl.lit(value).alias(name))) for value in values]
            assert np.diff(risks, axis=0).min() >= -1e-12
        card = model.card()
        assert card["depth"] <= 4
        assert card["n_leaves"] <= 9 if algorithm == "cart" else card["n_trees"] <= 30
    assert model.options == first.options


@pytest.mark.parametrize("algorithm", ["cart", "gbdt"])
def test_a_number_and_many_classes_follow_a_change(algorithm):
    frames = [month(0), month(1, log_odds=swapped), month(9, log_odds=swapped)]
    model = train(frames[0], target="loss", ignore=["status"], algorithm=algorithm)
    errors = [
        ((own.predict(frames[2]) - frames[2]["loss"].to_numpy()) ** 2).mean()
        for own in (model, updated(model, frames[1]))
    ]
    assert errors[1] < 1.2 < 2 < errors[0]

    frames = [own.with_columns(pl.col("loss").floordiv(1.5).clip(-2, 0)) for own in frames]
    model = train(frames[0], target="loss", ignore=["status"], algorithm=algorithm)
    right = [
        np.mean(own.predict(frames[2]) == frames[2]["loss"].to_numpy())
        for own in (model, updated(model, frames[1]))
    ]
    assert right[1] > right[0] + 0.15


@pytest.mark.parametrize("algorithm", KINDS)
def test_contributions_still_add_up_from_the_mean_risk(algorithm):
    frame = month(1, log_odds=swapped)
    new = updated(trained(month(0), algorithm), frame, 0)
    answer = new.explain(frame.row(0, named=True), explain=["contributions"])
    found = answer["explanation"]["contributions"]
    scale = (lambda p: p) if algorithm == "cart" else (lambda p: np.log(p / (1 - p)))
    assert found["base"] + sum(found["features"].values()) == pytest.approx(scale(answer["risk"]))
    assert found["base"] == pytest.approx(scale(risk(new, frame)).mean(), rel=0.05)


@pytest.mark.soak
@pytest.mark.parametrize("algorithm", KINDS)
def test_years_of_updates_leave_a_model_of_bounded_size(algorithm):
    model, sizes = (
        trained(month(0, 1_500), algorithm, params={"n_estimators": 60} if algorithm == "gbdt" else {}),
        [],
    )
    for seed in range(1, 140):
        model = updated(model, month(seed, 1_500, [usual, swapped][seed // 10 % 2]))
        sizes.append(len(model.to_json()))
    assert max(sizes[100:]) < 1.15 * max(sizes[:80])
