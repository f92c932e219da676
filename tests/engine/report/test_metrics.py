import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as oracle

from service.engine.report.metrics import Outcomes, compute_metrics


def random_outcomes(seed, n_classes, weighted):
    rng = np.random.default_rng(seed)
    leaves = rng.dirichlet(np.ones(n_classes), rng.choice([3, 20, 5000]))  # Few leaves make many ties.
    leaves[0] = np.eye(n_classes)[0]
    outputs = leaves[rng.integers(len(leaves), size=300)]
    actual = (rng.random((300, 1)) > (0.8 * outputs + 0.2 / n_classes).cumsum(axis=1)).sum(axis=1)
    weight = rng.lognormal(size=300) if weighted else np.ones(300)
    positive = seed % 2 if n_classes == 2 else None
    return Outcomes(outputs, outputs.argmax(axis=1), actual, weight, list("abcd"[:n_classes]), positive)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_ranking_equals_scikit_learn(seed, weighted):
    outcomes = random_outcomes(seed, 2, weighted)
    found, pair, weight = compute_metrics(outcomes), (outcomes.is_bad, outcomes.score), outcomes.weight
    false_alarms, hits, _ = oracle.roc_curve(*pair, sample_weight=weight)
    assert found["auc"] == pytest.approx(oracle.roc_auc_score(*pair, sample_weight=weight))
    assert found["gini"] == pytest.approx(2 * found["auc"] - 1)
    assert found["ks"] == pytest.approx(np.abs(hits - false_alarms).max())
    assert found["bad_rate"] == pytest.approx(np.average(outcomes.is_bad, weights=weight))
    assert found["mean_risk"] == pytest.approx(np.average(outcomes.score, weights=weight))


@pytest.mark.parametrize("seed", range(6))
def test_ks_equals_scipy_with_whole_weights_as_repeats(seed):
    plain = random_outcomes(seed, 2, weighted=False)
    repeats = np.random.default_rng(seed).integers(1, 4, 300)
    weighted = Outcomes(plain.outputs, plain.predicted, plain.actual, repeats, plain.classes, plain.positive)
    risk, is_bad = np.repeat(plain.score, repeats), np.repeat(plain.is_bad, repeats)
    expected = stats.ks_2samp(risk[is_bad], risk[~is_bad], method="asymp").statistic
    assert compute_metrics(weighted)["ks"] == pytest.approx(expected)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("seed", range(3))
def test_class_metrics_equal_scikit_learn(seed, n_classes, weighted):
    outcomes = random_outcomes(seed, n_classes, weighted)
    found, weights = compute_metrics(outcomes), {"sample_weight": outcomes.weight}
    labels, chances = (outcomes.actual, outcomes.predicted), (outcomes.actual, outcomes.outputs)
    precision, recall, _, _ = oracle.precision_recall_fscore_support(*labels, zero_division=np.nan, **weights)
    assert found["accuracy"] == pytest.approx(oracle.accuracy_score(*labels, **weights))
    assert found["brier"] == pytest.approx(oracle.brier_score_loss(*chances, **weights))
    assert found["log_loss"] == pytest.approx(oracle.log_loss(*chances, **weights))
    np.testing.assert_allclose(found["confusion"], oracle.confusion_matrix(*labels, **weights))
    np.testing.assert_allclose(np.array([each["precision"] for each in found["classes"]], float), precision)
    np.testing.assert_allclose([each["recall"] for each in found["classes"]], recall)


def regression(predicted, actual, weight):
    return compute_metrics(Outcomes(predicted[:, None], predicted, actual, weight, [], None))


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_errors_equal_scikit_learn_at_any_scale(scale):
    rng = np.random.default_rng(0)
    actual, weight = rng.normal(size=200), rng.lognormal(size=200)
    pair = actual, actual + rng.normal(size=200)
    found = regression(pair[1] * scale, actual * scale, weight)
    assert found["rmse"] / scale == pytest.approx(oracle.root_mean_squared_error(*pair, sample_weight=weight))
    assert found["mae"] / scale == pytest.approx(oracle.mean_absolute_error(*pair, sample_weight=weight))
    assert found["r2"] == pytest.approx(oracle.r2_score(*pair, sample_weight=weight))
    assert "auc" not in found


def test_a_constant_target_has_no_r2():
    found = regression(np.zeros(7), np.full(7, 0.1), np.linspace(0.1, 1, 7))
    assert found["r2"] is None
    assert "same target" in found["undefined"]["r2"]


def test_one_class_has_no_auc_and_says_why():
    outcomes = random_outcomes(0, 2, weighted=False)
    found = compute_metrics(outcomes[outcomes.actual == 1])
    assert (found["auc"], found["ks"], found["gini"]) == (None, None, None)
    assert "Every row is 'b'" in found["undefined"]["auc"]
    assert found["classes"][0]["recall"] is None
