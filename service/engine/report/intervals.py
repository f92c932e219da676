"""Confidence intervals: how far a figure could be from its true value, by the luck of which rows were drawn.

A figure's error is close to a sum of each row's influence on it. Its variance is then the sum of the squared
influences, once those of a cluster are added up. This holds under weights and ties, needs no resampling, and
for a plain AUC is DeLong's method. Two versions are compared by the difference of their influences.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from service.engine.explain.policy import DECISIONS
from service.engine.explain.schemas import Decision
from service.engine.jit import Array
from service.engine.model.card import Result
from service.engine.report.breakdowns import Verdicts, band_of
from service.engine.report.metrics import Outcomes, ranking_metrics

_Z = 1.959963984540054
_DRAWS, _POINTS = 100, 128  # simulated ROC curves behind the bias of KS, and the points on each
# Resampling finds only this share of the bias of a maximum, whose error shrinks as the cube root of the rows.
_BIAS_FOUND = 2 ** (2 / 3) - 1
_BIAS_DOUBT = 1 / 3  # the variance of that estimate over its square, as if it were uniform from 0 to twice it


class Interval(Result):
    low: float
    high: float


class Difference(Interval):
    value: float = Field(description="This version's figure less the other's, on the same rows.")
    verdict: Literal["better", "worse", "unclear"] | None = Field(
        description="`unclear` if the interval holds 0. Null if either version trained on these rows."
    )


class MetricIntervals(Result):
    auc: Interval | None = None
    ks: Interval | None = None
    bad_rate: Interval | None = None


class Intervals(MetricIntervals):
    """Each holds the true figure 95 times in 100. The lists are in the order of the evaluation's own."""

    group: str | None = Field(description="Rows that share a value of this column were taken to be alike.")
    bands: list[Interval | None] = Field(description="Of each one's bad rate, as in the next two fields.")
    decisions: dict[Decision, Interval | None] | None
    rules: dict[str, Interval | None] | None
    groups: list[MetricIntervals] | None
    against: MetricIntervals | None = None
    difference: dict[Literal["auc", "ks"], Difference] | None = None
    swap_in: Interval | None = None
    swap_out: Interval | None = None


class Pair(NamedTuple):
    """Two versions' answers on the same rows."""

    ours: Outcomes
    theirs: Outcomes
    our_verdicts: Verdicts
    their_verdicts: Verdicts
    in_sample: bool


class _Size(NamedTuple):
    """How many rows, and how many clusters, of equal weight would tell as much (Kish)."""

    rows: float
    clusters: float


class _Estimate(NamedTuple):
    value: float
    influence: Array  # (rows,)
    size: _Size  # of the rarer outcome
    bias: float = 0.0


_Ranking = dict[Literal["auc", "ks"], _Estimate]


def intervals_of(
    outcomes: Outcomes,
    decisions: Array | None,
    hits: Mapping[str, Array],
    parts: Sequence[Outcomes] | None,
    pair: Pair | None,
    group: str | None,
) -> Intervals | None:
    """`hits` marks each rule's rows, and `parts` are the groups. Only a risk has intervals."""
    known = outcomes.labelled
    if outcomes.positive is None or not len(known.weight):
        return None
    ranking, places = _ranking(known), band_of(known)
    found = Intervals(
        **dict(_of_metrics(known, ranking)),
        group=group,
        bands=[bad_rate_interval(known, places == at) for at in range(places.max(), -1, -1)],
        decisions=None
        if decisions is None
        else {name: bad_rate_interval(outcomes, decisions == at) for at, name in enumerate(DECISIONS)},
        rules={id: bad_rate_interval(outcomes, marked) for id, marked in hits.items()} or None,
        groups=None if parts is None else [_of_metrics(part.labelled) for part in parts],
    )
    if pair is None:
        return found
    ours = ranking if pair.ours is outcomes else _ranking(pair.ours.labelled)
    others, accepted = pair.theirs.labelled, (pair.our_verdicts.accepted, pair.their_verdicts.accepted)
    theirs = _ranking(others)
    differences = {
        name: _difference(ours[name], theirs[name], others, pair.in_sample) for name in ours.keys() & theirs
    }
    compared = {
        "against": _of_metrics(others, theirs),
        "difference": {name: own for name, own in sorted(differences.items()) if own} or None,
        "swap_in": bad_rate_interval(pair.ours, accepted[0] & ~accepted[1]),
        "swap_out": bad_rate_interval(pair.ours, accepted[1] & ~accepted[0]),
    }
    return found.model_copy(update=compared)


def bad_rate_interval(outcomes: Outcomes, marked: Array | bool = True) -> Interval | None:
    is_counted = marked if outcomes.labelled is outcomes else marked & ~np.isnan(outcomes.actual)
    rows = slice(None) if is_counted is True else np.flatnonzero(is_counted)
    clusters = None if outcomes.clusters is None else outcomes.clusters[rows]
    return rate_interval(outcomes.actual[rows] == outcomes.positive, outcomes.weight[rows], clusters)


def rate_interval(hit: Array, weight: Array, clusters: Array | None) -> Interval | None:
    """Return the interval of the weighted share of rows that `hit`. For plain rows it is Wilson's."""
    if not len(hit):
        return None
    shares = weight / weight.sum()
    rate, size = min(float((shares * hit).sum()), 1.0), _size(shares, clusters)
    z = _Z if clusters is None or size.clusters == size.rows else _critical(size)
    return _wilson(rate, _variance(shares * (hit - rate), clusters), size, z) if z else None


def _size(shares: Array, clusters: Array | None) -> _Size:
    rows = 1 / _variance(shares, None)
    together = rows if clusters is None else 1 / _variance(shares, clusters)
    return _Size(rows, rows if math.isclose(rows, together) else together)


def _variance(influence: Array, clusters: Array | None) -> float:
    if clusters is not None:
        is_sparse = clusters.max() > 16 * len(clusters)
        influence = np.bincount(
            np.unique(clusters, return_inverse=True)[1] if is_sparse else clusters, influence
        )
    return float(np.einsum("i,i->", influence, influence))


def _critical(size: _Size) -> float | None:
    """Return Student's t by Fisher's series, raised for a variance that was measured around its own mean."""
    if (freedom := size.clusters - 1) < 0.5:
        return None
    terms = _Z, (_Z**3 + _Z) / 4, (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96, 2.555, 1.59, 0.73
    return sum(term / freedom**power for power, term in enumerate(terms)) * math.sqrt(size.clusters / freedom)


def _wilson(rate: float, variance: float, size: _Size, z: float) -> Interval:
    """Return Wilson's interval for as many plain rows as would give this variance.

    A part of a row is added above and below the line, since a rate of 0 or 1 shows no variance at all.
    """
    rows = max(min(rate * (1 - rate) / max(variance, 1e-300), size.rows), size.clusters)
    spread = z * z * (variance + 0.5 / rows**2) / (rate * (1 - rate) + 0.5 / rows)
    middle, half = rate + spread / 2, math.sqrt(spread * (rate * (1 - rate) + spread / 4))
    low, high = (middle - half) / (1 + spread), (middle + half) / (1 + spread)
    return Interval(low=min(max(low, 0.0), rate), high=max(min(high, 1.0), rate))


def _of_metrics(known: Outcomes, ranking: _Ranking | None = None) -> MetricIntervals:
    ranking, auc, ks = _ranking(known) if ranking is None else ranking, None, None
    if ranking and (z := _critical(ranking["auc"].size)):
        value, influence, size, _ = ranking["auc"]
        auc = _wilson(value, _variance(influence, known.clusters), size, z)
        # KS is twice the best balanced accuracy less one, and an accuracy is a rate.
        value, influence, size, bias = ranking["ks"]
        variance = _variance(influence, known.clusters) + _BIAS_DOUBT * bias**2
        best = _wilson((1 + max(value - bias, 0)) / 2, variance / 4, size, z)
        ks = Interval(low=max(2 * best.low - 1, 0), high=max(2 * best.high - 1, value))
    return MetricIntervals(auc=auc, ks=ks, bad_rate=bad_rate_interval(known))


def _difference(ours: _Estimate, theirs: _Estimate, known: Outcomes, in_sample: bool) -> Difference | None:
    if not (z := _critical(ours.size)):
        return None
    variance = _variance(ours.influence - theirs.influence, known.clusters)
    half = z * math.sqrt(variance + min(_BIAS_DOUBT * (ours.bias**2 + theirs.bias**2), variance))
    value, bias = ours.value - theirs.value, ours.bias - theirs.bias
    low, high = max(min(value - bias - half, value), -1), min(max(value - bias + half, value), 1)
    verdict: Literal["better", "worse", "unclear"] = (
        "better" if low > 0 else "worse" if high < 0 else "unclear"
    )
    return Difference(low=low, high=high, value=value, verdict=None if in_sample else verdict)


def _ranking(known: Outcomes) -> _Ranking:
    """Return AUC and KS with each row's influence on them, or nothing if the rows cannot be ranked."""
    if not len(known.weight):
        return {}
    figures = ranking_metrics(known)
    if (auc := figures.get("auc")) is None or (ks := figures.get("ks")) is None:
        return {}
    known = known if known.folds is None else _on_one_scale(known, known.folds)
    (_, good, bad), is_bad = known.by_risk, known.is_bad
    totals = np.array([good.sum(), bad.sum()])
    shares, cells = known.weight / totals[is_bad.view(np.uint8)], known.ranks + len(good) * is_bad
    sizes = [_size(shares * side, known.clusters) for side in (~is_bad, is_bad)]
    good, bad = good / totals[0], bad / totals[1]
    curves = np.cumsum(good), np.cumsum(bad)
    # A row's placement is the share of the other outcome's rows against which it is ranked right.
    placements = 1 - curves[1] + bad / 2, curves[0] - good / 2
    on_auc = shares * (np.concatenate(placements) - (bad * placements[1]).sum())[cells]
    best = int(np.abs(curves[0] - curves[1]).argmax())
    is_below, sign = np.arange(len(good)) <= best, np.sign(curves[0][best] - curves[1][best])
    on_ks = shares * (sign * np.concatenate([is_below - curves[0][best], curves[1][best] - is_below]))[cells]
    bias = _ks_bias(curves, [size.rows for size in sizes], best, _variance(on_ks, known.clusters))
    return {"auc": _Estimate(auc, on_auc, min(sizes)), "ks": _Estimate(ks, on_ks, min(sizes), bias)}


def _on_one_scale(known: Outcomes, folds: Array) -> Outcomes:
    """Replace each risk by its rank among its fold's rows, since each fold's model has a scale of its own."""
    scores = np.empty(len(folds))
    for fold in np.unique(folds):
        part = known[folds == fold]
        weight = part.by_risk.good + part.by_risk.bad
        scores[folds == fold] = ((np.cumsum(weight) - weight / 2) / weight.sum())[part.ranks]
    return replace(known, outputs=np.column_stack([scores, scores]), folds=None)


def _ks_bias(curves: Sequence[Array], sizes: Sequence[float], best: int, variance: float) -> float:
    """Estimate how much KS gains by being the largest of many noisy gaps, by adding that noise again.

    `curves` are the cumulative shares of good and of bad rows, and `variance` is that of the gap at `best`.
    """
    evenly = np.searchsorted(curves[0] + curves[1], np.linspace(0, 2, _POINTS)[1:-1])
    points = np.unique(np.append(evenly, [best, len(curves[0]) - 1]))
    noise, expected = np.zeros((_DRAWS, len(points))), 0.0
    for curve, size, normal in zip(curves, sizes, _normals(), strict=True):
        walk = np.cumsum(normal[:, : len(points)] * np.sqrt(np.diff(curve[points], prepend=0) / size), axis=1)
        noise += walk - curve[points] * walk[:, -1:]
        expected += curve[best] * (1 - curve[best]) / size
    noise *= math.sqrt(variance / expected) if expected > 1e-15 else 1
    gaps = curves[0][points] - curves[1][points]
    again = (np.abs(gaps + noise).max(axis=1) + np.abs(gaps - noise).max(axis=1)).mean() / 2
    return max(float(again - np.abs(gaps).max()), 0.0) / _BIAS_FOUND


@cache
def _normals() -> Array:
    return np.random.default_rng(0).standard_normal((2, _DRAWS, _POINTS))
