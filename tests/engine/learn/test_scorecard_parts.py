"""The scorecard's numerical parts, against dense algebra, exhaustive search and scikit-learn."""

from itertools import combinations

import numpy as np
import pytest
from sklearn.isotonic import isotonic_regression
from sklearn.linear_model import LogisticRegression

from service.engine.data.sample import Sample
from service.engine.learn.scorecard import merging, smoothing
from service.engine.tree.additive import pool_violators
from service.engine.tree.packed import Scale
from service.engine.tree.refit import Prior, binned, fit_points
from service.engine.tree.scorecard import PointsTable


@pytest.mark.parametrize("seed", range(5))
def test_smoothing_is_the_posterior_mean_under_its_mixture_of_priors(seed):
    random = np.random.default_rng(seed)
    positions, precision = np.sort(random.normal(size=30)), random.uniform(1, 20, 30)
    estimates = np.sin(seed * positions) / 2 + random.normal(size=30) / np.sqrt(precision)

    def posterior(walk, trend):
        since = positions - positions[0]
        prior = 1e5 + walk * np.minimum.outer(since, since) + trend * np.outer(since, since)
        covariance = prior + np.diag(1 / precision)
        solved = np.linalg.solve(covariance, estimates)
        return -estimates @ solved - np.linalg.slogdet(covariance)[1], prior @ solved

    found = [posterior(walk, trend) for walk in smoothing._WALKS for trend in smoothing._TRENDS]
    factors = np.exp([(score - found[0][0]) / 2 for score, _ in found])
    values = np.empty(30)
    evidence = smoothing.smooth_ordered(estimates, precision, positions, np.zeros(29, bool), values)
    assert evidence == pytest.approx(2 * np.log(factors.mean()), abs=1e-3)
    assert values == pytest.approx(np.average([mean for _, mean in found], 0, factors), abs=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_merging_finds_the_best_of_all_tables(seed):
    random = np.random.default_rng(seed)
    values, precision, rows = (
        random.normal(size=10),
        random.uniform(1, 9, 10),
        random.integers(1, 9, 10) * 1.0,
    )

    def loss(bins):
        means = np.bincount(bins, precision * values) / np.bincount(bins, precision)
        is_allowed = np.bincount(bins, rows).min() >= 8
        return (
            precision @ (values - means[bins]) ** 2 + merging.BIN_FROM * bins.max() if is_allowed else np.inf
        )

    every = (np.searchsorted(cuts, range(10)) for n in range(4) for cuts in combinations(range(9), n))
    assert loss(merging.merge(values, precision, rows, np.zeros(9), 8, 4)) == pytest.approx(
        min(map(loss, every))
    )


@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_pooling_is_isotonic_regression(sign):
    for seed in range(20):
        values, weight = np.random.default_rng(seed).lognormal(size=(2, 25))
        expected = isotonic_regression(values, sample_weight=weight, increasing=sign > 0)
        pool_violators(values, weight, sign)
        assert values == pytest.approx(expected)


def test_refitting_is_ridge_logistic_regression_on_the_bins():
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 2)) + random.normal(size=(3000, 1))
    y = 1.0 * (random.logistic(size=3000) < x @ [1, -0.5])
    tables = [PointsTable.of_ranges(feature, [-1, 0, 1], []) for feature in range(2)]
    priors = [Prior(np.zeros(5), np.full(5, 20.0), np.arange(5) == 4, 0.0)] * 2
    rows = binned(tables, Sample(x, y, None, np.arange(3000)))
    risks = fit_points(tables, priors, rows, Scale(600.0, 50.0, 1000.0, 1), None).outputs(x)[:, 1]
    dummies = np.hstack([np.eye(4)[np.searchsorted([-1, 0, 1], own)] for own in x.T])
    assert risks == pytest.approx(
        LogisticRegression(C=1 / 20, tol=1e-9).fit(dummies, y).predict_proba(dummies)[:, 1], abs=0.002
    )
