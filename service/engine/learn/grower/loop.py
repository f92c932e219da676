"""The growth loop. Each round searches the new nodes, chooses their splits, and carries some of those out."""

from service.engine.jit import Array, inlined, kernel
from service.engine.learn.grower.buds import close_node, draw_features, open_node, pop, push
from service.engine.learn.grower.division import divide, hand_down
from service.engine.learn.grower.keys import INDEX
from service.engine.learn.grower.lowering import lower, threshold_of
from service.engine.learn.grower.many_way import SLACK, pick_by_ratio
from service.engine.learn.grower.search import search
from service.engine.learn.grower.state import (
    EVERY_VALUE,
    FRACTIONAL,
    GAIN_RATIO,
    NO_GAIN,
    ROWS,
    WEIGHT,
    Growth,
    Record,
    Scratch,
)
from service.engine.learn.grower.surrogates import MOST_SURROGATES

# Why `advance` came back.
FINISHED, NEEDS_ROOM, NEEDS_SEARCH = range(3)

_NODE_COST = 32  # what a node costs a search beyond its rows, in rows


@kernel
def advance(growth: Growth, scratch: Scratch, shared_from: int) -> int:
    """Run rounds until one has so many rows that threads should share its search."""
    progress = growth.progress
    while True:
        if not _has_room(growth):
            return NEEDS_ROOM
        if _choose_splits(growth):
            progress.first = progress.last
            if progress.first == progress.n_nodes and not _make_nodes(growth, scratch):
                return NEEDS_ROOM if progress.n_waiting else FINISHED
            progress.last = min(progress.n_nodes, progress.first + len(growth.code_sides))
        rows = 0
        for index in range(progress.first, progress.last):
            bud = growth.built.buds[index]
            if bud.is_open:
                draw_features(
                    bud, growth.recipe.n_drawn, growth.candidates[index - progress.first], scratch.order
                )
                rows += bud.end - bud.start + _NODE_COST
        progress.rows_searched += rows
        if rows >= shared_from:
            return NEEDS_SEARCH
        search(growth, scratch, len(growth.signs))


@inlined
def room_for_a_round(progress: Record) -> tuple[int, int, int]:
    """Nodes, tests and cases: for the tests of the nodes being searched, and then for one more split."""
    n_tests = progress["last"] - progress["first"] + MOST_SURROGATES + 1
    return (
        progress["n_nodes"] + progress["most_children"],
        progress["n_tests"] + n_tests,
        progress["n_cases"] + n_tests * progress["widest"],
    )


@inlined
def _has_room(growth: Growth) -> bool:
    built, (n_nodes, n_tests, n_cases) = growth.built, room_for_a_round(growth.progress)
    return bool(n_nodes <= len(built.nodes) and n_tests <= len(built.tests) and n_cases <= len(built.cases))


@inlined
def _choose_splits(growth: Growth) -> bool:
    """False if a node's drawn features offered no split, and it has others to try."""
    recipe, progress, built = growth.recipe, growth.progress, growth.built
    is_done = True
    for index in range(progress.first, progress.last):
        bud, candidates = built.buds[index], growth.candidates[index - progress.first]
        bud.is_prepared = True
        feature = _pick(growth, index, candidates) if bud.is_open else -1
        if feature >= 0 and _gains_enough(growth, index, candidates[feature]):
            best, first_code = candidates[feature], growth.ranks.features[feature].first_code
            lower(growth, index, feature, best, growth.code_sides[index - progress.first, first_code:])
            built.nodes[index].gain = max(recipe.scale * best.gain / built.sums[index, WEIGHT], 0.0)
            bud.merit, bud.n_blended, bud.is_open = best.merit, best.n_missing, False
            push(built.waiting, progress, built.buds, recipe.max_leaves > 0, index)
        elif bud.is_open and feature < 0 and bud.n_tried < len(candidates):
            is_done = False
        elif not bud.arity:
            _give_up(growth, index)
    return is_done


@inlined
def _pick(growth: Growth, index: int, candidates: Array) -> int:
    """The first of equally good features, or -1."""
    recipe, sums = growth.recipe, growth.built.sums
    for feature in range(len(candidates) if index == 0 else 0):
        growth.candidates[-1, feature] = candidates[feature]
        if candidates[feature].gain > NO_GAIN:
            growth.candidates[-1, feature].low = threshold_of(growth, feature, candidates[feature])
    if recipe.style == GAIN_RATIO:
        return pick_by_ratio(
            candidates, growth.ranks.features, int(sums[0, ROWS]), sums[index, WEIGHT] / recipe.scale
        )
    chosen, bar = -1, NO_GAIN
    for feature in range(len(candidates)):
        if candidates[feature].merit > bar:
            chosen, bar = feature, candidates[feature].merit + growth.built.buds[index].tolerance
    return chosen


@inlined
def _gains_enough(growth: Growth, index: int, best: Record) -> bool:
    recipe, sums = growth.recipe, growth.built.sums
    if recipe.style == EVERY_VALUE and recipe.scale * best.gain < SLACK * sums[index, WEIGHT]:
        return False
    return bool(
        recipe.scale * (best.merit if recipe.is_cautious else best.gain)
        + recipe.scale * growth.built.buds[index].tolerance
        >= recipe.min_decrease * sums[0, WEIGHT]
    )


@inlined
def _give_up(growth: Growth, index: int) -> None:
    """Leave the node as a leaf."""
    if not growth.built.buds[index].is_closed:
        close_node(growth, index)
    _free_histogram(growth, index)


@inlined
def _free_histogram(growth: Growth, index: int) -> None:
    bud, progress = growth.built.buds[index], growth.progress
    if bud.histogram >= 0:
        growth.free[progress.n_free], bud.histogram = bud.histogram, -1
        progress.n_free += 1


@inlined
def _make_nodes(growth: Growth, scratch: Scratch) -> bool:
    """Plant the root, or split nodes that wait. False if that made none."""
    recipe, progress, built = growth.recipe, growth.progress, growth.built
    for _ in range(recipe.splits_per_round):
        first, index = progress.n_nodes, built.waiting[0]
        if first == 0:
            _plant(growth)
        elif not progress.n_waiting or not _can_split(growth, built.buds[index]):
            break
        elif progress.n_leaves == recipe.max_leaves:
            for i in range(progress.n_waiting):
                _give_up(growth, built.waiting[i])
            progress.n_waiting = 0
        else:
            pop(built.waiting, progress, built.buds, recipe.max_leaves > 0)
            divide(growth, scratch, index)
        for child in range(first, progress.n_nodes):
            open_node(growth, child)
        if first == 0:
            built.buds[0].is_prepared, built.buds[0].histogram = False, progress.n_free - 1
            progress.n_free = max(progress.n_free - 1, 0)
        elif progress.n_nodes > first:
            hand_down(growth, index)
            _free_histogram(growth, index)
    return bool(progress.n_nodes > progress.first)


@inlined
def _can_split(growth: Growth, bud: Record) -> bool:
    progress = growth.progress
    if growth.recipe.missing == FRACTIONAL:
        progress.room_needed = bud.end + bud.n_blended * min(bud.arity, bud.end - bud.start)
    return _has_room(growth) and progress.room_needed < len(growth.rows.sides)


@inlined
def _plant(growth: Growth) -> None:
    labels, rows, root, count = growth.labels, growth.rows, growth.built.buds[0], 0
    for row in range(len(labels.y)):
        is_there = labels.weight[row] > 0
        rows.moved[row] = count if is_there else INDEX
        rows.ids[0, count] = row
        rows.stats[0, count].weight, rows.stats[0, count].target = labels.weight[row], labels.y[row]
        count += is_there
    root.end, root.seed, root.floor, root.ceiling = count, growth.recipe.seed, NO_GAIN, -NO_GAIN
    growth.progress.n_nodes = growth.progress.n_leaves = 1
