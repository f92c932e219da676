"""Bring each column up to date with a split: divide its entries, or derive its children's histograms."""

import numpy as np

from service.engine.compiled import Array, inlined, kernel
from service.engine.learn.grower.criteria import fill
from service.engine.learn.grower.groups import tally
from service.engine.learn.grower.keys import INDEX
from service.engine.learn.grower.machine import AHEAD, UNCACHED_FROM, prefetch
from service.engine.learn.grower.state import Growth, Record, Scratch
from service.engine.tree.nodes import BLEND


@inlined
def prepare(growth: Growth, scratch: Scratch, node: int, first_feature: int, last_feature: int) -> None:
    """The first child does the work for its siblings."""
    cells, rows = growth.built.cells, growth.rows
    if cells[node].is_prepared:
        return
    parent = cells[cells[node].parent]
    family = cells[node : node + (parent.arity if node else 1)]
    for index in range(first_feature, last_feature):
        entries = rows.entries[index]
        if growth.ranks.features[index].is_counted:
            _derive_histograms(growth, family, index)
        elif node == 0:
            if not growth.progress.has_entries:
                _select(growth.ranks.entries[index], rows.moved, entries)
        elif len(family) == 2 and not parent.n_blended:
            _divide_in_two(entries[parent.start : parent.end], rows.moved, family[1].start, scratch.spare)
        else:
            _divide(entries, parent, family, rows.sides, rows.moved, scratch.spare, scratch.cursors)


@kernel
def _select(shared: Array, moved: Array, entries: Array) -> None:
    """Keep the rows that this tree has, under their positions."""
    count = 0
    for i in range(len(shared)):
        prefetch(moved, shared[min(i + AHEAD, len(shared) - 1) & INDEX] & INDEX)
        entry = shared[i]
        position = moved[entry & INDEX]
        entries[count & INDEX] = entry & ~INDEX | position
        count += position != INDEX


@kernel
def _divide_in_two(entries: Array, moved: Array, middle: int, spare: Array) -> None:
    """A stable partition with no branch: every entry is written to both sides, and one side advances."""
    n_left = n_right = np.uint64(0)
    for i in range(len(entries)):
        if len(entries) >= UNCACHED_FROM:
            prefetch(moved, entries[min(i + AHEAD, len(entries) - 1) & INDEX] & INDEX)
        position = moved[entries[i] & INDEX]
        entries[n_left] = spare[n_right] = entries[i] & ~INDEX | position
        n_right += np.uint64(position >= middle)
        n_left += np.uint64(position < middle)
    right = entries[n_left:]
    for i in range(len(right)):
        right[i] = spare[i]


@kernel
def _divide(
    entries: Array, parent: Record, family: Array, sides: Array, moved: Array, spare: Array, cursors: Array
) -> None:
    """Blended rows come last in every child that has rows, and `moved` is their place among themselves."""
    for i in range(parent.start, parent.end):
        spare[i - parent.start] = entries[i]
    for child in range(len(family)):
        cursors[child] = family[child].start
    for i in range(parent.end - parent.start):
        rank, old = spare[i] & ~INDEX, spare[i] & INDEX
        if sides[old] != BLEND:
            entries[cursors[sides[old]]] = rank | moved[old]
            cursors[sides[old]] += 1
            continue
        for child in range(len(family)):
            if family[child].share:
                entries[cursors[child]] = rank | (family[child].end - parent.n_blended + moved[old])
                cursors[child] += 1


@inlined
def _derive_histograms(growth: Growth, family: Array, index: int) -> None:
    """The larger child has taken over its parent's slot."""
    feature = growth.ranks.features[index]
    small, large = family[0], family[-1]
    if small.end - small.start > large.end - large.start:
        small, large = large, small
    if small.histogram < 0:
        return
    first, last = feature.first_bin, feature.first_bin + feature.n_bins
    histogram = growth.histograms[small.histogram, first:last]
    ids, stats = growth.rows.ids[small.depth & 1, small.start : small.end], growth.rows.stats[small.depth & 1]
    for rank in range(len(histogram)):
        fill(histogram[rank], 0.0)
    tally(growth.rules.criterion, growth.ranks.bins[index], ids, stats[small.start :], 0.0, histogram)
    if len(family) == 2:
        rest = growth.histograms[large.histogram, first:last]
        for rank in range(len(histogram)):
            for k in range(histogram.shape[1]):
                rest[rank, k] -= histogram[rank, k]
