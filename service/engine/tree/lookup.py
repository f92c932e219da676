"""A layout for predicting many rows at once: every node becomes one comparison and one table look-up.

A value is first reduced to a code: a plain number, a null, or one of the keys that its feature's tests list.
A node's table has the next node for each code, and is filled by asking `branch`. Where the code is not enough
(surrogates, fractional routes, many ranges or keys) the table names the node itself, and `follow` takes over.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from service.engine.jit import Array, allocating_kernel, inlined, kernel, subroutine
from service.engine.jit.intrinsics import floats_at, prefetch
from service.engine.tree.nodes import Tree, spans, starts
from service.engine.tree.packed import VISIT, Packed, add_ends, apply_link, first_score, follow
from service.engine.tree.routing import VIA_SPECIAL, VIA_VALUE, branch

NUMBER, ABOVE, NULL, FIRST_KEY = range(4)
# Kernels read a table in place: they can take no list of arrays of several layouts, and stacking a wide table
# takes longer than predicting it. `sources` has these fields for each column, with `Lookup.features` first.
# A stride is in floats. The last three locate the column's `NumberedLevels`, and are 0 if it has none.
_ADDRESS, _STRIDE, _IS_REQUIRED, _LEVELS, _N_LEVELS, _FIRST_NUMBER = range(6)

_MOST_KEYS = 1 << 15
_MOST_ENTRIES = 1 << 25
# A batch has few rows, so that they stay in the cache; or many, where it is the trees that do not fit.
# Neither is a power of two, at which features would compete for the same cache lines.
_FEW_ROWS, _MANY_ROWS = 136, 4104
_CACHE_BYTES = 1 << 20
_MANY_FEATURES = 5_000  # Only items are more, and a batch of many rows could take gigabytes.

# `offset` is where the feature's values start in a batch; `table` is the node's first entry.
_STEP = np.dtype([("threshold", "f8"), ("offset", "u4"), ("table", "u4")], align=True)


class Lookup(NamedTuple):
    features: Array  # those that any test reads
    keys: Array  # ascending, feature by feature
    first_keys: Array  # for each of `features`, and one past the last
    are_indexes: Array  # for each of `features`, whether its keys are 0, 1, 2 and so on
    steps: Array
    table: Array
    sweeps: Array  # (trees, 2), from `_sweeps`
    n_rows: int  # in a batch


def build_lookup(trees: Sequence[Tree], packed: Packed) -> Lookup:
    inner = np.flatnonzero(packed.nodes["n_children"])
    features, positions = np.unique(packed.tests["feature"], return_inverse=True)
    tested = positions[packed.nodes["first_test"][inner]]
    keys, n_keys = _keys(packed, positions, np.bincount(tested, minlength=len(features)))
    widths = np.ones(len(packed.nodes), np.int64)
    widths[inner] = FIRST_KEY + n_keys[tested]
    steps = np.zeros(len(packed.nodes), _STEP)
    n_rows = _FEW_ROWS if steps.nbytes < _CACHE_BYTES or len(features) > _MANY_FEATURES else _MANY_ROWS
    steps["threshold"], steps["table"] = np.inf, starts(widths)
    steps["offset"] = len(features) * n_rows  # A leaf reads a spare feature, whose code is always NUMBER.
    steps["offset"][inner] = tested * n_rows
    table = np.repeat(np.arange(len(widths), dtype=np.uint32), widths)
    sweeps = np.array([_sweeps(tree) for tree in trees], np.int64)
    first_keys = np.append(0, np.cumsum(n_keys))
    is_misplaced = keys != spans(np.zeros_like(n_keys), n_keys)
    are_indexes = np.bincount(np.repeat(np.arange(len(n_keys)), n_keys), is_misplaced, len(n_keys)) == 0
    lookup = Lookup(features.astype(np.int64), keys, first_keys, are_indexes, steps, table, sweeps, n_rows)
    _fill(packed, lookup, np.full(features.max(initial=0) + 1, np.nan))
    return lookup


def _sweeps(tree: Tree) -> tuple[int, int]:
    """Return the levels through which all rows move, and the depth. Dropping finished rows pays only late."""
    depths, samples = tree.depths[tree.is_leaf], tree.nodes["samples"][tree.is_leaf]
    mean, longest = depths @ samples / max(samples.sum(), 1), depths.max()
    return longest if longest <= 1.5 * mean + 2 else int(mean), longest


def _keys(packed: Packed, positions: Array, n_nodes: Array) -> tuple[Array, Array]:
    """Return each feature's keys, and their number. To bound memory, those with huge tables get none."""
    listed = packed.cases["value"][spans(packed.tests["first_case"], packed.tests["n_keys"])]
    distinct = np.unique(listed)
    pairs = np.repeat(positions, packed.tests["n_keys"]) * len(distinct) + np.searchsorted(distinct, listed)
    pairs, _ = np.unique(pairs, return_counts=True)  # To count, NumPy sorts, which beats its hash table.
    owners, keys = np.divmod(pairs, max(len(distinct), 1))
    n_keys = np.bincount(owners, minlength=len(n_nodes))
    n_keys[n_keys > _MOST_KEYS] = 0
    entries = n_keys * n_nodes
    order = np.argsort(entries, kind="stable")
    n_keys[order[np.cumsum(entries[order]) > _MOST_ENTRIES]] = 0
    return distinct[keys[n_keys[owners] > 0]], n_keys


@kernel
def _fill(packed: Packed, lookup: Lookup, probe: Array) -> None:
    """Fill the thresholds and the table. `probe` is a row of nulls."""
    for index in range(len(packed.nodes)):
        node, step = packed.nodes[index], lookup.steps[index]
        if node.n_children == 0:
            continue
        test = packed.tests[node.first_test]
        position = step.offset // lookup.n_rows
        keys = lookup.keys[lookup.first_keys[position] : lookup.first_keys[position + 1]]
        table = lookup.table[step.table : step.table + FIRST_KEY + len(keys)]
        too_fine = test.n_ranges > 2 or test.n_keys > len(keys)
        for code in range(NULL if too_fine else NUMBER, FIRST_KEY):
            table[code] = _ask(packed, index, probe, (-np.inf, np.inf, np.nan)[code])
        if test.n_ranges:
            step.threshold = packed.cases[test.first_case + test.n_keys].value
            for key in range(len(keys)):
                table[FIRST_KEY + key] = _ask(packed, index, probe, keys[key])
        elif len(keys):  # A level that the test does not list goes as any number does.
            for key in range(len(keys)):
                table[FIRST_KEY + key] = table[NUMBER]
            for case in packed.cases[test.first_case : test.first_case + test.n_keys]:
                table[FIRST_KEY + find_key(keys, case.value)] = _ask(packed, index, probe, case.value)


@subroutine
def _ask(packed: Packed, index: int, probe: Array, value: float) -> int:
    """Return the child that this value of the node's feature leads to, or `index` if that is not enough."""
    node = packed.nodes[index]
    probe[packed.tests[node.first_test].feature] = value
    route, via, _ = branch(packed.nodes, packed.tests, packed.cases, index, probe)
    is_settled = route >= 0 and (node.n_tests == 1 or via in (VIA_VALUE, VIA_SPECIAL))
    return node.first_child + route if is_settled else index


class Batch(NamedTuple):
    """Scratch space for the rows that walk together."""

    columns: Array  # (features + 1, n_rows)
    values: Array  # a flat view of `columns`
    codes: Array  # one for each value
    nodes: Array  # where each row is
    active: Array  # the rows that are not yet at a leaf
    row: Array  # for `follow`
    visits: Array


@allocating_kernel
def predict_by_lookup(packed: Packed, lookup: Lookup, sources: Array, first_row: int, outputs: Array) -> bool:
    """Fill the zeroed `outputs` (n, outputs) for the rows from `first_row` on. Return as `read_rows` does."""
    return walk_batches(packed, lookup, sources, first_row, outputs, new_batch(packed, lookup))


@allocating_kernel
def new_batch(packed: Packed, lookup: Lookup) -> Batch:
    features, n_rows = lookup.features, lookup.n_rows
    columns, places = np.empty((len(features) + 1, n_rows)), np.empty((2, n_rows), np.uint32)
    row, visits = np.empty(features[-1] + 1 if len(features) else 0), np.empty(packed.most_visits, VISIT)
    codes = np.empty(columns.size, np.uint16)
    return Batch(columns, columns.reshape(-1), codes, places[0], places[1], row, visits)


@subroutine
def walk_batches(
    packed: Packed, lookup: Lookup, sources: Array, first: int, outputs: Array, batch: Batch
) -> bool:
    """A feature that has no source must be in the batch already, with its codes."""
    n_read = min(len(sources), len(lookup.features))
    row, visits = batch.row, batch.visits
    is_valid = True
    for start in range(0, len(outputs), lookup.n_rows):
        scores = outputs[start : start + lookup.n_rows]
        is_valid &= read_rows(sources, first + start, len(scores), batch.columns)
        _encode(lookup, n_read, len(scores), batch)
        for tree in range(len(packed.roots)):
            _descend(lookup, packed.roots[tree], lookup.sweeps[tree], len(scores), batch)
            for i in batch.active[: _add_leaves(packed, lookup, tree, batch, scores)]:
                _decode(lookup, batch, i, row)
                count = follow(packed, int(np.int64(batch.nodes[i])), row, visits)
                add_ends(packed, tree, visits, count, scores[i])
        for i in range(len(scores)):
            apply_link(packed, scores[i])
    return is_valid


@subroutine
def read_rows(sources: Array, first_row: int, count: int, values: Array) -> bool:
    """Copy `count` rows into `values` (features + 1, count or more). Any further sources share its last row.

    Return False if a cell is infinite, or is null and required.
    """
    is_faulty, n_across = False, 0
    for k in range(len(sources)):
        source, stride = _cells(sources[k], first_row), sources[k, _STRIDE]
        cells, start = values[min(k, len(values) - 1)], 0
        if stride != 1:
            start = n_across = count - count % 8
        for i in range(start, count):
            cells[np.uint64(i)] = value = source[i * stride]
            is_faulty |= abs(value) == np.inf
        for i in range(count if sources[k, _IS_REQUIRED] else 0):
            is_faulty |= np.isnan(source[i * stride])
    # Strided sources are most often the columns of one matrix, so they are read across, 8 rows at a time.
    for start in range(0, n_across, 8):
        for k in range(len(sources)):
            source, stride = _cells(sources[k], first_row + start), sources[k, _STRIDE]
            if stride != 1:
                # Eight neighbours share a row's cache line, so each of them fetches a different row ahead.
                ahead = sources[k, _ADDRESS] + 8 * (first_row + start + 32 + k % 8) * stride
                prefetch(values, (ahead - np.int64(values.ctypes.data)) >> 3)
                cells, largest = values[min(k, len(values) - 1)], 0.0
                for i in range(8):
                    cells[np.uint64(start + i)] = value = source[i * stride]
                    largest = abs(value) if abs(value) > largest else largest
                is_faulty |= largest == np.inf
    for k in range(min(len(sources), len(values) - 1)):
        if sources[k, _N_LEVELS]:
            _numbers_to_levels(sources[k], values[k, :count])
    return not is_faulty


@inlined
def _numbers_to_levels(source: Array, cells: Array) -> None:
    """The look-up has a loop of its own, so that the compiler can vectorise the other."""
    levels, first, unseen = floats_at(source[_LEVELS]), source[_FIRST_NUMBER], source[_N_LEVELS] - 2.0
    for i in range(len(cells)):
        number = cells[i]
        is_listed = _is_index(number - first, unseen) & (number == np.floor(number))
        cells[i] = number - first if is_listed else unseen + np.isnan(number)
    for i in range(len(cells)):
        cells[i] = levels[int(cells[i])]


@inlined
def _is_index(value: float, length: float) -> bool:
    return bool((value >= 0) & (value < length) & (value == np.floor(value)))


@inlined
def _cells(source: Array, first_row: int) -> Array:
    return floats_at(source[_ADDRESS] + 8 * first_row * source[_STRIDE])


@inlined
def _encode(lookup: Lookup, n_features: int, count: int, batch: Batch) -> None:
    """Give each value its code. A key's value becomes NaN, so that it is above no threshold."""
    for position in range(n_features):
        values, codes = batch.values[position * lookup.n_rows :], batch.codes[position * lookup.n_rows :]
        for i in range(count):
            codes[i] = NULL if np.isnan(values[i]) else NUMBER
        keys = lookup.keys[lookup.first_keys[position] : lookup.first_keys[position + 1]]
        if not lookup.are_indexes[position]:
            for i in range(count):
                key = find_key(keys, values[i])
                if key >= 0:
                    values[i], codes[i] = np.nan, FIRST_KEY + key
        elif len(keys):
            for i in range(count):  # With no search, the compiler vectorises this loop.
                if _is_index(values[i], len(keys)):
                    values[i], codes[i] = np.nan, FIRST_KEY + int(values[i])
    for i in range(count):
        batch.codes[len(lookup.features) * lookup.n_rows + i] = NUMBER


@inlined
def _decode(lookup: Lookup, batch: Batch, i: int, row: Array) -> None:
    """Copy one of the batch's rows into `row`, with the keys that `_encode` took out of it."""
    for position, feature in enumerate(lookup.features):
        key = np.int64(batch.codes[position * lookup.n_rows + i]) - FIRST_KEY
        row[feature] = batch.columns[position, i]
        if key >= 0:
            row[feature] = lookup.keys[lookup.first_keys[position] + key]


@inlined
def find_key(keys: Array, value: float) -> int:
    """Return a key's position, or -1. Most often the keys are all the levels, each at its own position."""
    if 0 <= value < len(keys) and keys[int(value)] == value:
        return int(value)
    low, size = 0, len(keys)
    while size > 1:
        low += (size >> 1) * (keys[low + (size >> 1)] <= value)
        size -= size >> 1
    return low if keys[low] == value else -1


@inlined
def _next(lookup: Lookup, batch: Batch, i: np.uint64) -> np.uint32:
    step = lookup.steps[batch.nodes[i]]
    place = step.offset + i
    above = np.uint64(batch.values[place] > step.threshold)
    return np.uint32(lookup.table[step.table + batch.codes[place] + above])


@inlined
def _descend(lookup: Lookup, root: int, sweeps: Array, count: int, batch: Batch) -> None:
    """Rows move a level at a time with no branch on their values, so the processor overlaps their loads."""
    at, active = batch.nodes, batch.active
    for i in range(count):
        at[i], active[i] = root, i
    for _ in range(sweeps[0]):
        for i in range(count):
            at[i] = _next(lookup, batch, np.uint64(i))
    while count and sweeps[0] < sweeps[1]:
        still = np.uint64(0)
        for i in active[:count]:
            node = _next(lookup, batch, np.uint64(i))
            active[still] = i
            still += np.uint64(node != at[i])
            at[i] = node
        count = int(np.int64(still))


@inlined
def _add_leaves(packed: Packed, lookup: Lookup, tree: int, batch: Batch, scores: Array) -> int:
    """Add the outputs of the rows that reached a leaf. List the others in `active`, and count them."""
    first, stuck, spare = first_score(packed, tree), 0, len(lookup.features) * lookup.n_rows
    for i in range(len(scores)):
        node = batch.nodes[i]
        if lookup.steps[node].offset != spare:
            batch.active[stuck] = i
            stuck += 1
        elif packed.output.shape[1] == 1:
            scores[i, first] += packed.output[node, 0]
        else:
            for k in range(packed.output.shape[1]):
                scores[i, k] += packed.output[node, k]
    return stuck
