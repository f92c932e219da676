import numpy as np
import pytest

from service.engine.data.sample import Sample
from service.engine.tree.counts import recounted
from tests.engine.random_trees import SHAPES, ends_of, random_rows, random_tree


def random_sample(n, n_classes):
    rng = np.random.default_rng(n)
    y = rng.integers(n_classes, size=n) * 1.0 if n_classes else rng.normal(size=n)
    return Sample(np.asfortranarray(random_rows(n, n)), y, rng.lognormal(size=n), np.arange(n))


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize("shape", SHAPES)
def test_counts_equal_a_plain_walk(shape, n_classes):
    tree, sample = random_tree(1, shape, n_classes=n_classes), random_sample(150, n_classes)
    reach = np.zeros((len(tree.nodes), len(sample)))
    for i, row in enumerate(sample.values):
        for node, share in ends_of(tree, row).items():
            while node >= 0:
                reach[node, i] += share
                node = tree.parents[node]
    y = np.eye(n_classes)[sample.y.astype(int)] if n_classes else sample.y[:, None]
    counted = recounted(tree, sample)
    np.testing.assert_allclose(counted.nodes["samples"], reach.sum(axis=1))
    np.testing.assert_allclose(counted.nodes["weight"], reach @ sample.weight)
    np.testing.assert_allclose(counted.counts, (reach @ y)[:, :n_classes])
    np.testing.assert_allclose(counted.totals, reach * sample.weight @ y)


def test_shards_count_every_row_once():
    sample = random_sample(100_003, 2)
    counted = recounted(random_tree(0, "binary"), sample)
    assert counted.counts[0].tolist() == np.bincount(sample.y.astype(int)).tolist()
