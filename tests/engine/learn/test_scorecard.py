"""The scorecard: its arithmetic, the shapes of its tables, and what it leaves out."""

import json
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from service.engine import train
from service.engine.model import Model
from service.errors import Invalid


def fit(frame, **options):
    defaults = {"positive_class": "bad", "validation": "none"}
    return train(frame, target="y", algorithm="scorecard", **defaults | options)


def outcomes(random, log_odds, labels=("bad", "good")):
    return np.where(random.logistic(size=len(log_odds)) < log_odds, *labels)


def tables(model):
    return {table["feature"]: table["bins"] for table in model.card()["scorecard"]["tables"]}


def points(model, name):
    """The points of the ordinary bins."""
    (table,) = (own for own in model.predictor.scorecard.tables if model.columns[own.feature].name == name)
    return table.points[: table.n_ordinary]


def n_turns(steps):
    return np.count_nonzero(np.diff(np.sign(np.diff(steps))))


def loans(n_rows, seed=0, labels=("bad", "good")):
    random = np.random.default_rng(seed)
    income, age = random.lognormal(8, 0.5, n_rows).round(), random.integers(18, 80, n_rows)
    job, has_no_income = random.integers(5, size=n_rows), random.random(n_rows) < 0.1
    truth = np.where(has_no_income, 1, -1.5 * (np.log(income) - 8)) + ((age - 50) / 25) ** 2 + 0.3 * job - 2.5
    frame = {
        "income": np.where(has_no_income, np.nan, income),
        "age": age,
        "job": np.array(list("cadbe"))[job],
        "noise": random.normal(size=n_rows),
        "y": outcomes(random, truth, labels),
    }
    return pl.DataFrame(frame, nan_to_null=True), truth


@pytest.mark.parametrize("labels", [("bad", "good"), ("bad", "able")])
@pytest.mark.parametrize("params", [{}, {"base_score": 0, "base_odds": 2.5, "pdo": 47.5}])
def test_risk_follows_from_the_score_alone_on_every_path(labels, params):
    frame, _ = loans(10_000, labels=labels)
    model = Model.from_json(fit(frame[:3000], params=params).to_json())
    scale, bad = {"base_score": 600, "base_odds": 50, "pdo": 20} | params, model.classes.index("bad")
    answers = [
        model.explain(record, explain=["contributions"]) for record in frame[:200].drop("y").to_dicts()
    ]
    scores, risks = (np.array([answer[name] for answer in answers]) for name in ("score", "risk"))
    odds = scale["base_odds"] * 2 ** ((scores - scale["base_score"]) / scale["pdo"])
    assert risks == pytest.approx(1 / (1 + odds), rel=1e-15)
    assert len(set(risks)) == len(set(scores)) > 20
    for n_rows in (3, 200, len(frame)):
        assert (model.predict_proba(frame[:n_rows])[:200, bad] == risks[:n_rows]).all()
    parts = [answer["explanation"]["contributions"] for answer in answers]
    assert [own["base"] + sum(own["features"].values()) for own in parts] == pytest.approx(-np.log(odds))
    assert model.predict_proba(frame[:3000])[:, bad].mean() == pytest.approx(
        (frame["y"][:3000] == "bad").mean(), rel=0.02
    )


def test_it_finds_each_shape_and_ranks_nearly_as_the_truth_does():
    frame, truth = loans(16_000)
    model, is_bad = fit(frame[:6000]), frame["y"][6000:] == "bad"
    assert set(tables(model)) == {"income", "age", "job"}
    assert (np.diff(points(model, "income")) > 0).all()
    assert n_turns(points(model, "age")) == 1
    found = roc_auc_score(is_bad, model.predict_proba(frame[6000:])[:, 0])
    assert found > roc_auc_score(is_bad, truth[6000:]) - 0.007


@pytest.mark.parametrize(
    ("params", "most", "least"), [({}, 10, 31), ({"max_bins": 4, "min_samples_leaf": 0.2}, 4, 800)]
)
def test_bins_are_few_large_and_counted_in_real_rows(params, most, least):
    frame = loans(4000)[0].with_columns(w=np.resize([1.0, 5.0], 4000))
    model = fit(frame, params=params, weight="w")
    for table in model.predictor.scorecard.tables:
        assert table.n_ordinary <= most and table.rows[: table.n_ordinary].min() >= least
        assert table.rows.sum() == 4000
    cuts = next(own.cuts for own in model.predictor.scorecard.tables if own.feature == 0)
    assert (cuts % 10 == 0).all()
    for (low, high), printed in zip(pairwise([-1, *cuts, np.inf]), tables(model)["income"], strict=False):
        own = frame.filter(pl.col("income").is_between(low, high, closed="right"))
        assert printed["rows"] == len(own)
        assert printed["bad_rate"] == pytest.approx(np.average(own["y"] == "bad", weights=own["w"]))


def test_a_step_is_cut_in_its_place():
    random = np.random.default_rng(0)
    income = random.uniform(1000, 8000, 5000).round()
    model = fit({"income": income, "y": outcomes(random, np.where(income <= 3000, 1, -2))})
    steps = np.diff(points(model, "income"))
    assert model.predictor.scorecard.tables[0].cuts[steps.argmax()] == 3000
    assert steps.max() > 0.9 * np.abs(steps).sum()


def test_a_weak_trend_seldom_turns():
    turns = 0
    for seed in range(20):
        random = np.random.default_rng(seed)
        x = random.normal(size=1500)
        turns += n_turns(points(fit({"x": x, "y": outcomes(random, np.minimum(x, 0) - 1)}), "x")) > 0
    assert turns <= 2


@pytest.mark.parametrize("kind", ["plain", "levels", "weighted", "copied", "rare"])
def test_noise_is_seldom_kept(kind):
    n_kept = 0
    for seed in range(30):
        random = np.random.default_rng(seed)
        x, noise = random.normal(size=(2, 3000 if kind == "rare" else 600))
        frame = {
            "x": x,
            "noise": random.choice(list("abcdefgh"), len(x)) if kind == "levels" else noise,
            "w": random.lognormal(size=len(x)) ** (kind == "weighted"),
            "y": outcomes(random, x - (4.5 if kind == "rare" else 1)),
        }
        copied = {name: np.tile(cells, 5 if kind == "copied" else 1) for name, cells in frame.items()}
        kept = tables(fit(copied, weight="w"))
        assert "x" in kept
        n_kept += "noise" in kept
    assert n_kept <= 3


def test_a_table_of_noise_gives_no_tables():
    random = np.random.default_rng(0)
    frames = [{f"x{at}": random.normal(size=500) for at in range(10)} for _ in range(20)]
    assert sum(bool(tables(fit(own | {"y": outcomes(random, np.full(500, -1))}))) for own in frames) <= 1


def test_on_few_rows_related_inputs_share_the_credit():
    shortfalls = []
    for seed in range(5):
        random = np.random.default_rng(seed)
        cause = random.normal(size=4500)
        signs = cause + 1.2 * random.normal(size=(8, 4500))
        frame = pl.DataFrame(
            {f"x{at}": own for at, own in enumerate(signs)} | {"y": outcomes(random, cause - 1)}
        )
        model, is_bad = fit(frame[:500]), frame["y"][500:] == "bad"
        assert len(tables(model)) >= 6
        assert all(points(model, name)[0] > points(model, name)[-1] for name in tables(model))
        found = roc_auc_score(is_bad, model.predict_proba(frame[500:])[:, 0])
        shortfalls.append(roc_auc_score(is_bad, signs.sum(axis=0)[500:]) - found)
    assert np.mean(shortfalls) < 0.015


def test_on_many_rows_an_input_that_only_echoes_another_is_dropped():
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 30_000))
    assert set(tables(fit({"x": x, "echo": x + 1.5 * noise, "y": outcomes(random, x - 1)}))) == {"x"}


def test_an_input_that_only_tells_a_few_groups_apart_is_noise_but_one_within_them_is_not():
    n_kept = 0
    for seed in range(15):
        random = np.random.default_rng(seed)
        branch, x = random.integers(40, size=3000), random.normal(size=3000)
        y = outcomes(random, random.normal(size=40)[branch] + 0.5 * x - 1)
        frame = {"branch": branch, "floor": random.normal(size=40)[branch], "x": x, "y": y}
        kept = tables(fit(frame, validation={"fraction": 0.1, "group": "branch"}))
        assert "x" in kept
        n_kept += "floor" in kept
    assert n_kept <= 3


def test_noisy_copies_are_left_out():
    frame, _ = loans(4000)
    random = np.random.default_rng(1)
    copies = {f"age {number}": frame["age"] + random.normal(0, 5, 4000) for number in range(4)}
    assert set(tables(fit(pl.DataFrame(copies).hstack(frame)))) == {"income", "age", "job"}


def test_what_is_rare_or_unseen_gets_the_average_and_never_the_best():
    random = np.random.default_rng(0)
    x, level = random.normal(size=4000), np.where(np.arange(4000) % 80 == 79, "risky", "usual").astype(object)
    y = outcomes(random, x - 2 + 3 * (level == "risky") + 2 * (np.arange(4000) >= 3800))
    x[:5], x[5:10], x[3800:], level[10:15], y[:15] = np.nan, -98, -99, "rare", "good"
    model = fit({"x": x, "level": level, "y": y}, columns={"x": {"special": [-99, -98, -97]}})

    def lines(**record):
        answer = model.explain({"x": 0, "level": "usual"} | record, explain=["reasons", "paths"])
        return {line["feature"]: line for line in answer["explanation"]["points"]}

    for name, value in [
        ("x", None),
        ("x", -98),
        ("x", -97),
        ("level", "rare"),
        ("level", "new"),
        ("level", None),
    ]:
        line, bins = lines(**{name: value})[name], tables(model)[name]
        average = np.average([own["points"] for own in bins], weights=[own["rows"] for own in bins])
        assert abs(line["points"] - average) <= 1.5 and line["points"] < line["max_points"]
    assert lines(x=-99)["x"]["points"] < -20


@pytest.mark.parametrize("labels", [("bad", "good"), ("bad", "able")])
def test_monotone_and_order_hold_against_the_data(labels):
    frame, _ = loans(4000, labels=labels)
    columns = {
        "age": {"monotone": "decreasing"},
        "income": {"monotone": "increasing"},
        "job": {"order": list("cabde"), "monotone": "increasing"},
    }
    model = fit(frame, columns=columns)
    assert len(points(model, "income")) == 1  # Its nulls still count.
    assert len(points(model, "age")) > 1 and (np.diff(points(model, "age")) > 0).all()
    risks = [model.explain({"age": 40, "income": 3000, "noise": 0, "job": job})["risk"] for job in "cabde"]
    assert risks == sorted(risks) and risks[0] < risks[-1]


def test_weights_undo_a_sample_of_the_good_loans_in_any_unit():
    frame, _ = loans(12_000)
    is_bad = pl.col("y") == "bad"
    sampled = frame.filter(is_bad | (pl.int_range(pl.len()) % 4 == 0)).with_columns(w=4.0 - 3 * is_bad)
    risks = fit(sampled, weight="w").predict_proba(frame)[:, 0]
    assert risks.mean() == pytest.approx((frame["y"] == "bad").mean(), abs=0.01)
    assert (
        fit(sampled.with_columns(pl.col("w") / 4096), weight="w").predict_proba(frame)[:, 0] == risks
    ).all()


def test_costs_move_the_prediction_and_leave_the_risk():
    frame, _ = loans(2000)
    plain, costly = fit(frame), fit(frame, params={"class_weight": {"bad": 4}})
    risks = costly.predict_proba(frame)[:, 0]
    assert (risks == plain.predict_proba(frame)[:, 0]).all()
    assert ((costly.predict(frame) == "bad") == (risks > 0.2)).all()


def test_held_out_rows_are_not_learned_from():
    frame = loans(2000)[0].with_columns(month=np.arange(2000) // 200)
    flipped = frame.with_columns(y=pl.when(pl.col("month") < 8).then("y").otherwise(pl.col("y").reverse()))
    first, second = (fit(own, validation={"column": "month", "from": 8}) for own in (frame, flipped))
    assert tables(first) == tables(second)
    folded = fit(frame, validation={"folds": 4}).card()["metrics"]
    assert 0.7 < folded["auc"] < folded["training"]["auc"]


@pytest.mark.parametrize("x", [np.arange(500.0), np.arange(500) // 250 * 1e300, ["a"] * 250 + ["b"] * 250])
def test_an_input_that_tells_the_classes_apart_perfectly_gets_finite_points(x):
    frame = {"x": x, "y": ["bad"] * 250 + ["good"] * 250}
    model = fit(frame, columns={"x": {"type": "categorical" if isinstance(x, list) else "numeric"}})
    assert (model.predict(frame) == frame["y"]).mean() > 0.99
    assert model.predict_proba(frame).min() > 1e-6


def test_a_category_may_have_very_many_levels():
    random = np.random.default_rng(0)
    level, effects = random.integers(400, size=24_000), random.normal(size=400)
    frame = {"level": level, "y": outcomes(random, effects[level] - 1)}
    model = fit(frame, columns={"level": {"type": "categorical"}})
    risks = model.predict_proba({"level": np.arange(400)})[:, 0]
    assert np.corrcoef(np.log(risks / (1 - risks)), effects)[0, 1] > 0.9


def test_with_nothing_to_learn_everyone_gets_the_rate():
    model = Model.from_json(
        fit({"x": np.arange(400) // 4, "y": ["bad", "good", "good", "good"] * 100}).to_json()
    )
    assert not tables(model) and "single_leaf" in [own["code"] for own in model.card()["warnings"]]
    assert model.explain({"x": 1})["risk"] == pytest.approx(0.25, abs=0.005)


@pytest.mark.parametrize("y", [list("abc") * 20, np.arange(60) / 7])
def test_it_needs_two_classes(y):
    with pytest.raises(Invalid, match=r"`scorecard` needs (two )?classes"):
        fit({"x": np.arange(60) % 7, "y": y}, positive_class=None)


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda file: file["base"].__setitem__(0, 500.5), "whole"),
        (lambda file: file["trees"][0]["output"][0].__setitem__(1, 0.5), "whole"),
        (lambda file: file["trees"].append(file["trees"][0]), "two tables"),
        (lambda file: file["trees"][0]["nodes"]["missing"].__setitem__(0, -1), "out of order"),
        (lambda file: file["trees"][0]["cases"]["child"].reverse(), "out of order"),
        (lambda file: file["training"]["params"].update(pdo=0), "pdo"),
    ],
)
def test_a_file_whose_trees_are_no_tables_is_refused(damage, fault):
    file = json.loads(fit(loans(1000)[0]).to_json())
    damage(file)
    with pytest.raises(Invalid, match=fault):
        Model.from_json(json.dumps(file).encode())
