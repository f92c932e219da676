"""A model's metrics never overstate how well it does on new rows."""

import numpy as np
import polars as pl
import pytest

from service.engine import Model, train
from service.engine.data.preparation import prepare, split
from service.engine.data.repeats import Grouping
from service.engine.options import TrainOptions
from service.engine.report.assess import training_split
from service.engine.report.evaluate import EvaluateOptions, evaluate
from service.errors import Invalid
from tests.segments import BASE, RISK, codes_of, fitted, segments

FOREST = {"algorithm": "random_forest", "params": {"n_estimators": 30}}


def customers(n, seed=0, rate=0.3):
    """Their labels are random."""
    random = np.random.default_rng(seed)
    columns = {"a": random.random(n), "b": random.integers(100, size=n), "c": random.choice(list("pqrs"), n)}
    return pl.DataFrame(columns | {"y": np.where(random.random(n) < rate, "bad", "good")})


def loans(n, seed=0):
    random = np.random.default_rng(seed)
    values = random.normal(size=(6, n))
    y = np.where(random.logistic(size=n) < values[0] + 0.7 * values[1] - 1.5, "bad", "good")
    return pl.DataFrame(
        {f"x{at}": own for at, own in enumerate(values)} | {"y": y, "month": np.arange(n) * 10 // n}
    )


def run(model, frame, against=None, **options):
    return evaluate(model, frame, EvaluateOptions(**options), against)


def repeated(kind):
    people = customers(300).with_columns(customer_id=pl.int_range(300) + 7000)
    rows = pl.concat([people] * 6).sample(fraction=1, shuffle=True, seed=0)
    monthly = rows.with_columns(pl.col("a") + np.random.default_rng(1).random(1800) / 1e4)
    return {
        "copies with ids": (rows, {}),
        "copies": (rows.drop("customer_id"), {}),
        "copies under new ids": (rows.with_columns(customer_id=pl.int_range(1800)), {}),
        "months of a customer": (monthly, {}),
        "an ignored id": (monthly, {"ignore": ["customer_id"]}),
        "a stated group": (
            monthly.rename({"customer_id": "who"}),
            {"validation": {"group": "who", "folds": 4}},
        ),
    }[kind]


@pytest.mark.parametrize("options", [{}, FOREST, {"algorithm": "gbdt"}], ids=["cart", "forest", "gbdt"])
@pytest.mark.parametrize(
    "kind",
    [
        "copies with ids",
        "copies",
        "copies under new ids",
        "months of a customer",
        "an ignored id",
        "a stated group",
    ],
)
def test_repeated_customers_with_random_labels_score_about_a_half(kind, options):
    frame, keywords = repeated(kind)
    model = train(frame, **RISK, **keywords, **options)
    card = model.card()
    assert card["metrics"]["auc"] < 0.68 and card["metrics"].get("out_of_bag", {"auc": 0})["auc"] < 0.62
    assert [each["name"] for each in card["inputs"]] == ["a", "b", "c"]
    assert card["validation"]["groups"] == 300
    again = run(Model.from_json(model.to_json()), frame).metrics
    assert (again["auc"], again["in_sample"]) == (pytest.approx(card["metrics"]["auc"]), False)


def test_copies_of_the_bad_rows_do_not_flatter_a_forest():
    frame = customers(1500, rate=0.15)
    card = train(pl.concat([frame, *[frame.filter(y="bad")] * 3]), **RISK, **FOREST).card()
    assert (card["metrics"]["auc"], card["metrics"]["out_of_bag"]["auc"]) == pytest.approx(
        (0.5, 0.5), abs=0.1
    )
    assert card["validation"]["copies"] == 3 * frame.filter(y="bad").height
    assert "copied_rows" in codes_of(card["warnings"])


def test_large_groups_are_kept_together_too():
    months = pl.concat([customers(40).with_columns(customer_id=pl.int_range(40))] * 24)
    months = months.with_columns(
        pl.col("a") + pl.int_range(960) / 1e7, officer_id=pl.int_range(960) % 137 // 4
    )
    assert train(months, **RISK).validation.groups == 40
    frame = customers(600, rate=0.04)
    assert train(pl.concat([frame, *[frame.filter(y="bad")] * 23]), **RISK).validation.groups == 600


def test_a_customers_id_groups_the_rows_before_an_officers():
    frame = repeated("months of a customer")[0].with_columns(officer_id=pl.int_range(1800) % 200)
    assert train(frame, **RISK).validation.group == "customer_id"


def test_rows_that_repeat_by_chance_are_not_grouped():
    random = np.random.default_rng(0)
    a, b = random.integers(12, size=(2, 3000))
    for y in (a > b, random.random(3000) < (a + b) / 30):
        assert prepare({"a": a, "b": b, "y": y}, TrainOptions(target="y")).train.groups is None


def test_no_group_is_on_both_sides():
    frame = customers(2000).with_columns(who=pl.when(pl.col("b") > 3).then("b"))
    options = TrainOptions(target="y", validation={"group": "who", "fraction": 0.3})
    found = prepare(frame, options)
    sides = [set(frame["who"].gather(side.rows)) for side in (found.train, found.validation)]
    assert sides[0] & sides[1] == {None} and len(found.validation) == pytest.approx(600, abs=90)


@pytest.mark.parametrize(
    ("validation", "message"),
    [
        ({"group": "c", "folds": 5}, "5 folds need as many groups"),
        ({"group": "one"}, "Every row has the same `one`"),
        ({"group": "c", "column": "b", "from": 50}, "goes with `fraction` or `folds`"),
        ({"group": "cc"}, "no column `cc`"),
    ],
)
def test_a_group_that_cannot_serve_says_why(validation, message):
    with pytest.raises(Invalid, match=message):
        train(customers(100).with_columns(one=1), **RISK, validation=validation)


def test_a_model_that_was_stored_without_groups_keeps_its_rows():
    frame = repeated("copies")[0]
    model = train(frame, **RISK)
    plain = prepare(frame.with_columns(pl.col("a") + pl.int_range(1800)), model.options)
    held = split(model.columns, model.target, model.options, Grouping(), frame)[1]
    assert (
        held.rows.tolist() == plain.validation.rows.tolist() != training_split(model, frame)[1].rows.tolist()
    )


@pytest.mark.parametrize(
    ("frame", "other", "in_sample"),
    [
        (segments(BASE), segments(BASE).reverse(), True),
        (customers(500), customers(500), True),
        (customers(500), pl.concat([customers(500).head(30), customers(100, 1)]), True),
        (customers(500), customers(500, 1), False),
        (segments(BASE), segments({0: (3, 60), 90: (30, 40)}), False),
    ],
)
def test_a_validation_dataset_that_repeats_the_training_rows_is_marked(frame, other, in_sample):
    card = train(frame, **RISK, validation={"dataset": other}).card()
    assert card["metrics"]["in_sample"] == ("in_sample_validation" in codes_of(card["warnings"])) == in_sample


def test_unlabelled_rows_get_decisions_and_no_outcome():
    frame = segments({0: (3, 60), 90: (None, 40)})
    found = run(fitted(), frame, against=fitted(policy={"decline": 0.9}), by="x")
    assert (found.unlabelled_rows, found.metrics["rows"]) == (40, 60)
    decided = {name: (rows.share, rows.bad_rate) for name, rows in found.decisions.items()}
    assert decided == {"approve": (0.6, 0.05), "review": (0, None), "decline": (0.4, None)}
    assert [(each.approval_rate, each.bad_rate) for each in found.cutoffs] == [
        (0, None),
        (0.6, 0.05),
        (1, 0.05),
    ]
    assert (found.against.swap_out.rows, found.against.swap_out.bad_rate) == (40, None)
    assert [(group.unlabelled_rows, group.metrics["rows"]) for group in found.groups] == [(0, 60), (40, 0)]


@pytest.mark.parametrize("validation", [{"fraction": 0.2}, {"folds": 3}, {"column": "t", "from": 1}])
def test_they_keep_their_share_beside_the_validation_rows(validation):
    frame = segments(BASE | {91: (None, 500)}).with_columns(t=pl.int_range(1000) % 2)
    model = train(frame, **RISK, features=["x"], validation=validation)
    assert run(model, frame).decisions["decline"].share == pytest.approx(0.7, abs=0.01)


def test_an_unlabelled_row_may_be_unreadable_or_lack_its_amount():
    frame = {"x": ["0", "90", "many", "90"], "y": ["good", "bad", None, None], "lent": [3, 1, 1, None]}
    assert run(fitted(), frame, amount="lent").decisions["approve"].share == 0.75


def test_training_says_when_the_unlabelled_rows_are_unlike_the_rest():
    def warnings(counts):
        return codes_of(fitted(counts).card()["warnings"])

    assert "unlabelled_differ" in warnings({0: (30, 600), 90: (None, 400)})
    alike = loans(2000).with_columns(y=pl.when(pl.int_range(2000) % 7 > 0).then("y"))
    assert codes_of(train(alike, **RISK).training.model_dump()["warnings"]) == ["missing_target"]


@pytest.mark.parametrize("leaf", [1, 20])
def test_a_balanced_forest_gives_the_real_rate(leaf):
    frame, new = (loans(n, seed).filter(pl.col("x0") < 0) for seed, n in enumerate([6000, 40_000]))
    params = {"n_estimators": 40, "class_weight": "balanced", "min_samples_leaf": leaf}
    model = train(frame, **RISK, algorithm="random_forest", params=params, validation="none")
    rate = (frame["y"] == "bad").mean()
    assert model.card()["metrics"]["mean_risk"] == pytest.approx(rate)
    assert model.predict_proba(new)[:, 0].mean() == pytest.approx(rate, rel=0.03)


@pytest.mark.parametrize("options", [{}, FOREST, {"algorithm": "gbdt"}], ids=["cart", "forest", "gbdt"])
def test_a_constant_input_ranks_nothing(options):
    metrics = fitted({1: (3, 200)}, **options).card()["metrics"]
    assert (metrics["measured_on"], metrics["auc"], metrics["ks"]) == ("cross_validation", 0.5, 0)
    assert "out_of_bag" not in metrics


def test_a_perfect_input_ranks_perfectly_in_uneven_folds():
    metrics = fitted({0: (0, 193), 1: (23, 23)}, params={"pruning": "none"}).card()["metrics"]
    assert (metrics["auc"], metrics["ks"]) == (1, 1)


def test_a_cross_validated_model_is_evaluated_out_of_fold():
    frame = loans(900)
    model = Model.from_json(train(frame, **RISK, algorithm="gbdt").revised({"decline": 0.25}).to_json())
    own, new, flattered = (
        run(model, frame, model),
        run(model, loans(20_000, 1)),
        run(model, frame, subset="train"),
    )
    assert (own.metrics["measured_on"], own.in_sample, flattered.in_sample) == (
        "cross_validation",
        False,
        True,
    )
    assert own.metrics["auc"] == model.card()["metrics"]["auc"] == own.against.metrics["auc"]
    promised, real, in_sample = (found.decisions["approve"].bad_rate for found in (own, new, flattered))
    assert promised == pytest.approx(real, abs=0.025) and in_sample < real - 0.025
    point = next(each for each in own.cutoffs if each.cutoff >= 0.25)
    assert point.bad_rate == pytest.approx(promised, abs=0.005)


@pytest.mark.parametrize(
    ("validation", "expected"),
    [
        (None, {"method": "fraction", "training_rows": 1600, "validation_rows": 400}),
        ({"folds": 3}, {"method": "folds", "folds": 3, "training_rows": 2000, "validation_rows": 2000}),
        (
            {"column": "month", "from": 7},
            {"method": "time", "column": "month", "from": 7, "validation_rows": 600},
        ),
        ("none", {"method": "none", "validation_rows": 0}),
    ],
)
def test_the_card_says_how_it_was_validated(validation, expected):
    found = train(loans(2000), **RISK, validation=validation, params={"max_depth": 2}).card()["validation"]
    assert {name: found[name] for name in expected} == expected


def test_an_inherited_date_does_not_hold_out_most_of_a_later_file():
    frame = loans(2000)
    first = train(frame, **RISK, validation={"column": "month", "from": 8})
    assert train(frame, based_on=first).validation == first.validation
    later = frame.with_columns(pl.col("month") + 6)
    with pytest.raises(Invalid, match="400 of 2,000 rows to learn from"):
        train(later, based_on=first)
    assert (
        train(later, based_on=first, validation={"column": "month", "from": 8}).validation.training_rows
        == 400
    )


def test_based_on_outlives_a_column_and_remembers_to_ignore_it():
    frame = loans(600)
    first = train(frame, **RISK, ignore=["x4"], columns={"x5": {"label": "Five"}})
    second = train(frame.drop("x4", "x5"), based_on=first)
    (gone,) = [notice.detail for notice in second.training.warnings if notice.code == "columns_gone"]
    assert "'x5', 'x4'" in gone
    assert "x4" not in [column.name for column in train(frame, based_on=second).columns]
    with pytest.raises(Invalid, match="no column `x4`"):
        train(frame.drop("x4"), based_on=first, ignore=["x4"])


def test_features_are_the_opposite_of_ignore():
    def inputs(**options):
        return [column.name for column in train(loans(100), **options).columns]

    first = train(loans(100), **RISK, features=["x1", "x0"], ignore=["x2"])
    assert inputs(based_on=first) == ["x0", "x1"]
    assert inputs(based_on=first, ignore=["x1"]) == ["x0"]
    assert inputs(based_on=first, features=["x2"]) == ["x2"]
    for features, message in [(["y"], "another role"), (["x9"], "no column `x9`"), ([], "at least 1")]:
        with pytest.raises(Invalid, match=message):
            inputs(**RISK, features=features)
