import numpy as np
import pytest

from service.engine.tree import sparse_lookup
from service.engine.tree.predictor import Predictor
from tests.engine.item_models import WITH_ITEMS, item_rows, item_tree, sparse_rows
from tests.engine.random_trees import SHAPES, output_of


@pytest.mark.parametrize("shape", SHAPES)
def test_sparse_rows_get_the_bits_of_dense_ones(shape, monkeypatch):
    monkeypatch.setattr(sparse_lookup, "_TASK_BATCHES", 2)
    trees, rows = [item_tree(seed, shape) for seed in range(5)], item_rows(0, 700)
    predictor = Predictor(trees, "mean")
    outputs = predictor.outputs(sparse_rows(rows))
    assert outputs.tobytes() == predictor.outputs(rows).tobytes()
    assert outputs[-1] == pytest.approx(np.mean([output_of(tree, rows[-1]) for tree in trees], axis=0))
    assert predictor.outputs(sparse_rows(rows)[np.array([9, 3])]).tolist() == outputs[[9, 3]].tolist()
    assert predictor.outputs(sparse_rows(rows[:0])).shape == (0, 2)


@pytest.mark.parametrize("columns", [WITH_ITEMS[:5], (WITH_ITEMS[0], *WITH_ITEMS[5:7])])
def test_a_tree_may_test_no_item_or_nothing_else(columns):
    predictor, rows = Predictor([item_tree(1, columns=columns)]), item_rows(1, 200, columns)
    assert predictor.outputs(sparse_rows(rows, columns)).tolist() == predictor.outputs(rows).tolist()
