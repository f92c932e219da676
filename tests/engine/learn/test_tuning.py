"""The tree that a file and a target alone give."""

import numpy as np
import pytest

from service.engine import train
from tests import reference
from tests.engine.learn.tables import grow, mixed_table, rows_by_node, tree_of


def default_tree(frame, **params):
    return train(frame, target="y", params=params, validation="none")


@pytest.mark.parametrize("n_classes", [0, 3])
def test_shrinkage_damps_each_step_by_the_rows_of_its_parent(n_classes):
    frame = mixed_table(0, 300, n_classes)
    model = grow(frame, params={"shrinkage": 25, "max_depth": 5})
    tree, reaches = tree_of(model), rows_by_node(model, frame)
    y, sizes = np.eye(3)[frame["y"]] if n_classes else frame["y"][:, None], reaches.sum(axis=1)
    means = reaches @ y / sizes[:, None]
    expected = means.copy()
    for node, parent in enumerate(tree.parents[1:], 1):
        expected[node] = expected[parent] + (means[node] - means[parent]) / (1 + 25 / sizes[parent])
    np.testing.assert_allclose(tree.output, expected, atol=1e-12)


def test_pure_noise_mostly_gives_one_leaf_and_a_warning():
    tables = [mixed_table(seed, 800, 2) for seed in range(20)]
    models = [
        default_tree(frame | {"y": np.random.default_rng(seed).random(800) < 0.3})
        for seed, frame in enumerate(tables)
    ]
    sizes = np.array([tree_of(model).n_leaves for model in models])
    warned = [any(notice.code == "single_leaf" for notice in model.training.warnings) for model in models]
    assert warned == (sizes == 1).tolist()
    assert (sizes == 1).mean() >= 0.75


@pytest.mark.parametrize("seed", range(3))
def test_a_clean_rule_is_recovered_with_no_leaf_to_spare(seed):
    frame = mixed_table(seed, 1500, 2)
    frame["y"] = (frame["smooth"] > 0.5) & np.isin(frame["grade"], ["A", "D"])
    model = default_tree(frame)
    assert tree_of(model).n_leaves == 3
    assert (model.predict(frame) == frame["y"]).all()
    assert {name for name, share in model.training.importances.items() if share} == {"smooth", "grade"}


def test_a_rare_outcome_with_a_weak_signal_is_ranked():
    frame, options = reference.dataset("lending_club")
    card = train(frame, **options).card()
    assert 1 < card["n_leaves"] <= 64
    assert card["metrics"]["auc"] > 0.68


@pytest.mark.parametrize("given", [{}, {"min_samples_leaf": 37}, {"shrinkage": 12.0, "max_leaf_nodes": 6}])
def test_only_what_is_left_out_is_chosen_and_the_card_says_how(given):
    model = default_tree(mixed_table(0, 1000, 2), teacher="none", **given)
    card, tree = model.card(), tree_of(model)
    params, chosen = card["params"], card["tuning"]["chosen"]
    assert set(chosen) == {"min_samples_leaf", "shrinkage"} - set(given)
    assert params.items() >= (chosen | given).items()
    assert tree.nodes["samples"].min() >= params["min_samples_leaf"]
    assert 1 < tree.n_leaves <= params["max_leaf_nodes"] <= 64
    steps = {step["n_leaves"]: step for step in card["pruning_path"]}
    assert steps[1]["cv_error"] == pytest.approx(0.25, abs=0.001)  # The classes are even.
    assert steps[tree.n_leaves]["cv_error"] < 0.22
    assert {params["ccp_alpha"], *(step["ccp_alpha"] for step in steps.values())} == {None}


@pytest.mark.parametrize("algorithm", ["c4.5", "id3"])
def test_an_alpha_that_the_card_offers_gives_the_same_tree(algorithm):
    frame = mixed_table(0, 600, 2)
    tuned = grow(frame, algorithm, {"pruning": "cost_complexity"})
    again = grow(frame, algorithm, {"ccp_alpha": tuned.training.params["ccp_alpha"]})
    assert 1 < tree_of(tuned).n_leaves == tree_of(again).n_leaves
    np.testing.assert_array_equal(tuned.predict_proba(frame), again.predict_proba(frame))


def test_nothing_is_tuned_once_alpha_is_given():
    card = default_tree(mixed_table(0, 1000, 2), ccp_alpha=0.0001).card()
    assert card["tuning"] is None
    assert (card["params"]["min_samples_leaf"], card["params"]["shrinkage"]) == (1, 0)
    assert card["n_leaves"] > 64


@pytest.mark.parametrize("seed", range(3))
def test_a_category_whose_effect_reverses_between_segments_is_found(seed):
    rng = np.random.default_rng(seed)
    x, region = rng.normal(size=5000), rng.choice(list("abcdef"), 5000)
    rate = np.where(x > 0, 0.5, 0.35) + np.where((x > 0) == (region < "d"), 0.3, -0.3)
    frame = {"x": x, "region": region, "y": rng.random(5000) < rate}
    assert abs(default_tree(frame).predict_proba(frame)[:, 1] - rate).mean() < 0.04
