"""A node's rows in one column, in the form that the searches take."""

from typing import NamedTuple

from service.engine.jit import Array, inlined
from service.engine.learn.grower.bulk import n_listed
from service.engine.learn.grower.criteria import add, copy
from service.engine.learn.grower.groups import (
    empty,
    groups_of_entries,
    groups_of_histogram,
    sum_entries,
    tally,
)
from service.engine.learn.grower.keys import first_of_rank
from service.engine.learn.grower.partition import sort_late
from service.engine.learn.grower.ranks import MISSING
from service.engine.learn.grower.state import (
    BELOW,
    BULK,
    EVERY_VALUE,
    FRACTIONAL,
    LEARNED,
    ROWS,
    TOTAL,
    Growth,
    Record,
    Scratch,
)


class Gathered(NamedTuple):
    """Rows with codes are in groups. The ordered ones are entries, or in bins."""

    groups: Array
    ranks: Array  # of the groups
    entries: Array
    gap: int  # the entries below a bulk that is an ordered value, or -1
    bins: Array
    shift: float  # of the node's pivot from the bins'


@inlined
def gather(growth: Growth, scratch: Scratch, bud: Record, index: int, best: Record) -> Gathered:
    """Missing values with no side or branch are taken out of the total, and counted in `best`."""
    feature, recipe = growth.ranks.features[index], growth.recipe
    stats, entries = growth.rows.stats[bud.depth & 1], scratch.spare[:0]
    groups, ranks, bins = scratch.groups, scratch.group_ranks, scratch.bins[: feature.n_bins]
    shift, gap = 0.0, -1
    if not feature.is_counted:
        span = growth.rows.entries[sort_late(growth, scratch, bud, index), bud.start : bud.end]
        entries = span[: n_listed(span)]
        has_bulk = len(entries) < len(span)
        count, taken = groups_of_entries(
            recipe.criterion, bud, entries, stats, feature.n_codes, groups, ranks
        )
        entries = entries[taken:]
        if has_bulk:
            gap = first_of_rank(entries, feature.bulk)
            _sum_bulk(recipe, bud, groups[:count], entries, gap, stats, scratch.vectors)
        if has_bulk and feature.bulk < feature.n_codes:
            _insert(groups, ranks, count, scratch.vectors[BULK], feature.bulk)
            count, gap = count + 1, -1
    else:
        if bud.histogram >= 0:
            bins, shift = growth.histograms[bud.histogram][feature.first_bin :][: feature.n_bins], bud.pivot
        else:
            empty(bins)
            ids = growth.rows.ids[bud.depth & 1, bud.start : bud.end]
            tally(recipe.criterion, growth.ranks.bins[index], ids, stats[bud.start :], bud.pivot, bins)
        n_grouped = len(bins) if recipe.style == EVERY_VALUE else feature.n_codes
        count = groups_of_histogram(recipe.criterion, bins[:n_grouped], shift, groups, ranks)
        bins = bins[n_grouped:]
    first = best.n_missing = 0
    has_branch = recipe.missing == FRACTIONAL and feature.null_is_code
    if recipe.missing != LEARNED and not has_branch and count and ranks[0] == MISSING:
        add(scratch.vectors[TOTAL], groups[0], -1.0)
        first, best.n_missing = 1, int(groups[0, ROWS])
    return Gathered(groups[first:count], ranks[first:count], entries, gap, bins, shift)


@inlined
def can_be_split(rows: Gathered) -> bool:
    n_ranks = len(rows.groups) + len(rows.bins) + (rows.gap >= 0) + (len(rows.entries) > 0)
    return bool(n_ranks > 1 or (len(rows.entries) > 0 and rows.entries[0] >> 32 != rows.entries[-1] >> 32))


@inlined
def _sum_bulk(
    recipe: Record, bud: Record, groups: Array, entries: Array, gap: int, stats: Array, vectors: Array
) -> None:
    """It is what the other rows leave of the total."""
    below, bulk = vectors[BELOW], vectors[BULK]
    sum_entries(recipe, entries[:gap], stats, bud.pivot, below)
    sum_entries(recipe, entries[gap:], stats, bud.pivot, bulk)
    for k in range(len(bulk)):
        bulk[k] = vectors[TOTAL, k] - below[k] - bulk[k]
    for i in range(len(groups)):
        add(bulk, groups[i], -1.0)


@inlined
def _insert(groups: Array, ranks: Array, count: int, group: Array, rank: int) -> None:
    while count and ranks[count - 1] > rank:
        copy(groups[count], groups[count - 1])
        ranks[count] = ranks[count - 1]
        count -= 1
    copy(groups[count], group)
    ranks[count] = rank
