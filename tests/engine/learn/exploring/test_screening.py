from datetime import date

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from service.engine import screen, train
from service.engine.report.drift import drift
from service.errors import Invalid
from tests.engine.learn.exploring.books import OPTIONS, book, figures, noise, recount, sides, weighted

BOOK = book()
IS_BAD = pl.col("status") == "bad"


def by_name(frame, **options):
    return {feature.name: feature for feature in screen(frame, **OPTIONS | options).features}


@pytest.mark.parametrize("weight", [None, "w"])
def test_every_figure_equals_a_recount(weight):
    frame = weighted(BOOK) if weight else BOOK
    found = screen(frame, weight=weight, **OPTIONS)
    assert [own.iv for own in found.features] == sorted((own.iv for own in found.features), reverse=True)
    for is_held, (oracle, is_bad, weights) in enumerate(sides(frame)):
        for feature in found.features:
            hits = np.array([oracle.selects(own.condition) for own in feature.bins])
            assert (hits.sum(axis=0) == 1).all(), feature.name
            for own, rows in zip(feature.bins, hits, strict=True):
                assert figures(own.validation if is_held else own) == pytest.approx(
                    recount(rows, is_bad, weights)
                )
            strength = feature.validation if is_held else feature
            risk = -np.array([own.woe or 0 for own in feature.bins]) @ hits
            false, true, _ = roc_curve(is_bad, risk, sample_weight=weights)
            assert strength.auc == pytest.approx(roc_auc_score(is_bad, risk, sample_weight=weights))
            assert strength.ks == pytest.approx(np.abs(true - false).max(), abs=1e-9)
            good, bad = (hits @ (weights * side) / (weights * side).sum() for side in (~is_bad, is_bad))
            if (good * bad).all():
                assert strength.iv == pytest.approx(((good - bad) * np.log(good / bad)).sum())
            if (good * bad).all() and not is_held:
                assert [own.woe for own in feature.bins] == pytest.approx(np.log(good / bad), abs=1e-9)
            if not is_held:
                nulls = oracle.selects(f"`{feature.name}` is missing")
                assert feature.missing_rate == pytest.approx(np.average(nulls, weights=weights))


def test_nulls_and_special_codes_have_bins_and_a_step_is_found():
    found = by_name(BOOK)
    assert [own.condition for own in found["score"].bins[-3:]] == [
        "score in [-9999]",
        "score in [-1]",
        "score is missing",
    ]
    assert found["late payments"].bins[-1].condition.endswith(("> 3", "> 4"))
    assert found["noise"].iv < 0.01 < 0.2 < found["late payments"].iv
    assert not any(feature.flags for feature in found.values())


def test_a_monotone_column_has_monotone_bins():
    bent = BOOK.with_columns(bent=(pl.col("late payments") * 3 + 1) % 14)
    for way, sign in (("increasing", 1), ("decreasing", -1)):
        bins = by_name(bent, columns={"bent": {"monotone": way}})["bent"].bins
        assert (sign * np.diff([own.bad_rate for own in bins]) > 0).all()


def test_noise_does_not_look_strong_however_many_levels_it_has():
    for seed in range(12):
        found = screen(noise(4000, seed), target="y")
        assert max(feature.iv for feature in found.features) < 0.05, seed


def test_many_levels_that_do_differ_are_strong():
    random = np.random.default_rng(0)
    level = random.integers(100, size=8000)
    y = random.logistic(size=8000) < random.normal(-2, 1, 100)[level]
    (feature,) = screen({"shop": [f"S{own}" for own in level], "y": y}, target="y").features
    assert feature.validation.iv > 0.4 and len(feature.bins) <= 11


@pytest.mark.parametrize(
    "leak",
    [
        pl.when(IS_BAD & (pl.col("age") % 3 == 0)).then(pl.col("noise").abs() * 900).otherwise(0),
        pl.when(~IS_BAD & (pl.col("age") % 2 == 0)).then(0).otherwise(pl.col("noise").abs() * 900),
        pl.when(IS_BAD & (pl.col("age") % 2 == 0)).then("noise"),
        pl.when(~IS_BAD).then("noise"),
        pl.when(IS_BAD).then(pl.format("note {}", pl.col("noise").round(2))),
        pl.col("noise") + 2.6 * IS_BAD,
    ],
    ids=["recoveries", "paid off", "only some bad have it", "no bad has it", "free text", "a later score"],
)
def test_a_leak_is_flagged(leak):
    found = screen(BOOK.with_columns(leak=leak), **OPTIONS)
    assert [(own.name, own.flags) for own in found.features if own.flags] == [("leak", ["leakage"])]
    assert found.features[0].name == "leak" and found.warnings[0].feature == "leak"


def test_nulls_that_follow_the_outcome_are_flagged():
    is_null = pl.when(IS_BAD).then(pl.col("age") % 3 > 0).otherwise(pl.col("age") % 10 == 0)
    assert by_name(BOOK.with_columns(ratio=pl.when(~is_null).then("noise")))["ratio"].flags == [
        "telling_nulls"
    ]


def test_a_column_that_moves_or_stops_working_is_flagged_and_its_psi_is_that_of_drift():
    is_later = pl.col("month") >= 8
    frame = BOOK.with_columns(
        moved=pl.col("noise") + is_later,
        faded=pl.col("age") % 7 + 3 * (IS_BAD & ~is_later) * (pl.col("age") % 2),
    ).with_columns(pl.col("faded").clip(0, 6))
    found = by_name(frame)
    assert (found["moved"].flags, found["faded"].flags) == (["unstable"], ["overfit"])
    shifts = drift(
        train(frame, params={"max_depth": 1, "pruning": "none"}, **OPTIONS), frame.filter(is_later)
    )
    assert {own.name: own.psi for own in shifts.inputs} == pytest.approx(
        {name: own.psi for name, own in found.items()}
    )


def test_near_copies_name_each_other():
    found = by_name(BOOK.with_columns(monthly=pl.col("income").log() + pl.col("noise") / 20))
    assert {name: own.similar for name, own in found.items() if own.similar} == {
        "income": ["monthly"],
        "monthly": ["income"],
    }


def test_every_column_is_accounted_for():
    frame = weighted(BOOK).with_row_index("loan_id")
    frame = frame.with_columns(
        opened=date(2026, 1, 5), sex=IS_BAD, constant=1, empty=pl.lit(None, pl.Float64)
    )
    found = screen(frame, weight="w", ignore=["age"], **OPTIONS | {"columns": {"sex": {"protected": True}}})
    assert {own.feature: own.code for own in found.left_out} == {
        "loan_id": "id_ignored",
        "age": "ignored",
        "month": "validation",
        "w": "weight",
        "opened": "date_ignored",
        "sex": "protected",
    }
    ivs = {own.name: own.iv for own in found.features}
    assert len(ivs) + len(found.left_out) == frame.width - 1 and ivs["constant"] == ivs["empty"] == 0


def test_each_kind_of_validation():
    small = BOOK.head(500).with_columns(pl.col("status").replace("good", "unsure"))
    small = pl.concat([small.filter(~IS_BAD).head(40), BOOK.tail(500)])

    def sizes(validation):
        found = screen(small, **OPTIONS | {"validation": validation, "exclude_labels": ["unsure"]})
        assert all((own.psi is None) == (found.validation is None) for own in found.features)
        return found.rows, found.validation and found.validation.rows

    asked = [None, "none", {"folds": 2}, {"fraction": 0.3}, {"dataset": BOOK.head(70)}]
    assert np.allclose([sizes(own)[0] for own in asked], [400, 500, 250, 350, 500], atol=1)
    assert (sizes("none")[1], sizes(asked[-1])[1]) == (None, 70)


@pytest.mark.parametrize("n", [2, 3, 9, 45])
def test_a_tiny_table(n):
    frame = BOOK.head(n).with_columns(status=pl.Series(["bad", "good", "good"] * n).head(n))
    found = screen(frame, target="status")
    assert all(sum(own.rows for own in feature.bins) == found.rows for feature in found.features)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"target": "band"}, "needs_two_classes"),
        ({"target": "noise"}, "needs_two_classes"),
        ({"target": "status", "max_rules": 3}, "unknown_option"),
    ],
)
def test_refusals(options, code):
    with pytest.raises(Invalid) as error:
        screen(BOOK, **options)
    assert error.value.code == code


def test_with_few_bad_rows_noise_that_looks_strong_is_flagged():
    found = [own for seed in range(6) for own in screen(noise(1000, seed, 0.02), target="y").features]
    strong = [own for own in found if own.iv >= 0.1]
    assert len(strong) >= 3 and all(own.flags for own in strong)
