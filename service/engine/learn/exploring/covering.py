"""Choose rules by sequential covering: each is the surest among the rows that those above it leave.

A candidate is kept if it meets the limits on hit rate and lift, and each of its clauses is significant. A
clause's penalty is the G statistic that chance would give it, as the best of so many that were tried. Rules
are ranked by a lower bound on their bad rate, which is the wider the greater their penalties are.
"""

import numpy as np

from service.engine.data.frames import map_columns
from service.engine.data.sample import Sample, weights_of
from service.engine.jit import Array, in_threads, kernel
from service.engine.jit.intrinsics import count_ones
from service.engine.learn.exploring.candidates import Candidates, Clause
from service.engine.learn.exploring.population import Population
from service.engine.report.exploring import MiningOptions
from service.engine.tree.calibration import wilson
from service.engine.tree.conditions import Conditions, merge

GOOD, BAD = range(2)

_NEW_SHARE = 1 / 3  # At least this share of a rule's rows must be outside all the rules above it.
_PER_OTHER_CLAUSE = 2 * np.log(2)  # Each other clause of a rule about doubles the chances that one had.
_Z_SQUARED_SHARE = 0.35  # the share of a rule's penalty that is the z² of the lower bound on its bad rate
# Rules are ranked as if there were no more bad rows than this. With very many, the smallest would always win.
_MOST_BADS = 1_000
_BATCH = 256  # rules


def choose(population: Population, candidates: Candidates, options: MiningOptions) -> list[Conditions]:
    clauses, rules, train = list(candidates.clauses), list(candidates.rules), population.train
    clause_bits = _ClauseBits(population, clauses)
    # Each rule's positions in `clauses`. The padding, -1, selects every row and has no penalty.
    places = np.full((len(rules), options.max_conditions), -1)
    for into, rule in zip(places, rules, strict=True):
        into[: len(rule)] = rule
    sums, units = clause_bits.sums(places, clause_bits.bits[-1]), row_units(train)
    penalties, whole = np.append([candidates.penalty(clause) for clause in clauses], 0)[places], sums[0]
    least = max(options.min_hit_rate * whole.sum(), weights_of(train).min() / 2)

    def meets_limits(sums: Array) -> Array:
        # A rule that is exactly at a limit must not be lost to rounding.
        weight, rate = sums.sum(axis=1) * (1 + 1e-12), options.min_lift * whole[BAD] / whole.sum()
        return np.asarray((weight >= least) & (sums[:, BAD] * (1 + 2e-12) >= rate * weight))

    kept = np.flatnonzero(
        meets_limits(sums) & _are_significant(rules, sums / units, penalties) & (places[:, 0] >= 0)
    )
    places, sums, z_squared = places[kept], sums[kept], _Z_SQUARED_SHARE * penalties[kept].sum(axis=1)
    base, scale = _lower_bound(whole / units, 0), min(_MOST_BADS / (whole / units)[BAD], 1)
    is_open, chosen = np.ones(len(kept), np.bool_), list[int]()
    uncovered = [sums]  # At k, each rule's good and bad weight outside the first k chosen rules.

    def rows_of(rule: int) -> Array:
        return np.asarray(np.bitwise_and.reduce(clause_bits.bits[places[rule]]))

    def is_subsumed(inner: int, outer: int) -> bool:
        """Whether a rule lies within another, and its own clauses are not worth their penalty there."""
        gain = _g_statistic(sums[[inner]] / units, sums[[outer]] / units)[0]
        penalty = penalties[kept[inner]][~np.isin(places[inner], places[outer])].sum()
        return bool(gain < penalty and not (rows_of(inner) & ~rows_of(outer)).any())

    while len(chosen) < options.max_rules:
        new = uncovered[-1]
        adds = is_open & meets_limits(new) & (_lower_bound(new / units, z_squared) > base)
        bounds = _lower_bound(scale * new / units, z_squared) * adds
        if not adds.any():
            break
        is_distinct = adds & (new.sum(axis=1) >= _NEW_SHARE * sums.sum(axis=1))
        surest, best = int(bounds.argmax()), int((bounds * is_distinct).argmax())
        outers = (surest, best) if is_distinct.any() else (surest,)
        if subsumed := [at for at, own in enumerate(chosen) for outer in outers if is_subsumed(own, outer)]:
            # Choose again from there, so that `x > 45` replaces `x > 50` and does not follow it.
            is_open[chosen[subsumed[0]]] = False
            del chosen[subsumed[0] :], uncovered[subsumed[0] + 1 :]
            continue
        if not is_distinct.any():
            break
        covered = rows_of(best)
        for earlier in chosen:
            covered &= ~rows_of(earlier)
        chosen.append(best)
        uncovered.append(np.maximum(new - clause_bits.sums(places, covered), 0))
    return [merge(clauses[place] for place in places[rule] if place >= 0) for rule in chosen]


def row_units(sample: Sample) -> Array:
    """Return the weight that says as much as one row, among the good and among the bad (Kish 1965)."""
    weight, outcome = weights_of(sample), sample.y.astype(np.intp)
    return np.asarray(
        (np.bincount(outcome, weight**2, 2) + 1e-300) / (np.bincount(outcome, weight, 2) + 1e-300)
    )


def _lower_bound(counts: Array, z_squared: Array | float) -> Array:
    """Return Wilson's bound on the bad rate, for `counts` (..., 2) of good and bad rows."""
    return wilson(counts[..., BAD], counts[..., GOOD], z_squared)[0]


def _are_significant(rules: list[tuple[int, ...]], counts: Array, penalties: Array) -> Array:
    """Mark the rules in which every clause excludes safer rows, with a G statistic above its penalty."""
    positions, is_significant = {rule: at for at, rule in enumerate(rules)}, np.ones(len(rules), np.bool_)
    is_clause = penalties > 0
    needed = penalties + _PER_OTHER_CLAUSE * is_clause * (is_clause.sum(axis=1, keepdims=True) - 1)
    for place in range(penalties.shape[1]):
        without = counts[[positions[rule[:place] + rule[place + 1 :]] for rule in rules]]
        is_significant &= _g_statistic(counts, without) >= needed[:, place]
    return is_significant


def _g_statistic(inner: Array, outer: Array) -> Array:
    """Return the G statistic of `inner` (rules, 2) against the rest of `outer`, or 0 if it is no riskier."""
    rest = np.maximum(outer - inner, 0)
    is_riskier = rest[:, BAD] * inner[:, GOOD] < rest[:, GOOD] * inner[:, BAD]
    return np.asarray(np.maximum(_deviance(outer) - _deviance(inner) - _deviance(rest), 0) * is_riskier)


def _deviance(counts: Array) -> Array:
    shares = (counts + 1e-300) / (counts.sum(axis=1, keepdims=True) + 1e-300)
    return np.asarray(-2 * (counts * np.log(shares)).sum(axis=1))


class _ClauseBits:
    """Each clause's training rows as a set of bits. The last set has every row, and pads a short rule."""

    def __init__(self, population: Population, clauses: list[Clause]) -> None:
        train = population.train
        self._weights = np.column_stack([1 - train.y, train.y]) * weights_of(train)[:, None]
        self.bits = np.zeros((len(clauses) + 1, -(-len(train) // 64)), np.uint64)

        def fill(at: int) -> None:
            hits = _hits(population, clauses[at]) if at < len(clauses) else np.ones(len(train), np.bool_)
            packed = np.packbits(hits, bitorder="little")
            self.bits[at].view(np.uint8)[: len(packed)] = packed

        map_columns(fill, range(len(self.bits)), len(train))

    def sums(self, rules: Array, among: Array) -> Array:
        """Return the good and the bad weight of each rule's rows that are `among` a set."""
        sums = np.zeros((len(rules), 2))
        batches = [slice(start, start + _BATCH) for start in range(0, len(rules), _BATCH)]
        in_threads(lambda batch: _add_up(self.bits, rules[batch], among, self._weights, sums[batch]), batches)
        return sums


def _hits(population: Population, clause: Clause) -> Array:
    values, condition = population.train.values[:, clause.feature], clause.condition
    if not condition.has_range:
        return np.asarray(np.isnan(values) if condition.missing else np.isin(values, [*condition.accepted]))
    if condition.low == -np.inf and condition.high == np.inf:
        return np.asarray(~np.isnan(values))
    hits = values > condition.low if condition.high == np.inf else values <= condition.high
    special = population.columns[clause.feature].special  # A bound says nothing of these.
    return np.asarray(hits & ~np.isin(values, special) if special else hits)


@kernel
def _add_up(bits: Array, rules: Array, among: Array, weights: Array, sums: Array) -> None:
    """Fill `sums` (rules, 2) from `weights` (rows, 2). `rules` has positions in `bits` (clauses, words)."""
    for rule in range(len(rules)):
        good = bad = 0.0
        for word in range(len(among)):
            hits = among[word]
            for place in range(rules.shape[1] if hits else 0):
                hits &= bits[rules[rule, place], word]
            while hits:
                rest = hits & (hits - np.uint64(1))
                row = 64 * word + np.int64(count_ones((hits ^ rest) - np.uint64(1)))
                good, bad, hits = good + weights[row, GOOD], bad + weights[row, BAD], rest
        sums[rule, GOOD], sums[rule, BAD] = good, bad
