import pytest

from service.engine.tree.conditions import Condition
from tests.engine.random_trees import SHAPES, chain, conditions_of, ends_of, random_rows, random_tree


@pytest.mark.parametrize("shape", SHAPES)
def test_a_leafs_conditions_hold_of_just_the_rows_that_end_there(shape):
    for seed in range(8):
        tree = random_tree(seed, shape, depth=3)
        leaves = {node: merged for node, merged in conditions_of(tree).items() if tree.is_leaf[node]}
        for row in random_rows(seed, 40):
            ends = ends_of(tree, row)
            for leaf, merged in leaves.items():
                failed = [part for feature, part in merged.items() if not part.admits(row[feature])]
                if not failed:
                    assert ends == {leaf: 1.0}
                elif leaf in ends:
                    assert all(part.partly for part in failed)


def test_the_tests_of_one_feature_merge_on_a_very_deep_tree():
    assert conditions_of(chain(1500))[2999] == {0: Condition(1498, 1499)}
