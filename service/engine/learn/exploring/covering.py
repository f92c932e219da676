"""Choose rules by sequential covering: each is the surest among the rows that those above it leave."""

import numpy as np

from service.engine.data.frames import map_columns
from service.engine.data.sample import Sample, weights_of
from service.engine.jit import Array, in_threads, kernel
from service.engine.jit.intrinsics import count_ones
from service.engine.learn.exploring.candidates import Candidates, Clause
from service.engine.learn.exploring.population import Population
from service.engine.report.exploring import MiningOptions
from service.engine.tree.conditions import Conditions, merge

GOOD, BAD = range(2)

_NEW_SHARE = 1 / 3  # of a rule's rows, that no rule above it may select
_TO_EARN = 0.7  # the share of its cost that a clause must be worth, beside the rule's other clauses
_TO_DOUBT = 0.35  # the share of a rule's cost that is the z² of the lower bound on its bad rate
# Rules are ranked as if there were no more bad rows than this. With very many, the smallest would always win.
_MOST_BADS = 1_000
_BATCH = 256  # rules


def choose(population: Population, candidates: Candidates, options: MiningOptions) -> list[Conditions]:
    clauses, rules, train = list(candidates.clauses), list(candidates.rules), population.train
    counter = _Counter(population, clauses)
    places = np.full((len(rules), options.max_conditions), -1)
    for into, rule in zip(places, rules, strict=True):
        into[: len(rule)] = rule
    sums, units = counter.sums(places, counter.bits[-1]), row_units(train)
    costs, whole = np.append([candidates.cost(clause) for clause in clauses], 0)[places], sums[0]
    least = max(options.min_hit_rate * whole.sum(), weights_of(train).min() / 2)

    def is_enough(sums: Array) -> Array:
        # A rule that is exactly at a limit must not be lost to rounding.
        weight, rate = sums.sum(axis=1) * (1 + 1e-12), options.min_lift * whole[BAD] / whole.sum()
        return np.asarray((weight >= least) & (sums[:, BAD] * (1 + 2e-12) >= rate * weight))

    kept = np.flatnonzero(is_enough(sums) & _is_earned(rules, sums / units, costs) & (places[:, 0] >= 0))
    places, sums, doubts = places[kept], sums[kept], _TO_DOUBT * costs[kept].sum(axis=1)
    new, left, chosen = sums.copy(), counter.bits[-1].copy(), list[Conditions]()
    base, scale = _lower_bound(whole / units, 0), min(_MOST_BADS / (whole / units)[BAD], 1)
    while len(chosen) < options.max_rules:
        adds = is_enough(new) & (new.sum(axis=1) >= _NEW_SHARE * sums.sum(axis=1))
        living = np.flatnonzero(adds & (_lower_bound(new / units, doubts) > base))
        if not len(living):
            break
        best = places[living[_lower_bound(scale * new[living] / units, doubts[living]).argmax()]]
        chosen.append(merge(clauses[place] for place in best if place >= 0))
        covered = np.bitwise_and.reduce(counter.bits[best]) & left
        new, left = np.maximum(new - counter.sums(places, covered), 0), left & ~covered
    return chosen


def row_units(sample: Sample) -> Array:
    """Return the weight that says as much as one row, among the good and among the bad (Kish 1965)."""
    weight, outcome = weights_of(sample), sample.y.astype(np.intp)
    return np.asarray(
        (np.bincount(outcome, weight**2, 2) + 1e-300) / (np.bincount(outcome, weight, 2) + 1e-300)
    )


def _lower_bound(counts: Array, z_squared: Array | float) -> Array:
    """Return Wilson's bound on the bad rate, for `counts` (..., 2) of good and bad rows."""
    bad, n = counts[..., BAD], counts.sum(axis=-1) + 1e-300
    spread = np.sqrt(z_squared * (bad * counts[..., GOOD] / n + z_squared / 4))
    return np.asarray((bad + z_squared / 2 - spread) / (n + z_squared))


def _is_earned(rules: list[tuple[int, ...]], counts: Array, costs: Array) -> Array:
    """Mark the rules in which each clause leaves out rows that are clearly safer than those that it keeps."""
    positions, is_earned = {rule: at for at, rule in enumerate(rules)}, np.ones(len(rules), np.bool_)
    for place in range(costs.shape[1]):
        without = counts[[positions[rule[:place] + rule[place + 1 :]] for rule in rules]]
        spared = np.maximum(without - counts, 0)
        gain = _deviance(without) - _deviance(counts) - _deviance(spared)
        is_safer = spared[:, BAD] * counts[:, GOOD] < spared[:, GOOD] * counts[:, BAD]
        is_earned &= (costs[:, place] == 0) | (is_safer & (gain >= _TO_EARN * costs[:, place]))
    return is_earned


def _deviance(counts: Array) -> Array:
    shares = (counts + 1e-300) / (counts.sum(axis=1, keepdims=True) + 1e-300)
    return np.asarray(-2 * (counts * np.log(shares)).sum(axis=1))


class _Counter:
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
        return np.isnan(values) if condition.missing else np.isin(values, list(condition.accepted))
    if condition.low == -np.inf and condition.high == np.inf:
        return ~np.isnan(values)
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
