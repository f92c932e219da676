import pytest

from service.engine.tree.conditions import Condition, all_conditions, conditions
from tests.engine.random_trees import SHAPES, chain, ends_of, random_rows, random_tree


@pytest.mark.parametrize("shape", SHAPES)
def test_a_leafs_conditions_hold_of_just_the_rows_that_end_there(shape):
    for seed in range(8):
        tree = random_tree(seed, shape, depth=3)
        leaves = {node: merged for node, merged in all_conditions(tree) if tree.is_leaf[node]}
        for row in random_rows(seed, 40):
            ends = ends_of(tree, row)
            for leaf, merged in leaves.items():
                failed = [part for feature, part in merged.items() if not part.admits(row[feature])]
                if not failed:
                    assert ends == {leaf: 1.0}
                elif leaf in ends:
                    assert all(part.partly for part in failed)


def test_one_node_and_all_nodes_agree():
    tree = random_tree(3)
    assert dict(all_conditions(tree)) == {node: conditions(tree, node) for node in range(len(tree.nodes))}


def test_the_tests_of_one_feature_merge_on_a_very_deep_tree():
    assert dict(all_conditions(chain(1500)))[2999] == {0: Condition(1498, 1499)}
