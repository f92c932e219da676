"""Where most new rows have no label, the few outcomes were picked: risk there may rise, but never falls."""

import numpy as np
import polars as pl
import pytest

from service.engine.report.drift import drift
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

BASE = counted((0, 15, 300), (90, 140, 200))


def decided(model, frame, seed):
    """Blank the labels of the declined, but for a few good ones whom an officer approved."""
    is_declined = risk(model, frame) >= 0.3
    is_picked = (frame["status"] == "good").to_numpy() & (
        np.random.default_rng([seed, 1]).random(len(frame)) < 0.2
    )
    return frame.with_columns(pl.when(pl.Series(~is_declined | is_picked)).then("status")), is_declined


@pytest.mark.parametrize("algorithm", KINDS)
@pytest.mark.parametrize("keep", [None, 0, 1])
def test_good_outcomes_of_a_picked_few_lower_nothing(algorithm, keep):
    model = trained(BASE, algorithm, ignore=[])
    new = updated(model, counted((0, 30, 600), (90, 0, 60), (90, None, 340)), keep)
    assert new.explain({"x": 90})["risk"] >= model.explain({"x": 90})["risk"]
    assert new.explain({"x": 0})["risk"] == pytest.approx(0.05, abs=0.03)
    assert "held" in kinds_of(new)


@pytest.mark.parametrize("algorithm", KINDS)
def test_bad_outcomes_of_a_picked_few_raise_the_risk(algorithm):
    model = trained(BASE, algorithm, ignore=[])
    new = updated(model, counted((0, 30, 600), (90, 100, 100), (90, None, 300)))
    assert new.explain({"x": 90})["risk"] > model.explain({"x": 90})["risk"] + 0.03


@pytest.mark.parametrize("algorithm", KINDS)
@pytest.mark.parametrize("seed", [3, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(3))])
def test_no_declined_rows_risk_falls_whatever_changes(algorithm, seed):
    columns = {"debt": {"monotone": "increasing"}} if seed % 2 else {}
    names = {"bad": "risky", "good": "good"} if seed > 1 else {"bad": "bad", "good": "good"}  # either class
    rename = pl.col("status").replace(names)
    model = trained(
        month(seed, 2_000).with_columns(rename), algorithm, columns=columns, positive_class=names["bad"]
    )
    for turn, log_odds in enumerate([lambda loans: usual(loans) - 1, swapped]):
        frame, is_declined = decided(model, month(10 * seed + 10 + turn, 2_000, log_odds), seed)
        new = updated(model, frame.with_columns(rename), [None, 0][(seed + turn) % 2])
        assert (risk(new, frame) >= risk(model, frame))[is_declined].all()
        if columns:
            assert (risk(new, frame.with_columns(pl.col("debt") + 0.1)) >= risk(new, frame) - 1e-12).all()
        model = new


@pytest.mark.parametrize("algorithm", KINDS)
def test_the_approved_still_learn(algorithm):
    model = trained(month(0), algorithm)
    frame, is_declined = decided(model, month(1, 6_000, lambda loans: usual(loans) - 1), 0)
    approved = frame.filter(~is_declined)
    was, now = (risk(own, approved).mean() for own in (model, updated(model, frame)))
    assert was - now > 0.3 * (was - (approved["status"] == "bad").mean())


@pytest.mark.parametrize("algorithm", KINDS)
def test_years_without_the_declined_leave_them_declined(algorithm):
    model = first = trained(BASE, algorithm, ignore=[])
    for bad in range(8):
        model = updated(model, counted((0, 25 + bad, 600)), 0.2)
    assert model.explain({"x": 90})["risk"] > first.explain({"x": 90})["risk"] - 0.05


@pytest.mark.parametrize("algorithm", KINDS)
def test_drift_is_measured_from_all_who_apply(algorithm):
    model = trained(month(0), algorithm)
    found = drift(updated(model, decided(model, month(1), 0)[0], 0), month(2))
    assert max(shift.psi for shift in (found.score, found.leaves or found.score, *found.inputs)) < 0.05


@pytest.mark.parametrize("algorithm", KINDS)
def test_rows_that_a_hard_rule_declined_are_held_too(algorithm):
    model, frame = trained(month(0), algorithm), month(1)
    is_ruled, is_picked = (
        pl.col("spare") > 0.8,
        (pl.col("status") == "good") & (pl.int_range(pl.len()) % 3 == 0),
    )
    new = updated(model, frame.with_columns(pl.when(~is_ruled | is_picked).then("status")))
    ruled = frame.filter(pl.col("spare") > 0.81)
    assert (risk(new, ruled) >= risk(model, ruled)).all()


@pytest.mark.parametrize("algorithm", KINDS)
@pytest.mark.parametrize(
    ("decline", "n_updates"),
    [(0.3, 1), *(pytest.param(*own, marks=pytest.mark.soak) for own in [(0.1, 2), (0.3, 3), (0.65, 3)])],
)
def test_good_years_of_only_the_loans_made_do_not_approve_the_declined(algorithm, decline, n_updates):
    """At 0.65 too few are declined for the stored scores to miss them, and at 0.1 most are."""
    model = first = trained(month(0), algorithm, policy={"decline": decline})
    for seed in range(1, n_updates + 1):
        frame = month(seed, 6_000, lambda loans: usual(loans) - 1)
        model = updated(model, frame.filter(risk(model, frame) < decline), 0.1)
        assert "held" in kinds_of(model)
    later = month(9, 20_000)
    was, now = risk(first, later), risk(model, later)
    is_declined, allowed = was >= decline, 0 if algorithm == "cart" else 0.005
    assert is_declined.sum() > 100
    assert np.mean(now[is_declined] < decline) <= allowed
    assert np.mean((now < was - 0.01)[is_declined]) <= allowed
    assert now[~is_declined].mean() < 0.9 * was[~is_declined].mean()


@pytest.mark.parametrize("algorithm", KINDS)
def test_outcomes_of_those_past_the_cut_off_do_lower_their_risk(algorithm):
    model, later = trained(month(0), algorithm, policy={"decline": 0.65}), month(9)
    new = updated(model, month(1, 6_000, lambda loans: usual(loans) - 1), 0.1)
    assert (risk(new, later) - risk(model, later))[risk(model, later) >= 0.65].mean() < -0.1
    assert "held" not in kinds_of(new)


def test_a_level_that_is_mostly_declined_goes_on_warning():
    frame = month(1, jobs=("salaried", "temporary", "own", "gig"))
    frame = frame.with_columns(pl.when((pl.col("job") != "gig") | (pl.col("spare") < 0.2)).then("status"))
    answer = updated(trained(month(0)), frame).explain(frame.row(0, named=True) | {"job": "gig", "age": 30})
    assert [warning["code"] for warning in answer["warnings"]] == ["unseen_category"]
