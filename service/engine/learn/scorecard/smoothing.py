"""Estimate one input's effect from its histogram, shrinking away whatever may be chance.

Each bin has a noisy estimate of its log-odds, and that estimate's precision. Several priors say how the true
values may vary. Their posterior means are averaged by how well each explains the estimates, and the evidence
is twice the log of the Bayes factor against no effect at all.
"""

import math

import numpy as np

from service.engine.jit import Array, allocating_kernel, inlined

# Prior variances, in log-odds. A trend's and a walk's are for one unit of `positions`.
_TRENDS = (0.0, 0.01, 0.1, 1.0)
_WALKS = (0.0, 0.003, 0.012, 0.05, 0.2, 0.8, 3.2)
_LEVELS = (0.0, 0.004, 0.015, 0.06, 0.25, 1.0, 4.0)
_APART = (0.0, 0.05, 0.5, 4.0)
_JUMP = 1.0
_JUMP_COST, _MOST_JUMPS = 7.0, 8  # A jump's place is picked from many, which the cost makes up for.
_OUTLIERS = 0.03  # the share of the levels that may lie a jump away from the others

_ERROR, _TREND_ERROR, _PRECISION, _GAIN = range(4)


@allocating_kernel
def smooth_ordered(
    estimates: Array, precision: Array, positions: Array, may_jump: Array, out: Array
) -> float:
    """Fill `out`, and return the evidence. The prior is a trend, plus a random walk, plus a few jumps.

    `may_jump` has an entry for each gap between bins, and the other arrays have one for each bin.
    """
    n = len(estimates)
    steps, work = np.empty(n - 1), np.empty((4, n))
    fits, scores = np.empty((len(_WALKS), n)), np.empty(len(_WALKS))
    flat = 0.0
    for prior in range(len(_WALKS)):
        for at in range(n - 1):
            steps[at] = _WALKS[prior] * (positions[at + 1] - positions[at])
        scores[prior] = -np.inf
        for n_jumps in range(_MOST_JUMPS + 1):
            fit, trend_evidence, slope = _filter(estimates, precision, positions, steps, work)
            flat = fit if prior == n_jumps == 0 else flat
            score = fit + trend_evidence - _JUMP_COST * n_jumps
            if score <= scores[prior]:
                break
            scores[prior] = score
            gap = _smooth(estimates, precision, positions, steps, slope, may_jump, work, fits[prior])
            if gap < 0:
                break
            steps[gap] += _JUMP
    return _average(fits, scores, out) - flat


@inlined
def _filter(
    estimates: Array, precision: Array, positions: Array, steps: Array, work: Array
) -> tuple[float, float, float]:
    """Run a Kalman filter over the bins, and beside it over `positions`, which gives the trend.

    Return twice the log-likelihood with no trend, the evidence for a trend, and its slope.
    """
    mean, position, variance = estimates[0], positions[0], 1 / precision[0]
    fit = product = squares = 0.0
    kept = 1.0
    for at in range(1, len(estimates)):
        variance += steps[at - 1]
        left = 1 / (1 + variance * precision[at])
        error, trend_error, weight = estimates[at] - mean, positions[at] - position, precision[at] * left
        work[_ERROR, at], work[_TREND_ERROR, at], work[_PRECISION, at] = error, trend_error, weight
        work[_GAIN, at] = gain = variance * weight
        fit -= weight * error * error
        product, squares = product + weight * error * trend_error, squares + weight * trend_error**2
        mean, position, variance = mean + gain * error, position + gain * trend_error, variance * left
        kept *= left
        if kept < 1e-200:
            fit, kept = fit + math.log(kept), 1.0
    evidence, slope = shrink(product / (squares + 1e-300), squares, _TRENDS)
    return fit + math.log(kept), evidence, slope


@inlined
def _smooth(
    estimates: Array,
    precision: Array,
    positions: Array,
    steps: Array,
    slope: float,
    may_jump: Array,
    work: Array,
    out: Array,
) -> int:
    """Fill `out` by the disturbance smoother (Koopman 1993). Return the gap that most needs a jump, or -1."""
    pull = certainty = 0.0
    gap, most, out[-1] = -1, _JUMP_COST / 2, 0.0
    for at in range(len(estimates) - 1, 0, -1):
        left, weight = 1 - work[_GAIN, at], work[_PRECISION, at]
        pull = weight * (work[_ERROR, at] - slope * work[_TREND_ERROR, at]) + left * pull
        certainty = weight + left * left * certainty
        out[at - 1] = out[at] - steps[at - 1] * pull - slope * (positions[at] - positions[at - 1])
        if may_jump[at - 1] and pull * pull > most * (certainty + 1 / _JUMP):
            gap, most = at - 1, pull * pull / (certainty + 1 / _JUMP)
    shift = total = 0.0
    for at in range(len(out)):
        shift, total = shift + precision[at] * (estimates[at] - out[at]), total + precision[at]
    for at in range(len(out)):
        out[at] += shift / total
    return gap


@allocating_kernel
def smooth_levels(estimates: Array, precision: Array, out: Array) -> float:
    """Fill `out`, and return the evidence. Levels vary around one mean, and a few may lie far from it."""
    fits, scores = np.empty((len(_LEVELS), len(out))), np.empty(len(_LEVELS))
    flat = 0.0
    for prior, variance in enumerate(_LEVELS):
        mean = total = 0.0
        for at in range(len(out)):
            weight = 1 / (variance + 1 / precision[at])
            mean, total = mean + weight * estimates[at], total + weight
        mean, scores[prior] = mean / total, -math.log(total)
        flat += scores[prior] * (prior == 0)
        for at in range(len(out)):
            deviation = estimates[at] - mean
            near, by_near = _shrunk(deviation, precision[at], variance)
            far, by_far = _shrunk(deviation, precision[at], variance + _JUMP)
            near, far, top = near + 2 * math.log(1 - _OUTLIERS), far + 2 * math.log(_OUTLIERS), max(near, far)
            near, far = math.exp((near - top) / 2), math.exp((far - top) / 2)
            fits[prior, at] = mean + (near * by_near + far * by_far) / (near + far)
            scores[prior] += top + 2 * math.log(near + far) - precision[at] * deviation**2
            flat -= precision[at] * deviation**2 * (prior == 0)
    return _average(fits, scores, out) - flat


@allocating_kernel
def set_apart(estimates: Array, precision: Array, is_trusted: Array, out: Array) -> float:
    """Fill the start of `out` with the further bins' values, and return the evidence that they differ.

    The rest of `out` has the ordinary bins' values already. `is_trusted` is (further bins,).
    """
    mean = total = evidence = 0.0
    for at in range(len(is_trusted), len(out)):
        mean, total = mean + precision[at] * out[at], total + precision[at]
    mean, shift, whole = mean / total, 0.0, total
    for at in range(len(is_trusted)):
        out[at] = mean
        if is_trusted[at]:
            found, difference = shrink(estimates[at] - mean, 1 / (1 / precision[at] + 1 / total), _APART)
            out[at], evidence = mean + difference, evidence + found
            shift, whole = shift + precision[at] * (estimates[at] - out[at]), whole + precision[at]
    for at in range(len(out)):
        out[at] += shift / whole
    return evidence


@inlined
def shrink(estimate: float, precision: float, variances: tuple[float, ...]) -> tuple[float, float]:
    """Return the evidence that one number is not 0, and its posterior mean, under a mixture of priors."""
    top = total = mean = 0.0
    for variance in variances:
        top = max(top, _shrunk(estimate, precision, variance)[0])
    for variance in variances:
        evidence, value = _shrunk(estimate, precision, variance)
        share = math.exp((evidence - top) / 2)
        total, mean = total + share, mean + share * value
    return top + 2 * math.log(total / len(variances)), mean / total


@inlined
def _shrunk(estimate: float, precision: float, variance: float) -> tuple[float, float]:
    kept = variance * precision / (1 + variance * precision)
    return kept * precision * estimate**2 - math.log1p(variance * precision), kept * estimate


@inlined
def _average(fits: Array, scores: Array, out: Array) -> float:
    """Average the priors' `fits` (priors, bins) into `out`. Return the score of their mixture."""
    top, total = scores[0], 0.0
    for score in scores:
        top = max(top, score)
    for score in scores:
        total += math.exp((score - top) / 2)
    for prior, score in enumerate(scores):
        share = math.exp((score - top) / 2) / total
        for at in range(len(out)):
            out[at] = (out[at] if prior else 0.0) + share * fits[prior, at]
    return float(top + 2 * math.log(total / len(scores)))
