"""Whether rules hold on rows that took no part in finding them, allowing for how many were tried."""

import math

import numpy as np

from service.engine.data.sample import Sample, weights_of
from service.engine.jit import Array
from service.engine.learn.exploring.covering import BAD, GOOD, row_units
from service.engine.report.exploring import RuleVerdict
from service.engine.tree.additive import BinnedRows

_FALSE_ALARMS = 0.01  # the chance that any rule of a list passes though it is noise
_SHORTFALL = 0.05  # the chance that a rule with just `min_lift` is said to fail


def verdicts(hits: Array, sample: Sample, min_lift: float) -> list[RuleVerdict]:
    """`hits` is (rules, rows). Holm's (1979) procedure bounds the chance of a false alarm."""
    weight = weights_of(sample)
    if not 0 < sample.y.sum() < len(sample):
        return ["unproven"] * len(hits)
    units, outcome = row_units(sample), sample.y.astype(np.intp)
    whole, rows = np.bincount(outcome, weight, 2), BinnedRows(hits.astype(np.uint16), [], sample.y, weight)

    def chance_of_bad(bad_rate: float) -> float:
        """Weights can differ by outcome, as where the good were sampled. Return the rate among rows."""
        counts = np.array([1 - bad_rate, bad_rate]) / units
        return float(counts[BAD] / counts.sum())

    base = whole[BAD] / whole.sum()
    # The p-values of being riskier than the average, and of falling short of `min_lift`.
    p_riskier, p_short, has_lift = np.ones(len(hits)), np.ones(len(hits)), np.zeros(len(hits), np.bool_)
    for at in np.flatnonzero(hits.any(axis=1)).tolist():
        own, sums = hits[at], np.bincount(outcome[hits[at]], weight[hits[at]], 2)
        # Rows that are heavier than the usual, or that come in groups, say less than their weight.
        relative = weight[own] / units[outcome[own]]
        effect = max((relative**2).sum() / relative.sum(), 1.0)
        effect *= 1.0 if sample.groups is None else rows.design_effect(at, sample.groups)
        good, bad = (sums / units / effect).round(9)
        p_riskier[at] = _binomial_tail(math.floor(bad), math.ceil(good), chance_of_bad(base))
        p_short[at] = _binomial_tail(
            math.floor(good), math.ceil(bad), 1 - chance_of_bad(min(min_lift * base, 1))
        )
        has_lift[at] = sums[BAD] * (1 + 1e-12) >= min_lift * base * (sums[GOOD] + sums[BAD])
    order, is_real = np.argsort(p_riskier, kind="stable"), np.zeros(len(hits), np.bool_)
    is_real[order] = np.logical_and.accumulate(
        p_riskier[order] * np.arange(len(hits), 0, -1) <= _FALSE_ALARMS
    )
    return [
        ("holds" if lifts else "weaker") if real else "fails" if chance <= _SHORTFALL else "unproven"
        for real, lifts, chance in zip(is_real, has_lift, p_short, strict=True)
    ]


def _binomial_tail(successes: int, failures: int, chance: float) -> float:
    """Return the binomial probability of at least so many successes."""
    if not successes or not 0 < chance < 1:
        return float(not successes or chance >= 1)
    n = successes + failures
    steps = np.log((n - np.arange(n)) / np.arange(1, n + 1) * chance / (1 - chance))
    return float(np.exp(n * math.log1p(-chance) + steps.cumsum()[successes - 1 :]).sum())
