"""Search the new nodes, each thread on features of its own, and choose each node's split. This is CART's
splitter, and the frame that C4.5's and ID3's use too."""

from collections.abc import Callable
from typing import Any, NamedTuple

from service.engine.jit import Array, inlined, subroutine
from service.engine.learn.grower import state
from service.engine.learn.grower.binning import MISSING
from service.engine.learn.grower.criteria import Scan, add, copy, fill
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.histogram import (
    TOGETHER,
    Codes,
    build_histogram,
    codes_of_bins,
    codes_of_entries,
    flat,
    update_histograms,
)
from service.engine.learn.grower.nodes import best_feature, queue_split
from service.engine.learn.grower.partition import (
    DataPartition,
    SortSpace,
    entries_of,
    follow_in_two,
    ids_of,
    select_entries,
    stats_of,
)
from service.engine.learn.grower.presort import count_below
from service.engine.learn.grower.split.categorical import Placement, find_level_split
from service.engine.learn.grower.split.numeric import Bins, find_threshold, scan_bins
from service.engine.learn.grower.split.presorted import (
    BELOW,
    DEFAULT,
    NO_GAP,
    Entries,
    scan_entries,
    sum_blocks,
    sum_part,
)
from service.engine.learn.grower.split.write import write_binary
from service.engine.learn.grower.state import Batch, GrowerParams, TreeBuffers


class Search(NamedTuple):
    """What the threads share."""

    params: GrowerParams
    progress: state.Progress
    nodes: Array  # as `TreeBuffers.open_nodes`
    sums: Array  # (nodes, sums)
    batch: Batch
    histograms: Array  # (slots, bins, sums)
    at_root: Array  # (codes + features,) what `find_level_split` keeps of each feature
    xlogx: Array
    shares: Array  # (tasks, 2) where the features of each start and stop


class Scratch(NamedTuple):
    """One thread's working space."""

    sort: SortSpace
    codes: Codes
    order: Array
    histogram: Array  # (MOST_BINS, sums) of a node that has no slot
    vectors: Array  # (5, sums)
    blocks: Array


class NodeColumn(NamedTuple):
    """A node's rows in one column. Those with ordered values are in `bins` or in `entries`."""

    codes: Codes
    bins: Bins
    entries: Entries
    placement: Placement
    at_root: Array


@inlined
def search_nodes(
    find_split: Callable[..., None],
    follow: Callable[..., None],
    data: Dataset,
    rows: DataPartition,
    search: Search,
    scratch: Scratch,
    classes: Array | None,
    task: int,
) -> None:
    """Fill `search.batch` for the task's features. Siblings take a few features at a time, which first
    `follow` their parent's split, and are then searched by `find_split` while they are still in the cache."""
    nodes, first, first_feature = search.nodes, search.progress.first, search.shares[task, 0]
    while first < search.progress.last:
        last = first + 1
        while last < search.progress.last and nodes[last].parent == nodes[first].parent:
            last += 1
        for start in range(first_feature, search.shares[task, 1], TOGETHER):
            stop = min(start + TOGETHER, search.shares[task, 1])
            if nodes[first].is_stale and not len(data.ranks):
                _update_columns(follow, data, rows, search, scratch.sort, first, slice(start, stop))
            for index in range(first, last):
                splits = search.batch.splits[index - search.progress.first]
                for column in range(start, stop if nodes[index].is_open else start):
                    best, feature = splits[column], data.features[column]
                    best.gain = best.score = best.to_beat = state.NO_GAIN
                    if index and column > first_feature:  # The card shows all the root's splits.
                        best.to_beat = max(splits[column - 1].to_beat, splits[column - 1].score)
                    if best.is_drawn and not (feature.is_left_out and index):
                        total, left = scratch.vectors[0], scratch.vectors[1]
                        scan = Scan(search.params, nodes[index], feature, best, total, left, search.xlogx)
                        found = _gather(data, rows, search, scratch, scan, index, column)
                        if _has_two_values(found):
                            find_split(scan, found, classes)
                    best.score = state.NO_GAIN if feature.is_left_out else best.score * (1 - feature.handicap)
        first = last


@inlined
def _update_columns(
    follow: Any, data: Dataset, rows: DataPartition, search: Search, space: SortSpace, first: int, own: slice
) -> None:
    """Give the siblings from node `first` on their histograms and their entries, in their `own` columns."""
    parent = search.nodes[search.nodes[first].parent]
    children = search.nodes[first : first + (parent.arity if first else 1)]
    update_histograms(data, search.params.criterion, rows, children, own, search.histograms)
    for column in range(own.start, own.stop):
        if data.features[column].is_binned:
            continue
        if first:
            follow(rows.entries[column], rows, space, parent, children)
        elif not search.params.is_in_place:
            select_entries(data.entries[column], rows.moved, rows.entries[column, : parent.end + 1])


@inlined
def _gather(
    data: Dataset, rows: DataPartition, search: Search, scratch: Scratch, scan: Scan, index: int, column: int
) -> NodeColumn:
    """Nulls that get no side or branch are taken out of the total, and counted in `best`."""
    params, node, feature, best, codes = scan.params, scan.node, scan.feature, scan.best, scratch.codes
    stats, sums, bins = rows.stats[node.depth & 1], scratch.vectors[2:], scratch.histogram[: feature.n_bins]
    entries, shift, has_default, gap, first = scratch.order[:0], 0.0, False, NO_GAP, 0
    copy(scan.total, search.sums[index])
    best.at, best.rank, best.n_thresholds, best.n_missing = -1, state.NO_THRESHOLD, 0, 0
    if feature.is_binned:
        if node.slot != state.NO_SLOT:
            bins = search.histograms[node.slot][feature.first_bin : feature.first_bin + feature.n_bins]
            shift = node.pivot if params.criterion == state.MSE else 0.0
        else:
            fill(flat(bins), 0.0)
            ids = ids_of(rows, node)
            build_histogram(params.criterion, data.bins[column], ids, stats_of(rows, node), node.pivot, bins)
        count, bins = codes_of_bins(bins[: feature.n_codes], shift, codes), bins[feature.n_codes :]
    else:
        entries = entries_of(data, rows, scratch.sort, node, column)
        has_default = len(entries) < node.end - node.start
        count, taken = codes_of_entries(params.criterion, entries, stats, node.pivot, feature.n_codes, codes)
        entries = entries[taken:]
        if has_default and feature.default_rank >= feature.n_codes:
            gap = count_below(entries, feature.default_rank)
    ordered = Entries(
        entries, gap, stats, rows.ids[node.depth & 1], data.values[column], sums, scratch.blocks
    )
    sum_blocks(scan, ordered)
    if has_default:
        count = _add_default(scan, codes, count, ordered)
    has_branch = params.learns_missing or (params.is_fractional and feature.null_is_code)
    if not has_branch and count and codes.ranks[0] == MISSING:
        add(scan.total, codes.sums[0], -1.0)
        first, best.n_missing = 1, int(codes.sums[0, state.ROWS])
    first_code, last_code = feature.first_code, feature.first_code + feature.n_codes
    sides = search.batch.code_sides[index - search.progress.first, first_code:last_code]
    fill(sides, state.ABSENT)
    return NodeColumn(
        Codes(codes.sums[first:count], codes.ranks[first:count]),
        Bins(bins, shift, data.bounds[column]),
        ordered,
        Placement(sides, scratch.order),
        search.at_root[first_code + column : last_code + column + 1],
    )


@subroutine
def _add_default(scan: Scan, codes: Codes, count: int, ordered: Entries) -> int:
    """The default value's sums are what the other rows leave of the total. Returns the new count of codes,
    which it joins if it is one."""
    rank, below, default, at = scan.feature.default_rank, ordered.sums[BELOW], ordered.sums[DEFAULT], count
    sum_part(scan, ordered, 0, below)
    sum_part(scan, ordered, 1, default)
    for k in range(len(default)):
        default[k] = scan.total[k] - below[k] - default[k]
    for i in range(count):
        add(default, codes.sums[i], -1.0)
    if rank >= scan.feature.n_codes:
        return count
    while at and codes.ranks[at - 1] > rank:
        copy(codes.sums[at], codes.sums[at - 1])
        codes.ranks[at] = codes.ranks[at - 1]
        at -= 1
    copy(codes.sums[at], default)
    codes.ranks[at] = rank
    return count + 1


@inlined
def _has_two_values(column: NodeColumn) -> bool:
    entries, has_default = column.entries.entries, column.entries.gap != NO_GAP
    n_ranks = len(column.codes.ranks) + len(column.bins.sums) + has_default + (len(entries) > 0)
    return bool(n_ranks > 1 or (len(entries) > 0 and entries[0] >> 32 != entries[-1] >> 32))


@inlined
def _scan_ordered(scan: Scan, column: NodeColumn, classes: Array | None) -> None:
    if len(column.entries.entries):
        scan_entries(scan, column.entries, classes)
    else:
        scan_bins(scan, column.bins, classes)


@inlined
def find_binary_split(scan: Scan, column: NodeColumn, classes: Array | None) -> None:
    best, l2 = scan.best, scan.params.l2
    if scan.feature.is_ordered:
        find_threshold(scan, column.codes, column.placement, _scan_ordered, column, classes)
    else:
        find_level_split(scan, column.codes, column.placement, column.at_root, classes)
    if l2 and best.gain > 0:  # The score keeps the regularised gain, and the tree gets the plain one.
        left, right = best.left_weight, best.right_weight
        best.gain *= (1 / left + 1 / right) / (1 / (left + l2) + 1 / (right + l2))


@subroutine
def search_binary(*arguments: Any) -> None:
    search_nodes(find_binary_split, follow_in_two, *arguments)


@subroutine
def choose_binary(data: Dataset, params: GrowerParams, tree: TreeBuffers, batch: Batch, index: int) -> None:
    at = index - tree.progress.first
    column = best_feature(batch.splits[at], tree.open_nodes[index].tolerance)
    if column >= 0 and queue_split(params, tree, index, batch.splits[at, column]):
        write_binary(data, tree, index, column, batch.splits[at, column], batch.code_sides[at])
