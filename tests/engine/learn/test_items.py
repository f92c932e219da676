"""Learning from a column of items. The oracle is the same data as dense columns."""

from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse
from sklearn.metrics import roc_auc_score

from service.engine import train
from service.engine.learn.grower import sparse_dataset, sparse_shard
from service.errors import Invalid

UNPRUNED = {"pruning": "none"}
BOOSTED = {"early_stopping": False, "n_estimators": 8, "min_samples_leaf": 3}
SOAK = pytest.mark.soak


def both_forms(seed, n_classes, n_rows=400, n_items=30):
    """Counts, negative amounts and null cells, beside a number with nulls and a category."""
    random = np.random.default_rng(seed)
    amounts = random.choice([-2, -0.5, 1, 1, 1, 2, 3.25], (n_rows, n_items))
    matrix = amounts * (random.random((n_rows, n_items)) < random.uniform(0.1, 0.7, n_items))
    is_null, income = random.random(n_rows) < 0.06 * (seed % 2), random.normal(size=n_rows).round(2)
    job = random.choice(["a", "b", "c"], n_rows)
    signal = (
        matrix[:, :4].sum(axis=1) * ~is_null
        + 2 * is_null
        + income
        + (job == "a")
        + random.normal(size=n_rows)
    )
    y = np.digitize(signal, np.quantile(signal, np.arange(1, n_classes) / n_classes)) if n_classes else signal
    matrix[is_null], income[random.random(n_rows) < 0.1] = np.nan, np.nan
    names = [f"i{at:03}" for at in range(n_items)]
    rows = [dict(zip(names, row, strict=True)) for row in matrix.tolist()]
    cells = [None if np.isnan(row["i000"]) else {k: v for k, v in row.items() if v} for row in rows]
    shared = {"income": income, "job": job, "y": y, "w": random.uniform(0.2, 3, n_rows)}
    return shared | {"apps": cells}, shared | {
        f'apps["{name}"]': own for name, own in zip(names, matrix.T, strict=True)
    }


def splits(model):
    return [
        (
            [model.columns[feature].name for feature in tree.tests["feature"]],
            tree.cases.tolist(),
            tree.nodes[["n_children", "missing", "samples"]].tolist(),
        )
        for tree in model.predictor.trees
    ]


def assert_same_model(sparse, dense, n_classes, **options):
    options = {"target": "y", "task": "classification" if n_classes else "regression"} | options
    options |= {} if "weight" in options else {"ignore": ["w"]}
    ours, theirs = train(sparse, **options), train(dense, **options)
    assert splits(ours) == splits(theirs)
    assert any(column.item for column in ours.columns)
    outputs = [(m.predict_proba if n_classes else m.predict)(f) for m, f in ((ours, sparse), (theirs, dense))]
    np.testing.assert_allclose(*outputs, rtol=1e-9, atol=1e-12)
    return ours, theirs


CASES = [
    (2, "cart", UNPRUNED, {}),
    (0, "cart", UNPRUNED | {"min_samples_leaf": 4}, {"weight": "w"}),
    (2, "cart", {"ccp_alpha": 0.002, "max_leaf_nodes": 25, "class_weight": "balanced"}, {"weight": "w"}),
    (
        2,
        "cart",
        {"pruning": "reduced_error"},
        {"columns": {"income": {"monotone": "increasing"}}, "positive_class": 1},
    ),
    (2, "cart", {}, {}),
    (2, "scorecard", {}, {}),
    (2, "random_forest", {"n_estimators": 3, "max_features": None}, {}),
    (2, "gbdt", BOOSTED | {"subsample": 0.7}, {}),
    (0, "gbdt", BOOSTED | {"max_leaf_nodes": 9}, {"weight": "w"}),
    pytest.param(3, "gbdt", BOOSTED, {}, marks=SOAK),
    pytest.param(3, "cart", UNPRUNED, {"weight": "w"}, marks=SOAK),
    pytest.param(2, "cart", {"pruning": "pessimistic", "criterion": "entropy"}, {}, marks=SOAK),
]


@pytest.mark.parametrize(("n_classes", "algorithm", "params", "options"), CASES)
def test_the_trees_equal_those_of_dense_columns(n_classes, algorithm, params, options):
    for seed in range(2):
        forms = both_forms(seed, n_classes)
        ours, theirs = assert_same_model(*forms, n_classes, algorithm=algorithm, params=params, **options)
        for metric in ("auc", "rmse"):  # These come from five folds, each with items of its own.
            assert ours.evaluation.metrics.get(metric) == pytest.approx(theirs.evaluation.metrics.get(metric))


@SOAK
@pytest.mark.parametrize(("n_classes", "algorithm", "params", "options"), CASES[:4] + CASES[6:9])
def test_stripes_and_a_full_pool_of_histograms_change_nothing(
    monkeypatch, n_classes, algorithm, params, options
):
    monkeypatch.setattr(sparse_shard, "_POOL_BYTES", 0)
    monkeypatch.setattr(sparse_dataset, "_LEAST_STRIPE", 1)
    for seed in range(2, 8):
        forms = both_forms(seed, n_classes, n_rows=3_000, n_items=45)
        assert_same_model(*forms, n_classes, algorithm=algorithm, params=params, **options)


def test_boosting_on_threads_equals_dense_columns_and_so_does_its_card():
    forms = both_forms(1, 2, n_rows=3_000, n_items=60)
    ours, theirs = assert_same_model(*forms, 2, algorithm="gbdt", params=BOOSTED)
    assert ours.summary.fidelity == pytest.approx(theirs.summary.fidelity)
    of_items = sum(share for name, share in theirs.training.importances.items() if name.startswith("apps"))
    assert ours.training.importances.keys() == {"income", "job", "apps"}
    assert ours.training.importances["apps"] == pytest.approx(of_items)
    assert next(iter(ours.training.permutation_importances)) == "apps"


def test_each_column_of_items_is_searched():
    sparse, dense = both_forms(0, 2)
    for name, is_own in (("apps", lambda item: item < "i002"), ("events", lambda item: item >= "i002")):
        sparse[f"only_{name}"] = [{k: v for k, v in cell.items() if is_own(k)} for cell in sparse["apps"]]
    options = {"target": "y", "params": UNPRUNED | {"max_depth": 4}, "validation": "none"}
    ours, theirs = train(sparse, ignore=["apps", "w"], **options), train(dense, ignore=["w"], **options)
    assert {column.source for column in ours.columns} == {None, "only_apps", "only_events"}
    np.testing.assert_allclose(ours.predict_proba(sparse), theirs.predict_proba(dense))


@pytest.mark.parametrize(("max_bins", "spare_bins"), [(4, 10**6), (None, 0)])
def test_rows_are_counted_where_the_tests_send_them_when_values_share_bins(monkeypatch, max_bins, spare_bins):
    monkeypatch.setattr(sparse_dataset, "_SPARE_BINS", spare_bins)
    random = np.random.default_rng(0)
    matrix = random.normal(size=(1_500, 8)) * (random.random((1_500, 8)) < 0.4)
    frame = {
        "x": scipy.sparse.csr_array(matrix),
        "y": matrix[:, 0] - matrix[:, 1] + random.normal(size=1_500),
    }
    model = train(
        frame, target="y", params=UNPRUNED | {"max_depth": 5, "max_bins": max_bins}, validation="none"
    )
    tree, (outputs, counts) = model.predictor.trees[0], np.unique(model.predict(frame), return_counts=True)
    leaves = zip(tree.output[tree.is_leaf, 0], tree.nodes["samples"][tree.is_leaf], strict=True)
    assert dict(leaves) == dict(zip(outputs, counts, strict=True))
    assert np.corrcoef(model.predict(frame), frame["y"])[0, 1] > 0.5


def behaviour(seed, n_rows, effect=0.0, n_items=20_000):
    """Thirty items a row, of which the 11th to the 15th commonest have an `effect` on a rare outcome."""
    random, popularity = np.random.default_rng(seed), 1 / (np.arange(n_items) + 10)
    ids = random.choice(n_items, n_rows * 30, p=popularity / popularity.sum())
    matrix = scipy.sparse.csr_array((np.ones(len(ids)), ids, np.arange(n_rows + 1) * 30), (n_rows, n_items))
    matrix.sum_duplicates()
    income = random.normal(size=n_rows)
    log_odds = effect * (matrix[:, 10:15] > 0).sum(axis=1) - income - 3.5
    return {"income": income, "apps": matrix, "y": log_odds + random.logistic(size=n_rows) > 0}


def items_of(model):
    return {int(column.item) for column in model.columns if column.item}


@pytest.mark.parametrize("algorithm", ["cart", "scorecard", "gbdt", "random_forest"])
def test_a_default_finds_the_true_items_and_not_the_luckiest(algorithm):
    options = {"target": "y", "algorithm": algorithm, "validation": "none"}
    options |= {"params": {"n_estimators": 20}} if algorithm == "random_forest" else {}
    model, unseen = train(behaviour(0, 6_000, effect=1.2), **options), behaviour(1, 6_000, effect=1.2)
    assert items_of(model) >= set(range(10, 15))
    assert len(items_of(model)) <= 7
    assert roc_auc_score(unseen["y"], model.predict_proba(unseen)[:, 1]) > 0.7
    assert not items_of(train(behaviour(2, 6_000), **options))


@SOAK
def test_a_matrix_of_any_type_gives_the_same_model():
    frame = behaviour(5, 2_000, effect=1.5)
    options = {"target": "y", "algorithm": "gbdt", "params": BOOSTED}
    models = [train(frame | {"apps": frame["apps"].astype(kind)}, **options) for kind in "dfBl"]
    assert len({model.to_json() for model in models}) == 1
    small = frame | {"apps": frame["apps"].astype(np.float32)}
    assert models[0].evaluate(small) == models[0].evaluate(frame)
    assert models[0].score(small).equals(models[0].score(frame))


def test_null_cells_are_learned_though_no_item_is_proven():
    frame = behaviour(4, 2_000)
    cells = [frame["apps"].indices[start:end].tolist() for start, end in pairwise(frame["apps"].indptr)]
    frame["apps"] = [
        None if bad and row % 2 else cell
        for row, (cell, bad) in enumerate(zip(cells, frame["y"], strict=True))
    ]
    model = train(frame, target="y", validation="none")
    with_null, with_none = model.predict_proba({"income": [0, 0], "apps": [None, []]})[:, 1]
    assert with_null > 0.5 > with_none


def test_one_customers_many_rows_do_not_prove_their_items():
    frame = behaviour(3, 600)
    rows = np.repeat(np.arange(600), 12)
    frame = {name: own[rows] for name, own in frame.items()} | {"customer": rows}
    frame["income"] = frame["income"] + np.random.default_rng(0).normal(0, 0.1, len(rows))
    model = train(frame, target="y", algorithm="gbdt", validation={"fraction": 0.2, "group": "customer"})
    assert not items_of(model)


def test_an_item_too_rare_for_a_leaf_is_not_tested_and_a_leak_is_named():
    y = np.arange(300) % 3 == 0
    cells = [
        ["collections"] * bool(bad) + ["rare"] * (row < 3) + [f"app{row % 7}"] for row, bad in enumerate(y)
    ]
    model = train({"apps": cells, "y": y}, target="y", params=UNPRUNED | {"min_samples_leaf": 5})
    assert [column.item for column in model.columns] == [None, "collections"]
    assert [
        (own.feature, "collections" in own.detail) for own in model.warnings if own.code == "leakage"
    ] == [("apps", True)]


@pytest.mark.parametrize("algorithm", ["cart", "scorecard", "gbdt", "random_forest"])
def test_cells_that_are_all_empty_give_one_answer(algorithm):
    frame = {"apps": [[]] * 60, "y": np.arange(60) % 3 == 0}
    model = train(
        frame, target="y", algorithm=algorithm, columns={"apps": {"type": "items"}}, validation="none"
    )
    assert model.predict_proba({"apps": [["new"]]})[0, 1] == pytest.approx(1 / 3, abs=0.03)


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "c4.5"},
        {"algorithm": "id3"},
        {"params": {"missing": "surrogate"}},
        {"params": {"pruning": "error_based"}},
    ],
)
def test_what_cannot_learn_from_items_names_the_column(options):
    with pytest.raises(Invalid, match="`apps`, which is a column of items"):
        train(both_forms(0, 2)[0], target="y", **options)


def test_an_item_is_found_where_the_number_to_predict_is_nearly_always_zero():
    random = np.random.default_rng(0)
    matrix = scipy.sparse.random_array((4000, 500), density=0.02, format="lil", rng=0).astype(bool)
    matrix[:400, 7] = True
    defaults = random.random(4000) < np.where(np.arange(4000) < 400, 0.12, 0.02)
    frame = {"events": matrix.tocsr(), "loss": defaults * random.lognormal(5, 0.5, 4000)}
    assert train(frame, target="loss").card()["inputs"][0]["items"] == ["7"]
