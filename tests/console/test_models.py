"""Every kind of model on every tab."""

import polars as pl
import pytest
from playwright.sync_api import expect

from service.demo import synthetic_loans
from tests.calls import POLICY, ok, train, upload
from tests.console.loans import MARKUP, loans_csv
from tests.console.visitor import TRAINING_MS

KINDS = {
    "many classes, many-way": {"target": "employment", "algorithm": "id3", "params": {"max_depth": 2}},
    "regression": {"target": MARKUP, "params": {"max_depth": 3}, "validation": {"fraction": 0.2}},
    "ensemble": {"algorithm": "gbdt", "params": {"n_estimators": 5}, **POLICY},
    "scorecard": {"algorithm": "scorecard", "params": {}, **POLICY},
    "one leaf": {"params": {"ccp_alpha": 1.0}, "validation": {"fraction": 0.2}},
}


@pytest.mark.parametrize(
    "kind",
    [pytest.param(kind, marks=[] if kind == "regression" else pytest.mark.soak) for kind in KINDS],
)
@pytest.mark.soak
def test_every_tab_shows_every_kind_of_model(visit, sqlite_server, loans, name, kind):
    for _ in range(2):
        train(sqlite_server.http, name, dataset=loans, **KINDS[kind])
    reader = visit(locale="zh-CN")
    reader.open(f"#/models/{name}:2")
    reader.is_at(f"{name}:2")
    links = reader.page.locator("main nav a")
    tabs = set()
    for group in links.evaluate_all(
        "links => links.filter(link => link.matches('.tabs a')).map(link => link.hash)"
    ):
        reader.open(f"{group}?dataset={loans}")
        tabs.update(links.evaluate_all("links => links.map(link => link.hash)"))
    names = {tab.rpartition("/")[2] for tab in tabs}
    assert names >= {"card", "reasons", "try", "compare", "report", "drift"}
    assert ("cutoffs" in names) == (kind in ("ensemble", "scorecard", "one leaf"))
    for tab in sorted(tabs):
        reader.open(f"{tab}?dataset={loans}")
        if tab.endswith("try") and kind != "scorecard":
            assert reader.lit_nodes()[0] == 0
            assert reader.page.locator(".node .badge").count() == 0  # Only the verdict gives a decision.
        text = reader.page.locator("main").inner_text()
        assert reader.find("alert").count() == 0, text
        assert not [slip for slip in ("undefined", "NaN", "null", "[object", "{0}") if slip in text], text
        assert ("近似结果" in text) == (kind == "ensemble" and tab.endswith(("tree", "try")))


@pytest.mark.soak
def test_the_ks_curve_is_the_models_whatever_the_rules_decline(visit, sqlite_server, loans, name):
    rule = {"id": "poor", "when": "income < 4000", "then": "decline", "reason": {"code": "K1"}}
    api, reader, curves = sqlite_server.http, visit(), []
    train(api, name, dataset=loans, **POLICY | {"params": {"max_depth": 2}})
    ok(api.post(f"/models/{name}/revise", json={"policy": {"rules": [rule]}}), 201)
    for version in (1, 2):
        reader.open(f"#/models/{name}:{version}/performance")
        curves.append(reader.panel("KS curve").locator(".plot polyline.first").get_attribute("points"))
    assert curves[0] == curves[1]


@pytest.mark.soak
def test_a_spread_record_lights_all_its_paths(visit, sqlite_server, loans, name):
    api = sqlite_server.http
    train(api, name, dataset=loans, algorithm="c4.5", params={"max_depth": 2, "pruning": "none"})
    record = ok(api.get(f"/models/{name}/schema"))["example"] | {MARKUP: None}
    paths = ok(api.post("/predict", json={"model": name, "record": record}))["explanation"]["paths"]
    analyst = visit()
    analyst.open(f"#/models/{name}/try")
    analyst.sees("Contributions")
    analyst.field(MARKUP).clear()
    analyst.press("Predict")
    analyst.sees("spread over branches", *(f"Weight {path['weight']:.1%}" for path in paths))
    assert set(analyst.lit_nodes()) == {at["node"] for path in paths for at in [*path["steps"], path["leaf"]]}


@pytest.mark.soak
def test_a_scorecard_is_trained_and_its_points_add_up(visit, sqlite_server, loans, name):
    analyst = visit()
    analyst.open(f"#/data/{loans}")
    analyst.field("Target").select_option("status")
    analyst.field("bad is the bad outcome").check()
    analyst.field("Algorithm").select_option("scorecard")
    analyst.field("Points to double the odds").fill("40")
    analyst.field("Model name").fill(name)
    analyst.press("Train")
    analyst.is_at(f"{name}:1", TRAINING_MS)
    card = ok(sqlite_server.http.get(f"/models/{name}:1"))
    assert card["params"]["pdo"] == 40
    analyst.follow("Scorecard")
    analyst.sees(*(own["bin"] for own in card["scorecard"]["tables"][0]["bins"]))
    analyst.follow("Try a record")
    analyst.sees("Base points")
    points = analyst.panel("Points").locator("tbody td:nth-child(4), dd").all_inner_texts()
    assert analyst.page.locator("dt:text-is('Score') + dd").inner_text() == str(sum(map(int, points)))


@pytest.mark.soak
def test_rules_are_shown_and_outlast_new_cut_offs_and_retraining(visit, sqlite_server, loans, name):
    rules = [
        {"id": "anywhere", "when": "地区 is present", "then": "decline", "reason": {"text": "Closed today"}},
        {"id": "listed", "when": "hits > 0", "then": "review", "reason": {"code": "K1"}, "unknown": "pass"},
    ]
    api, policy = sqlite_server.http, {"decline": 0.99, "rules": rules, "keep": ["channel"]}
    train(api, name, dataset=loans, ignore=["地区"], positive_class="bad", policy=policy)
    analyst = visit(refusals=[422])
    analyst.open(f"#/models/{name}:1")
    analyst.sees("hits > 0", "Rules only")
    analyst.follow("Try a record")
    analyst.sees("Closed today", "Decided byA policy rule", "Matching rulesanywhere")
    analyst.follow("Policy")
    analyst.sees("A policy rule reads hits, which this data lacks")
    analyst.field("Decline from a risk of (%)").fill("40")
    analyst.press("Save as a new version")
    analyst.is_at(f"{name}:2")
    analyst.open(f"#/data/{loans}?based_on={name}:2")
    analyst.press("Train")
    analyst.is_at(f"{name}:3", TRAINING_MS)
    first, *later = (ok(api.get(f"/models/{name}:{number}")) for number in (1, 2, 3))
    for card in later:
        assert card["policy"] == first["policy"] | {"decline": 0.4}
        assert card["inputs"] == first["inputs"]


@pytest.mark.soak
def test_a_version_of_two_datasets_is_evaluated_on_both(visit, sqlite_server, loans, name):
    api = sqlite_server.http
    other = ok(api.post("/datasets", content=loans_csv(500)), 201)["id"]
    train(api, name, dataset=[loans, other], validation={"fraction": 0.2}, **POLICY)
    analyst = visit()
    analyst.open(f"#/models/{name}:1")
    assert analyst.find("link", "Open its dataset").count() == 2
    analyst.follow("Performance")
    analyst.sees("Measured on: validation rows", "ROC curve")


@pytest.mark.soak
def test_the_card_has_its_groups_of_inputs_and_what_an_update_moved(visit, sqlite_server, name):
    api = sqlite_server.http
    frame = synthetic_loans(3000).with_columns(yearly=pl.col("income") * 12)
    old, new = (upload(api, part.write_csv()) for part in (frame.head(2000), frame.tail(1000)))
    train(api, name, dataset=old, params={"max_depth": 3}, **POLICY)
    ok(api.post(f"/models/{name}/update?wait=300", json={"dataset": new}))
    card = ok(api.get(f"/models/{name}:2"))
    analyst = visit()
    analyst.open(f"#/models/{name}:2")
    expect(analyst.panel("Groups of inputs")).to_contain_text(
        ", ".join(card["feature_groups"][0]["features"])
    )
    expect(analyst.panel("Lineage")).to_contain_text(f"{name}:1 · Trained{name}:2 · Updated")
    before = card["update"]["previous_metrics"]["auc"]
    analyst.sees(f"Before the update: {before:.3f}", card["changes"][0]["detail"])
