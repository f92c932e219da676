"""Bring each column up to date with a split: divide its entries, or derive its children's histograms."""

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.learn.grower.bulk import end_list, n_listed
from service.engine.learn.grower.criteria import copy
from service.engine.learn.grower.groups import TOGETHER, empty, subtract, tally, tally_together
from service.engine.learn.grower.keys import INDEX, sort_by_rank
from service.engine.learn.grower.machine import AHEAD, prefetch
from service.engine.learn.grower.packing import PACKED_FROM, packed_move
from service.engine.learn.grower.state import SQUARES, Growth, Record, Scratch
from service.engine.tree.nodes import FRACTIONAL


@inlined
def prepare(growth: Growth, scratch: Scratch, node: int, first_feature: int, last_feature: int) -> None:
    """The first child does the work for its siblings."""
    buds, rows = growth.built.buds, growth.rows
    if buds[node].is_prepared or len(growth.ranks.by_row):
        return
    parent = buds[buds[node].parent]
    family = buds[node : node + (parent.arity if node else 1)]
    _derive_histograms(growth, scratch, family, first_feature, last_feature)
    for index in range(first_feature, last_feature):
        entries = rows.entries[index]
        if growth.ranks.features[index].is_counted:
            continue
        if node == 0:
            if not growth.progress.has_entries:
                count = _select(growth.ranks.entries[index], rows.moved, entries)
                end_list(entries[: family[0].end], count)
        elif len(family) == 2 and not parent.n_blended:
            _divide_in_two(entries[parent.start : parent.end], rows.moved, family, scratch.spare)
        else:
            _divide(entries, parent, family, rows.sides, rows.moved, scratch.spare, scratch.cursors)


@inlined
def sort_late(growth: Growth, scratch: Scratch, bud: Record, index: int) -> int:
    """Sort the node's entries now, unless columns are kept divided. Returns their row of `rows.entries`."""
    if not len(growth.ranks.by_row):
        return int(np.int64(index))
    ids = growth.rows.ids[bud.depth & 1, bud.start : bud.end]
    entries = growth.rows.entries[scratch.first_feature, bud.start : bud.end]
    sort_by_rank(growth.ranks.by_row[index], ids, bud.start, entries, scratch.spare, scratch.cursors)
    return scratch.first_feature


@subroutine
def _select(shared: Array, moved: Array, entries: Array) -> int:
    """Keep the rows that this tree has, under their positions."""
    count = 0
    for i in range(n_listed(shared)):
        prefetch(moved, shared[min(i + AHEAD, len(shared) - 1) & INDEX] & INDEX)
        entry = shared[i]
        position = moved[entry & INDEX]
        entries[count & INDEX] = entry & ~INDEX | position
        count += position != INDEX
    return count


@subroutine
def _divide_in_two(span: Array, moved: Array, family: Array, spare: Array) -> None:
    """A stable partition with no branch: every entry is written to both sides, and one side advances."""
    entries, start, middle = span[: n_listed(span)], family[0].start, family[1].start
    words, n_left = moved[start:], np.uint64(0)
    for i in range(len(entries)):
        old = entries[i] & INDEX
        position = (
            packed_move(words, old, start, middle) if len(span) >= PACKED_FROM else np.int64(moved[old])
        )
        entries[n_left] = spare[np.uint64(i) - n_left] = entries[i] & ~INDEX | position
        n_left += np.uint64(position < middle)
    left, right = span[: middle - start], span[middle - start :]
    n_right = len(entries) - int(np.int64(n_left))
    copy(right[:n_right], spare)
    end_list(left, len(entries) - n_right)
    end_list(right, n_right)


@subroutine
def _divide(
    entries: Array, parent: Record, family: Array, sides: Array, moved: Array, spare: Array, cursors: Array
) -> None:
    """Blended rows come last in every child that has rows, and `moved` is their place among themselves."""
    count = n_listed(entries[parent.start : parent.end])
    copy(spare[:count], entries[parent.start :])
    for child in range(len(family)):
        cursors[child] = family[child].start
    for i in range(count):
        rank, old = spare[i] & ~INDEX, spare[i] & INDEX
        if sides[old] != FRACTIONAL:
            entries[cursors[sides[old]]] = rank | moved[old]
            cursors[sides[old]] += 1
            continue
        for child in range(len(family)):
            if family[child].share:
                entries[cursors[child]] = rank | (family[child].end - parent.n_blended + moved[old])
                cursors[child] += 1
    for child in range(len(family)):
        end_list(entries[family[child].start : family[child].end], cursors[child] - family[child].start)


@inlined
def _derive_histograms(growth: Growth, scratch: Scratch, family: Array, first: int, last: int) -> None:
    """Only the smaller child's rows are read. The larger has taken over its parent's slot."""
    small, large, features = family[0], family[-1], growth.ranks.features[first:last]
    if small.end - small.start > large.end - large.start:
        small, large = large, small
    if small.histogram < 0:
        return
    bins, histogram = growth.ranks.bins[first:last], growth.histograms[small.histogram]
    ids = growth.rows.ids[small.depth & 1, small.start : small.end]
    stats = growth.rows.stats[small.depth & 1, small.start :]
    own = slice(features[0].first_bin, features[-1].first_bin + features[-1].n_bins)
    empty(histogram[own])
    criterion, n_counted = growth.recipe.criterion, 0
    for i in range(len(features)):
        scratch.cursors[i], n_counted = features[i].first_bin, n_counted + features[i].is_counted
    if n_counted == TOGETHER and criterion == SQUARES:
        tally_together(bins, scratch.cursors, ids, stats, histogram)
    else:
        for i in range(len(features)):
            if features[i].is_counted:
                tally(criterion, bins[i], ids, stats, 0.0, histogram[features[i].first_bin :])
    if len(family) == 2:
        subtract(growth.histograms[large.histogram][own], histogram[own])
