"""The rows of a boosted model, in shards. Each shard computes its own gradients, partitions its own rows and
builds its own histograms, so only splits, histograms and leaf counts pass between a shard and the grower.

Sums are whole numbers, which add up to the same bits in any order, and so for any number of shards. A bin is
two int64: the sum of negative gradients, and the sum of hessians above the bits of the row count.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from service.engine.jit import Array, array_view, inlined, subroutine
from service.engine.jit.hashing import mixed
from service.engine.jit.intrinsics import add_vector
from service.engine.jit.stages import Stage
from service.engine.learn.grower.binning import code_of
from service.engine.learn.grower.criteria import fill
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.histogram import TOGETHER, are_binned_together, bins_of, first_bins, flat
from service.engine.learn.grower.nodes import feature_of
from service.engine.learn.grower.partition import UNKNOWN, first_compared, side_of
from service.engine.learn.grower.sorting import INDEX
from service.engine.learn.grower.state import GrowerParams, TreeBuffers, record_type

GRADIENT, HESSIAN = range(2)
TOTAL, SQUARES = (
    -2,
    -1,
)  # A histogram ends with the sums of all its rows, and that of their squared gradients.

# A node's rows in one shard: their positions, and once it is a leaf, how many count and what they weigh.
SPAN = record_type(start=int, end=int, samples=int, weight=int)
# A node whose histogram is built from its rows, and the sibling whose histogram then follows, or -1.
JOB = record_type(built=int, derived=int)

_CHUNK = 4_096  # rows, whose gradients stay in the cache while every column takes them
_LEAST_SHARD = 10_000  # rows; for fewer, a histogram of their own costs more than it saves
_MOST_COLUMNS = 32  # of a task, whose histograms should fit in the second-level cache
_RESIDUAL_ROOM = 8.0  # times the largest first residual. A later one beyond that is cut short.
_FARTHEST = 40.0  # log-odds; beyond them a probability is as good as 0 or 1


class Objective(NamedTuple):
    y: Array  # (rows,)
    weight: Array  # (rows,) that trees are fitted with
    scores: Array  # (trees of a round, rows), to which each tree adds its outputs
    n_classes: int  # 0 for squared error
    subsample: float


class Units(NamedTuple):
    """What 1 stands for in each kind of whole-number sum. Each is as small as cannot overflow."""

    largest_residual: float
    gradient: float
    hessian: float
    square: float  # in squares of the gradient's unit
    count_bits: int


class Rows(NamedTuple):
    starts: Array  # (shards + 1,) the first row of each
    ids: Array  # (2, rows) for even and odd depths, with each node's rows in a shard adjacent
    spans: Array  # (shards, nodes)
    gradients: Array  # (trees of a round, rows, 2) each row as a bin; 0 if it is not in the round's sample
    population: Array  # (rows,) the whole-number weights that nodes are counted with; empty if all are 1


class Histograms(NamedTuple):
    """The first shard builds in a node's own slot, and each other in a place of its own after the slots."""

    bins: Array  # (slots + (shards - 1) * jobs, bins + 2, 2)
    jobs: Array  # (most jobs,)
    n_slots: int


class Shards:
    """Dense shards of one dataset, as stages whose tasks threads can share."""

    def __init__(self, data: Dataset, objective: Objective, population: Array, n_threads: int) -> None:
        n_rows, n_features = len(objective.y), len(data.features)
        self._data, self._objective, self._n_threads = data, objective, n_threads
        self.count = max(min(n_rows // _LEAST_SHARD, n_threads), 1)
        n_groups = max(math.ceil(n_threads / self.count), n_features // _MOST_COLUMNS)
        edges = np.linspace(0, math.ceil(n_features / TOGETHER), n_groups + 1).astype(np.int64)
        self._groups = np.unique(np.minimum(edges * TOGETHER, n_features))
        self.n_histogram_tasks = self.count * (len(self._groups) - 1)
        self.units, is_counted = _units(objective), bool((population == 1).all())
        self._weight_unit = 1.0 if is_counted else _unit(population.sum(), 61)
        self._rows = Rows(
            np.arange(self.count + 1) * n_rows // self.count,
            np.empty((2, n_rows), np.uint32),
            np.empty((self.count, 0), SPAN),
            np.empty((*objective.scores.shape, 2), np.int64),
            np.ceil(population[: 0 if is_counted else n_rows] / self._weight_unit).astype(np.int64),
        )

    def stages(self, params: GrowerParams, tree: TreeBuffers, histograms: Histograms) -> list[Stage]:
        """For gradients, partition, histograms and leaves. Call it again whenever `tree` is enlarged."""
        spans = np.zeros((self.count, len(tree.nodes)), SPAN)
        spans[:, : self._rows.spans.shape[1]] = self._rows.spans
        data, self._rows, threads = self._data, self._rows._replace(spans=spans), range(self._n_threads)
        chunks = [(np.empty((2, _CHUNK)),) for _ in threads]
        tables = [(np.empty(data.features["n_bins"].max(), np.int8),) for _ in threads]
        samples = [(np.empty(_CHUNK, np.uint32), np.empty((_CHUNK, 2), np.int64)) for _ in threads]
        building = data, params, tree, self._rows, self.units, histograms, self._groups
        return [
            Stage(compute_gradients, self._objective, params, self.units, self._rows, by_thread=chunks),
            Stage(partition_shard, data, tree, self._rows, by_thread=tables),
            Stage(build_histograms, *building, by_thread=samples),
            Stage(
                add_leaves, params, tree, self._rows, self._objective.scores, by_thread=[()] * len(threads)
            ),
        ]

    def leaf_counts(self, n_nodes: int) -> tuple[Array, Array]:
        """The rows and the weight in each leaf. Other nodes' figures mean nothing."""
        spans = self._rows.spans[:, :n_nodes]
        return spans["samples"].sum(axis=0), spans["weight"].sum(axis=0) * self._weight_unit


def _units(objective: Objective) -> Units:
    weight, count_bits = objective.weight, len(objective.y).bit_length()
    residual = 1.0 if objective.n_classes else _RESIDUAL_ROOM * np.abs(objective.y - objective.scores).max()
    residual, most_hessian = residual or 1.0, 0.25 if objective.n_classes else 1.0
    gradient = _unit(residual * weight.sum(), 61)
    hessian = _unit(most_hessian * weight.sum(), 62 - count_bits)
    return Units(
        residual, gradient, hessian, _unit((residual / gradient) ** 2 * (weight**2).sum(), 61), count_bits
    )


def _unit(total: float, bits: int) -> float:
    """The least power of two in which the total takes no more bits. Scaling by one rounds nothing."""
    return math.ldexp(1.0, max(math.frexp(total)[1] - bits, -1000))


@inlined
def _exp(x: float) -> float:
    """A loop takes several of these at once, as it cannot with the C library's. It is good to about 1e-13
    where that matters, and the same on every processor."""
    small, power = min(max(x, -_FARTHEST), _FARTHEST) / 256, 1 / 5040
    for coefficient in (1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        power = power * small + coefficient
    for _ in range(8):
        power *= power
    return power


@subroutine
def compute_gradients(
    objective: Objective, params: GrowerParams, units: Units, rows: Rows, chunk: Array, shard: int
) -> None:
    """Fill the shard's `rows.gradients`. `chunk` (2, _CHUNK) is working space."""
    seed, per_gradient, per_hessian = params.seed, 1 / units.gradient, 1 / units.hessian
    n_trees, limit = len(objective.scores), units.largest_residual
    for start in range(rows.starts[shard], rows.starts[shard + 1], _CHUNK):
        part = slice(start, min(start + _CHUNK, rows.starts[shard + 1]))
        y, weight, normaliser, predicted = objective.y[part], objective.weight[part], chunk[0], chunk[1]
        if n_trees > 1:
            _log_sum_exp(objective.scores, part, normaliser[: len(y)], predicted)
        for k in range(n_trees):
            scores, gradients, label = (
                objective.scores[k][part],
                flat(rows.gradients[k][part]),
                max(k, n_trees == 1),
            )
            for i in range(len(y) if n_trees > 1 else 0):
                predicted[i] = _exp(scores[i] - normaliser[i])
            for i in range(len(y) if objective.n_classes == 2 else 0):
                predicted[i] = 1 / (1 + _exp(-scores[i]))
            for i in range(len(y)):
                p, own = predicted[i], weight[i]
                if objective.subsample < 1:
                    own *= np.int64(mixed(seed, start + i) >> np.uint64(11)) < objective.subsample * 2.0**53
                residual = (
                    (y[i] == label) - p if objective.n_classes else min(max(y[i] - scores[i], -limit), limit)
                )
                hessian = own * (p * (1 - p) if objective.n_classes else 1.0)
                gradients[2 * i + GRADIENT] = np.rint(own * residual * per_gradient)
                packed = max(int(np.rint(hessian * per_hessian)), 1) << units.count_bits | 1
                gradients[2 * i + HESSIAN] = packed if own > 0 else 0


@inlined
def _log_sum_exp(scores: Array, part: slice, largest: Array, sums: Array) -> None:
    """Of the part's `scores` (classes, rows), into `largest`."""
    fill(largest, -np.inf)
    fill(sums, 0.0)
    for k in range(len(scores)):
        own = scores[k][part]
        for i in range(len(own)):
            largest[i] = max(largest[i], own[i])
    for k in range(len(scores)):
        own = scores[k][part]
        for i in range(len(own)):
            sums[i] += _exp(own[i] - largest[i])
    for i in range(len(largest)):
        largest[i] += np.log(sums[i])


@array_view
def _ids_of(tree: TreeBuffers, rows: Rows, shard: int, index: int) -> Array:
    span = rows.spans[shard, index]
    return rows.ids[tree.open_nodes[index].depth & 1, span.start : span.end]


@inlined
def _rank_of(feature: Any, bins: Array, values: Array, row: int) -> int:
    """A category with too many levels for a byte is read from its values."""
    return int(np.int64(bins[row]) if feature.is_binned else code_of(values[row], False, values)) & INDEX


@subroutine
def partition_shard(data: Dataset, tree: TreeBuffers, rows: Rows, known: Array, shard: int) -> None:
    """Give the new nodes their rows. `known` (bins,) is working space, for the side of each bin."""
    spans, first = rows.spans[shard], tree.progress.first
    if first == 0:
        spans[0].start, spans[0].end = rows.starts[shard], rows.starts[shard + 1]
        for row in range(rows.starts[shard], rows.starts[shard + 1]):
            rows.ids[0, row & INDEX] = row
        return
    for child in range(first, tree.progress.last, 2):
        index = tree.open_nodes[child].parent
        node, column, ids = tree.open_nodes[index], feature_of(tree, index), _ids_of(tree, rows, shard, index)
        feature, bins, values = data.features[column], data.bins[column], data.values[column]
        compared, threshold, moved = first_compared(feature, node), node.rank, rows.ids[~node.depth & 1]
        for rank in range(feature.n_bins):
            known[rank] = rank > threshold if rank >= compared else UNKNOWN
        left, right = spans[index].start, spans[index].end - 1
        for i in range(len(ids)):  # To spare a branch, a row is written at both ends, and one end advances.
            row = ids[i]
            rank = _rank_of(feature, bins, values, row)
            if known[rank] == UNKNOWN:
                known[rank] = side_of(data, tree, index, row)
            side = np.int64(known[rank])
            moved[left & INDEX] = moved[right & INDEX] = row
            left, right = left + 1 - side, right - side
        spans[child].start, spans[child].end = spans[index].start, left
        spans[child + 1].start, spans[child + 1].end = left, spans[index].end


@array_view
def histogram_of(histograms: Histograms, tree: TreeBuffers, job: int, shard: int) -> Array:
    other = histograms.n_slots + (shard - 1) * len(histograms.jobs) + job
    return histograms.bins[other if shard else tree.open_nodes[histograms.jobs[job].built].slot, :]


@subroutine
def build_histograms(
    data: Dataset,
    params: GrowerParams,
    tree: TreeBuffers,
    rows: Rows,
    units: Units,
    histograms: Histograms,
    groups: Array,
    ids: Array,
    gradients: Array,
    task: int,
) -> None:
    """Do each job for one shard and one of the `groups` of columns, which lists the first of each.
    `ids` (_CHUNK,) and `gradients` (_CHUNK, 2) are working space."""
    shard, group = divmod(task, len(groups) - 1)
    first, last = groups[group], groups[group + 1]
    for job in range(tree.progress.n_jobs):
        histogram = histogram_of(histograms, tree, job, shard)
        fill(flat(histogram[bins_of(data.features[first:last])]), 0)
        all_ids, sums = _ids_of(tree, rows, shard, histograms.jobs[job].built), (0, 0, 0)
        for start in range(0, len(all_ids), _CHUNK):
            count = _gather(
                all_ids[start : start + _CHUNK], rows.gradients[params.tree_of_round], ids, gradients
            )
            if group == 0:
                sums = _add_sums(sums, gradients[:count], 1 / units.square)
            for column in range(first, last, TOGETHER):
                _accumulate(
                    data, slice(column, min(column + TOGETHER, last)), ids[:count], gradients, histogram
                )
        if group == 0:
            histogram[TOTAL, GRADIENT], histogram[TOTAL, HESSIAN], histogram[SQUARES, GRADIENT] = sums


@inlined
def _gather(ids: Array, gradients: Array, kept_ids: Array, kept: Array) -> int:
    """Copy out the rows that are in the round's sample, and count them."""
    count = np.uint64(0)
    for i in range(len(ids)):
        row = ids[i]
        gradient, hessian = gradients[row, GRADIENT], gradients[row, HESSIAN]
        kept_ids[count], kept[count, GRADIENT], kept[count, HESSIAN] = row, gradient, hessian
        count += np.uint64(hessian & 1)
    return int(np.int64(count))


@inlined
def _add_sums(sums: tuple[int, int, int], gradients: Array, per_square: float) -> tuple[int, int, int]:
    gradient, hessian, squares = sums
    for i in range(len(gradients)):
        gradient, hessian = gradient + gradients[i, GRADIENT], hessian + gradients[i, HESSIAN]
        squares += int(np.ceil(float(gradients[i, GRADIENT]) ** 2 * per_square))
    return gradient, hessian, squares


@inlined
def _accumulate(data: Dataset, columns: slice, ids: Array, gradients: Array, histogram: Array) -> None:
    features, bins, values = data.features[columns], data.bins[columns], data.values[columns]
    if are_binned_together(features):
        firsts = first_bins(features)
        for i in range(len(ids)):
            row, sums = ids[i], (gradients[i, GRADIENT], gradients[i, HESSIAN])
            for column in range(TOGETHER):
                add_vector(histogram, 2 * (firsts[column] + bins[column, row]), sums)
        return
    for column in range(len(features)):
        feature, own = features[column], histogram[features[column].first_bin :]
        for i in range(len(ids)):
            rank = _rank_of(feature, bins[column], values[column], ids[i])
            add_vector(own, 2 * rank, (gradients[i, GRADIENT], gradients[i, HESSIAN]))


@subroutine
def add_leaves(params: GrowerParams, tree: TreeBuffers, rows: Rows, scores: Array, shard: int) -> None:
    """Count the shard's rows in each leaf, and add its output to their `scores` (trees, rows)."""
    own = scores[params.tree_of_round]
    for index in range(tree.progress.n_nodes):
        if tree.nodes[index].n_children:
            continue
        ids, span, output = (
            _ids_of(tree, rows, shard, index),
            rows.spans[shard, index],
            tree.open_nodes[index].output,
        )
        for i in range(len(ids)):
            own[ids[i]] += output
        samples = weight = 0 if len(rows.population) else len(ids)
        for i in range(len(ids) if len(rows.population) else 0):
            samples, weight = samples + (rows.population[ids[i]] > 0), weight + rows.population[ids[i]]
        span.samples, span.weight = samples, weight
