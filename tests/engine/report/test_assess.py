import numpy as np
import pytest
from sklearn import metrics as oracle

from service.engine import Model
from service.engine.data.preparation import split
from service.engine.report.assess import OutOfFold, assess
from tests.engine.report.loans import fit, forest, loans, tree


def parts(model, frame):
    return split(model.columns, model.target, model.options, model.grouping, frame)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {
            "weight": "w",
            "params": {"max_depth": 4, "pruning": "none", "class_weight": "balanced", "shrinkage": 50},
        },
        {"algorithm": "c4.5", "params": {}},
        {"algorithm": "id3", "params": {}},
        {"algorithm": "gbdt", "params": {"n_estimators": 10}},
    ],
)
def test_the_cards_metrics_are_those_of_the_rows(keywords):
    model = fit(**keywords)
    metrics = model.card()["metrics"]
    assert (metrics["measured_on"], metrics["in_sample"], metrics["training"]["in_sample"]) == (
        "validation",
        False,
        True,
    )
    for found, sample in zip((metrics["training"], metrics), parts(model, loans()), strict=True):
        rows, weights = loans()[sample.rows], {"sample_weight": sample.weight}
        is_bad, risk = rows["status"] == "bad", model.predict_proba(rows)[:, 0]
        assert found["rows"] == len(rows)
        assert found["auc"] == pytest.approx(oracle.roc_auc_score(is_bad, risk, **weights))
        assert found["brier"] == pytest.approx(oracle.brier_score_loss(is_bad, risk, **weights))
        assert found["accuracy"] == pytest.approx(
            oracle.accuracy_score(rows["status"], model.predict(rows), **weights)
        )


def test_regression_has_errors_and_no_ranking():
    model = tree("loss")
    rows = loans()[parts(model, loans())[1].rows]
    metrics = model.card()["metrics"]
    assert metrics["rmse"] == pytest.approx(oracle.root_mean_squared_error(rows["loss"], model.predict(rows)))
    assert "auc" not in metrics


def test_without_held_out_rows_the_metrics_are_marked():
    metrics = fit(validation="none").card()["metrics"]
    assert (metrics["measured_on"], metrics["in_sample"], metrics["rows"]) == ("training", True, 3000)


def test_folds_give_the_metrics_of_the_out_of_fold_outputs():
    model = fit(validation="none")
    train, _ = parts(model, loans())
    risk = np.random.default_rng(0).random(len(train))
    metrics = assess(model, train, None, OutOfFold(np.column_stack([risk, 1 - risk]), 0 * risk)).metrics
    assert (metrics["measured_on"], metrics["in_sample"]) == ("cross_validation", False)
    assert metrics["auc"] == pytest.approx(oracle.roc_auc_score(train.y == 0, risk))


def test_a_forest_has_out_of_bag_metrics_and_its_evaluation_is_saved():
    metrics = forest().card()["metrics"]
    assert metrics["out_of_bag"]["auc"] < metrics["training"]["auc"]
    assert Model.from_json(forest().to_json()).evaluation == forest().evaluation
