import numpy as np
import pytest
from scipy.special import expit, softmax

from service.engine.tree import lookup
from service.engine.tree.nodes import FRACTIONAL
from service.engine.tree.predictor import Predictor
from service.engine.tree.routing import end_nodes
from tests.engine.random_trees import SHAPES, chain, ends_of, output_of, random_rows, random_tree

ROWS = random_rows(0, 150)


@pytest.mark.parametrize("shape", ["binary", "many_way", "surrogate"])
def test_routing_agrees_with_a_plain_walk(shape):
    for seed in range(6):
        tree = random_tree(seed, shape)
        assert [{end: 1.0} for end in end_nodes(tree, ROWS)] == [ends_of(tree, row) for row in ROWS]


@pytest.mark.parametrize("shape", SHAPES)
def test_one_tree_agrees_with_a_plain_walk(shape):
    for seed in range(6):
        tree = random_tree(seed, shape, n_classes=[2, 3, 0][seed % 3], depth=seed)
        expected = [output_of(tree, row) for row in ROWS]
        np.testing.assert_allclose(Predictor([tree]).outputs(ROWS), expected, rtol=0, atol=1e-14)


def test_links_combine_the_trees():
    trees = [random_tree(seed, n_classes=0) for seed in range(6)]
    each = np.array([[output_of(tree, row)[0] for tree in trees] for row in ROWS])
    by_class = each.reshape(-1, 2, 3).sum(axis=1)
    risk = expit(each.sum(axis=1) - 1)
    for link, base, expected in [
        ("identity", 3.0, each.sum(axis=1, keepdims=True) + 3),
        ("mean", None, each.mean(axis=1, keepdims=True)),
        ("logit", [-1.0], np.column_stack([1 - risk, risk])),
        ("softmax", [800, 801, 799], softmax(by_class + np.array([0, 1, -1]), axis=1)),
    ]:
        np.testing.assert_allclose(Predictor(trees, link, base).outputs(ROWS), expected, atol=1e-12)


def test_neither_the_batch_nor_its_layout_changes_a_bit():
    predictor = Predictor([random_tree(seed) for seed in range(40)], "mean")
    rows = random_rows(1, 30_000)
    together = predictor.outputs(rows)
    assert np.array_equal(together, predictor.outputs(np.asfortranarray(rows)))
    assert np.array_equal(together[::997], [predictor.outputs(row[None])[0] for row in rows[::997]])
    assert predictor.outputs(rows[:0]).shape == (0, 2)


def test_only_a_matrixs_own_memory_is_read():
    predictor = Predictor([random_tree(0)])
    unaligned = np.zeros(ROWS.nbytes + 1, np.uint8)[1:].view(float).reshape(ROWS.shape)
    unaligned[:] = ROWS
    for rows in (
        unaligned,
        ROWS.astype(np.float32),
        ROWS.astype(">f8"),
        np.broadcast_to(ROWS[0], ROWS.shape),
    ):
        assert np.array_equal(predictor.outputs(rows), predictor.outputs(np.array(rows, float, order="C")))
    with pytest.raises(IndexError):
        predictor.outputs(ROWS[:, :1])


@pytest.mark.parametrize("limit", ["_MOST_KEYS", "_MOST_ENTRIES", "_CACHE_BYTES"])
def test_a_model_too_large_for_the_usual_layout_gives_the_same_answers(monkeypatch, limit):
    trees = [random_tree(seed) for seed in range(8)]
    expected = Predictor(trees, "mean").outputs(ROWS)
    monkeypatch.setattr(lookup, limit, 2)
    assert np.array_equal(Predictor(trees, "mean").outputs(ROWS), expected)


@pytest.mark.parametrize("missing", [1, FRACTIONAL])
def test_a_very_deep_tree(missing):
    tree, rows = chain(1500, missing=missing), np.array([[0], [0.5], [700], [1499], [1500], [np.nan]])
    np.testing.assert_allclose(Predictor([tree]).outputs(rows), [output_of(tree, row) for row in rows])


def test_costs_pick_the_cheapest_class_and_ties_go_to_the_first():
    outputs, trees = np.array([[0.9, 0.1], [0.7, 0.3], [0.5, 0.5], [0.2, 0.8]]), [random_tree(0)]
    assert Predictor(trees).labels(outputs).tolist() == [0, 0, 0, 1]
    assert Predictor(trees, costs=[[0, 1], [5, 0]]).labels(outputs).tolist() == [0, 1, 1, 1]
