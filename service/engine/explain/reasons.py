"""A record's reasons: which features they are, their order, and what is wrong with each value.

A feature is an input, or an item that the trees test. A column's items are a group, and so give one reason.
"""

from typing import NamedTuple

import numpy as np

from service.engine.explain.profiles import Profiles, bin_of
from service.engine.explain.shap import trees_of_output
from service.engine.explain.warnings import is_among
from service.engine.jit import Array, allocating_kernel, inlined, subroutine
from service.engine.tree.nodes import STOP
from service.engine.tree.packed import LOGIT, SOFTMAX, Packed, follow

# A state says what is wrong with a value. `LEVEL` means that another category is safer. With `NEUTRAL`, no
# other value that was tried is safer for the record; with `BEST`, none is on average either.
NEUTRAL, BEST, MISSING, SPECIAL, LOW, HIGH, LEVEL, N_STATES = range(8)

# A reason is `feature * N_STATES + state`, or one of these. The reason of rule k is `FIRST_RULE - k`.
FIRST_RULE, BASELINE_RISK, UNFAMILIAR_INPUT, NO_REASON = range(-4, 0)
MAX_PLACES = 128  # No list of reasons is this long.

# Each reason after the first must contribute `_LEAST_SHARE` of what the first does. It must also add
# `_LEAST_PROBABILITY` or that share of the probability, whichever is less, or in boosting of the odds.
_LEAST_SHARE, _LEAST_PROBABILITY = 0.05, 0.005
_PREFERRED = 2.0**60  # This factor keeps the order among contributions, and puts them above all others.


class ReasonTables(NamedTuple):
    """What choosing reasons needs of a model besides its trees."""

    profiles: Profiles
    is_ordered: Array  # (features,)
    special: Array  # (features, codes), padded with NaN
    codes: Array  # (features * N_STATES,) a number that stands for each reason's code
    merges: bool  # whether two inputs can give the same code
    groups: Array  # (features,) the first of the inputs that give one reason together with each
    first_item: int  # The features from here on are items, and the group of each is its source.
    noise: float  # what rounding can leave of a contribution that is really zero


class Trace(NamedTuple):
    """One record's paths, and room to rank its reasons."""

    visits: Array  # (most_visits,) room for the paths through one tree
    rises: Array  # (features,) how far each one's steps moved the estimate; NaN if it is on no path
    ends: Array  # (trees,) the output that the record reached
    tested: Array  # (trees,) a bit for each input on the paths, modulo 64
    pending: Array  # (features,) contributions that are yet to be looked at
    totals: Array  # (features,) each group's contributions, summed at its first input
    sides: Array  # (features, 2, 2) for a source's absent and present items: their sum, and their largest
    reasons: Array  # (features + 1,)
    amounts: Array  # (features + 1,) each reason's contribution


@allocating_kernel
def new_trace(visits: Array, n_features: int, n_trees: int) -> Trace:
    floats, reasons = np.empty((4, n_features + 1)), np.empty(n_features + 1, np.int64)
    ends, tested = np.empty(n_trees), np.empty(n_trees, np.int64)
    rises, pending, totals = floats[0, :n_features], floats[1, :n_features], floats[2, :n_features]
    return Trace(
        visits, rises, ends, tested, pending, totals, np.empty((n_features, 2, 2)), reasons, floats[3]
    )


@subroutine
def choose_reasons(
    packed: Packed,
    tables: ReasonTables,
    output: int,
    estimate: float,
    row: Array,
    contributions: Array,
    trace: Trace,
    count: int,
    most: int,
    needs_one: bool,
) -> int:
    """Add to the `count` reasons that the trace has, largest first, and return how many it then has.

    `row` and `contributions` are (features,). With `needs_one`, a reason is given even if none contributes.
    """
    _trace_paths(packed, output, row, trace)
    pending, reasons, amounts, first = trace.pending, trace.reasons, trace.amounts, count
    groups, totals = tables.groups, trace.totals
    for feature in range(len(row)):
        pending[feature] = 0.0 if np.isnan(trace.rises[feature]) else contributions[feature]
        totals[feature] = 0.0
        totals[groups[feature]] += contributions[feature]
    _prefer_a_side(tables, row, contributions, trace)
    floor, at_best = max(_least_material(packed, estimate), tables.noise), NO_REASON
    while True:
        feature = _next_candidate(groups, trace, tables.noise)
        amount = totals[groups[feature]]
        if feature < 0 or (count and not tables.merges and (count >= most or amount < floor)):
            break
        pending[feature] = 0.0
        state = _diagnose(packed, tables, output, floor, row, feature, trace)
        if state != BEST or packed.scale.pdo:  # Lost points prove a better bin, however few rows it has.
            count = _add(tables.codes, feature * N_STATES + state, amount, first, count, trace)
            totals[groups[feature]] = 0.0
        elif at_best == NO_REASON:
            at_best = feature
    share = 0.0 if packed.scale.pdo else _LEAST_SHARE  # Each whole point that a scorecard takes is material.
    while count > 1 and amounts[count - 1] < max(floor, share * amounts[first]):
        count -= 1
    if count == 0 and at_best != NO_REASON:
        reasons[0], amounts[0], count = at_best * N_STATES + BEST, totals[groups[at_best]], 1
    elif count == 0 and needs_one:
        reasons[0], amounts[0], count = BASELINE_RISK, np.nan, 1
        feature = _steepest(tables, trace)
        if feature >= 0:
            reasons[0] = feature * N_STATES + _diagnose(packed, tables, output, floor, row, feature, trace)
    return min(count, most)


@inlined
def _prefer_a_side(tables: ReasonTables, row: Array, contributions: Array, trace: Trace) -> None:
    """Put first a cell's present items or its absent ones, whichever add more, together or by their largest.

    Otherwise one minor item that is there could speak for a risk that comes from many that are lacking.
    """
    sides, pending = trace.sides, trace.pending
    for source in range(tables.first_item if tables.first_item < len(row) else 0):
        sides[source, 0, 0] = sides[source, 0, 1] = sides[source, 1, 0] = sides[source, 1, 1] = 0.0
    for item in range(tables.first_item, len(row)):
        source, side = tables.groups[item], int(row[item] != 0)
        sides[source, side, 0] += contributions[item]
        sides[source, side, 1] = max(sides[source, side, 1], pending[item])
    for item in range(tables.first_item, len(row)):
        if pending[item] > tables.noise:
            source, side = tables.groups[item], int(row[item] != 0)
            own, other = sides[source, side], sides[source, 1 - side]
            pending[item] *= _PREFERRED if max(own[0], own[1]) >= max(other[0], other[1]) else 1.0


@inlined
def _least_material(packed: Packed, estimate: float) -> float:
    if packed.link in (LOGIT, SOFTMAX):
        return 0.0 if packed.scale.pdo else _LEAST_SHARE
    return min(_LEAST_PROBABILITY, _LEAST_SHARE * estimate) if packed.output.shape[1] > 1 else 0.0


@inlined
def _next_candidate(groups: Array, trace: Trace, noise: float) -> int:
    """Return the largest pending member of the group with the largest total, or -1."""
    best, most = -1, noise
    for feature, own in enumerate(trace.pending):
        if own > noise:
            total = trace.totals[groups[feature]]
            if total > most or (best >= 0 and groups[best] == groups[feature] and own > trace.pending[best]):
                best, most = feature, total
    return best


@inlined
def _steepest(tables: ReasonTables, trace: Trace) -> int:
    """Return the input whose steps raised the estimate most, or its item that did, or else -1."""
    rises, sums = trace.rises, trace.totals
    for feature in range(len(rises)):
        sums[feature] = 0.0
        if not np.isnan(rises[feature]):
            sums[feature if feature < tables.first_item else tables.groups[feature]] += rises[feature]
    best, most = -1, (tables.noise, np.inf)
    for feature in range(len(rises)):
        total = sums[feature if feature < tables.first_item else tables.groups[feature]]
        if rises[feature] > 0 and (total, rises[feature]) > most:
            best, most = feature, (total, rises[feature])
    return best


@inlined
def _add(codes: Array, reason: int, amount: float, first: int, count: int, trace: Trace) -> int:
    """Insert a reason in order. Reasons with one code are merged, under the feature that came first."""
    reasons, amounts, place = trace.reasons, trace.amounts, first
    while place < count and codes[reasons[place]] != codes[reason]:
        place += 1
    if place < count:
        reason, amount = reasons[place], amounts[place] + amount
    count = max(count, place + 1)
    while place > first and amounts[place - 1] < amount:
        reasons[place], amounts[place] = reasons[place - 1], amounts[place - 1]
        place -= 1
    reasons[place], amounts[place] = reason, amount
    return count


@inlined
def _trace_paths(packed: Packed, output: int, row: Array, trace: Trace) -> None:
    (trees, column, scale), rises, visits = trees_of_output(packed, output), trace.rises, trace.visits
    for feature in range(len(rises)):
        rises[feature] = np.nan
    for tree in trees:
        count, tested = follow(packed, packed.roots[tree], row, visits), 0
        for visit in visits[:count]:
            node = packed.nodes[visit.node]
            for test in range(node.first_test, node.first_test + node.n_tests):
                tested |= 1 << (packed.tests[test].feature & 63)
            if visit.test >= 0 and np.isnan(rises[packed.tests[visit.test].feature]):
                rises[packed.tests[visit.test].feature] = 0.0
            if visit.parent >= 0:
                above = visits[visit.parent]
                change = packed.output[visit.node, column] - packed.output[above.node, column]
                rises[packed.tests[above.test].feature] += scale * visit.weight * change
        trace.ends[tree], trace.tested[tree] = _reached(packed, column, visits[:count]), tested


@inlined
def _reached(packed: Packed, column: int, visits: Array) -> float:
    total = 0.0
    for visit in visits:
        total += visit.weight * packed.output[visit.node, column] if visit.route == STOP else 0.0
    return total


@subroutine
def _diagnose(
    packed: Packed, tables: ReasonTables, output: int, floor: float, row: Array, feature: int, trace: Trace
) -> int:
    """Return the value's state. Other values are tried, safest on average first, until one is safer here too.

    One that is no safer on average may be an accident of this record's leaves, so it must gain `floor`.
    """
    value, profiles = row[feature], tables.profiles
    if np.isnan(value):
        return MISSING
    if is_among(tables.special[feature], value):
        return SPECIAL
    if value < 0 and profiles.bounds[profiles.first_bins[feature + 1] - 1] < np.inf:  # A new level.
        return NEUTRAL
    profile, state = output if len(profiles.risks) > 1 else 0, BEST
    own, risks = bin_of(profiles.bounds, profiles.first_bins, feature, value), profiles.risks[profile]
    for at in range(profiles.first_alternatives[feature], profiles.first_alternatives[feature + 1]):
        row[feature] = other = profiles.alternatives[profile, at]
        its = bin_of(profiles.bounds, profiles.first_bins, feature, other)
        is_safer = risks[its] < risks[own] - tables.noise
        least = tables.noise if is_safer else floor
        if its != own and _fall(packed, output, row, feature, trace) > least:
            state = LEVEL if not tables.is_ordered[feature] else LOW if other > value else HIGH
            break
        state = NEUTRAL if is_safer else state
    row[feature] = value
    return state


@inlined
def _fall(packed: Packed, output: int, row: Array, feature: int, trace: Trace) -> float:
    """Return how far the row's estimate is below the traced record's. They differ in this feature alone."""
    (trees, column, scale), fall = trees_of_output(packed, output), 0.0
    for tree in trees:
        if trace.tested[tree] >> (feature & 63) & 1:
            count = follow(packed, packed.roots[tree], row, trace.visits)
            fall += trace.ends[tree] - _reached(packed, column, trace.visits[:count])
    return scale * fall
