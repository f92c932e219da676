"""The default tree learns its splits from a booster, and its figures from the real labels."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from service.engine import train
from service.engine.report.edits import Edit, edited
from service.errors import Invalid
from tests.engine.learn.tables import rows_by_node, tree_of


def additive(seed, n_rows=2_000, is_number=False):
    """Many weak effects add up, which is where labels alone mislead a tree most."""
    random = np.random.default_rng(seed)
    values, job = random.normal(size=(6, n_rows)), random.integers(5, size=n_rows)
    score = np.linspace(0.9, 0.4, 6) @ values + 0.4 * job - 2.5 + random.logistic(size=n_rows)
    values[1, random.random(n_rows) < 0.1] = np.nan
    frame = {f"x{at}": own for at, own in enumerate(values)} | {"job": np.array(list("abcde"))[job]}
    return frame | {"y": score if is_number else score > 0}


def default(frame, validation="none", **options):
    return train(frame, target="y", validation=validation, **options)


def is_taught(model):
    return model.training.tuning.method.startswith("a teacher")


@pytest.mark.parametrize("is_number", [False, True])
def test_it_does_better_on_new_rows_than_the_labels_alone(is_number):
    new, leads = additive(99, 20_000, is_number), []
    for seed in range(4):
        frame = additive(seed, 1_500, is_number)
        models = [default(frame, params={"teacher": teacher}) for teacher in ("gbdt", "none")]
        assert list(map(is_taught, models)) == [True, False]
        if is_number:
            taught, alone = (-np.mean((own.predict(new) - new["y"]) ** 2) / new["y"].var() for own in models)
        else:
            taught, alone = (roc_auc_score(new["y"], own.predict_proba(new)[:, 1]) for own in models)
        leads.append(taught - alone)
    assert np.mean(leads) > 0.005


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("params", [{}, {"class_weight": "balanced"}, {"missing": "surrogate"}])
def test_its_counts_are_real_and_no_risk_is_contradicted_by_them(seed, params):
    frame = additive(seed)
    model = default(frame, params=params)
    tree, reaches = tree_of(model), rows_by_node(model, frame)
    sizes, bads, risks = reaches.sum(axis=1), reaches @ frame["y"].astype(int), tree.output[:, 1]
    assert is_taught(model) and 8 < tree.n_leaves <= 64 and sizes.min() >= 25
    np.testing.assert_array_equal(tree.counts, np.column_stack([sizes - bads, bads]))
    np.testing.assert_allclose(reaches @ model.predict_proba(frame)[:, 1] / sizes, risks)
    assert risks[0] == pytest.approx(frame["y"].mean())
    for leaf in np.flatnonzero(tree.is_leaf):
        low, high = stats.binomtest(int(bads[leaf]), int(sizes[leaf])).proportion_ci(0.951, "wilson")
        assert 0 < risks[leaf] < 1 and low <= risks[leaf] <= high
    if not params:
        np.testing.assert_allclose(tree.nodes["impurity"], 2 * bads * (sizes - bads) / sizes**2, atol=1e-12)


def test_nothing_of_the_validation_rows_reaches_it():
    frame, other, is_late = additive(0), additive(1), np.arange(2_000) >= 1_500
    frame["month"] = np.where(is_late, "2024-07-01", "2024-06-01")
    changed = frame | {name: np.where(is_late, own, frame[name]) for name, own in other.items()}
    one, two = (default(own, {"column": "month", "from": "2024-07-01"}) for own in (frame, changed))
    assert is_taught(one)
    np.testing.assert_array_equal(one.predict_proba(frame), two.predict_proba(frame))


@pytest.mark.parametrize("seed", range(3))
def test_constraints_and_limits_hold(seed):
    frame, columns = additive(seed), {"x0": {"monotone": "increasing"}, "x2": {"monotone": "increasing"}}
    model = default(
        frame, columns=columns, positive_class=True, params={"max_depth": 5, "max_leaf_nodes": 20}
    )
    assert is_taught(model) and model.card()["depth"] <= 5 and tree_of(model).n_leaves <= 20
    for name in columns:
        risks = [model.predict_proba(frame | {name: frame[name] + step})[:, 1] for step in (0, 0.3, 2)]
        assert (np.diff(risks, axis=0) >= 0).all()


def test_the_cards_parameters_give_the_same_tree():
    frame = additive(0)
    model = default(frame)
    params = model.card()["params"]
    assert (params["teacher"], params["ccp_alpha"], params["shrinkage"]) == ("gbdt", None, None)
    np.testing.assert_array_equal(
        default(frame, params=params).predict_proba(frame), model.predict_proba(frame)
    )


def test_a_given_shrinkage_estimates_from_the_labels():
    tree = tree_of(default(additive(0), params={"shrinkage": 0}))
    np.testing.assert_allclose(tree.output, tree.counts / tree.nodes["samples"][:, None])


def test_one_true_cut_mostly_stays_one_cut():
    sizes = []
    for seed in range(10):
        random = np.random.default_rng(seed)
        x = random.uniform(1_000, 8_000, 3_000).round()
        sizes.append(
            tree_of(default({"x": x, "y": random.random(3_000) < np.where(x < 3_000, 0.7, 0.1)})).n_leaves
        )
    assert sizes.count(2) >= 8


@pytest.mark.parametrize("is_number", [False, True])
def test_an_edit_needs_no_teacher_and_leaves_the_other_risks_alone(is_number):
    frame = additive(0, is_number=is_number)
    model = default(frame)
    tree, reaches = tree_of(model), rows_by_node(model, frame)
    node = next(at for at in range(3, 15) if tree.tests[tree.nodes["first_test"][at]]["n_ranges"] == 2)
    cut = tree.cases[tree.tests[tree.nodes["first_test"][node]]["first_case"]]["value"]
    before, is_outside = model.predictor.outputs, ~reaches[node].astype(bool)
    rows = np.column_stack(
        [*(frame[f"x{at}"] for at in range(6)), np.unique(frame["job"], return_inverse=True)[1]]
    )
    for edit in Edit(node=node, prune=True), Edit(node=node, threshold=float(cut) + 0.2):
        after = edited(model, [edit], frame).predictor.outputs
        np.testing.assert_allclose(after(rows)[is_outside], before(rows)[is_outside], rtol=1e-12)
        assert (after(rows) != before(rows)).any()
        assert after(rows)[:, -1].mean() == pytest.approx(frame["y"].mean(), abs=0.01)


def test_noisy_copies_change_nothing():
    n_same = 0
    for seed in range(5):
        frame, random = additive(seed), np.random.default_rng(seed + 10)
        copies = {
            f"x{at} v{own}": frame[f"x{at}"] + 0.3 * random.normal(size=2_000)
            for at in range(3)
            for own in range(4)
        }
        model = default(copies | frame)
        assert {len(group.features) for group in model.training.feature_groups} == {5}
        n_same += np.array_equal(model.predict_proba(copies | frame), default(frame).predict_proba(frame))
    assert n_same >= 4


def test_a_member_that_is_clearly_better_is_used():
    random = np.random.default_rng(0)
    year = random.normal(size=4_000)
    month = year + 0.4 * random.normal(size=4_000)
    y = random.random(4_000) < np.where(month > 2, 0.95, 0.1 + 0.3 * (year > 0))
    model = default({"year": year, "month": month, "y": y})
    assert model.training.feature_groups
    risks = model.predict_proba({"year": [1.9, 1.9, -0.1], "month": [2.2, 1.5, 0.3]})[:, 1]
    assert risks == pytest.approx([0.95, 0.4, 0.1], abs=0.12)


@pytest.mark.parametrize(
    ("params", "field"),
    [
        ({"ccp_alpha": 0.01}, "teacher"),
        ({"pruning": "mdl"}, "teacher"),
        ({"criterion": "entropy"}, "criterion"),
    ],
)
def test_what_a_teacher_cannot_follow_is_learned_from_the_labels_or_refused(params, field):
    frame = additive(0, 300)
    assert default(frame, params=params).training.params.get("teacher", "none") == "none"
    with pytest.raises(Invalid, match=f"`params.{field}`"):
        default(frame, params=params | {"teacher": "gbdt"})


def test_many_classes_have_no_teacher_and_the_card_says_so():
    frame = additive(0, 300, is_number=True)
    assert (
        default(frame | {"y": np.digitize(frame["y"], [-3, 0]).astype(str)}).training.params["teacher"]
        == "none"
    )
