"""Carry out a node's chosen split: send each row to its child, and make the children."""

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.jit.hashing import mixed
from service.engine.learn.grower.bulk import n_listed
from service.engine.learn.grower.criteria import fill, mean_of
from service.engine.learn.grower.keys import INDEX
from service.engine.learn.grower.machine import AHEAD, prefetch
from service.engine.learn.grower.many_way import SLACK
from service.engine.learn.grower.packing import PACKED_FROM, pack_moves
from service.engine.learn.grower.partition import sort_late
from service.engine.learn.grower.state import (
    BINARY,
    NO_CUT,
    SURROGATE,
    WEIGHT,
    Built,
    Growth,
    Record,
    Rows,
    Scratch,
)
from service.engine.learn.grower.surrogates import add_surrogates
from service.engine.tree.nodes import FRACTIONAL
from service.engine.tree.routing import branch

_UNKNOWN = -9
_LEAST_SUBTRACTED = 64  # rows; fewer are as quick to tally afresh


@inlined
def divide(growth: Growth, scratch: Scratch, index: int) -> None:
    built, rows, progress = growth.built, growth.rows, growth.progress
    node, bud = built.nodes[index], built.buds[index]
    node.first_child, node.n_children = progress.n_nodes, bud.arity
    family = built.buds[progress.n_nodes : progress.n_nodes + bud.arity]
    progress.n_nodes += bud.arity
    progress.n_leaves += bud.arity - 1
    for number in range(len(family)):
        child = family[number]
        # A node's seed comes from its path alone, so the order of growth changes nothing.
        child.parent, child.depth, child.seed = index, bud.depth + 1, mixed(bud.seed, number)
        child.floor, child.ceiling = bud.floor, bud.ceiling
    _mark_sides(growth, scratch, index)
    if len(family) == 2 and node.missing != FRACTIONAL:
        _move_in_two(rows, bud, family)
    else:
        _move(rows, bud, family, scratch.cursors)


@inlined
def _mark_sides(growth: Growth, scratch: Scratch, index: int) -> None:
    built, rows, ranks = growth.built, growth.rows, growth.ranks
    node, bud = built.nodes[index], built.buds[index]
    feature = built.tests[node.first_test].feature
    majority, ids = node.missing, rows.ids[bud.depth & 1]
    if growth.recipe.missing == SURROGATE:
        node.missing = FRACTIONAL
    # Ranks decide a cut among ordered values. For any other rank, one row's route stands for all.
    first_cut = ranks.features[feature].n_codes if bud.cut != NO_CUT else INDEX
    routing = (built.nodes, built.tests, built.cases, ranks.values.T)
    if ranks.features[feature].is_counted:
        memo = scratch.cursors[: ranks.features[feature].n_bins]
        _mark_bins(routing, index, bud, first_cut, ranks.bins[feature], ids, memo, rows.sides)
    else:
        span = rows.entries[sort_late(growth, scratch, bud, feature), bud.start : bud.end]
        entries = span[: n_listed(span)]
        if len(entries) < len(span):
            fill(rows.sides[bud.start : bud.end], _route(routing, index, ranks.features[feature].bulk_row))
        _mark_entries(routing, index, bud, first_cut, entries, ids, rows.sides)
    if growth.recipe.missing == SURROGATE:
        node.missing = majority
        add_surrogates(growth, scratch, index, majority)
        for position in range(bud.start, bud.end):
            if rows.sides[position] == FRACTIONAL:
                rows.sides[position] = _route(routing, index, ids[position])


@subroutine
def _route(routing: tuple[Array, Array, Array, Array], index: int, row: int) -> int:
    nodes, tests, cases, values = routing
    return branch(nodes, tests, cases, index, values[row])[0]


@subroutine
def _mark_bins(
    routing: Record,
    index: int,
    bud: Record,
    first_cut: int,
    bins: Array,
    ids: Array,
    memo: Array,
    sides: Array,
) -> None:
    for rank in range(len(memo)):
        memo[rank] = rank > bud.cut if rank >= first_cut else _UNKNOWN
    ids, sides = ids[bud.start : bud.end], sides[bud.start : bud.end]
    for i in range(len(ids)):
        rank = bins[ids[i]]
        if memo[rank] == _UNKNOWN:
            memo[rank] = _route(routing, index, ids[i])
        sides[i] = memo[rank]


@subroutine
def _mark_entries(
    routing: Record, index: int, bud: Record, first_cut: int, entries: Array, ids: Array, sides: Array
) -> None:
    cut, last_rank, side = bud.cut, -1, 0
    for i in range(len(entries)):
        prefetch(sides, entries[min(i + AHEAD, len(entries) - 1) & INDEX] & INDEX)
        rank, position = entries[i] >> 32, entries[i] & INDEX
        if rank >= first_cut:
            side = int(rank > cut)
        elif rank != last_rank:
            side, last_rank = _route(routing, index, ids[position]), rank
        sides[position] = side


@subroutine
def _move_in_two(rows: Rows, bud: Record, family: Array) -> None:
    here, there = bud.depth & 1, ~bud.depth & 1
    sides, moved = rows.sides[bud.start : bud.end], rows.moved[bud.start : bud.end]
    ids, stats = rows.ids[here, bud.start : bud.end], rows.stats[here, bud.start : bud.end]
    new_ids, new_stats, n_right = rows.ids[there], rows.stats[there], 0
    for i in range(len(sides)):
        n_right += sides[i]
    left, right = bud.start, bud.end - n_right
    family[0].start, family[0].end, family[1].start, family[1].end = left, right, right, bud.end
    bud.n_blended = 0
    for i in range(len(sides)):
        side = np.int64(sides[i])
        position = (left + (right - left) * side) & INDEX
        left, right = left + 1 - side, right + side
        new_ids[position], new_stats[position] = ids[i], stats[i]
        if len(sides) < PACKED_FROM:
            moved[i] = position
    if len(sides) >= PACKED_FROM:
        pack_moves(sides, moved)


@subroutine
def _move(rows: Rows, bud: Record, family: Array, cursors: Array) -> None:
    """A blended row goes to every child, with that child's share of the other rows' weight. The children
    may then need more positions than their parent had: it is the newest node, so those after it are free."""
    here, there = bud.depth & 1, ~bud.depth & 1
    fill(cursors[: len(family)], 0)
    bud.n_blended, known = 0, 0.0
    for old in range(bud.start, bud.end):
        if rows.sides[old] == FRACTIONAL:
            bud.n_blended += 1
        else:
            cursors[rows.sides[old]] += 1
            family[rows.sides[old]].share += rows.stats[here, old].weight
            known += rows.stats[here, old].weight
    start = bud.start
    for number in range(len(family)):
        child = family[number]
        child.share = child.share / known if child.share > SLACK * known else 0.0
        child.start, child.end = start, start + cursors[number] + (bud.n_blended if child.share else 0)
        cursors[number], start = start, child.end
    n_blended = 0
    for old in range(bud.start, bud.end):
        side = rows.sides[old]
        if side != FRACTIONAL:
            rows.moved[old] = cursors[side]
            rows.ids[there, cursors[side]], rows.stats[there, cursors[side]] = (
                rows.ids[here, old],
                rows.stats[here, old],
            )
            cursors[side] += 1
            continue
        for number in range(len(family)):
            if family[number].share:
                position = family[number].end - bud.n_blended + n_blended
                rows.ids[there, position], rows.stats[there, position] = (
                    rows.ids[here, old],
                    rows.stats[here, old],
                )
                rows.stats[there, position].weight *= family[number].share
        rows.moved[old] = n_blended
        n_blended += 1


@inlined
def hand_down(growth: Growth, index: int) -> None:
    """Once the children are summed: their monotone bounds, their histograms, and the columns' work to do."""
    built, progress = growth.built, growth.progress
    node, bud = built.nodes[index], built.buds[index]
    family = built.buds[node.first_child : node.first_child + node.n_children]
    sign = growth.signs[built.tests[node.first_test].feature]
    if sign and bud.cut != NO_CUT:
        middle = (
            _mean(growth.recipe, built, node.first_child) + _mean(growth.recipe, built, node.first_child + 1)
        ) / 2
        family[int(sign < 0)].ceiling = family[int(sign > 0)].floor = middle
    for number in range(len(family)):
        family[0].is_prepared &= not family[number].is_open
    if growth.recipe.style != BINARY or bud.histogram < 0:
        return
    larger = int(family[0].end - family[0].start <= family[1].end - family[1].start)
    if progress.n_free and family[larger].is_open and bud.end - bud.start >= _LEAST_SUBTRACTED:
        progress.n_free -= 1
        family[larger].histogram, family[1 - larger].histogram = bud.histogram, growth.free[progress.n_free]
        bud.histogram = -1


@inlined
def _mean(recipe: Record, built: Built, index: int) -> float:
    return mean_of(recipe, built.buds[index], built.sums[index, WEIGHT], built.sums[index, -1])
