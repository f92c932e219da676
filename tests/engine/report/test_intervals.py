import numpy as np
import polars as pl
import pytest
from scipy import stats

from service.engine.report.breakdowns import Verdicts
from service.engine.report.evaluate import EvaluateOptions, evaluate
from service.engine.report.intervals import Pair, intervals_of
from service.engine.report.metrics import Outcomes, ranking_metrics
from tests.engine.report.loans import fit, forest, loans, tree
from tests.engine.report.test_evaluate import IS_BAD, NEW, risk_of, ruled, run

CASES = ["plain", "ties", "weights", "sampled goods", "clusters", "folds", "ties, weights, clusters"]


def draw(rng, n, case):
    """Return two scores of the same loans, of which about one in eight is bad."""
    quality, luck, weight, clusters, folds = rng.normal(size=n), rng.random(n), np.ones(n), None, None
    if "clusters" in case:
        clusters = np.arange(n) // 5
        quality = 0.8 * rng.normal(size=n)[clusters] + 0.6 * quality
        luck = np.where(rng.random(n) < 0.7, rng.random(n)[clusters], luck)
    y = (luck < 1 / (1 + np.exp(2.3 - quality))) * 1.0
    scores = [quality + noise * rng.normal(size=n) for noise in (0.5, 0.8)]
    if "ties" in case:
        scores = [np.digitize(own, [-1, -0.3, 0.3, 0.8, 1.5]) * 1.0 for own in scores]
    if "weights" in case:
        weight = rng.lognormal(size=n)
    if "folds" in case:
        folds = rng.integers(5, size=n) * 1.0
        scores = [own + folds for own in scores]
    if "sampled" in case:
        weight = np.where(y, 1.0, 5.0 * (rng.random(n) < 0.2))
    both = (Outcomes(np.c_[own, own], own > 0.5, y, weight, [0, 1], 1, folds, clusters) for own in scores)
    return [own[weight > 0] for own in both]


def compared(ours, theirs):
    verdicts = (Verdicts([0, 1], own.predicted, ~own.predicted) for own in (ours, theirs))
    return intervals_of(ours, None, {}, None, Pair(ours, theirs, *verdicts, False), None)


def coverage(case, n_draws, population):
    """Return how often the intervals of AUC, KS, the bad rate and the two differences hold the truth."""
    rng, held = np.random.default_rng(0), []
    ours, theirs = map(ranking_metrics, draw(rng, population, case))
    truth = [
        ours["auc"],
        ours["ks"],
        ours["bad_rate"],
        ours["auc"] - theirs["auc"],
        ours["ks"] - theirs["ks"],
    ]
    for _ in range(n_draws):
        found = compared(*draw(rng, 1500, case))
        pairs = zip([found.auc, found.ks, found.bad_rate, *found.difference.values()], truth, strict=True)
        held.append([interval.low <= value <= interval.high for interval, value in pairs])
    return np.mean(held, axis=0)


def test_intervals_cover_under_ties_weights_and_clusters():
    assert coverage(CASES[-1], 300, 200_000) == pytest.approx([0.95] * 5, abs=0.04)


@pytest.mark.soak
@pytest.mark.parametrize("case", CASES)
def test_intervals_cover_at_their_stated_rate(case):
    found = coverage(case, 2000, 2_000_000)
    print(case, found)
    assert found == pytest.approx([0.95] * 5, abs=0.025)


def test_each_bad_rate_has_wilsons_interval():
    found = run(ruled(), against=tree(), by="job")
    own = found.intervals
    sets = [
        *found.bands,
        *found.decisions.values(),
        *found.rules,
        found.against.swap_in,
        found.against.swap_out,
    ]
    intervals = [*own.bands, *own.decisions.values(), *own.rules.values(), own.swap_in, own.swap_out]
    counts = [(rows.rows, rows.bad_rate) for rows in sets]
    counts += [(rows.metrics["rows"], rows.metrics["bad_rate"]) for rows in (found, *found.groups)]
    intervals += [metrics.bad_rate for metrics in (own, *own.groups)]
    for (n, rate), interval in zip(counts, intervals, strict=True):
        expected = stats.binomtest(round(n * rate), n).proportion_ci(method="wilson")
        assert (interval.low, interval.high) == pytest.approx(tuple(expected))


def test_the_difference_in_auc_is_delongs():
    wins = [np.sign(risk[IS_BAD, None] - risk[~IS_BAD]) / 2 for risk in (risk_of(forest()), risk_of(tree()))]
    gain = wins[0] - wins[1]
    error = np.sqrt(sum(gain.mean(axis).var(ddof=1) / gain.shape[1 - axis] for axis in (0, 1)))
    found = run(forest(), against=tree()).intervals.difference["auc"]
    assert found.value == pytest.approx(gain.mean())
    assert (found.high - found.low) / 2 == pytest.approx(1.96 * error, rel=0.01)


def test_a_verdict_needs_a_clear_difference_on_rows_that_neither_version_learned():
    def verdict(ours, theirs):
        return run(ours, against=theirs).intervals.difference["auc"].verdict

    weak = fit(features=["job"], ignore=[])
    found = [verdict(tree(), weak), verdict(weak, tree()), verdict(tree(), tree())]
    assert run(tree(), against=fit(NEW)).intervals.difference["auc"].verdict is None
    assert found == ["better", "worse", "unclear"]


@pytest.mark.parametrize("tie", ["copies", "customer_id"])
def test_repeating_each_row_makes_no_interval_narrower(tie):
    frame = pl.concat([NEW.with_columns(customer_id=pl.col("id"))] * 4)
    if tie == "copies":
        frame = frame.drop("id", "customer_id")
    else:
        frame = frame.drop("id").with_columns(pl.col("debt") + pl.int_range(len(frame)) * 1e-12)
    found, once = run(tree(), frame).intervals, run(tree()).intervals
    assert found.group == (None if tie == "copies" else tie)
    for name in "auc", "ks", "bad_rate":
        assert dict(getattr(found, name)) == pytest.approx(dict(getattr(once, name)), abs=0.003)


def test_perfect_figures_from_few_rows_are_not_certain():
    y = np.arange(20) // 10 * 1.0
    found = compared(*[Outcomes(np.c_[y, y], y > 0, y, np.ones(20), [0, 1], 1)] * 2)
    assert found.auc.low < 0.8 and found.ks.low < 0.6 and found.bands[1].high > 0.25


def test_what_cannot_be_measured_has_no_interval():
    found = run(tree(), NEW.filter(status="good")).intervals
    assert found.auc is found.ks is None and found.bad_rate.low == 0
    assert evaluate(tree("loss"), loans(1), EvaluateOptions()).intervals is None
