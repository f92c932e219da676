"""Set out the arrays that a tree grows in, enlarge them, and clear them for the next."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from service.engine.jit import Array
from service.engine.learn.grower import state
from service.engine.learn.grower.blocks import BLOCK
from service.engine.learn.grower.keys import MOST_DIGITS
from service.engine.learn.grower.loop import room_for_a_round
from service.engine.learn.grower.machine import LANES
from service.engine.learn.grower.ranks import MOST_COUNTED, Ranks
from service.engine.learn.grower.state import Built, Growth, Labels, Record, Rows, Scratch
from service.engine.tree.nodes import CASE, NODE, TEST

_CANDIDATES = 1 << 18
_HISTOGRAM_BYTES = 1 << 27


def make_recipe(**fields: Any) -> Record:
    recipe = np.zeros(1, state.RECIPE)[0]
    for name, value in fields.items():
        recipe[name] = value
    return recipe


def set_out(
    ranks: Ranks, recipe: Record, signs: Array, labels: Labels, n_classes: int, is_last: bool
) -> Growth:
    features, n_rows = ranks.features, len(labels.y)
    n_sums = state.SUMS + (1 if recipe["criterion"] == state.SQUARES else n_classes)
    n_codes, n_bins = len(ranks.codes), int(features["n_bins"].sum())
    most_leaves = recipe["max_leaves"] or min(n_rows, 1 << min(int(recipe["max_depth"]), 31))
    batch = min(max(_CANDIDATES // (len(features) + n_codes), 2), 4_096, 2 * most_leaves)
    recipe = recipe.copy()
    recipe["splits_per_round"] = min(recipe["splits_per_round"], batch // 2)
    batch = min(batch, 2 * int(recipe["splits_per_round"]) + 14)
    n_slots = (
        min(_HISTOGRAM_BYTES // (8 * n_bins * n_sums), most_leaves, 256)
        if recipe["subtracts"] and n_bins
        else 0
    )
    progress = np.zeros(1, state.PROGRESS)[0]
    progress["n_free"] = n_slots
    n_ranges = features["n_bins"] if recipe["style"] == state.EVERY_VALUE else 2
    progress["widest"] = (
        features["n_codes"] + features["n_levels"] * features["is_ordered"] + n_ranges
    ).max()
    progress["most_children"] = 2 if recipe["style"] == state.BINARY else progress["widest"]
    capacity = min(2 * most_leaves, 8_192) + batch + 8
    built = Built(
        np.zeros(capacity, NODE),
        np.zeros(capacity, TEST),
        np.zeros(4 * capacity + (batch + 8) * int(progress["widest"]), CASE),
        np.zeros((capacity, n_classes)),
        np.zeros((capacity, max(n_classes, 1))),
        np.zeros(capacity, state.BUD),
        np.zeros((capacity, n_sums)),
        np.zeros(capacity, np.int64),
    )
    # C4.5 looks its thresholds up in the shared entries.
    in_place = is_last and recipe["style"] != state.GAIN_RATIO and bool(labels.weight.all())
    progress["has_entries"] = in_place
    uses_xlogx = recipe["criterion"] == state.ENTROPY
    return Growth(
        recipe,
        progress,
        ranks,
        signs,
        labels,
        _rows(n_rows + 1, ranks.entries if in_place else np.empty((len(features), n_rows + 1), np.int64)),
        built,
        np.zeros((batch + 1, len(features)), state.CANDIDATE),
        np.empty((batch, n_codes), np.int8),
        np.zeros(n_codes),
        np.zeros(len(features)),
        _aligned((n_slots, n_bins, max(n_sums, LANES))),
        np.arange(n_slots),
        _xlogx(n_rows.bit_length() + 1 if uses_xlogx else 0),
    )


def _aligned(shape: tuple[int, ...]) -> Array:
    """So that no bin of a histogram straddles two cache lines."""
    size = math.prod(shape)
    memory = np.empty(size + 8)
    return memory[-memory.ctypes.data // 8 % 8 :][:size].reshape(shape)


def _rows(size: int, entries: Array) -> Rows:
    ids, stats = np.empty((2, size), np.uint32), np.empty((2, size), state.STAT)
    return Rows(ids, stats, np.empty(size, np.int32), np.empty(size, np.uint32), entries)


@lru_cache(2)
def _xlogx(bits: int) -> Array:
    whole = np.arange(1 << min(bits, 22), dtype=np.float64)
    return np.asarray(whole * np.log(np.maximum(whole, 1)))


def scratch(growth: Growth, first_feature: int) -> Scratch:
    n_sums = growth.built.sums.shape[1]
    size = max(int(growth.progress["widest"]), MOST_DIGITS, len(growth.signs))
    return Scratch(
        _aligned((MOST_COUNTED, max(n_sums, LANES))),
        np.empty((size, n_sums)),
        np.empty(size, np.int64),
        np.empty(2 * size + MOST_DIGITS, np.int64),
        np.zeros((state.N_VECTORS, n_sums)),
        np.empty((len(growth.rows.sides) // BLOCK, 3)),
        np.empty(len(growth.rows.sides), np.int64),
        np.empty(size, np.int64),
        first_feature,
    )


def enlarged(growth: Growth) -> Growth:
    needed = int(growth.progress["room_needed"])
    if needed < len(growth.rows.sides):
        n_nodes, n_tests, n_cases = room_for_a_round(growth.progress)
        sizes = dict.fromkeys(Built._fields, n_nodes) | {"tests": n_tests, "cases": n_cases}
        return growth._replace(built=Built(*map(_with_room, growth.built, sizes.values())))
    rows = _rows(needed * 3 // 2, np.empty((len(growth.signs), needed * 3 // 2), np.int64))
    for new, old in zip(rows, growth.rows, strict=True):
        new[..., : old.shape[-1]] = old
    return growth._replace(rows=rows)


def _with_room(array: Array, size: int) -> Array:
    if size <= len(array):
        return array
    larger = np.zeros((2 * size, *array.shape[1:]), array.dtype)
    larger[: len(array)].view(np.uint8)[:] = array.view(np.uint8)  # NumPy copies records field by field.
    return larger


def clear(growth: Growth, fresh: Record) -> None:
    built, n_nodes = growth.built, growth.progress["n_nodes"]
    for array in (built.nodes, built.buds, built.sums, built.counts, built.totals) if n_nodes else ():
        array[:n_nodes].view(np.uint8).fill(0)
    growth.free[:] = np.arange(len(growth.free))
    for name in state.PROGRESS.names or ():
        growth.progress[name] = fresh[name]
