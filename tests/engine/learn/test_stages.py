"""Each stage of the growers by itself, against NumPy."""

import numba
import numpy as np
import pytest

from service.engine.data.column import Column
from service.engine.jit.stages import bind
from service.engine.learn.grower import state
from service.engine.learn.grower.criteria import Scan
from service.engine.learn.grower.dataset import build_dataset
from service.engine.learn.grower.gradients import Objective, sums_of
from service.engine.learn.grower.histogram import BIN_WIDTH, build_histogram
from service.engine.learn.grower.partition import STAT, SortSpace, follow_in_two, make_partition, move_in_two
from service.engine.learn.grower.shards import TOTAL, Shards
from service.engine.learn.grower.split.numeric import Bins, scan_bins


def compiled(subroutine):
    return numba.njit(subroutine, _nrt=False)


def stats_of(rng, n_rows):
    stats = np.empty(n_rows, STAT)
    stats["weight"], stats["target"] = rng.uniform(0.5, 2, n_rows), rng.normal(size=n_rows)
    return stats


def sums_by_bin(bins, weight, amount, n_bins):
    return np.column_stack([np.bincount(bins, own, n_bins) for own in (None, weight, amount)])


def test_a_histogram_sums_the_given_rows_by_bin():
    rng = np.random.default_rng(0)
    bins, ids, stats = rng.integers(0, 9, 500, np.uint8), rng.permutation(500)[:200], stats_of(rng, 200)
    histogram = np.zeros((9, BIN_WIDTH))
    compiled(build_histogram)(state.MSE, bins, ids.astype(np.uint32), stats, 0.25, histogram)
    expected = sums_by_bin(bins[ids], stats["weight"], stats["weight"] * (stats["target"] - 0.25), 9)
    np.testing.assert_allclose(histogram[:, :3], expected)


def test_the_search_of_a_histogram_finds_the_best_allowed_threshold():
    rng, search = np.random.default_rng(0), compiled(scan_bins)
    data = build_dataset(np.arange(12.0)[:, None], [Column(name="x", type="numeric")], max_bins=12)
    params, node = state.make_params(criterion=state.MSE, min_leaf=15, l2=2), np.zeros(1, state.OPEN_NODE)[0]
    node["floor"], node["ceiling"] = -np.inf, np.inf
    for _ in range(20):
        bins, stats, best = 2 * rng.integers(0, 6, 100), stats_of(rng, 100), np.zeros(1, state.SPLIT_INFO)[0]
        sums, best["gain"] = (
            sums_by_bin(bins, stats["weight"], stats["weight"] * stats["target"], 12),
            -np.inf,
        )
        total, left = sums.sum(axis=0), sums.cumsum(axis=0)
        scan = Scan(params, node, data.features[0], best, total, np.zeros(3), np.empty(0))
        search(scan, Bins(sums, 0.0, data.bounds[0]), None)
        whole, *sides = (own[..., 2] ** 2 / (own[..., 1] + 2) for own in (total, left, total - left))
        gains = np.where((left[:, 0] >= 15) & (left[:, 0] <= 85), sum(sides) - whole, -np.inf)
        assert best["gain"] == pytest.approx(gains.max())
        assert (best["low"], best["high"]) == (gains.argmax(), gains.argmax() + 2)


def test_a_partition_keeps_the_order_of_rows_and_of_a_presorted_column():
    rng, nodes = np.random.default_rng(0), np.zeros(3, state.OPEN_NODE)
    ranks, sides = rng.integers(1, 20, 60), rng.integers(0, 2, 60)
    rows = make_partition(60, np.sort(ranks << 32 | np.arange(60))[None])
    rows.ids[0], rows.stats[0], rows.sides[:], nodes[0]["end"] = np.arange(60), stats_of(rng, 60), sides, 60
    compiled(move_in_two)(rows, nodes[0], nodes[1:])
    space = SortSpace(*np.empty((3, 60), np.int64))
    compiled(follow_in_two)(rows.entries[0], rows, space, nodes[0], nodes[1:])
    for side, child in enumerate(nodes[1:]):
        span, own = slice(child["start"], child["end"]), np.flatnonzero(sides == side)
        assert rows.ids[1, span].tolist() == own.tolist()
        assert rows.stats[1, span].tolist() == rows.stats[0, own].tolist()
        in_column_order = rows.ids[1, rows.entries[0, span] & 0xFFFFFFFF]
        assert in_column_order.tolist() == own[np.argsort(ranks[own], kind="stable")].tolist()


def histogram_of_a_child(values, columns, objective, n_threads):
    """The merged histogram of the rows whose first column is null or above its fourth value."""
    shards = Shards(build_dataset(values, columns, 255), objective, objective.weight, 2, n_threads)
    params, histograms = state.make_params(), shards.histograms(n_slots=1, most_jobs=1)
    tree = state.make_buffers(params, 8, 3, 0, 1)
    gradients, partition, build, _ = bind(*shards.stages(params, tree, histograms))
    for stage in (gradients, partition):
        for block in range(shards.n_blocks):
            stage(block)
    tree.nodes[0]["missing"], tree.open_nodes[0]["rank"], tree.open_nodes["depth"][1:] = 1, 4, 1
    tree.progress["first"], tree.progress["last"], tree.progress["n_jobs"] = 1, 3, 1
    histograms.jobs[0]["built"] = 2
    for stage, n_tasks in ((partition, shards.n_blocks), (build, shards.n_histogram_tasks)):
        for task in range(n_tasks):
            stage(task)
    return shards.data.features, histograms.units, histograms.bins.sum(axis=0)


def test_shards_sum_gradients_to_the_same_bits_however_many_there_are():
    rng, n_rows, sizes = np.random.default_rng(0), 70_000, [10, 3, 5, 200, 12, 700, 2, 90, 250]
    values = rng.integers(0, sizes, (n_rows, len(sizes))).astype(float)
    values[rng.random(values.shape) < 0.1] = np.nan
    columns = [Column(name=f"x{size}", type="numeric") for size in sizes]
    columns[5] = Column(name="shop", type="categorical", levels=[f"s{level}" for level in range(700)])
    y, weight, scores = rng.integers(0, 2, n_rows) * 1.0, rng.lognormal(size=n_rows), rng.normal(0, 3, n_rows)
    objective = Objective(y, weight, scores[None], 2, 1.0)
    (features, units, merged), *others = (
        histogram_of_a_child(values, columns, objective, n) for n in (1, 2, 5)
    )
    n_bins = features["first_bin"][-1] + features["n_bins"][-1]
    assert all(np.array_equal(other[:n_bins], merged[:n_bins]) for _, _, other in others)
    rows, risk = ~(values[:, 0] <= 3), 1 / (1 + np.exp(-scores))
    hessians, gradients = (weight * risk * (1 - risk))[rows], (weight * (y - risk))[rows]
    assert sums_of(units, merged, TOTAL) == pytest.approx(
        (rows.sum(), hessians.sum(), gradients.sum()), abs=1e-4
    )
    for feature, column in zip(features, values[rows].T, strict=True):
        found = [sums_of(units, merged, feature["first_bin"] + at) for at in range(feature["n_bins"])]
        expected = sums_by_bin(np.nan_to_num(column + 1).astype(int), hessians, gradients, len(found))
        np.testing.assert_allclose(found, expected, atol=1e-4)
