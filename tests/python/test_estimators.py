import pickle
import warnings
from dataclasses import fields
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.exceptions import NotFittedError
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import estimator_checks

from service.demo import synthetic_loans
from service.engine.options import Params
from tests.servers import ADMIN_KEY
from whytree import Client, Invalid, ModelWarning, TreeClassifier, TreeRegressor, train

pytestmark = pytest.mark.filterwarnings("ignore::whytree.ModelWarning")

X, Y = make_classification(300, 6, n_redundant=0, shuffle=False, random_state=0)
LOANS = synthetic_loans(600)
INPUTS, STATUS = LOANS.drop("status"), LOANS["status"]
FEW = {"random_forest": {"n_estimators": 10}, "gbdt": {"n_estimators": 20}}
ALGORITHMS = ["cart", "c4.5", "id3", "random_forest", "gbdt", "scorecard"]

EXCEPTIONS = {
    "check_dtype_object": "A cell that holds a dict is refused, since it is neither a number nor text.",
    **dict.fromkeys(
        (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")),
        "A weight of 2 is not two rows: folds, samples and the least size of a leaf count rows.",
    ),
}
IF_UNPRUNED = {"check_class_weight_classifiers": "A leaf of one class answers with it, whatever its weight."}


def unexpected_failures(estimator):
    expected = EXCEPTIONS | (IF_UNPRUNED if estimator.pruning == "none" else {})
    results = estimator_checks.check_estimator(
        estimator, expected_failed_checks=expected, on_fail=None, on_skip=None
    )
    assert sum(result["status"] == "passed" for result in results) > 45
    return {it["check_name"]: it["exception"] for it in results if it["status"] == "failed"}


@pytest.mark.parametrize(
    "estimator",
    [
        TreeClassifier(),
        TreeRegressor(),
        *(
            pytest.param(estimator, marks=pytest.mark.soak)
            for estimator in [
                TreeClassifier(pruning="none"),
                TreeRegressor(pruning="none"),
                *(TreeClassifier(name) for name in ALGORITHMS[1:]),
                *(TreeRegressor(name) for name in FEW),
            ]
        ),
    ],
    ids=repr,
)
def test_scikit_learns_own_checks_pass(estimator):
    assert unexpected_failures(estimator) == {}


def test_the_keywords_are_the_params():
    def own(kind):
        return {field.name for field in fields(kind)} - {"algorithm", "columns", "ignore", "validation"}

    assert own(TreeClassifier) == {*Params.model_fields, "positive_class", "policy"}
    of_classes = {"class_weight", "costs", "confidence", "base_score", "base_odds", "pdo"}
    assert own(TreeRegressor) == set(Params.model_fields) - of_classes


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_fit_is_what_train_makes_of_all_the_rows(algorithm):
    params = FEW.get(algorithm, {})
    tree = TreeClassifier(algorithm, positive_class="bad", **params).fit(INPUTS, STATUS)
    early = tree.predict_proba(INPUTS)
    asked = {"features": INPUTS.columns, "task": "classification", "validation": "none", "params": params}
    model = train(LOANS, target="status", positive_class="bad", algorithm=algorithm, **asked)
    assert tree.model_.to_json() == model.to_json()
    assert tree.classes_.tolist() == ["bad", "good"]
    assert np.array_equal(early[:, 0], model.risk(LOANS))
    assert tree.predict(INPUTS).tolist() == model.predict(LOANS).tolist()
    assert tree.feature_importances_.tolist() == [
        model.card()["importances"][name] for name in INPUTS.columns
    ]


def test_shallow_trees_equal_scikit_learns():
    weight = np.random.default_rng(0).integers(0, 4, len(Y))
    ours = TreeClassifier(pruning="none", max_depth=2).fit(X, Y, weight)
    theirs = DecisionTreeClassifier(max_depth=2).fit(X, Y, weight)
    assert np.allclose(ours.predict_proba(X[weight > 0]), theirs.predict_proba(X[weight > 0]))
    assert np.allclose(ours.feature_importances_, theirs.feature_importances_)
    amount = X[:, 0] + X[:, 1] ** 2
    ours, theirs = TreeRegressor(pruning="none", max_depth=3), DecisionTreeRegressor(max_depth=3)
    assert np.allclose(ours.fit(X, amount).predict(X), theirs.fit(X, amount).predict(X))


@pytest.mark.parametrize(
    "labels",
    [
        ["9", "10", "100"],
        ["b", "B", "a"],
        [True, False],
        [2.0, -1.0, 30.0],
        ["好", "坏"],
        [" x", "a"],
        [2**60, 5],
    ],
    ids=str,
)
def test_classes_keep_their_type_and_scikit_learns_order(labels):
    y = np.array(labels)[np.arange(30) % len(labels)]
    rows = (np.arange(30) % len(labels))[:, None]
    tree = TreeClassifier(pruning="none").fit(rows, y)
    assert np.array_equal(tree.classes_, np.unique(y)) and tree.predict(rows).dtype == y.dtype
    assert np.array_equal(tree.predict(rows), y)
    assert np.array_equal(tree.predict_proba(rows), y[:, None] == tree.classes_)


def test_a_class_without_weight_keeps_its_column():
    y = np.arange(30) % 3
    tree = TreeClassifier(pruning="none").fit(y[:, None], y, sample_weight=np.where(y == 1, 0, 1e-20))
    assert tree.predict_proba([[0], [2]]).tolist() == [[1, 0, 0], [0, 0, 1]]
    assert tree.predict([[0], [2]]).tolist() == [0, 2]


def test_no_column_is_dropped_unasked():
    rows = range(100)
    frame = pl.DataFrame(
        {
            "loan_id": rows,
            "name": [f"person {row}" for row in rows],
            "opened": [date(2025, 1, 1) + timedelta(row) for row in rows],
            "y": 1,
            "empty": None,
            "race": ["a", "b"] * 50,
        }
    )
    tree = TreeClassifier(pruning="none").fit(frame, np.arange(100) > 70)
    card = tree.model_.card()
    assert [it["name"] for it in card["inputs"]] == frame.columns == tree.feature_names_in_.tolist()
    assert (card["metrics"]["measured_on"], card["metrics"]["rows"]) == ("training", 100)

    tree.set_params(
        ignore=["loan_id", "name"], columns={"race": {"protected": True}}, validation={"folds": 2}
    )
    assert tree.fit(frame, np.arange(100) > 70).feature_importances_.tolist() == [0, 0, 1, 0, 0, 0]
    assert tree.model_.card()["metrics"]["measured_on"] == "cross_validation"


def test_every_kind_of_table_gives_the_same_answers():
    frame = INPUTS.with_columns(pl.when(pl.int_range(len(INPUTS)) % 7 > 0).then(pl.all()).name.keep())
    pandas = frame.to_pandas()
    tables = [frame, pandas, pandas.convert_dtypes(), pandas.astype({"employment": "category"})]
    tables += [pandas.to_numpy(), pandas.to_numpy().tolist(), pd.DataFrame(pandas.to_numpy())]
    first, *others = (TreeClassifier(ccp_alpha=0.002).fit(it, STATUS).predict_proba(it) for it in tables)
    assert len(np.unique(first)) > 10 and all(np.array_equal(first, other) for other in others)


def test_a_matrix_is_read_as_its_columns_and_its_records_are():
    singles = X.round(1).astype(np.float32)
    tree = TreeClassifier(pruning="none").fit(singles, Y)
    expected = tree.model_.predict_proba({f"x{at}": cells for at, cells in enumerate(singles.T)})
    for matrix in (singles, np.asfortranarray(singles), X.round(1), np.repeat(singles, 2, axis=1)[:, ::2]):
        assert np.array_equal(tree.predict_proba(matrix), expected)
    assert np.array_equal(tree.model_.predict_proba(singles), expected)


@pytest.mark.parametrize(
    ("inputs", "y", "says"),
    [
        (X, np.where(Y, "bad", ""), "only one class"),
        (X[:3], ["bad", "good", " "], "reads as missing"),
        (X[:3], ["1", "1.0", "2"], "read alike"),
        (X[:3], pl.Series(["bad", None, "good"]), "null"),
        (X[:3], np.array(["bad", 1, 2], object), "mixes"),
        (X, X[:, 0], "TreeRegressor"),
        (X, Y[1:], "300 rows"),
        (np.where(X > 2, np.inf, X), Y, "finite number"),
        (pd.DataFrame(X[:, :2], columns=["a", "a"]), Y, "same name|unique"),
    ],
)
def test_a_bad_fit_names_its_cause_and_leaves_no_model(inputs, y, says):
    tree = TreeClassifier(pruning="none").fit(X, Y)
    with pytest.raises(ValueError, match=says):
        tree.fit(inputs, y)
    with pytest.raises(NotFittedError):
        tree.predict(X)


def test_errors_are_whytrees_and_scikit_learns():
    with pytest.raises(ValueError, match="not used by `cart`") as caught:
        TreeClassifier(learning_rate=0.1).fit(X, Y)
    assert isinstance(caught.value, Invalid) and caught.value.code == "invalid_option"
    tree = TreeClassifier(pruning="none").fit(INPUTS, STATUS)
    with pytest.raises(ValueError, match="same order"):
        tree.predict(INPUTS.select(reversed(INPUTS.columns)))
    with pytest.raises(ValueError, match="`x1` in row 1"):
        TreeClassifier(pruning="none").fit(X, Y).predict(np.array([[0, np.inf, 0, 0, 0, 0]]))
    estimator_checks.check_dataframe_column_names_consistency("tree", TreeClassifier(pruning="none"))


def test_none_lifts_a_limit_and_auto_leaves_it():
    def params(**keywords):
        return TreeClassifier("random_forest", n_estimators=2, **keywords).fit(X, Y).model_.card()["params"]

    assert (params()["max_features"], params(max_features=None)["max_features"]) == ("sqrt", None)
    assert params(random_state=np.random.RandomState(0))["random_state"] != params()["random_state"]


def test_a_pickle_has_the_model_and_no_training_rows():
    rows = X.copy()
    tree = TreeClassifier(pruning="none", max_depth=1).fit(rows, Y)
    expected = clone(tree).fit(X, Y).model_.to_json()
    rows[:] = 0  # The assessment that was put off must not see this.
    content = pickle.dumps(tree)
    assert X[5, 0].tobytes() not in content
    copy = pickle.loads(content)
    assert copy.model_.to_json() == expected and np.array_equal(copy.predict(X), tree.predict(X))


def test_a_fit_warns_at_the_callers_line_of_a_leak_and_of_a_surprising_guess():
    rare = (np.arange(len(X)) % 4 == 0).astype(int)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tree = make_pipeline(StandardScaler(), TreeClassifier()).fit(np.column_stack([X, rare]), rare)[-1]
        assert tree.model_ is tree.model_ and tree.model_.card()["positive_class"] == 1
        TreeClassifier().fit(INPUTS, STATUS)
    assert [(it.category, it.message.code, it.filename) for it in caught] == [
        (ModelWarning, code, __file__) for code in ("leakage", "positive_class_assumed")
    ]


def test_it_works_in_scikit_learns_tools():
    tree = TreeClassifier(pruning="none", max_depth=3)
    assert cross_val_score(tree, INPUTS.to_pandas(), STATUS, scoring="roc_auc", cv=3).mean() > 0.6
    calibrated = CalibratedClassifierCV(tree, cv=2).fit(INPUTS.to_pandas(), STATUS)
    risk = calibrated.predict_proba(INPUTS.to_pandas())[:, 0]
    assert risk[STATUS == "bad"].mean() > risk[STATUS == "good"].mean()
    drops = permutation_importance(tree.fit(X, Y), X, Y, random_state=0).importances_mean
    assert drops.argmax() == tree.feature_importances_.argmax()


@pytest.mark.soak
def test_a_search_in_two_processes_finds_what_one_does():
    pipeline = make_pipeline(StandardScaler(), TreeClassifier(pruning="none"))
    grid = {"treeclassifier__max_depth": [*np.arange(1, 3), None]}
    one, two = (
        GridSearchCV(pipeline, grid, n_jobs=jobs, cv=3, error_score="raise").fit(X, Y) for jobs in (1, 2)
    )
    assert one.cv_results_["mean_test_score"].tolist() == two.cv_results_["mean_test_score"].tolist()
    assert two.best_score_ > 0.8


@pytest.mark.soak
def test_the_model_can_be_put_on_a_server(sqlite_server, name):
    tree = TreeClassifier("scorecard", positive_class="bad", policy={"decline": 0.3}).fit(INPUTS, STATUS)
    with Client(sqlite_server.url, ADMIN_KEY) as client:
        version = client.import_version(name, tree.model_).model
        answer = client.predict(version, INPUTS.row(0, named=True))
    assert (answer.risk, answer.decision) == (tree.predict_proba(INPUTS)[0, 0], tree.model_.decide(INPUTS)[0])


@pytest.mark.parametrize("labels", [["10", "9"], [0, 1], [False, True]], ids=str)
def test_a_matrix_of_costs_follows_classes(labels):
    tree = TreeClassifier(costs=[[0, 1], [1000, 0]], max_depth=1).fit(X, np.take(labels, Y))
    assert tree.classes_.tolist() == labels and set(tree.predict(X).tolist()) == {labels[1]}


def test_a_regressor_reads_booleans_as_numbers():
    found, expected = (TreeRegressor(max_depth=2).fit(X, y).predict(X) for y in (Y == 1, Y))
    assert found.tolist() == expected.tolist()


def test_a_sparse_matrix_gives_the_tree_of_the_same_dense_one():
    dense = np.where(X > 0, X.round(2), 0)
    plain, sparse = (
        TreeClassifier(max_depth=3, pruning="none").fit(own, Y) for own in (dense, sp.csc_array(dense))
    )
    assert [column.name for column in sparse.model_.inputs] == ["items"]
    np.testing.assert_allclose(sparse.feature_importances_, plain.feature_importances_)
    for given in (dense, sp.coo_matrix(dense)):
        np.testing.assert_allclose(sparse.predict_proba(given), plain.predict_proba(given))
    with pytest.raises(ValueError, match="5 features"):
        sparse.predict(sp.csr_array(dense[:, :5]))
