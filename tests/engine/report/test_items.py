"""Whatever is measured of a column of items equals what is measured of the same data as dense columns."""

import json
import sqlite3
import tracemalloc
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from scipy import sparse

from service.engine import train, update
from service.engine.data.decision_log import DecisionLog
from service.engine.data.names import written_name
from service.engine.report.comparison import differences
from service.engine.report.drift import drift
from service.engine.report.edits import Edit, edited
from service.engine.report.evaluate import EvaluateOptions, evaluate, evaluate_with_differences
from service.engine.report.export import export
from service.engine.report.performance import PerformanceOptions, performance
from service.errors import Invalid
from tests.engine.report.phones import DENSE, PARAMS, POLICY, as_dense, comparable, phones, twins
from tests.engine.report.test_validation_report import Report

FIXED = {"target": "status", "positive_class": "bad", "params": PARAMS["cart"]}


def rounded(result, *left_out):
    def trimmed(fields):
        return {name: value for name, value in fields.items() if name not in left_out}

    return json.loads(
        result.model_dump_json(), object_hook=trimmed, parse_float=lambda text: round(float(text), 7)
    )


def with_rule(models, when):
    rule = {"id": "listed", "then": "decline", "reason": {"code": "K01"}}
    return [
        model.revised({"rules": [rule | {"when": text}]})
        for model, text in zip(models, (when, as_dense(when)), strict=True)
    ]


def partly_labelled(table):
    return table.with_columns(status=pl.when(pl.col("debt") < 0.9).then("status"))


@pytest.mark.parametrize("seed", [0, 1])
def test_an_evaluation(seed):
    """The rule reads an item that neither tree tests. Seed 0 gives the models' own table."""
    models, others = with_rule(twins(), 'apps["app19"] > 2'), twins("gbdt")
    assert "app19" not in [column.item for column in models[0].columns]
    tables = phones(seed) if not seed else map(partly_labelled, phones(seed))
    options = EvaluateOptions(by="debt", amount="w", keep=["sex"])
    (ours, rows), (theirs, expected) = (
        evaluate_with_differences(model, table, options, other)
        for model, table, other in zip(models, tables, others, strict=True)
    )
    assert rounded(ours, "proxies") == rounded(theirs, "proxies")
    assert rows["row"].equals(expected["row"])
    assert (ours.metrics["measured_on"], ours.unlabelled_rows > 0) == (
        ("validation", "dataset")[seed],
        seed == 1,
    )


def test_rules_may_read_items_that_are_no_input():
    models = [train(table, **FIXED, features=["debt"], policy=POLICY) for table in phones()]
    models = with_rule(models, 'apps["quick_loan"] > 0 or apps["bank"] > 2')
    ours, theirs = (evaluate(*pair, EvaluateOptions()) for pair in zip(models, phones(1), strict=True))
    assert rounded(ours) == rounded(theirs)
    assert evaluate(models[0], phones()[0].reverse(), EvaluateOptions()).in_sample
    with pytest.raises(Invalid, match="A rule reads `apps`"):
        evaluate(models[0], phones(1)[1], EvaluateOptions())


def test_training_rows_are_known_in_another_order():
    model = twins()[0]
    assert [evaluate(model, phones(seed)[0].reverse(), EvaluateOptions()).in_sample for seed in (0, 1)] == [
        True,
        False,
    ]


@pytest.mark.parametrize("option", ["by", "amount"])
def test_a_column_of_items_is_no_group_or_amount(option):
    with pytest.raises(Invalid, match="`apps` holds items"):
        evaluate(twins()[0], phones(1)[0], EvaluateOptions(**{option: "apps"}))


def test_live_performance():
    def measured(model, other, table):
        answers = model.score(table).with_columns(
            outcome=table["status"], model=pl.lit("credit:1"), rules=pl.lit(None, pl.String)
        )
        outputs = model.predict_proba(table)
        log = DecisionLog(
            answers, table.drop("status"), outputs, outputs.argmax(axis=1), np.ones(len(table), bool)
        )
        return performance(model, log, [], PerformanceOptions(by="decision"), other)

    others = with_rule(twins(), 'apps["app19"] > 2')
    ours, theirs = map(measured, twins("gbdt"), others, phones(1))
    assert rounded(ours, "proxies") == rounded(theirs, "proxies")
    assert [(proxy.feature, proxy.item) for proxy in ours.fairness[0].proxies] == [("apps", "makeup")]


def test_an_item_that_stands_in_for_a_protected_column():
    ours, theirs = (
        evaluate(*pair, EvaluateOptions()).fairness[0] for pair in zip(twins("gbdt"), phones(1), strict=True)
    )
    (proxy,), (expected,) = ours.proxies, theirs.proxies
    assert (proxy.feature, proxy.item, expected.feature) == ("apps", "makeup", DENSE["makeup"])
    assert proxy.auc == pytest.approx(expected.auc, abs=0.02)


def crowd(seed, n, rates):
    """Rows with each of many items at its rate, and outcomes that ignore them."""
    rng = np.random.default_rng(seed)
    sizes = rng.binomial(n, rates)
    rows = np.concatenate([rng.choice(n, size, replace=False) for size in sizes])
    items = np.arange(len(rates)).repeat(sizes)
    matrix = sparse.csr_array((np.ones(len(rows)), (rows, items)), (n, len(rates)))
    return {"events": matrix, "status": rng.choice(["bad", "good"], n)}


RATES = np.geomspace(0.03, 0.003, 1500)


@pytest.fixture(scope="module")
def wide():
    params = {"n_estimators": 30, "min_samples_leaf": 3, "max_features": 0.05}
    columns = {"sex": {"protected": True}}
    table = crowd(0, 3000, RATES) | {"sex": np.arange(3000) % 2}
    model = train(
        table, **FIXED | {"params": params}, algorithm="random_forest", columns=columns, policy=POLICY
    )
    assert len(model.columns) > 1000
    return model


def test_many_items_can_be_a_proxy_together(wide):
    tilt = np.where(np.arange(len(RATES)) % 2, 1.5, 0.5)
    halves = [crowd(seed, 5000, RATES * own) for seed, own in ((1, tilt), (2, 2 - tilt))]
    table = {"events": sparse.vstack([half["events"] for half in halves]), "status": ["bad", "good"] * 5000}
    told, untold = (
        evaluate(wide, table | {"sex": sex}, EvaluateOptions()).fairness[0].proxies
        for sex in (np.arange(10_000) // 5000, np.arange(10_000) % 2)
    )
    assert ([proxy.feature for proxy in told], untold) == (["events"], [])
    assert told[0].auc > 0.75


@pytest.mark.parametrize("weight", [None, "w"])
def test_drift(weight):
    (model, dense), tables = twins(weight=weight), phones(1, nulls=0, loan_rate=0.5)
    ours, theirs = drift(model, tables[0]), drift(dense, tables[1])
    assert (rounded(ours.score), rounded(ours.leaves)) == (rounded(theirs.score), rounded(theirs.leaves))
    assert [own.name for own in ours.inputs] == ["apps", "debt"]
    apps, expected = ours.inputs[0], next(own for own in theirs.inputs if own.name == DENSE["quick_loan"])
    (moved,) = apps.items.largest
    assert (moved.item, moved.verdict, apps.verdict, apps.items.shifted) == (
        "quick_loan",
        "major",
        "major",
        1,
    )
    assert moved.current == pytest.approx(1 - expected.bins[0].current)
    assert moved.training == pytest.approx(
        1 - expected.bins[0].training / (1 - expected.training_missing_rate)
    )


def test_more_nulls_are_a_shift_of_the_column_and_of_no_item():
    for nulls in 0.5, 1:
        apps = drift(twins()[0], phones(1, nulls=nulls)[0]).inputs[0]
        assert (apps.name, apps.verdict, apps.items and apps.items.largest) == (
            "apps",
            "major",
            [] if nulls < 1 else None,
        )


@pytest.mark.parametrize("rows", [10, 100, 3000])
def test_a_thousand_steady_items_raise_no_alarm(wide, rows):
    for seed in range(1, 6):
        (shift,) = drift(wide, crowd(seed, rows, RATES)).inputs
        assert (shift.verdict in ("stable", "too_few_rows"), shift.items.largest) == (True, [])


def test_uneven_weights_make_no_item_move():
    def weighted(seed):
        return crowd(seed, 3000, RATES) | {"w": np.random.default_rng(seed).lognormal(0, 1.2, 3000)}

    params = {"n_estimators": 10, "min_samples_leaf": 3, "max_features": 0.05}
    model = train(weighted(0), **FIXED | {"params": params}, algorithm="random_forest", weight="w")
    (shift,) = drift(model, weighted(1)).inputs
    assert (shift.items.tested > 500, shift.items.largest, shift.verdict) == (True, [], "stable")


def test_rare_items_that_are_renamed_are_a_shift(wide):
    table = crowd(1, 3000, np.append(RATES * 0.4, RATES * 0.6))
    (shift,) = drift(wide, table).inputs
    assert (shift.verdict, shift.items.shifted) == ("major", 0)
    assert shift.items.mean == pytest.approx(0.4 * shift.items.training_mean, rel=0.05)


def test_only_the_largest_shifts_are_listed(wide):
    found = drift(wide, crowd(1, 1000, np.where(np.arange(len(RATES)) < 100, 0.3, RATES))).inputs[0].items
    assert (found.shifted, len(found.largest)) == (100, 10)


@pytest.mark.soak
def test_memory_follows_the_entries(wide):
    n = 60_000
    table = crowd(1, n, RATES) | {"sex": np.arange(n) % 2}
    for measure in (lambda: drift(wide, table), lambda: evaluate(wide, table, EvaluateOptions(), wide)):
        measure()
        tracemalloc.start()
        measure()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < n * len(wide.columns) * 8 / 4


def test_models_that_differ_in_an_item_alone_are_told_apart():
    model, table = twins()[0], phones()[0]
    renamed = table.with_columns(pl.col("apps").list.eval(pl.element().replace("quick_loan", "quick_loans")))
    other = train(renamed, based_on=model)
    assert differences(model, model) == []
    assert [(own.name, own.setting) for own in differences(model, other)] == [
        (None, "learned"),
        ("0", "split"),
    ]


def test_a_trees_edits():
    edits = [Edit(node=0, threshold=1), Edit(node=2, prune=True)]
    ours, theirs = (edited(model, edits, table) for model, table in zip(twins(), phones(), strict=True))
    assert ours.risk(phones(1)[0]) == pytest.approx(theirs.risk(phones(1)[1]))
    assert ours.training.importances["apps"] == pytest.approx(1 - theirs.training.importances["debt"])


def test_an_item_that_an_edit_prunes_away_leaves_the_model():
    table = phones()[0]
    model = train(table, **FIXED | {"validation": {"fraction": 0.2}}, policy=POLICY)
    stump = edited(model, [Edit(node=1, prune=True), Edit(node=2, prune=True)], table)
    listed = [
        [item for own in version.card()["inputs"] for item in own.get("items", ())]
        for version in (model, stump)
    ]
    assert len(listed[0]) > 1 and listed[1] == ["quick_loan"]
    assert [own["items"].tested for own in stump.drift(table).inputs if own.name == "apps"] == [1]
    assert stump.evaluate(table, subset="validation").metrics.auc == stump.card()["metrics"]["auc"] > 0.5


def test_a_scorecards_edits():
    model, dense = twins("scorecard")
    ours = edited(model, [Edit(feature="apps", item="quick_loan", bin=0, merge=1)], phones()[0])
    theirs = edited(dense, [Edit(feature=DENSE["quick_loan"], bin=0, merge=1)], phones()[1])
    assert ours.risk(phones(1)[0]) == pytest.approx(theirs.risk(phones(1)[1]))
    assert ours.risk(phones(1)[0]) != pytest.approx(model.risk(phones(1)[0]))


@pytest.mark.parametrize("algorithm", ["cart", "scorecard"])
def test_text_and_pictures_show_items(algorithm):
    ours, theirs = (export(model, "text").content.decode() for model in twins(algorithm))
    assert comparable(ours) == comparable(theirs) != ours
    picture = ElementTree.fromstring(export(twins(algorithm)[0], "svg").content)
    assert written_name("apps", '借"钱') in "".join(picture.itertext())


@pytest.mark.parametrize("format", ["sql", "pmml"])
def test_an_export_that_would_have_to_read_items_is_refused(format):
    plain = train(phones()[0], **FIXED, features=["debt"], policy=POLICY)
    rule = {"id": "known", "when": 'apps["bank"] > 0', "then": "approve"}
    for model in twins()[0], plain.revised({"rules": [rule]}):
        with pytest.raises(Invalid, match="`apps`, a column of items") as raised:
            export(model, format)
        assert raised.value.code == "not_exportable"


def test_items_that_decide_nothing_do_not_bar_sql():
    table = phones()[0].with_columns(
        status=pl.when(pl.col("debt") > 0.5).then(pl.lit("bad")).otherwise(pl.lit("good"))
    )
    watch = {"id": "seen", "when": 'apps["bank"] > 0', "then": "watch"}
    model = train(table, **FIXED, features=["apps", "debt"], policy=POLICY | {"rules": [watch]})
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE records (debt REAL)")
    database.executemany("INSERT INTO records VALUES (?)", table.select("debt").rows())
    decisions = [row[2] for row in database.execute(export(model, "sql").content.decode())]
    database.close()
    assert decisions == model.decide(table).tolist()


def test_an_update_is_refused_with_its_cause():
    with pytest.raises(Invalid, match="items of `apps`") as raised:
        update(twins()[0], phones(1)[0])
    assert raised.value.code == "not_updatable"


@pytest.mark.parametrize(("algorithm", "sheet"), [("cart", "Rules"), ("scorecard", "Scorecard")])
def test_the_validation_report(algorithm, sheet):
    ours, theirs = (Report(*pair) for pair in zip(twins(algorithm), phones(1, loan_rate=0.5), strict=True))
    assert comparable(ours.text(sheet)) == comparable(theirs.text(sheet))
    assert ours.text("Performance") == theirs.text("Performance")
    assert ours.row("Data", "apps")[0] == "Items"
    assert ours.row("Stability", 'apps["quick_loan"]')[1] == "Major shift"
    assert ours.row("Screening", 'apps["quick_loan"]')[:3] == pytest.approx(
        theirs.row("Screening", DENSE["quick_loan"])[:3]
    )
