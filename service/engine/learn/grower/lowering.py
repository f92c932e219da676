"""Write a split down as the tree's own test, so that training routes rows exactly as prediction will."""

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.learn.grower.ranks import MISSING
from service.engine.learn.grower.state import ABSENT, BINARY, GAIN_RATIO, NO_CUT, Growth, Record
from service.engine.learn.grower.thresholds import shortest_decimal, training_value
from service.engine.tree.nodes import FRACTIONAL, STOP


@inlined
def lower(growth: Growth, index: int, feature: int, best: Record, sides: Array) -> None:
    node, bud = growth.built.nodes[index], growth.built.buds[index]
    node.first_test, node.n_tests = growth.progress.n_tests, 1
    bud.cut = best.cut
    if growth.recipe.style != BINARY:
        _lower_many_way(growth, node, bud, feature, best)
        return
    heavier = 0 if best.left_weight > best.right_weight else 1
    node.unseen, node.missing = heavier, heavier if sides[MISSING] == ABSENT else sides[MISSING]
    bud.arity = 2
    write_test(growth, feature, threshold_of(growth, feature, best), 0, sides, heavier)


@inlined
def threshold_of(growth: Growth, index: int, best: Record) -> float:
    if best.cut == NO_CUT:
        return np.inf
    ranks, feature = growth.ranks, growth.ranks.features[index]
    if feature.n_levels:
        return float(best.low + best.high) / 2 - 0.25  # A level in the very middle goes with the higher ones.
    if growth.recipe.style == GAIN_RATIO:
        return training_value(best.low, best.high, ranks.values[index], ranks.entries[index], feature.n_codes)
    return shortest_decimal(best.low, best.high)


@inlined
def write_test(
    growth: Growth, index: int, threshold: float, low_side: int, sides: Array, default: int
) -> None:
    """A two-way test. A special code with no side takes the default; such a level is left unlisted."""
    feature, progress, cases = growth.ranks.features[index], growth.progress, growth.built.cases
    test = _begin_test(growth, index)
    for code in range(1, feature.n_codes):
        if sides[code] != ABSENT or feature.is_ordered:
            child = default if sides[code] == ABSENT else sides[code]
            _add_case(progress, cases, growth.ranks.codes[feature.first_code + code], child)
    test.n_keys = progress.n_cases - test.first_case
    if feature.is_ordered:
        _write_cut(progress, cases, test, feature.n_levels, threshold, low_side)


@subroutine
def _write_cut(
    progress: Record, cases: Array, test: Record, n_levels: int, threshold: float, low_side: int
) -> None:
    for level in range(n_levels):
        _add_case(progress, cases, level, low_side ^ (level > threshold))
    test.n_keys += n_levels
    if not n_levels:
        _add_case(progress, cases, threshold, low_side)
        if threshold < np.inf:
            _add_case(progress, cases, np.inf, 1 - low_side)
        test.n_ranges = 1 + (threshold < np.inf)


@inlined
def _lower_many_way(growth: Growth, node: Record, bud: Record, index: int, best: Record) -> None:
    """The children are the ordered values' ranges, then every code, then missing if it has a branch."""
    feature, progress, cases = growth.ranks.features[index], growth.progress, growth.built.cases
    is_c45 = growth.recipe.style == GAIN_RATIO
    n_ranges = 0
    if feature.is_ordered:
        n_ranges = 1 + (best.cut != NO_CUT) if is_c45 else max(feature.n_bins - feature.n_codes, 1)
    test = _begin_test(growth, index)
    for code in range(1, feature.n_codes):
        _add_case(progress, cases, growth.ranks.codes[feature.first_code + code], n_ranges + code - 1)
    test.n_keys = feature.n_codes - 1
    if is_c45 and feature.is_ordered:
        _write_cut(progress, cases, test, feature.n_levels, threshold_of(growth, index, best), 0)
    elif feature.is_ordered:
        highest, lowest = (
            growth.ranks.highest[index, feature.n_codes :],
            growth.ranks.lowest[index, feature.n_codes :],
        )
        for child in range(n_ranges - 1):
            _add_case(progress, cases, shortest_decimal(highest[child], lowest[child + 1]), child)
        _add_case(progress, cases, np.inf, n_ranges - 1)
        test.n_ranges = n_ranges
    bud.arity = n_ranges + feature.n_codes - 1
    blends = is_c45 and not feature.null_is_code
    node.unseen, node.missing = STOP, FRACTIONAL if blends else bud.arity if feature.has_missing else STOP
    bud.arity += node.missing >= 0


@inlined
def _begin_test(growth: Growth, feature: int) -> Record:
    test = growth.built.tests[growth.progress.n_tests]
    test.feature, test.first_case, test.n_keys, test.n_ranges = feature, growth.progress.n_cases, 0, 0
    growth.progress.n_tests += 1
    return test


@inlined
def _add_case(progress: Record, cases: Array, value: float, child: int) -> None:
    cases[progress.n_cases].value, cases[progress.n_cases].child = value, child
    progress.n_cases += 1
