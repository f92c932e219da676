"""What must hold for any table: of weights, threads, monotone columns and validation rows."""

import numba
import numpy as np
import pytest

from service.engine import train
from service.engine.jit.team import Team
from service.engine.learn.grower import grower
from service.engine.tree import estimates
from tests.engine.learn.tables import COLUMNS, grow, mixed_table, shape_of, tree_of

FEW_TREES = {"n_estimators": 6}
SETTINGS = [
    ("cart", {}),
    ("cart", {"pruning": "reduced_error", "missing": "surrogate"}),
    ("c4.5", {}),
    ("id3", {"pruning": "cost_complexity"}),
    ("random_forest", FEW_TREES),
    ("gbdt", FEW_TREES | {"subsample": 0.7, "max_features": 0.7}),
]


def outputs_of(model):
    return [tree.output.tolist() for tree in model.predictor.trees]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_tripling_every_weight_keeps_the_tree(seed, n_classes):
    frame, weight = mixed_table(seed, 400, n_classes), np.random.default_rng(seed).uniform(0.1, 3, 400)
    once, thrice = (grow(frame | {"w": weight * times}, weight="w", columns=COLUMNS) for times in (1, 3))
    assert shape_of(once) == shape_of(thrice)
    np.testing.assert_allclose(tree_of(once).output, tree_of(thrice).output, atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("n_classes", "criterion"), [(0, None), (2, "gini"), (2, "entropy"), (4, "gini")])
def test_a_weight_of_two_is_a_repeated_row(seed, n_classes, criterion):
    frame, times = mixed_table(seed, 300, n_classes), np.random.default_rng(seed).integers(1, 3, 300)
    copies = {name: np.repeat(column, times).tolist() for name, column in frame.items()}
    options = {"params": {"criterion": criterion}, "columns": COLUMNS}
    weighted, repeated = grow(frame | {"w": times}, weight="w", **options), grow(copies, **options)
    assert shape_of(weighted) == shape_of(repeated)
    np.testing.assert_allclose(tree_of(weighted).output, tree_of(repeated).output, atol=1e-12)


@pytest.fixture(scope="module")
def large_table():
    return mixed_table(0, 36_000, 2) | {"w": np.random.default_rng(0).uniform(0.5, 2, 36_000)}


@pytest.mark.parametrize(("algorithm", "params"), SETTINGS)
def test_the_number_of_threads_changes_nothing(monkeypatch, large_table, algorithm, params):
    def trained(n_threads):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", n_threads)
        return train(large_table, target="y", algorithm=algorithm, params=params, weight="w", columns=COLUMNS)

    params = params | {"max_depth": 5}
    alone, shares, run = trained(1).to_json(), [], Team.run
    monkeypatch.setattr(
        Team, "run", lambda team, stage, count: shares.append(count) or run(team, stage, count)
    )
    monkeypatch.setattr(grower, "_SHARED_FROM", 20_000)
    assert trained(3).to_json() == alone
    assert 3 in shares or algorithm == "random_forest"  # Its threads take whole trees.


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("positive", [None, 0, 1])
@pytest.mark.parametrize(
    ("algorithm", "params"),
    [
        ("cart", {}),
        ("cart", {"pruning": "none"}),
        ("cart", {"pruning": "none", "max_features": 1}),
        ("cart", {"pruning": "none", "shrinkage": 40, "max_bins": 16}),
        ("cart", {"pruning": "reduced_error", "shrinkage": 5}),
        ("cart", {"pruning": "error_based", "class_weight": {1: 5}}),
        ("random_forest", FEW_TREES),
        ("gbdt", {"n_estimators": 15, "learning_rate": 0.8, "subsample": 0.7, "early_stopping": False}),
    ],
)
def test_monotone_holds_on_a_dense_grid(monkeypatch, seed, positive, algorithm, params):
    monkeypatch.setattr(estimates, "MOST_LEAVES", 512 if seed else 1)  # Small and large trees differ.
    if positive is None:
        params = {} if "class_weight" in params else params
    frame = mixed_table(seed, 500, 0 if positive is None else 2)
    frame["smooth"] += 2 * np.sin(3 * frame["smooth"])  # The rows themselves run both ways.
    rising, falling = ("decreasing", "increasing") if positive == 0 else ("increasing", "decreasing")
    grids = {
        "smooth": (rising, np.linspace(-5, 5, 200)),
        "holed": (falling, np.linspace(-3, 3, 200)),
        "coded": (rising, np.linspace(400, 800, 200)),
        "grade": (rising, list("EDCBA")),
    }
    columns = {name: COLUMNS.get(name, {}) | {"monotone": way} for name, (way, _) in grids.items()}
    options = {"columns": columns, "positive_class": positive, "validation": "none"}
    model = train(frame, target="y", algorithm=algorithm, params=params, **options)
    moved = 0
    for name, (way, grid) in grids.items():
        rows = {own: np.repeat(column[:40], len(grid)) for own, column in frame.items()}
        rows[name] = np.tile(grid, 40)
        risk = model.predict(rows) if positive is None else model.predict_proba(rows)[:, positive]
        rises = np.diff(risk.reshape(40, -1)) * (1 if way == "increasing" else -1)
        assert rises.min() >= 0
        moved += rises.sum()
    assert moved > 0


@pytest.mark.parametrize(("algorithm", "params"), [*SETTINGS, ("gbdt", {"learning_rate": 0.5})])
def test_validation_rows_change_no_tree(algorithm, params):
    frame, other = mixed_table(0, 400, 2), mixed_table(1, 150, 2)
    strange = other | {"y": 1 - other["y"], "level": ["new"] * 150, "smooth": other["smooth"] * 100}
    models = [
        train(frame, target="y", algorithm=algorithm, params=params, columns=COLUMNS, validation=validation)
        for validation in ("none", {"dataset": other}, {"dataset": strange})
    ]
    for model in models[1:]:
        assert (shape_of(model), outputs_of(model)) == (shape_of(models[0]), outputs_of(models[0]))
        assert model.training.params == models[0].training.params
    assert models[1].evaluation.metrics["auc"] != models[2].evaluation.metrics["auc"]
