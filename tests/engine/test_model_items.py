"""A model with items: its file, card, revisions, scored tables and release checks."""

import json

import numpy as np
import polars as pl
import pytest

from service.engine import train
from service.engine.data.preparation import labelled
from service.engine.explain import batch
from service.engine.model import Model
from service.engine.model import format as model_format
from service.engine.model.revision import resolve
from service.engine.report import trial
from service.engine.report.assess import has_training_rows, training_split
from service.errors import Invalid, TooLarge
from tests.engine.item_models import KINDS, WITH_ITEMS, item, item_model, item_record, item_rows, source
from tests.engine.test_model_file import changed

POLICY = {"review": 0.45, "decline": 0.55}
TREE = item_model("tree", policy=POLICY)
RECORDS = list(map(item_record, item_rows(0, 100)))


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["columns", 0, "type"], "numeric", "contradicts itself"),
        (["columns", 0, "name"], "phones", "no column before it"),
        (["columns", 0, "empty_rate"], 2, "contradicts itself"),
        (["columns", 0, "mutable"], True, "contradicts itself"),
        (["columns", 5, "item"], "bank", "contradicts itself"),
        (["columns", 5, "item"], None, "contradicts itself"),
        (["columns", 5, "source"], None, "contradicts itself"),
        (["columns", 5, "type"], "date", "contradicts itself"),
        (["columns", 5, "mutable"], True, "contradicts itself"),
        (["columns", 5, "range"], [0, 1], "contradicts itself"),
        (["columns", 5, "edges"], [3], "contradicts itself"),
        (["columns", 5], item("income", "a").model_dump(), "no column before it"),
        (["columns", 5], item("apps", " a").model_dump(), "contradicts itself"),
        (["columns", 5], item("apps", "bank").model_dump(), "one name"),
        (["columns", 1], item("apps", "a").model_dump(), "no column before it"),
        (["columns", 9], source("late", counts=[1, 1]).model_dump(), "no column before it"),
        (["other_columns"], [item("apps", "a").model_dump()], "among the other columns"),
        (["trees", 0, "tests", "feature", 0], 0, "whole cell"),
        (["training", "feature_groups"], [{"features": ["income", 'apps["7"]'], "importance": 1}], "groups"),
    ],
)
def test_a_damaged_file_is_refused(path, value, message):
    with pytest.raises(Invalid, match=message):
        Model.from_json(changed(TREE.to_json(), path, value))


def test_items_have_a_limit_apart_from_the_columns(monkeypatch):
    monkeypatch.setattr(model_format, "MAX_COLUMNS", 5)
    content = TREE.to_json()
    assert Model.from_json(content).to_json() == content
    monkeypatch.setattr(model_format, "MAX_ITEMS", 4)
    for attempt in (TREE.to_json, lambda: Model.from_json(content)):
        with pytest.raises(TooLarge, match="more than 4 items"):
            attempt()


def test_a_revision_is_of_the_column_and_not_of_an_item():
    revised = TREE.revised(columns={"apps": {"label": "Installed apps", "required": True}})
    assert revised.columns[1:] == TREE.columns[1:] and revised.columns[0].label == "Installed apps"
    assert revised.interface.breaking_changes(TREE.interface) == ["It makes `apps` required."]
    with pytest.raises(Invalid, match="`apps` is required"):
        revised.explain(RECORDS[0] | {"apps": None})
    with pytest.raises(Invalid, match="no input"):
        TREE.revised(columns={'apps["bank"]': {"label": "Bank"}})


def test_other_items_break_no_caller_but_another_separator_does():
    def with_separator(separator, items):
        return item_model(
            "tree", columns=[source("apps", separator=separator), *WITH_ITEMS[1:5], *items]
        ).interface

    older = with_separator(";", WITH_ITEMS[5:])
    assert with_separator(";", [item("apps", "new")]).breaking_changes(older) == []
    assert older.breaking_changes(with_separator(None, ())) == []
    assert with_separator(None, ()).breaking_changes(older) == [
        "It does not split the text of `apps` at ';'."
    ]


def test_an_item_that_is_named_like_a_protected_trait_warns_once():
    model = item_model(
        "tree", columns=[*WITH_ITEMS, item("apps", "pregnancy_diary"), item("apps", "religion")]
    )
    assert [(own.code, own.feature) for own in model.warnings] == [
        ("protected_trait", 'apps["pregnancy_diary"]')
    ]
    assert model.revised(columns={"apps": {"protected": False}}).warnings == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_scored_table_has_the_answers_of_its_records(kind):
    model = item_model(kind, columns=[source("apps", empty_rate=0), *WITH_ITEMS[1:]], policy=POLICY)
    texts = [record | {"apps": json.dumps(record["apps"]).replace("null", "")} for record in RECORDS]
    scored = model.score([*texts, texts[0] | {"apps": '["cut'}], contributions=True, reason_texts=True)
    assert "not valid JSON" in scored["error"][-1]
    assert scored["reason_1_item"].count() and scored["warnings"].count()
    for record, row in zip(RECORDS, scored.to_dicts(), strict=False):
        answer = model.explain(record, explain=["rule", "reasons", "contributions"])
        explanation = answer["explanation"]
        assert (row["risk"], row["decision"]) == (answer["risk"], answer["decision"])
        assert row.get("rule", explanation["rule"]) == explanation["rule"]
        given = [
            (row[f"reason_{at}"], row[f"reason_{at}_text"], row[f"reason_{at}_item"]) for at in range(1, 5)
        ]
        reasons = [(own["code"], own["text"], own.get("item")) for own in explanation["reasons"]]
        assert [own for own in given if own[0]] == reasons
        shares = {
            name.removeprefix("contribution_"): row[name] for name in row if name.startswith("contribution_")
        }
        assert shares == explanation["contributions"]["features"]
        assert ("unexpected_missing:apps" in (row["warnings"] or "")) == any(
            own["feature"] == "apps" for own in answer["warnings"]
        )


def test_a_trial_compares_models_that_test_different_items(monkeypatch):
    monkeypatch.setattr(batch, "_BATCH_CELLS", 200)
    newer = item_model("tree", 1, WITH_ITEMS[:7], POLICY)
    frame = pl.DataFrame(
        [
            own | {name: json.dumps(own[name]).replace("null", "") for name in ("apps", "page events")}
            for own in RECORDS
        ]
    )
    for found in (trial.on_records(TREE, newer, RECORDS, "rows"), trial.on_table(TREE, newer, frame, "rows")):
        for model, shares in ((TREE, found.before), (newer, found.after)):
            decisions = [model.explain(record)["decision"] for record in RECORDS]
            assert shares == {name: decisions.count(name) / len(RECORDS) for name in shares}


def book(seed, n=1500):
    """Every cell has six different apps, so only the apps themselves tell the rows apart."""
    rng = np.random.default_rng(seed)
    apps = [[f"app{at}" for at in rng.choice(30, 6, replace=False)] for _ in range(n)]
    risks = [0.1 + 0.6 * ("app3" in own) + 0.25 * ("app7" in own) for own in apps]
    return pl.DataFrame({"apps": apps, "status": np.where(rng.random(n) < risks, "bad", "good")})


@pytest.fixture(scope="module")
def trained():
    params = {"max_depth": 9, "pruning": "none", "min_samples_leaf": 5}
    return train(book(0), target="status", positive_class="bad", policy=POLICY, params=params)


def test_the_card_and_the_rules_speak_of_the_column_and_list_its_items(trained):
    card, schema = trained.card(), trained.schema()
    (apps,) = card["inputs"]
    assert (apps["name"], apps["type"], apps["used"], apps["empty_rate"]) == ("apps", "items", True, 0)
    assert apps["items"][:2] == ["app3", "app7"] and apps["n_items"] == len(trained.columns) - 1
    assert card["importances"] == {"apps": pytest.approx(1)} and schema["inputs"] == [apps]
    answer = trained.explain(schema["example"])
    assert answer["warnings"] == [] and answer["explanation"]["rule"].startswith('apps["app3"] ')
    root, _, present = trained.rules(max_depth=1).to_dicts()
    assert (root["feature"], root["item"], present["rule"]) == ("apps", "app3", 'apps["app3"] > 0')


def test_a_model_knows_its_training_rows_by_their_items(trained):
    frame = book(0)
    assert training_split(trained, frame.with_columns(pl.col("apps").list.reverse()))
    others = frame.with_columns(book(1)["apps"])
    assert training_split(trained, others) is None
    for table, is_known in ((frame.reverse(), True), (others, False)):
        sample = labelled(trained.columns, trained.target, trained.options, table)
        assert has_training_rows(trained, sample) == is_known


def test_based_on_inherits_the_columns_settings_and_an_update_is_refused(trained):
    base = trained.revised(columns={"apps": {"reason": {"code": "A1"}}})
    options, inherited = resolve({}, base)
    assert inherited.columns == ["apps"] and options.columns["apps"].reason.code == "A1"
    assert options.columns["apps"].direction is None
    with pytest.raises(Invalid, match="cannot be updated"):
        base.update(book(1))
