"""Carry out a split: move a node's rows to its children, and have the presorted columns follow.

Each node's rows are adjacent, at a span of positions, which keeps a deep node in the processor's cache.
"""

from typing import NamedTuple

import numpy as np

from service.engine.jit import Array, array_view, inlined, subroutine
from service.engine.learn.grower.criteria import copy, fill
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.nodes import SLACK, children_of, feature_of
from service.engine.learn.grower.presort import end_list, listed, prefetch_ahead
from service.engine.learn.grower.sorting import INDEX, radix_sort
from service.engine.learn.grower.state import NO_THRESHOLD, OpenNode, TreeBuffers, record_type
from service.engine.tree.nodes import FRACTIONAL
from service.engine.tree.routing import branch

STAT = record_type(weight=float, target=float)
_UNKNOWN = -9  # in a table of sides, the place of a rank that no row has shown yet


class DataPartition(NamedTuple):
    """Even and odd depths use the two halves of `ids` and `stats` in turn, which spares a copy."""

    ids: Array  # (2, positions) the row at each
    stats: Array  # (2, positions) its weight and target
    sides: Array  # (positions,) the child that it has just gone to
    moved: Array  # (positions,) and its new position
    entries: Array  # (features, positions) as in `Dataset`, with positions for rows


class SortSpace(NamedTuple):
    """One thread's working space."""

    entries: Array  # (positions,)
    spare: Array  # (positions,)
    counts: Array  # as long as the most children, bins or digits


def make_partition(size: int, entries: Array) -> DataPartition:
    ids, stats = np.empty((2, size), np.uint32), np.empty((2, size), STAT)
    return DataPartition(ids, stats, np.empty(size, np.int32), np.empty(size, np.uint32), entries)


@array_view
def ids_of(rows: DataPartition, node: OpenNode) -> Array:
    return rows.ids[node.depth & 1, node.start : node.end]


@array_view
def stats_of(rows: DataPartition, node: OpenNode) -> Array:
    return rows.stats[node.depth & 1, node.start : node.end]


@array_view
def entries_of(data: Dataset, rows: DataPartition, space: SortSpace, node: OpenNode, feature: int) -> Array:
    """The node's entries in a presorted column. If the dataset has ranks, they are only sorted now."""
    if not len(data.ranks):
        return listed(rows.entries[feature, node.start : node.end])
    ids, ranks, entries = ids_of(rows, node), data.ranks[feature], space.entries[node.start : node.end]
    for i in range(len(ids)):
        entries[i] = np.int64(ranks[ids[i]]) << 32 | (node.start + i)
    radix_sort(entries, 32, space.spare, space.counts)
    return entries


@subroutine
def route(nodes: Array, tests: Array, cases: Array, values: Array, index: int, row: int) -> int:
    """The child that prediction would send a row of `values` (features, rows) to."""
    return branch(nodes, tests, cases, index, values[:, row])[0]


@inlined
def side_of(data: Dataset, tree: TreeBuffers, index: int, row: int) -> int:
    return route(tree.nodes, tree.tests, tree.cases, data.values, index, int(np.int64(row)))


@subroutine
def mark_sides(data: Dataset, tree: TreeBuffers, rows: DataPartition, space: SortSpace, index: int) -> None:
    """Fill the node's span of `rows.sides`."""
    node, column = tree.open_nodes[index], feature_of(tree, index)
    feature, threshold, sides = data.features[column], node.rank, rows.sides[node.start : node.end]
    # Ranks from `first` on are compared with the threshold's. For any other, one row's side stands for all.
    first = feature.n_codes if threshold != NO_THRESHOLD else INDEX
    if feature.is_binned:
        ids, bins, known = ids_of(rows, node), data.bins[column], space.counts
        for rank in range(feature.n_bins):
            known[rank] = rank > threshold if rank >= first else _UNKNOWN
        for i in range(len(ids)):
            if known[bins[ids[i]]] == _UNKNOWN:
                known[bins[ids[i]]] = side_of(data, tree, index, ids[i])
            sides[i] = known[bins[ids[i]]]
        return
    entries, ids = entries_of(data, rows, space, node, column), rows.ids[node.depth & 1]
    if len(entries) < len(sides):
        fill(sides, side_of(data, tree, index, feature.default_row))
    last_rank, side = -1, 0
    for i in range(len(entries)):
        prefetch_ahead(rows.sides, entries, i)
        rank, position = entries[i] >> 32, entries[i] & INDEX
        if rank >= first:
            side = int(rank > threshold)
        elif rank != last_rank:
            side, last_rank = side_of(data, tree, index, ids[position]), rank
        rows.sides[position] = side


@subroutine
def partition_in_two(
    data: Dataset, tree: TreeBuffers, rows: DataPartition, space: SortSpace, index: int
) -> None:
    mark_sides(data, tree, rows, space, index)
    move_in_two(rows, tree.open_nodes[index], children_of(tree, index))


@subroutine
def move_in_two(rows: DataPartition, node: OpenNode, children: Array) -> None:
    sides, moved = rows.sides[node.start : node.end], rows.moved[node.start : node.end]
    ids, stats, n_right = ids_of(rows, node), stats_of(rows, node), 0
    new_ids, new_stats = rows.ids[~node.depth & 1], rows.stats[~node.depth & 1]
    for i in range(len(sides)):
        n_right += sides[i]
    left, right = node.start, node.end - n_right
    children[0].start, children[0].end, children[1].start, children[1].end = left, right, right, node.end
    node.n_fractional = 0
    for i in range(len(sides)):
        side = np.int64(sides[i])
        position = (left + (right - left) * side) & INDEX
        left, right = left + 1 - side, right + side
        new_ids[position], new_stats[position], moved[i] = ids[i], stats[i], position


@subroutine
def partition_multiway(
    data: Dataset, tree: TreeBuffers, rows: DataPartition, space: SortSpace, index: int
) -> None:
    """A fractional row comes last in every child that has rows, with that child's share of its weight.
    The children may then pass their parent's end: it is the newest node, so the positions there are free."""
    mark_sides(data, tree, rows, space, index)
    node, children, cursors = tree.open_nodes[index], children_of(tree, index), space.counts
    sides, moved = rows.sides[node.start : node.end], rows.moved[node.start : node.end]
    ids, stats = ids_of(rows, node), stats_of(rows, node)
    new_ids, new_stats = rows.ids[~node.depth & 1], rows.stats[~node.depth & 1]
    fill(cursors[: len(children)], 0)
    node.n_fractional, known, start, n_placed = 0, 0.0, node.start, 0
    for i in range(len(sides)):
        if sides[i] == FRACTIONAL:
            node.n_fractional += 1
        else:
            cursors[sides[i]] += 1
            children[sides[i]].share += stats[i].weight
            known += stats[i].weight
    for number in range(len(children)):
        child = children[number]
        child.share = child.share / known if child.share > SLACK * known else 0.0
        child.start, child.end = start, start + cursors[number] + (node.n_fractional if child.share else 0)
        cursors[number], start = start, child.end
    for i in range(len(sides)):
        if sides[i] != FRACTIONAL:
            moved[i] = position = cursors[sides[i]]
            new_ids[position], new_stats[position] = ids[i], stats[i]
            cursors[sides[i]] += 1
            continue
        for number in range(len(children)):
            if children[number].share:
                position = children[number].end - node.n_fractional + n_placed
                new_ids[position], new_stats[position] = ids[i], stats[i]
                new_stats[position].weight *= children[number].share
        moved[i] = n_placed  # its place among the fractional rows
        n_placed += 1


@subroutine
def select_entries(shared: Array, moved: Array, span: Array) -> None:
    """Fill the root's `span` with the `shared` (rows,) entries of its rows, under their positions."""
    entries, count = listed(shared), 0
    for i in range(len(entries)):
        prefetch_ahead(moved, entries, i)
        position = moved[entries[i] & INDEX]
        span[count & INDEX] = entries[i] & ~INDEX | position
        count += position != INDEX
    end_list(span[:-1], count)


@subroutine
def follow_in_two(
    column: Array, rows: DataPartition, space: SortSpace, node: OpenNode, children: Array
) -> None:
    """Partition the node's entries in `column` (positions,), keeping their order. To spare a branch, every
    entry is written to both sides, and one side advances."""
    entries, middle, n_left = listed(column[node.start : node.end]), children[1].start, np.uint64(0)
    for i in range(len(entries)):
        prefetch_ahead(rows.moved, entries, i)
        position = np.int64(rows.moved[entries[i] & INDEX])
        entries[n_left] = space.spare[np.uint64(i) - n_left] = entries[i] & ~INDEX | position
        n_left += np.uint64(position < middle)
    n_right = len(entries) - int(np.int64(n_left))
    copy(column[middle : middle + n_right], space.spare)
    end_list(column[node.start : middle], len(entries) - n_right)
    end_list(column[middle : node.end], n_right)


@subroutine
def follow_multiway(
    column: Array, rows: DataPartition, space: SortSpace, node: OpenNode, children: Array
) -> None:
    """As `follow_in_two`, for any number of children, and with fractional rows."""
    if len(children) == 2 and not node.n_fractional:
        return follow_in_two(column, rows, space, node, children)
    entries, cursors = listed(column[node.start : node.end]), space.counts
    copy(space.spare[: len(entries)], entries)
    for child in range(len(children)):
        cursors[child] = children[child].start
    for i in range(len(entries)):
        rank, old = space.spare[i] & ~INDEX, space.spare[i] & INDEX
        if rows.sides[old] != FRACTIONAL:
            column[cursors[rows.sides[old]]] = rank | rows.moved[old]
            cursors[rows.sides[old]] += 1
            continue
        for child in range(len(children)):
            if children[child].share:
                column[cursors[child]] = rank | (children[child].end - node.n_fractional + rows.moved[old])
                cursors[child] += 1
    for child in range(len(children)):
        end_list(column[children[child].start : children[child].end], cursors[child] - children[child].start)
    return None
