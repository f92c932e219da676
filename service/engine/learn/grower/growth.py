"""Grow one tree: set out its arrays, and drive the compiled loop, sharing large searches among threads."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from service.engine.compiled import Array, in_threads, in_worker, kernel, thread_count
from service.engine.learn.grower import state
from service.engine.learn.grower.blocks import BLOCK
from service.engine.learn.grower.criteria import add
from service.engine.learn.grower.loop import FINISHED, NEEDS_ROOM, advance
from service.engine.learn.grower.machine import LANES
from service.engine.learn.grower.ranks import MOST_COUNTED, Ranks
from service.engine.learn.grower.search import search
from service.engine.learn.grower.state import Built, Growth, Labels, Record, Rows, Scratch
from service.engine.tree.nodes import CASE, NODE, TEST, Tree
from service.errors import Invalid

MOST_NODES = 5_000_000
_SHARED_FROM = 150_000  # cells; a smaller search is over before another thread would wake
_CANDIDATES = 1 << 18
_HISTOGRAM_BYTES = 1 << 27
_NEVER = 2**62


@dataclass(frozen=True, eq=False)
class Grown:
    """The tree is numbered as it grew, and holds tests that were not used, until it is `collapsed`."""

    tree: Tree
    sums: Array  # each node's, as the splitter saw them
    merits: Array  # of each node's split, as a sum over its rows
    ends: Array  # the leaf of each row that the tree has, unless rows were blended
    root_candidates: Array  # `low` holds the threshold


def make_rules(**fields: Any) -> Record:
    rules = np.zeros(1, state.RULES)[0]
    for name, value in fields.items():
        rules[name] = value
    return rules


def grow(
    ranks: Ranks,
    rules: Record,
    signs: Array,
    labels: Labels,
    n_classes: int,
    report: Callable[[float], None] | None = None,
    is_last: bool = False,
) -> Grown:
    """`is_last` lets the tree divide the shared entries in place, which saves their copy."""
    growth = _set_out(ranks, rules, signs, labels, n_classes, is_last)
    n_threads = 1 if in_worker() else min(thread_count(), len(signs))
    scratches = [_scratch(growth) for _ in range(n_threads)]
    bounds = _share_features(ranks.features, n_threads)
    shared_from = _SHARED_FROM // len(signs) if n_threads > 1 or report else _NEVER
    while (status := advance(growth, scratches[0], shared_from)) != FINISHED:
        if status == NEEDS_ROOM:
            growth = _enlarged(growth)
            scratches = [_scratch(growth) for _ in range(n_threads)]
            continue
        in_threads(partial(_search_share, growth, scratches, bounds), range(n_threads))
        if report:
            report(_share_done(growth))
    return _finish(growth)


def check_size(n_nodes: int) -> None:
    if n_nodes > MOST_NODES:
        raise Invalid(
            "too_many_nodes",
            f"The model passed the limit of {MOST_NODES:,} nodes. Set `max_depth`, raise "
            "`min_samples_leaf`, train fewer trees, or `ignore` a column with very many levels.",
        )


def _search_share(growth: Growth, scratches: list[Scratch], bounds: list[int], thread: int) -> None:
    search(growth, scratches[thread], bounds[thread], bounds[thread + 1])


def _share_features(features: Array, n_threads: int) -> list[int]:
    costs = np.cumsum(np.where(features["is_counted"], 1, 3))
    inner = np.searchsorted(costs, np.arange(1, n_threads) * costs[-1] / n_threads, side="right")
    return [0, *inner.tolist(), len(features)]


def _share_done(growth: Growth) -> float:
    """A guess, since a tree's size is not known until it is grown."""
    cells, progress = growth.built.cells, growth.progress
    likely_depth = min(
        growth.rules["max_depth"], 1.5 * np.log2(growth.rules["max_leaves"] or cells["end"][0])
    )
    return float(min(progress["rows_searched"] / (cells["end"][0] * likely_depth), 1.0))


def _set_out(
    ranks: Ranks, rules: Record, signs: Array, labels: Labels, n_classes: int, is_last: bool
) -> Growth:
    features, n_rows = ranks.features, len(labels.y)
    n_sums = state.SUMS + (1 if rules["criterion"] == state.SQUARES else n_classes)
    n_codes, n_bins = len(ranks.codes), int(features["n_bins"].sum())
    most_leaves = rules["max_leaves"] or min(n_rows, 1 << min(int(rules["max_depth"]), 31))
    batch = min(max(_CANDIDATES // (len(features) + n_codes), 2), 4_096, 2 * most_leaves)
    rules = rules.copy()
    rules["splits_per_round"] = min(rules["splits_per_round"], batch // 2)
    batch = min(batch, 2 * int(rules["splits_per_round"]) + 14)
    n_slots = (
        min(_HISTOGRAM_BYTES // (8 * n_bins * n_sums), most_leaves, 256)
        if rules["subtracts"] and n_bins
        else 0
    )
    progress = np.zeros(1, state.PROGRESS)[0]
    progress["n_free"] = n_slots
    n_ranges = features["n_bins"] if rules["style"] == state.EVERY_VALUE else 2
    progress["widest"] = (
        features["n_codes"] + features["n_levels"] * features["is_ordered"] + n_ranges
    ).max()
    capacity = min(2 * most_leaves, 1_024) + batch + 8
    built = Built(
        np.zeros(capacity, NODE),
        np.zeros(capacity, TEST),
        np.zeros(4 * capacity + (batch + 8) * int(progress["widest"]), CASE),
        np.zeros((capacity, n_classes)),
        np.zeros((capacity, max(n_classes, 1))),
        np.zeros(capacity, state.CELL),
        np.zeros((capacity, n_sums)),
        np.zeros(capacity, np.int64),
    )
    # C4.5 looks its thresholds up in the shared entries.
    in_place = is_last and rules["style"] != state.GAIN_RATIO and bool(labels.weight.all())
    progress["has_entries"] = in_place
    uses_xlogx = rules["criterion"] == state.ENTROPY
    return Growth(
        rules,
        progress,
        ranks,
        signs,
        labels,
        _rows(n_rows + 1, ranks.entries if in_place else np.empty((len(features), n_rows + 1), np.int64)),
        built,
        np.zeros((batch + 1, len(features)), state.CANDIDATE),
        np.empty((batch, n_codes), np.int8),
        _aligned((n_slots, n_bins, max(n_sums, LANES))),
        np.arange(n_slots),
        _xlogx(n_rows.bit_length() + 1 if uses_xlogx else 0),
    )


def _aligned(shape: tuple[int, ...], make: Callable[[int], Array] = np.empty) -> Array:
    """So that no bin of a histogram straddles two cache lines."""
    size = math.prod(shape)
    memory = make(size + 8)
    return memory[-memory.ctypes.data // 8 % 8 :][:size].reshape(shape)


def _rows(size: int, entries: Array) -> Rows:
    ids, stats = np.empty((2, size), np.uint32), np.empty((2, size), state.STAT)
    return Rows(ids, stats, np.empty(size, np.int32), np.empty(size, np.uint32), entries)


@lru_cache(2)
def _xlogx(bits: int) -> Array:
    whole = np.arange(1 << min(bits, 22), dtype=np.float64)
    return np.asarray(whole * np.log(np.maximum(whole, 1)))


def _scratch(growth: Growth) -> Scratch:
    n_sums = growth.built.sums.shape[1]
    size = max(int(growth.progress["widest"]), MOST_COUNTED, len(growth.signs))
    return Scratch(
        _aligned((MOST_COUNTED, max(n_sums, LANES)), np.zeros),
        np.empty((size, n_sums)),
        np.empty(size, np.int64),
        np.empty(size, np.int64),
        np.zeros((state.OTHER_TERMS + 1, n_sums)),
        np.empty((len(growth.rows.sides) // BLOCK, 3)),
        np.empty(len(growth.rows.sides), np.int64),
        np.empty(size, np.int64),
    )


def _enlarged(growth: Growth) -> Growth:
    check_size(growth.progress["n_nodes"])
    needed = int(growth.progress["room_needed"])
    if needed < len(growth.rows.sides):
        return growth._replace(
            built=Built(*(np.concatenate([old, np.zeros_like(old)]) for old in growth.built))
        )
    rows = _rows(needed * 3 // 2, np.empty((len(growth.signs), needed * 3 // 2), np.int64))
    for new, old in zip(rows, growth.rows, strict=True):
        new[..., : old.shape[-1]] = old
    return growth._replace(rows=rows)


def _finish(growth: Growth) -> Grown:
    built, n_nodes = growth.built, growth.progress["n_nodes"]
    check_size(n_nodes)
    nodes, counts, totals = built.nodes[:n_nodes], built.counts[:n_nodes], built.totals[:n_nodes]
    _sum_upward(nodes, counts, totals)
    tree = Tree(nodes, built.tests, built.cases, counts, totals, output=totals)
    merits = built.cells["merit"][:n_nodes] * growth.rules["scale"]
    return Grown(tree, built.sums[:n_nodes], merits, growth.labels.ends, growth.candidates[-1])


@kernel
def _sum_upward(nodes: Array, counts: Array, totals: Array) -> None:
    for parent in range(len(nodes) - 1, -1, -1):
        node = nodes[parent]
        for child in range(node.first_child, node.first_child + node.n_children):
            node.samples += nodes[child].samples
            node.weight += nodes[child].weight
            add(counts[parent], counts[child], 1.0)
            add(totals[parent], totals[child], 1.0)
