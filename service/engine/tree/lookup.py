"""A layout for predicting many rows at once: every node becomes one comparison and one table look-up.

A value is first reduced to a code: a plain number, a null, or one of the keys that its feature's tests list.
A node's table has the next node for each code, and is filled by asking `branch`. Where the code is not enough
(surrogates, blends, many ranges, too many keys) the table names the node itself, and `follow` takes over.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from service.engine.jit import Array, allocating_kernel, inlined, kernel
from service.engine.tree.nodes import Tree, spans, starts
from service.engine.tree.packed import VISIT, Packed, add_ends, apply_link, first_score, follow
from service.engine.tree.routing import VIA_SPECIAL, VIA_VALUE, branch

_NUMBER, _NUMBER_ABOVE, _NULL, _FIRST_KEY = range(4)
_MOST_KEYS = 1 << 15
_MOST_ENTRIES = 1 << 25
# Rows in flight: few, so that they stay in the cache; or many, where it is the trees that do not fit. Neither
# is a power of two, at which features would compete for the same cache lines.
_FEW_ROWS, _MANY_ROWS = 136, 4104
_CACHE_BYTES = 1 << 20

# `offset` is where the feature's values start among those in flight; `table` is the node's first entry.
_STEP = np.dtype([("threshold", "f8"), ("offset", "u4"), ("table", "u4")], align=True)


class Lookup(NamedTuple):
    features: Array  # those that any test reads
    keys: Array  # ascending, feature by feature
    first_keys: Array  # for each of `features`, and one past the last
    steps: Array
    table: Array
    sweeps: Array  # for each tree: the depth of a typical path, and of the longest
    n_rows: int  # in flight at once


def build_lookup(trees: Sequence[Tree], packed: Packed) -> Lookup:
    inner = np.flatnonzero(packed.nodes["n_children"])
    features, positions = np.unique(packed.tests["feature"], return_inverse=True)
    tested = positions[packed.nodes["first_test"][inner]]
    keys, n_keys = _keys(packed, positions, np.bincount(tested, minlength=len(features)))
    widths = np.ones(len(packed.nodes), np.int64)
    widths[inner] = _FIRST_KEY + n_keys[tested]
    steps = np.zeros(len(packed.nodes), _STEP)
    n_rows = _FEW_ROWS if steps.nbytes < _CACHE_BYTES else _MANY_ROWS
    steps["threshold"], steps["table"] = np.inf, starts(widths)
    steps["offset"] = len(features) * n_rows  # A leaf reads a spare feature, whose code is always _NUMBER.
    steps["offset"][inner] = tested * n_rows
    table = np.repeat(np.arange(len(widths), dtype=np.uint32), widths)
    sweeps = np.array([_sweeps(tree) for tree in trees], np.int64)
    first_keys = np.append(0, np.cumsum(n_keys))
    lookup = Lookup(features.astype(np.int64), keys, first_keys, steps, table, sweeps, n_rows)
    _fill(packed, lookup, np.full(features.max(initial=0) + 1, np.nan))
    return lookup


def _sweeps(tree: Tree) -> tuple[int, int]:
    """A sweep of all rows costs less than setting finished ones aside, until many have finished."""
    depths, samples = tree.depths[tree.is_leaf], tree.nodes["samples"][tree.is_leaf]
    mean, longest = depths @ samples / max(samples.sum(), 1), depths.max()
    return longest if longest <= 1.5 * mean + 2 else int(mean), longest


def _keys(packed: Packed, positions: Array, n_nodes: Array) -> tuple[Array, Array]:
    """Each feature's distinct keys. The features with the largest tables go without, to bound the memory."""
    listed = packed.cases["value"][spans(packed.tests["first_case"], packed.tests["n_keys"])]
    distinct = np.unique(listed)
    pairs = np.repeat(positions, packed.tests["n_keys"]) * len(distinct) + np.searchsorted(distinct, listed)
    owners, keys = np.divmod(np.unique(pairs), max(len(distinct), 1))
    n_keys = np.bincount(owners, minlength=len(n_nodes))
    n_keys[n_keys > _MOST_KEYS] = 0
    entries = n_keys * n_nodes
    order = np.argsort(entries, kind="stable")
    n_keys[order[np.cumsum(entries[order]) > _MOST_ENTRIES]] = 0
    return distinct[keys[n_keys[owners] > 0]], n_keys


@kernel
def _fill(packed: Packed, lookup: Lookup, probe: Array) -> None:
    for index in range(len(packed.nodes)):
        node, step = packed.nodes[index], lookup.steps[index]
        if node.n_children == 0:
            continue
        test = packed.tests[node.first_test]
        position = step.offset // lookup.n_rows
        first, last = lookup.first_keys[position], lookup.first_keys[position + 1]
        if test.n_ranges:
            step.threshold = packed.cases[test.first_case + test.n_keys].value
        too_fine = test.n_ranges > 2 or test.n_keys > last - first
        for code in range(_NULL if too_fine else _NUMBER, _FIRST_KEY + last - first):
            if code < _FIRST_KEY:
                probe[test.feature] = (-np.inf, np.inf, np.nan)[code]
            else:
                probe[test.feature] = lookup.keys[first + code - _FIRST_KEY]
            route, via, _ = branch(packed.nodes, packed.tests, packed.cases, index, probe)
            if route >= 0 and (node.n_tests == 1 or via in (VIA_VALUE, VIA_SPECIAL)):
                lookup.table[step.table + code] = node.first_child + route


class _Flight(NamedTuple):
    """The rows in flight. `values` and `codes` hold `n_rows` entries a feature."""

    values: Array
    codes: Array
    at: Array  # each row's node
    moving: Array


@allocating_kernel
def predict_block(packed: Packed, lookup: Lookup, block: Array, outputs: Array) -> None:
    """`block` has a row for each of `lookup.features`, and a column for each row of the zeroed `outputs`."""
    size, places = (len(lookup.features) + 1) * lookup.n_rows, np.empty((2, lookup.n_rows), np.uint32)
    flight = _Flight(np.empty(size), np.empty(size, np.uint16), places[0], places[1])
    for i in range(size - lookup.n_rows, size):
        flight.values[i], flight.codes[i] = 0.0, _NUMBER
    row = np.zeros(lookup.features[-1] + 1 if len(lookup.features) else 0)
    _predict(packed, lookup, block, outputs, flight, row, np.empty(packed.most_visits, VISIT))


@kernel
def _predict(
    packed: Packed, lookup: Lookup, block: Array, outputs: Array, flight: _Flight, row: Array, visits: Array
) -> None:
    for start in range(0, len(outputs), lookup.n_rows):
        scores = outputs[start : start + lookup.n_rows]
        for position in range(len(lookup.features)):
            _load(lookup, position, block[position, start : start + len(scores)], flight)
        for tree in range(len(packed.roots)):
            _descend(lookup, packed.roots[tree], lookup.sweeps[tree], len(scores), flight)
            for i in flight.moving[: _add_leaves(packed, lookup, tree, flight, scores)]:
                for position in range(len(lookup.features)):
                    row[lookup.features[position]] = block[position, start + i]
                count = follow(packed, int(np.int64(flight.at[i])), row, visits)
                add_ends(packed, tree, visits, count, scores[i])
        for i in range(len(scores)):
            apply_link(packed, scores[i])


@inlined
def _load(lookup: Lookup, position: int, given: Array, flight: _Flight) -> None:
    values, codes = flight.values[position * lookup.n_rows :], flight.codes[position * lookup.n_rows :]
    for i in range(len(given)):
        values[i] = given[i]
        codes[i] = _NULL if np.isnan(given[i]) else _NUMBER
    keys = lookup.keys[lookup.first_keys[position] : lookup.first_keys[position + 1]]
    for i in range(len(given) if len(keys) else 0):
        key = _find(keys, given[i])
        if key >= 0:
            values[i], codes[i] = np.nan, _FIRST_KEY + key


@inlined
def _find(keys: Array, value: float) -> int:
    """A key's position, or -1. Most often the keys are all the levels, each at its own position."""
    if 0 <= value < len(keys) and keys[int(value)] == value:
        return int(value)
    low, size = 0, len(keys)
    while size > 1:
        low += (size >> 1) * (keys[low + (size >> 1)] <= value)
        size -= size >> 1
    return low if keys[low] == value else -1


@inlined
def _next(lookup: Lookup, flight: _Flight, i: np.uint64) -> np.uint32:
    step = lookup.steps[flight.at[i]]
    place = step.offset + i
    above = np.uint64(flight.values[place] > step.threshold)
    return np.uint32(lookup.table[step.table + flight.codes[place] + above])


@inlined
def _descend(lookup: Lookup, root: int, sweeps: Array, count: int, flight: _Flight) -> None:
    """Rows move a level at a time with no branch on their values, so the processor overlaps their loads."""
    at, moving = flight.at, flight.moving
    for i in range(count):
        at[i], moving[i] = root, i
    for _ in range(sweeps[0]):
        for i in range(count):
            at[i] = _next(lookup, flight, np.uint64(i))
    while count and sweeps[0] < sweeps[1]:
        still = np.uint64(0)
        for i in moving[:count]:
            node = _next(lookup, flight, np.uint64(i))
            moving[still] = i
            still += np.uint64(node != at[i])
            at[i] = node
        count = int(np.int64(still))


@inlined
def _add_leaves(packed: Packed, lookup: Lookup, tree: int, flight: _Flight, scores: Array) -> int:
    """Add the outputs of the rows that reached a leaf. List the others in `moving`, and count them."""
    first, stuck, spare = first_score(packed, tree), 0, len(lookup.features) * lookup.n_rows
    for i in range(len(scores)):
        node = flight.at[i]
        if lookup.steps[node].offset != spare:
            flight.moving[stuck] = i
            stuck += 1
        elif packed.output.shape[1] == 1:
            scores[i, first] += packed.output[node, 0]
        else:
            for k in range(packed.output.shape[1]):
                scores[i, k] += packed.output[node, k]
    return stuck
