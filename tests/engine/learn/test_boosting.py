"""What the sharded grower must get right, whatever the table."""

import numba
import numpy as np
import pytest

from service.engine.data.encoding import encode_table
from service.engine.learn import boosting
from service.engine.learn.grower import sharded, shards
from service.engine.tree.routing import end_nodes
from tests.engine.learn.tables import COLUMNS, as_frame, grow, mixed_table, numeric_table, shape_of

FIXED = {"n_estimators": 5, "early_stopping": False}
SETTINGS = [
    FIXED,
    FIXED | {"subsample": 0.3, "max_features": 0.4, "min_samples_leaf": 2},
    FIXED | {"max_depth": None, "min_samples_leaf": 3, "l2_regularization": 0},
    FIXED | {"max_leaf_nodes": 11, "max_bins": 12},
]


def awkward_table(n_classes, n_rows=2_500):
    """It has more levels than fit in a byte, both with an order and without."""
    rng, frame = np.random.default_rng(1), mixed_table(0, n_rows, n_classes)
    steps = np.argsort(np.argsort(frame["smooth"] + rng.normal(size=n_rows))) * 400 // n_rows
    frame |= {
        "shop": [f"s{step * 7 % 400}" for step in steps],
        "step": [f"t{step}" for step in steps],
        "w": rng.lognormal(0, 2, n_rows),
    }
    columns = {"shop": {"type": "categorical"}, "step": {"order": [f"t{step}" for step in range(400)]}}
    return frame, {"columns": COLUMNS | columns, "weight": "w"}


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("params", SETTINGS)
def test_training_sends_every_row_where_prediction_does(monkeypatch, params, n_classes):
    (frame, options), fits, fit = awkward_table(n_classes), [], boosting._fit_rounds
    monkeypatch.setattr(boosting, "_fit_rounds", lambda *given: fits.append(fit(*given)) or fits[-1])
    model = grow(frame, "gbdt", params, **options)
    values = encode_table(model.columns, frame)
    np.testing.assert_allclose(fits[0].fitted, model.predictor.outputs(values), rtol=1e-9, atol=1e-12)
    for tree in model.predictor.trees:
        leaves, nodes = end_nodes(tree, values), tree.nodes[tree.is_leaf]
        assert np.bincount(leaves)[tree.is_leaf].tolist() == nodes["samples"].tolist()
        np.testing.assert_allclose(np.bincount(leaves, frame["w"])[tree.is_leaf], nodes["weight"])
        assert nodes["samples"].min() >= params.get("min_samples_leaf", 20)
        assert 1 < tree.n_leaves <= params.get("max_leaf_nodes", np.inf)


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize("params", SETTINGS)
def test_threads_shards_blocks_bundles_and_memory_change_no_bit(monkeypatch, params, n_classes):
    frame, options = awkward_table(n_classes)
    plain = grow(frame, "gbdt", params, **options).to_json()
    monkeypatch.setattr(sharded, "_THREADS_FROM", 0)
    monkeypatch.setattr(shards, "_LEAST_SHARD", 700)
    monkeypatch.setattr(shards, "_MOST_BLOCK", 300)
    for n_threads, n_slots in ((2, 4), (7, 16)):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", n_threads)
        monkeypatch.setattr(sharded, "_MOST_SLOTS", n_slots)
        assert grow(frame, "gbdt", params, **options).to_json() == plain


@pytest.mark.parametrize("unit", [2.0**-35, 2.0**35])
def test_the_units_of_the_target_and_the_weights_change_no_split(unit):
    frame = mixed_table(0, 800, 0) | {"w": np.random.default_rng(0).lognormal(size=800)}
    scaled = frame | {"y": frame["y"] * unit, "w": frame["w"] / unit}
    plain, other = (grow(own, "gbdt", FIXED, weight="w", task="regression") for own in (frame, scaled))
    assert shape_of(plain) == shape_of(other)
    np.testing.assert_allclose(other.predict(frame), plain.predict(frame) * unit)


def test_a_few_huge_targets_leave_the_others_their_precision():
    values, y = numeric_table(0, 4_000, 0)
    is_huge = np.arange(4_000) < 40
    frame = as_frame(
        values, y + 1e7 * is_huge * np.resize([1, -1], 4_000), kind=is_huge * np.resize([1, -1], 4_000)
    )
    params = FIXED | {"n_estimators": 40, "learning_rate": 0.5, "l2_regularization": 0}
    misses = (grow(frame, "gbdt", params).predict(frame) - frame["y"])[~is_huge]
    assert misses.std() < 0.6 * y.std()


def test_a_node_whose_gradients_are_all_alike_is_a_leaf():
    x = np.arange(200.0)
    model = grow({"x": x, "noise": x * 7 % 11, "y": x > 120}, "gbdt", FIXED | {"l2_regularization": 0})
    assert [tree.n_leaves for tree in model.predictor.trees] == [2] * 5


def test_a_round_that_draws_no_row_adds_nothing():
    frame = {"x": [1.0, 2.0, 3.0], "y": [0.5, 1.5, 4.0]}
    model = grow(frame, "gbdt", FIXED | {"subsample": 1e-9, "l2_regularization": 0})
    assert model.predict(frame).tolist() == [2.0] * 3


def shops_table(seed, n_rows):
    """`shop` has an effect, and `branch` has none."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(size=100)
    x, shop, branch = rng.normal(size=n_rows), rng.integers(0, 100, n_rows), rng.integers(0, 300, n_rows)
    levels = {"shop": [f"s{own}" for own in shop], "branch": [f"b{own}" for own in branch]}
    return levels | {"x": x, "y": x + effects[shop] + rng.normal(0, 0.3, n_rows)}


def test_a_category_of_noise_hardly_harms_the_default_for_few_rows():
    frame, new = shops_table(1, 4_000), shops_table(2, 4_000)
    with_it, without = (grow(frame, "gbdt", ignore=ignored).predict(new) for ignored in ([], ["branch"]))
    assert (with_it - new["y"]).std() < 1.1 * (without - new["y"]).std()


def test_a_few_huge_targets_do_not_hide_a_category():
    frame, is_huge = shops_table(1, 4_000), np.arange(4_000) < 40
    frame |= {"y": frame["y"] + 1e8 * is_huge, "kind": is_huge}
    model = grow(frame, "gbdt", FIXED | {"n_estimators": 60, "learning_rate": 0.5, "max_depth": 3})
    assert (model.predict(frame) - frame["y"])[~is_huge].std() < 0.35


def _sum_or_parity(is_parity):
    random = np.random.default_rng(0)
    values = random.normal(size=(4, 3_000))
    score = 3 * np.sign(values[:3].prod(axis=0)) + values[0] if is_parity else 0.5 * values.sum(axis=0)
    return dict(zip("abcd", values, strict=True)) | {"y": score + random.logistic(size=3_000) > 0}


def test_depth_follows_the_interactions_in_the_table():
    added, crossed = (grow(_sum_or_parity(is_parity), "gbdt").training for is_parity in (False, True))
    assert added.params["max_depth"] == added.tuning.chosen["max_depth"] == 2
    assert crossed.params["max_depth"] >= 4


@pytest.mark.parametrize(
    "given", [{"max_depth": 3}, {"max_depth": None}, {"l2_regularization": 0.5, "learning_rate": 0.5}]
)
def test_parameters_that_are_given_are_kept(given):
    model = grow(_sum_or_parity(True), "gbdt", given | {"n_estimators": 7})
    assert model.training.params.items() >= given.items()
    assert set(model.training.tuning.chosen) == {"max_depth", "l2_regularization", "n_estimators"} - set(
        given
    )
    assert len(model.predictor.trees) <= 7
