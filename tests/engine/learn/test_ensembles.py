"""Forests and boosting against naive versions of themselves, and all that is reported of them."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import r2_score, roc_auc_score

from service.engine import Model, train
from service.engine.data.encoding import encode_table
from service.engine.learn import forest
from service.engine.tree.routing import end_nodes
from tests.engine.learn.tables import COLUMNS, as_frame, grow, mixed_table, numeric_table, shape_of

FIXED = {"n_estimators": 8, "early_stopping": False, "max_depth": 3}
ENSEMBLES = [("random_forest", {"n_estimators": 12}), ("gbdt", FIXED), ("gbdt", FIXED | {"subsample": 0.5})]


def newton_tree(values, slopes, hessians, depth, l2, least):
    """Each row's step, from a tree that tries every cut."""

    def worth(rows):
        return slopes[rows].sum() ** 2 / (hessians[rows].sum() + l2)

    leaves = [np.ones(len(values), bool)]
    for _ in range(depth):
        parents, leaves = leaves, []
        for rows in parents:
            cuts = [(rows & (x <= cut), rows & (x > cut)) for x in values.T for cut in np.unique(x)]
            allowed = [sides for sides in cuts if min(side.sum() for side in sides) >= least]
            leaves += max([(rows,), *allowed], key=lambda sides: sum(map(worth, sides)))
    return sum(rows * slopes[rows].sum() / (hessians[rows].sum() + l2) for rows in leaves)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_boosting_takes_the_steps_of_a_naive_newton_booster(n_classes):
    values, y = numeric_table(0, 300, n_classes, n_columns=3)
    values, weight = values.round(), np.random.default_rng(0).uniform(0.5, 2, 300)
    params = FIXED | {"n_estimators": 4, "learning_rate": 0.3, "l2_regularization": 2, "min_samples_leaf": 15}
    model = grow(as_frame(values, y, w=weight), "gbdt", params, weight="w")
    truth, weight = np.eye(3)[y] if n_classes == 3 else y[:, None], weight / weight.mean()
    link = {0: np.array, 2: expit, 3: lambda scores: softmax(scores, axis=1)}[n_classes]
    mean = np.average(truth, axis=0, weights=weight)
    scores = np.tile(np.log(mean / (1 - mean * (n_classes == 2))) if n_classes else mean, (300, 1))
    for _ in range(4):
        for k, p in enumerate(link(scores).T):
            hessians = weight * (p * (1 - p) if n_classes else 1)
            scores[:, k] += 0.3 * newton_tree(values, weight * (truth[:, k] - p), hessians, 3, 2, 15)
    found = (model.predict_proba if n_classes else model.predict)(as_frame(values, y))
    np.testing.assert_allclose(found.reshape(300, -1)[:, -truth.shape[1] :], link(scores), atol=1e-9)


def test_boosted_regression_with_nulls_is_scikit_learns():
    values, y = numeric_table(0, 1500, 0)
    values = np.where(np.random.default_rng(1).random(values.shape) < 0.1, np.nan, values.round(1))
    shared = {"learning_rate": 0.2, "max_depth": 4, "min_samples_leaf": 25, "l2_regularization": 3.0}
    peer = HistGradientBoostingRegressor(max_iter=8, early_stopping=False, **shared).fit(values, y)
    model = grow(as_frame(values, y), "gbdt", FIXED | shared)
    np.testing.assert_allclose(model.predict(as_frame(values, y)), peer.predict(values), atol=1e-5)


def test_early_stopping_chooses_the_rounds_and_a_small_table_is_then_used_whole():
    frame, params = mixed_table(0, 600, 2), {"learning_rate": 0.5, "n_estimators": 200}
    stopped = grow(frame, "gbdt", params)
    rounds = stopped.training.tuning.chosen["n_estimators"]
    assert 1 < rounds == len(stopped.predictor.trees) < 100
    fixed = grow(frame, "gbdt", stopped.training.params | {"early_stopping": False})
    assert shape_of(stopped) == shape_of(fixed)


def test_out_of_bag_figures_are_those_of_new_rows():
    values, y = numeric_table(0, 6000, 2)
    model = grow(as_frame(values[:2000], y[:2000]), "random_forest", {"n_estimators": 60})
    metrics = model.evaluation.metrics
    on_new_rows = roc_auc_score(y[2000:], model.predict_proba(as_frame(values[2000:], y[2000:]))[:, 1])
    assert metrics["measured_on"] == "out_of_bag"
    assert metrics["auc"] == pytest.approx(on_new_rows, abs=0.03)
    assert metrics["training"]["auc"] > on_new_rows + 0.05


def test_one_tree_is_measured_on_exactly_the_rows_that_it_did_not_draw():
    # GrownTree to single rows, it answers a row with that row's own target only if it drew it.
    rng = np.random.default_rng(0)
    frame = {"x": rng.normal(size=1000), "y": rng.normal(size=1000)}
    model = grow(frame, "random_forest", {"n_estimators": 1, "min_samples_leaf": 1})
    misses = model.predict(frame) - frame["y"]
    misses = misses[abs(misses) > 1e-12]
    assert len(misses) == model.evaluation.metrics["rows"] == pytest.approx(1000 / np.e, abs=40)
    assert model.evaluation.metrics["rmse"] == pytest.approx(np.sqrt(np.mean(misses**2)))


@pytest.mark.parametrize(("algorithm", "params"), [ENSEMBLES[0], ENSEMBLES[2]])
def test_the_seed_alone_decides_the_draws(algorithm, params):
    frame = mixed_table(0, 200, 2)
    first, again, other = (grow(frame, algorithm, params | {"random_state": seed}) for seed in (1, 1, 2))
    assert shape_of(first) == shape_of(again) != shape_of(other)


@pytest.mark.parametrize("n_classes", [0, 2])
@pytest.mark.parametrize(("algorithm", "params"), ENSEMBLES)
def test_contributions_start_from_the_training_average(algorithm, params, n_classes):
    frame = mixed_table(0, 400, n_classes) | {"w": np.random.default_rng(0).uniform(0.5, 2, 400)}
    options = {"weight": "w", "columns": COLUMNS, "positive_class": 1 if n_classes else None}
    model = Model.from_json(grow(frame, algorithm, params, **options).to_json())
    scores = model.predict_proba(frame)[:, 1] if n_classes else model.predict(frame)
    record = {column.name: frame[column.name][0] for column in model.columns}
    parts = model.explain(record, explain=["contributions"])["explanation"]["contributions"]
    scores = np.log(scores / (1 - scores)) if parts["scale"] == "log_odds" else scores
    assert parts["base"] == pytest.approx(np.average(scores, weights=frame["w"]))
    assert parts["base"] + sum(parts["features"].values()) == pytest.approx(scores[0])


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize(("algorithm", "params"), ENSEMBLES[:2])
def test_fidelity_is_the_summary_trees_r_squared_on_the_validation_rows(algorithm, params, n_classes):
    frame, held = mixed_table(0, 600, n_classes), mixed_table(1, 300, n_classes)
    model = grow(frame, algorithm, params, validation={"dataset": held})
    tree = model.summary.tree
    truth = model.predict_proba(held) if n_classes else model.predict(held)
    truth = truth[:, model.target.positive_index] if n_classes == 2 else truth
    guess = tree.output[end_nodes(tree, encode_table(model.columns, held))]
    expected = r2_score(truth, guess, multioutput="variance_weighted")
    assert model.card()["summary_tree"]["fidelity"] == pytest.approx(expected)
    assert expected > 0.2
    assert tree.depths.max() == 4


@pytest.mark.parametrize("validation", [{"fraction": 0.5}, {"folds": 2}])
@pytest.mark.parametrize(
    ("algorithm", "params"),
    [("random_forest", {"n_estimators": 10}), ("gbdt", FIXED | {"learning_rate": 0.7, "max_depth": 2})],
)
def test_permutation_measures_what_a_column_is_worth_on_new_rows(algorithm, params, validation):
    rng = np.random.default_rng(0)
    x = rng.choice([-1.0, 1.0], 3000)
    frame = {"noise": rng.normal(size=3000), "x": x, "y": x + rng.normal(size=3000) / 2}
    training = grow(frame, algorithm, params, validation=validation).training
    # Shuffling flips half of the signs, and each flip adds 2² to the squared error.
    assert training.permutation_importances == pytest.approx({"x": 2, "noise": 0}, abs=0.2)
    assert sum(training.importances.values()) == pytest.approx(1)


@pytest.mark.parametrize(("algorithm", "params"), ENSEMBLES[:2])
def test_progress_is_reported_for_each_tree_and_can_stop_the_training(algorithm, params):
    options = {"target": "y", "algorithm": algorithm, "params": params, "validation": "none"}
    calls = []
    train(mixed_table(0, 200, 2), progress=lambda *call: calls.append(call), **options)
    assert len({share for share, stage in calls if stage == "training"}) > params["n_estimators"]

    def cancel(share, stage):
        if share > 0.3:
            raise InterruptedError(stage)

    with pytest.raises(InterruptedError, match="training"):
        train(mixed_table(0, 200, 2), progress=cancel, **options)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_sorting_only_the_drawn_columns_gives_the_same_forest(monkeypatch, n_classes):
    frame, shapes = mixed_table(0, 700, n_classes), []
    for costs in (0, 99):
        monkeypatch.setattr(forest, "_SORTING_COSTS", costs)
        shapes.append(shape_of(grow(frame, "random_forest", {"n_estimators": 4}, columns=COLUMNS)))
    assert shapes[0] == shapes[1]
