"""Write a split down as the tree's own test, so that training routes rows exactly as prediction will."""

from typing import Any

import numpy as np

from service.engine.jit import Array, inlined, kernel, subroutine
from service.engine.learn.grower.binning import MISSING
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.state import ABSENT, NO_THRESHOLD, SplitInfo, TreeBuffers

# Up to 1e22 these are exact, and so is a product or quotient of one with a whole number of 15 digits.
_POWERS_OF_TEN = np.array([float(f"1e{exponent}") for exponent in range(309)])


@subroutine
def write_binary(
    data: Dataset, tree: TreeBuffers, index: int, column: int, best: SplitInfo, sides: Array
) -> None:
    """`sides` (codes,) has the child of every column's codes."""
    node, missing = tree.nodes[index], sides[data.features[column].first_code + MISSING]
    heavier = 0 if best.left_weight > best.right_weight else 1
    node.unseen, node.missing = heavier, heavier if missing == ABSENT else missing
    node.first_test, node.n_tests, tree.open_nodes[index].arity = tree.progress.n_tests, 1, 2
    write_binary_test(data, tree, column, best, 0, sides, heavier)


@inlined
def write_binary_test(
    data: Dataset, tree: TreeBuffers, column: int, best: SplitInfo, low_side: int, sides: Array, default: int
) -> None:
    """A special code with no side takes the default. A level with none is left unlisted."""
    feature, test = data.features[column], add_test(tree, column)
    for code in range(feature.first_code + MISSING + 1, feature.first_code + feature.n_codes):
        if sides[code] != ABSENT or feature.is_ordered:
            add_case(tree, data.codes[code], default if sides[code] == ABSENT else sides[code])
            test.n_keys += 1
    if feature.is_ordered:
        threshold = np.inf if best.rank == NO_THRESHOLD else shortest_decimal(best.low, best.high)
        write_threshold(tree, test, feature.n_levels, best, threshold, low_side)


@inlined
def write_threshold(
    tree: TreeBuffers, test: Any, n_levels: int, best: SplitInfo, threshold: float, low_side: int
) -> None:
    """Ordered levels are listed one by one, and one in the very middle of the gap goes with the higher."""
    for level in range(n_levels):
        add_case(tree, float(level), low_side ^ (threshold < np.inf and 2 * level >= best.low + best.high))
    test.n_keys += n_levels
    if not n_levels:
        add_case(tree, threshold, low_side)
        if threshold < np.inf:
            add_case(tree, np.inf, 1 - low_side)
        test.n_ranges = 1 + (threshold < np.inf)


@inlined
def add_test(tree: TreeBuffers, column: int) -> Any:
    test = tree.tests[tree.progress.n_tests]
    test.feature, test.first_case, test.n_keys, test.n_ranges = column, tree.progress.n_cases, 0, 0
    tree.progress.n_tests += 1
    return test


@inlined
def add_case(tree: TreeBuffers, value: float, child: int) -> None:
    case = tree.cases[tree.progress.n_cases]
    case.value, case.child = value, child
    tree.progress.n_cases += 1


@inlined
def _scaled(value: float, exponent: int) -> float:
    power = _POWERS_OF_TEN[min(abs(exponent), 308)]
    return float(value * power if exponent >= 0 else value / power)


@kernel
def shortest_decimal(low: float, high: float) -> float:
    """The decimal in `[low, high)` with the fewest significant digits, and nearest the middle."""
    middle = low / 2 + high / 2
    if middle == 0:
        return 0.0 if low <= 0 < high else low
    if high - low == 1 and low == np.floor(low):  # Between 0 and 1, 0.5 has no more digits than 0.
        return low + 0.0
    leading = int(np.floor(np.log10(abs(middle))))
    for exponent in range(leading, leading - 16, -1):
        digits = np.floor(_scaled(middle, -exponent))
        below, above = _scaled(digits, exponent), _scaled(digits + 1, exponent)
        if low <= above < high and (below < low or _scaled(middle, -exponent) - digits > 0.5):
            return above + 0.0  # never -0.0
        if low <= below < high:
            return below
    return low
