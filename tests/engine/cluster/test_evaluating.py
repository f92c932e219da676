"""A large folder's evaluation, which merges tallies, against that of the same table in memory."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from service.engine.cluster import evaluating
from service.errors import Invalid
from tests.clusters import loans, trained, write_folder

SOAK = pytest.mark.soak
LOANS, LATER = loans(4000), loans(3000, seed=5000)
RULES = [
    {"id": "late", "when": "late_payments >= 3", "then": "decline", "reason": {"code": "K1", "text": "Late"}},
    {"id": "rich", "when": "income > 9000", "then": "approve"},
]
POLICY = {"review": 0.15, "decline": 0.3, "rules": RULES}
MODELS = {
    "tree": {"algorithm": "cart", "policy": POLICY, "weight": "weight"},
    "card": {"algorithm": "scorecard", "validation": {"column": "opened", "from": "2025-03-01"}},
    "booster": {"policy": POLICY, "columns": {"sex": {"protected": True}}},
    "number": {"target": "income", "positive_class": None, "features": ["debt_ratio", "status"]},
    "classes": {"target": "employment", "positive_class": None, "features": ["debt_ratio", "status"]},
}


@cache
def model(name):
    return trained(LOANS, **MODELS[name])


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("service.engine.folders.folder._MOST_ROWS", 700)


def assert_alike(found, expected, place="", close=1e-9):
    """Risks within a step are ties, which moves the figures that rank them a little."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), place
        for name in expected:
            assert_alike(
                found[name],
                expected[name],
                f"{place}.{name}",
                0.01 if name in ("auc", "ks", "gini") else close,
            )
    elif isinstance(expected, list):
        assert len(found) == len(expected), place
        for at, pair in enumerate(zip(found, expected, strict=True)):
            assert_alike(*pair, f"{place}[{at}]", close)
    else:
        assert found == (
            pytest.approx(expected, close, close) if isinstance(expected, float) else expected
        ), place


@pytest.mark.parametrize(
    ("name", "table", "options"),
    [
        ("tree", LOANS, {"by": "opened", "amount": "amount", "profit": {"good": 0.1, "bad": -0.6}}),
        ("tree", LOANS, {"subset": "train", "by": "late_payments", "against": "card", "keep": ["id"]}),
        ("tree", LATER, {"by": "employment", "policy": {"decline": 0.4}, "against": "card"}),
        ("tree", LATER.drop("status"), {"against": "card", "rules": False}),
        ("tree", LOANS.reverse(), {"by": "income", "bins": [3000, 6000]}),
        ("card", LOANS, {"by": "sex"}),
        ("card", LATER.drop_nulls("status"), {"by": "noise"}),
        pytest.param("number", LOANS, {"subset": "all", "by": "sex", "against": "number"}, marks=SOAK),
        pytest.param("classes", LATER, {"by": "sex", "against": "classes", "amount": "amount"}, marks=SOAK),
    ],
    ids=range(9),
)
def test_the_figures_are_those_of_the_table(name, table, options, tmp_path):
    options = options | ({"against": model(options["against"])} if "against" in options else {})
    found = model(name).evaluate(write_folder(table, tmp_path / "table"), **options)
    expected = model(name).evaluate(table, **options)
    if "against" in options:
        assert_frame_equal(found.pop("output"), expected.pop("output"))
    assert bool(found.pop("sample", None)) == bool(expected.intervals)
    for own in found, expected:
        (own.profit or {}).pop("held_out", None)
    assert_alike(found, expected)


def test_a_sample_gives_only_the_intervals_and_fairness_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluating, "SAMPLE_ROWS", 500)
    monkeypatch.setattr(evaluating, "MOST_DIFFERENCES", 10)
    options = {"against": model("tree"), "by": "employment"}
    found = model("booster").evaluate(write_folder(LATER, tmp_path / "table"), **options)
    expected = model("booster").evaluate(LATER, **options)
    assert found.sample.fields == ["intervals", "fairness"] and 400 < found.sample.rows < 600
    assert sum(group.rows for group in found.fairness[0].groups) == found.sample.rows
    assert_frame_equal(found.output, expected.output.head(10))
    for name in "metrics", "decisions", "rules", "against", "groups", "unlabelled_rows":
        assert_alike(found[name], expected[name])
    assert found.metrics.auc == pytest.approx(expected.metrics.auc, abs=1e-4)
    assert found.intervals.auc.low < expected.intervals.auc.low < found.metrics.auc < found.intervals.auc.high
    assert found.intervals.difference.auc.value == found.metrics.auc - found.against.metrics.auc
    risk, is_bad = model("booster").risk(LATER), (LATER["status"] == "bad").to_numpy()
    known = LATER["status"].is_not_null().to_numpy()
    for band, interval in zip(found.bands, found.intervals.bands, strict=True):
        inside = known & (risk >= band.low) & (risk <= band.high)
        assert (band.rows, band.mean_risk) == (inside.sum(), pytest.approx(risk[inside].mean()))
        assert interval.low <= band.bad_rate <= interval.high
    for cutoff in found.cutoffs[:-1]:
        assert cutoff.bad_declined == pytest.approx(np.mean(risk[known][is_bad[known] == 1] >= cutoff.cutoff))


def test_fairness_counts_the_applicants_with_an_excluded_label(tmp_path):
    own = trained(LOANS, algorithm="scorecard", exclude_labels=["rejected"], **MODELS["booster"])
    table = LATER.with_columns(pl.col("status").fill_null("rejected"))
    assert "rejected" in table["status"]
    assert_alike(own.evaluate(write_folder(table, tmp_path / "table")).fairness, own.evaluate(LATER).fairness)


def test_faults_are_named_by_their_row_in_the_folder(tmp_path):
    faulty = LATER.with_columns(status=pl.lit("bad"), amount=pl.when(pl.col("id") != 2500).then("amount"))
    folder = write_folder(faulty, tmp_path / "table")
    with pytest.raises(Invalid, match="`amount` in row 2501 is empty"):
        model("booster").evaluate(folder, amount="amount")
    with pytest.raises(Invalid, match="Only the model's own dataset"):
        model("booster").evaluate(folder, subset="validation")
    with pytest.raises(Invalid, match=r"makes .* groups"):
        model("booster").evaluate(folder, by="id", bins="none")


def test_hashes_that_match_by_chance_among_a_billion_rows_are_not_training_rows():
    probes = model("booster").evaluation.fingerprint.probes
    by_chance = frozenset(probes[: len(probes) // 4])
    assert evaluating._has_training_rows(model("booster"), by_chance, 10**6)
    assert not evaluating._has_training_rows(model("booster"), by_chance, 10**9)
    assert evaluating._has_training_rows(model("booster"), frozenset(probes), 10**9)
