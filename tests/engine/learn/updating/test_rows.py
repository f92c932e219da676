"""The new rows of an update: what is refused, what is measured, and what the inputs learn."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from service.engine import Model, update
from service.engine.report.assess import training_split
from service.engine.report.drift import drift
from service.errors import Invalid
from tests.engine.learn.updating.months import KINDS, counted, month, risk, swapped, trained, updated, usual
from tests.golden.write import LOANS

GOLDEN = sorted(Path(__file__).parents[3].glob("golden/*/*.model.json"))


def refusal(model, frame, keep=None):
    with pytest.raises(Invalid) as caught:
        update(model, frame, keep)
    return caught.value.code


def test_rows_of_the_training_or_of_any_update_are_refused():
    months = [month(seed, 1_500) for seed in range(4)]
    model = updated(updated(trained(months[0]), months[1]), months[2])
    for old in months[:3]:
        for frame in (old, old.reverse(), pl.concat([months[3], old.head(500)])):
            assert refusal(model, frame) == "already_learned"
    assert updated(model, months[3]).training.update.number == 3


def test_a_coarse_table_is_refused_only_if_it_is_the_same():
    first, second = counted((0, 45, 900), (90, 420, 600)), counted((0, 46, 900), (90, 410, 600))
    model = updated(trained(first, ignore=[]), second)
    assert refusal(model, first) == refusal(model, second) == "already_learned"


def test_rows_that_repeat_by_chance_are_new():
    def coarse(seed, rows):
        return month(seed, rows).select(
            pl.col("debt").round(2), pl.col("spare").round(1), "age", "job", "status", "loss"
        )

    model = trained(coarse(0, 2_000))
    assert model.evaluation.fingerprint.probes
    assert updated(model, coarse(1, 60_000)).training.update.rows == 48_000


def test_what_cannot_be_updated_is_refused():
    model, frame = trained(month(0, 500)), month(1, 500)
    forest = trained(month(0, 500), "random_forest", params={"n_estimators": 3})
    assert refusal(forest, frame) == "not_updatable"
    assert {refusal(model, frame, keep) for keep in (-0.1, 2, "1", True, np.nan)} == {"invalid_option"}
    assert refusal(model, frame.drop("age")) == refusal(model, frame.drop("status")) == "unknown_column"
    assert refusal(model, frame.with_columns(status=pl.lit("late"))) == "unknown_class"
    assert refusal(model, frame.with_columns(status=None)) == "no_rows"


@pytest.mark.parametrize("algorithm", KINDS)
def test_both_versions_are_measured_on_the_same_unlearned_rows(algorithm):
    model, frame = trained(month(0), algorithm), month(1, log_odds=swapped)
    new = updated(model, frame)
    learned, held = training_split(new, frame)
    card, rows = new.card(), frame[held.rows]
    assert (card["metrics"]["rows"], card["update"]["rows"]) == (600, len(learned))
    for metrics, version in ((card["metrics"], new), (card["update"]["previous_metrics"], model)):
        assert metrics["auc"] == pytest.approx(roc_auc_score(rows["status"] == "bad", risk(version, rows)))
    # Other labels in those rows change the figures, and nothing that was learned.
    timed = {"validation": {"column": "day", "from": 50}}
    days = pl.int_range(pl.len()).alias("day") // 50
    model = trained(month(0).with_columns(days), algorithm, **timed)
    frame = frame.with_columns(days + 60)
    other = frame.with_columns(status=pl.when(pl.col("day") < 108).then("status").otherwise(pl.lit("bad")))
    first, second = updated(model, frame), updated(model, other)
    assert first.card()["validation"]["from"] == 108
    assert np.array_equal(risk(first, frame), risk(second, frame))


@pytest.mark.parametrize("algorithm", KINDS)
@pytest.mark.parametrize("rows", [2, 30, 400])
def test_a_few_rows_are_cross_validated_and_move_little(algorithm, rows):
    model, test = trained(month(0), algorithm, validation="none"), month(9)
    new = updated(model, month(1, rows))
    assert (new.card()["metrics"]["measured_on"], new.training.update.rows) == ("cross_validation", rows)
    assert np.abs(risk(new, test) - risk(model, test)).mean() < 0.02


@pytest.mark.parametrize("algorithm", KINDS)
def test_a_new_level_is_learned(algorithm):
    def log_odds(loans):
        return usual(loans) + 3 * (loans["job"] == "gig")

    jobs = ["salaried", "temporary", "own"] * 3 + ["gig"]
    frame = month(1, 5_000, log_odds, jobs)
    frame[0, "job"] = "astronaut"
    new, test = updated(trained(month(0), algorithm), frame), month(9, 500, log_odds, ["gig"])
    assert new.columns[2].levels == ["own", "salaried", "temporary", "gig"]
    assert risk(new, test).mean() == pytest.approx((test["status"] == "bad").mean(), abs=0.15)
    assert not new.explain(test.row(0, named=True) | {"income": 3_000})["warnings"]
    assert not new.training.warnings
    assert "levels" in {change.kind for change in new.training.changes}


def test_a_risky_level_that_the_tree_has_no_room_for_gets_a_warning():
    model = trained(month(0), params={"max_depth": 1})
    frame = month(
        1, log_odds=lambda loans: usual(loans) + 3 * (loans["job"] == "gig"), jobs=["own"] * 50 + ["gig"]
    )
    assert "level_underrated" in {notice.code for notice in updated(model, frame).training.warnings}


def test_spellings_outlive_a_new_level():
    model = trained(month(0, jobs=["yes", "no"]))
    job = updated(model, month(1, jobs=["yes", "no", "maybe"])).columns[2]
    assert [job.levels[int(job.codes[text])] for text in ("true", "0", "maybe")] == ["yes", "no", "maybe"]


def test_statistics_are_those_of_all_the_kept_rows():
    first, second = month(0, 900), month(1, 900).with_columns(pl.col("income") * 1.5)
    model, both = trained(first), pl.concat([first, second])
    income = updated(model, second, 1).columns[4]
    assert (income.low, income.high) == (both["income"].min(), both["income"].max())
    assert income.missing_rate == both["income"].null_count() / 1_800
    bins = np.searchsorted(income.edges, both["income"].drop_nulls())
    assert income.counts[:-1] == np.bincount(bins).tolist()
    ranks = [(both["income"] <= value).mean() for value in income.percentiles]
    assert ranks == pytest.approx(np.linspace(0, 1, 101), abs=0.015)


def test_the_bins_of_drift_follow_a_range_that_moves_away():
    def inflated(seed):
        return month(seed).with_columns(pl.col("income") * 20)

    new = updated(trained(month(0)), inflated(1), 0.05)
    shifts = [
        drift(new, frame).inputs[0] for frame in (inflated(2), inflated(2).with_columns(pl.col("income") * 2))
    ]
    assert (shifts[0].verdict, shifts[1].verdict, shifts[1].name) == ("stable", "major", "income")
    assert [change.feature for change in new.training.changes if change.kind == "range"] == ["income"]


@pytest.mark.parametrize(
    "path",
    [path for path in GOLDEN if not path.name.startswith(("random_forest", "items"))],
    ids=lambda path: f"{path.parent.name}-{path.name}",
)
def test_every_stored_generation_can_be_updated(path):
    model, rng = Model.load(path), np.random.default_rng(0)
    frame = LOANS.with_columns(pl.col("debt_ratio") + pl.Series(rng.normal(0, 0.01, len(LOANS))))
    new = updated(model, frame)
    assert new.training.update.number == 1
    assert new.options.policy == model.options.policy
    assert not any(isinstance(own, Invalid) for own in map(new.explain, frame.head(20).to_dicts()))
