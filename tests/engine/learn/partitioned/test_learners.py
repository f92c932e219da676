"""The learners on workers, against those that have the same rows in memory."""

import pickle
from dataclasses import replace

import numba
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from service.engine.data.large import check_partitioned
from service.engine.data.partitions import LocalWorkers, SlicedFrame
from service.engine.data.preparation import prepare
from service.engine.data.sample import Sample, weights_of
from service.engine.learn import boosting
from service.engine.learn.grower.gradients import sums_of
from service.engine.learn.partitioned import binned, worker
from service.engine.learn.partitioned.binned import Binned, Totals, plan_binning
from service.engine.learn.partitioned.pipeline import fit_on_workers
from service.engine.learn.partitioned.shards import make_task
from service.engine.learn.training import ALGORITHMS, build_problem, resolve_keywords
from service.engine.tree.counts import recounted, variances
from service.engine.tree.estimates import class_impurities
from service.errors import Invalid
from tests.engine.learn.tables import mixed_table
from tests.engine.learn.test_boosting import FIXED, SETTINGS, awkward_table

BINNED = {"max_bins": 255}


class PickledWorkers(LocalWorkers):
    """Arguments and results are copied, as they would be between processes."""

    trips = 0

    def run(self, function, *arguments):
        self.trips += 1
        return pickle.loads(pickle.dumps(super().run(*pickle.loads(pickle.dumps((function, *arguments))))))


class Training:
    """The coordinator's sample has every `step`th row."""

    def __init__(self, frame, algorithm, params, step=1, **options):
        given = {"target": "y", "algorithm": algorithm, "params": params, "validation": "none"} | options
        options, self.algorithm = resolve_keywords(given, None)[0], algorithm
        prepared = prepare(frame, options, None, None)
        self.rows, self.whole = prepared.train, build_problem(prepared, options, ALGORITHMS[algorithm])
        sampled = replace(prepared, train=self.part(slice(None, None, step)))
        self.problem = replace(build_problem(sampled, options, ALGORITHMS[algorithm]), costs=self.whole.costs)

    def part(self, rows):
        return Sample(*(None if own is None else own[rows] for own in vars(self.rows).values()))

    def in_memory(self):
        return ALGORITHMS[self.algorithm].fit(self.whole, lambda _: None)

    def on_workers(self, *cuts):
        self.workers = PickledWorkers(SlicedFrame({}), len(cuts) + 1)
        for own, start, stop in zip(
            self.workers.partitions, (0, *cuts), (*cuts, len(self.rows)), strict=True
        ):
            own.start, middle = start, (start + stop) // 2
            own.state["binned"] = Binned(plan_binning(self.problem, self.algorithm), stop - start + 9)
            for block in (slice(start, middle), slice(middle, stop)):
                own.state["binned"].append(self.part(block))
        return fit_on_workers(self.problem, self.algorithm, self.workers, lambda _: None)


def weighted_table(n_classes):
    frame, options = awkward_table(n_classes)
    return frame | {"w": frame["w"] ** 0.3}, options


def bits_of(fit):
    trees = [
        [own.tolist() for own in (tree.nodes, tree.tests, tree.cases, tree.counts, tree.totals, tree.output)]
        for tree in fit.predictor.trees
    ]
    splits = fit.root_splits and fit.root_splits()
    return trees, np.asarray(fit.predictor.base).tolist(), fit.chosen, fit.tuning, fit.pruning_path, splits


def splits_of(fit):
    return [(tree.tests.tolist(), tree.cases.tolist()) for tree in fit.predictor.trees]


def assert_counts_are_true(training, fit):
    for tree in fit.predictor.trees:
        counted = recounted(tree, training.rows)
        assert counted.nodes["samples"].tolist() == tree.nodes["samples"].tolist()
        np.testing.assert_allclose(counted.nodes["weight"], tree.nodes["weight"], rtol=1e-9)


@pytest.mark.parametrize(
    ("algorithm", "params", "n_classes"),
    [
        ("gbdt", SETTINGS[1], 0),
        ("gbdt", SETTINGS[2], 2),
        ("gbdt", {"n_estimators": 6, "class_weight": "balanced", "max_leaf_nodes": 7}, 3),
        ("scorecard", {}, 2),
        ("cart", BINNED | {"class_weight": "balanced"}, 2),
        ("cart", BINNED | {"pruning": "none", "max_features": 3}, 0),
    ],
)
def test_partitions_and_threads_change_no_bit_and_counts_are_of_all_rows(
    monkeypatch, algorithm, params, n_classes
):
    for module, name, value in ((worker, "RUN_ROWS", 512), (binned, "_SLICE_ROWS", 700)):
        monkeypatch.setattr(module, name, value)
    frame, options = weighted_table(n_classes)
    training = Training(frame, algorithm, params, step=7, **options)
    fit = training.on_workers()
    assert sum(tree.n_leaves for tree in fit.predictor.trees) > 3
    assert_counts_are_true(training, fit)
    monkeypatch.setattr(worker, "_LEAST_SHARD", 200)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    assert bits_of(training.on_workers(0, 1, 500, 500, 2_500)) == bits_of(fit)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("params", SETTINGS)
def test_boosting_makes_the_trees_that_it_does_in_memory(params, n_classes):
    frame, options = weighted_table(n_classes)
    if n_classes < 3:
        options["columns"]["smooth"] = {"monotone": "decreasing"}
    if n_classes == 2:
        params, options = params | {"class_weight": {"1": 3}}, options | {"positive_class": 1}
    training = Training(frame, "gbdt", params, **options)
    found, expected = training.on_workers(900), training.in_memory()
    assert splits_of(found) == splits_of(expected)
    np.testing.assert_allclose(found.fitted, expected.fitted, atol=1e-6)


def test_a_level_is_one_round_trip_and_a_tree_one_more():
    training = Training(
        mixed_table(0, 2_000, 2), "gbdt", {"n_estimators": 5, "max_depth": 4, "l2_regularization": 1}
    )
    assert training.on_workers(700).chosen["n_estimators"] == 5
    assert training.workers.trips == 2 + 5 * (4 + 1)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_early_stopping_reports_the_loss_of_its_best_round_and_risk_is_a_real_rate(n_classes):
    frame, options = weighted_table(n_classes)
    params = {"learning_rate": 0.5, "max_depth": 6, "l2_regularization": 0.0}
    weighted = params | ({"class_weight": {"1": 4}} if n_classes else {})
    training = Training(frame, "gbdt", params, **options)
    fit, held = training.on_workers(), training.workers.partitions[0].state["binned"].is_held[:2_500]
    y, outputs = training.rows.y[held], fit.fitted[held]
    errors = -np.log(outputs[np.arange(len(y)), y.astype(int)]) if n_classes else (outputs[:, 0] - y) ** 2
    assert fit.tuning.error == pytest.approx(np.average(errors, weights=frame["w"][held]))
    assert 200 < len(y) < 300 and f"on {len(y)} of" in fit.tuning.method
    assert 1 < fit.chosen["n_estimators"] < 30
    if n_classes:
        fit = Training(frame, "gbdt", weighted, **options).on_workers(1_000)
        shares = np.bincount(training.rows.y.astype(int), frame["w"]) / frame["w"].sum()
        np.testing.assert_allclose(np.average(fit.fitted, axis=0, weights=frame["w"]), shares, atol=1e-3)


def test_with_no_row_to_hold_out_all_are_fitted():
    training = Training(
        {"x": [1.0, 2.0, 3.0, 4.0], "y": [0.5, 1.5, 4.0, 9.0]}, "gbdt", {"min_samples_leaf": 1}
    )
    fit = training.on_workers(2)
    assert fit.tuning is None and fit.chosen["n_estimators"] == boosting.ROUNDS
    assert np.all(np.diff(fit.fitted[:, 0]) >= 0) and np.ptp(fit.fitted) > 5


def test_a_group_is_held_out_whole():
    frame = mixed_table(0, 2_000, 2) | {"who": np.arange(2_000) % 400}
    training = Training(frame, "gbdt", {"n_estimators": 2}, validation={"group": "who", "fraction": 0.1})
    training.on_workers(800)
    parts = [own.state["binned"] for own in training.workers.partitions]
    held = np.concatenate([own.is_held[: own.n_rows] for own in parts])
    assert held.any() and set(training.rows.groups[held]).isdisjoint(training.rows.groups[~held])


@pytest.mark.parametrize(("usual", "rare"), [(0, 1), (0, -999), (1, 0), (1e17, 0)])
def test_a_rare_value_of_a_column_that_is_constant_in_the_sample_is_learned(usual, rare):
    is_rare = np.arange(1_000) % 20 == 1
    frame = {"x": np.where(is_rare, rare, float(usual)), "y": is_rare}
    predictor = Training(frame, "cart", BINNED | {"pruning": "none"}, step=2).on_workers(300).predictor
    assert np.array_equal(predictor.outputs(frame["x"][:, None])[:, 1] > 0.5, is_rare)


def test_a_column_that_the_sample_lacks_is_still_told_from_nulls():
    is_known = np.arange(1_000) % 2 == 1
    frame = {
        "x": np.where(is_known, np.arange(1_000.0), np.nan),
        "y": is_known ^ (np.arange(1_000) % 10 == 0),
    }
    training = Training(frame, "cart", BINNED | {"pruning": "none"}, step=2)
    assert training.on_workers(300).predictor.trees[0].counts.tolist() == [[400, 600], [0, 500], [400, 100]]


@pytest.mark.parametrize("n_classes", [0, 2])
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(
    "params",
    [
        {"pruning": "none", "max_depth": 4, "min_samples_leaf": 0.02},
        {"ccp_alpha": 0.004, "min_samples_leaf": 15},
        {"ccp_alpha": 0.002, "max_leaf_nodes": 12, "shrinkage": 20.0, "min_samples_leaf": 15},
    ],
)
def test_a_tree_is_the_one_that_grows_in_memory(params, weight, n_classes):
    frame, options = weighted_table(n_classes)
    params = params | BINNED | ({"class_weight": "balanced"} if n_classes and weight else {})
    training = Training(frame, "cart", params, **options | {"weight": weight, "ignore": ["shop"]})
    found, expected = training.on_workers(1_100), training.in_memory()
    (tree,), (other,) = found.predictor.trees, expected.predictor.trees
    assert tree.n_leaves > 5 and tree.tests["feature"].tolist() == other.tests["feature"].tolist()
    for name in ("samples", "weight", "impurity", "gain"):
        np.testing.assert_allclose(tree.nodes[name], other.nodes[name], rtol=1e-9, atol=1e-12)
    for name in ("counts", "totals", "output"):
        np.testing.assert_allclose(getattr(tree, name), getattr(other, name), rtol=1e-9, atol=1e-9)
    splits, others = found.root_splits(), expected.root_splits()
    assert [own.feature for own in splits] == [own.feature for own in others]
    assert [own.gain for own in splits] == pytest.approx([own.gain for own in others], rel=1e-4)
    if path := found.pruning_path:
        assert (path[0].ccp_alpha, path[0].n_leaves) == (params["ccp_alpha"], tree.n_leaves)
        assert [own.n_leaves for own in path] == [own.n_leaves for own in expected.pruning_path[-len(path) :]]


def test_a_pure_node_of_uneven_weights_is_a_leaf():
    x, weight = np.arange(300.0), np.random.default_rng(0).lognormal(0, 4, 300)
    frame = {"x": x % 100, "noise": x * 7 % 11, "y": x % 100 > 60, "w": weight}
    fit = Training(frame, "cart", BINNED | {"pruning": "none"}, weight="w").on_workers()
    assert fit.predictor.trees[0].n_leaves == 2


@pytest.mark.parametrize("n_classes", [0, 2])
def test_a_self_tuned_tree_is_about_as_good_as_in_memory_and_ignores_noise(n_classes):
    frame = mixed_table(0, 24_000, n_classes)
    training = Training(
        {name: own[:16_000] for name, own in frame.items()}, "cart", BINNED | {"teacher": "none"}
    )
    new, fit = Training(frame, "cart", BINNED).part(slice(16_000, None)), training.on_workers(5_000)
    errors = [
        ((own.predictor.outputs(new.values)[:, -1] - new.y) ** 2).mean()
        for own in (fit, training.in_memory())
    ]
    assert errors[0] < 1.05 * errors[1]
    assert fit.tuning.error == pytest.approx(errors[0], rel=0.15)
    (tree,) = fit.predictor.trees
    counted = recounted(tree, training.rows)
    true = class_impurities(counted, "gini", None) if n_classes else variances(counted, training.rows)
    np.testing.assert_allclose(tree.nodes["impurity"], true)
    noise = frame | {"y": np.random.default_rng(1).permutation(frame["y"])}
    assert Training(noise, "cart", BINNED, step=4).on_workers().predictor.trees[0].n_leaves == 1


@pytest.mark.parametrize(
    "params", [{"criterion": "entropy"}, {"teacher": "gbdt"}, {"pruning": "reduced_error"}]
)
def test_a_tree_that_needs_its_rows_is_refused(params):
    options = resolve_keywords({"target": "y", "params": BINNED | params}, None)[0]
    with pytest.raises(Invalid, match=f"`{next(iter(params))}: .*needs the whole table"):
        check_partitioned(options)


def test_a_tree_of_many_classes_is_refused():
    with pytest.raises(Invalid, match="more than two classes"):
        Training(mixed_table(0, 300, 3), "cart", BINNED).on_workers()


@pytest.mark.parametrize("weight", [None, "w"])
def test_a_scorecard_is_the_one_that_is_fitted_in_memory(weight):
    frame, options = weighted_table(2)
    training = Training(frame, "scorecard", {}, **options | {"weight": weight})
    found, expected = training.on_workers(1_000), training.in_memory()
    assert splits_of(found) == splits_of(expected) and found.chosen == expected.chosen
    assert len(found.predictor.trees) > 3
    np.testing.assert_allclose(found.fitted, expected.fitted)
    sampled = Training(frame, "scorecard", {}, step=5, **options | {"weight": weight}).on_workers()
    risks = sampled.predictor.outputs(training.rows.values)[:, 1], expected.fitted[:, 1]
    aucs = [roc_auc_score(training.rows.y, own, sample_weight=weights_of(training.rows)) for own in risks]
    assert aucs[0] == pytest.approx(aucs[1], abs=0.01)


@pytest.mark.parametrize("heaviest", [1.0, 2e4])
def test_the_sums_of_a_billion_rows_fit_and_keep_their_precision(heaviest):
    """A run's packed bins are widened as often as there would be runs, with the largest sums that can be."""
    n_rows, problem = 2**30, Training(mixed_table(0, 300, 2), "gbdt", FIXED).problem
    halves = np.array([[n_rows / 2, n_rows / 2], [0, 0]])
    totals = Totals(halves, halves, halves * heaviest, halves, heaviest, (0, 1), np.empty(0), {})
    units = make_task(problem, totals, np.zeros(1), is_boosted=True).units
    assert 0.25 / units.hessian >= 2**21 and 1 / units.gradient >= 2**30
    heaviest_run = round((worker.RUN_ROWS + worker.RUN_BLOCKS * heaviest) / 4 / units.hessian)
    assert heaviest_run + worker.RUN_ROWS << units.count_bits < 2**63
    row = np.array([round(1 / units.gradient), round(0.25 / units.hessian) << units.count_bits | 1])
    wide = np.zeros((1, 3), np.int64)
    for _ in range(n_rows // worker.RUN_ROWS):
        worker._widen(row[None] * worker.RUN_ROWS, units.count_bits, wide)
    assert sums_of(units._replace(count_bits=0), wide, 0) == (n_rows, n_rows / 4, n_rows)
