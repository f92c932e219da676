import math
from itertools import combinations

import numpy as np
import pytest
from scipy.special import expit, softmax

from tests.engine.random_models import ENSEMBLES, model_of, random_ensemble, random_model, random_records
from tests.engine.random_trees import COLUMNS, SHAPES, chain, numeric, output_of, random_tree

FEW = COLUMNS[:4]


def shapley(worth, n):
    """By the definition: over every set of the other features."""
    worths = {known: worth(known) for size in range(n + 1) for known in combinations(range(n), size)}
    return [
        sum(
            (worths[tuple(sorted((*known, j)))] - value) / n / math.comb(n - 1, len(known))
            for known, value in worths.items()
            if j not in known
        )
        for j in range(n)
    ], worths[()]


def contributions_of(model, record):
    answer = model.explain(record, explain=["contributions"])
    found = answer["explanation"]["contributions"]
    return answer, list(found["features"].values()), found["base"], found["scale"]


def explained_output(model, answer):
    return model.classes.index(answer["prediction"]) if len(model.classes) > 2 else 0


@pytest.mark.parametrize("shape", SHAPES)
def test_one_tree_equals_brute_force(shape):
    for seed in range(6):
        model = random_model(seed, shape, FEW, n_classes=[2, 3, 0][seed % 3])
        (tree,) = model.predictor.trees
        for row, record in random_records(seed, 4, FEW, odd=0.3):
            answer, values, base, scale = contributions_of(model, record)
            k = explained_output(model, answer)
            expected, average = shapley(lambda known: output_of(tree, row, known)[k], len(FEW))  # noqa: B023
            assert [*values, base] == pytest.approx([*expected, average], abs=1e-13)
            assert base == pytest.approx(tree.output[0, k])
            assert scale == ("probability" if model.classes else "value")


@pytest.mark.parametrize("kind", ENSEMBLES)
def test_an_ensemble_equals_brute_force_and_adds_up(kind):
    model, ((row, record),) = random_ensemble(kind), random_records(3, 1)
    answer, values, base, scale = contributions_of(model, record)
    link, _, start = ENSEMBLES[kind]
    k = explained_output(model, answer)

    def scores(known):
        each = np.array([output_of(tree, row, known) for tree in model.predictor.trees])
        total = each.mean(axis=0) if link == "mean" else each.reshape(-1, len(start)).sum(axis=0) + start
        return (
            -total if link == "logit" else total
        )  # The positive class is the first, and the trees score the second.

    expected, average = shapley(lambda known: scores(known)[k], len(COLUMNS))
    assert [*values, base] == pytest.approx([*expected, average], abs=1e-13)
    assert (scale == "log_odds") == (link in ("logit", "softmax"))
    if link == "softmax":
        assert list(answer["probabilities"].values()) == pytest.approx(softmax(scores(None)))
    else:
        given = list(answer["probabilities"].values())[k] if model.classes else answer["prediction"]
        assert given == pytest.approx(expit(base + sum(values)) if link == "logit" else base + sum(values))


@pytest.mark.parametrize(("depth", "n_features"), [(3, 3), (12, 5), (20, 30)])
def test_contributions_equal_the_shap_packages(depth, n_features):
    shap = pytest.importorskip("shap")
    rng = np.random.default_rng(depth)
    columns = [numeric(f"x{j}") for j in range(n_features)]
    tree = random_tree(1, "binary", columns, n_classes=0, depth=depth, leaf_rate=0.35)
    rows = rng.integers(11, size=(20, n_features)).astype(float)
    nodes, inner = tree.nodes, ~tree.is_leaf
    tests = tree.tests[nodes["first_test"]]
    first = tree.cases[tests["first_case"]]
    left = np.where(inner, nodes["first_child"] + first["child"], -1)
    theirs = {
        "children_left": left,
        "children_right": np.where(inner, nodes["first_child"] + 1 - first["child"], -1),
        "children_default": left,
        "features": np.where(inner, tests["feature"], -2),
        "thresholds": first["value"],
        "values": tree.output,
        "node_sample_weight": nodes["weight"].copy(),
    }
    assert tree.depths.max() == depth
    ours = model_of([tree], columns).explainer.examine(rows, contributions=True).contributions
    np.testing.assert_allclose(
        ours, shap.TreeExplainer({"trees": [theirs]}).shap_values(rows), rtol=0, atol=1e-9
    )


def test_a_very_deep_tree_of_distinct_features_stays_exact():
    """Only the last leaf is risky, and each test halves the weight or so: the values have a closed form."""
    n, share = 600, 0.99
    tree = chain(n, n)
    tree.nodes["weight"][2::2], tree.nodes["weight"][1::2] = share, 1 - share
    tree.output[:], tree.output[-1] = [0, 1], [1, 0]
    model = model_of([tree], [numeric(f"x{j}") for j in range(n)])
    _, values, base, _ = contributions_of(model, {f"x{j}": n for j in range(n)})
    assert base == pytest.approx(share**n)
    assert values == pytest.approx([(1 - share**n) / n] * n, rel=1e-10)


def test_contributions_add_up_on_a_very_deep_tree():
    model = model_of([chain(1500, 300)], [numeric(f"x{j}") for j in range(300)])
    for value in (0, 700, 1500):
        answer, values, base, _ = contributions_of(model, {f"x{j}": value for j in range(300)})
        assert base + sum(values) == pytest.approx(answer["risk"], abs=1e-12)


def test_outputs_near_a_billion_keep_their_differences():
    tree = random_tree(0, n_classes=0)
    tree.output[:] = np.round(tree.output * 8)
    rows = np.array([row for row, _ in random_records(0, 20)])
    near_zero, far = (
        model_of([tree.with_output(tree.output + shift)]).explainer.examine(rows, contributions=True)
        for shift in (0, 1e9)
    )
    assert np.array_equal(near_zero.contributions, far.contributions)
