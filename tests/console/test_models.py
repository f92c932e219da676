"""Every kind of model on every tab."""

import pytest

from tests.calls import POLICY, ok, train
from tests.console.loans import MARKUP

KINDS = {
    "many classes, many-way": {"target": "employment", "algorithm": "id3", "params": {"max_depth": 2}},
    "regression": {"target": MARKUP, "params": {"max_depth": 3}, "validation": {"fraction": 0.2}},
    "ensemble": {"algorithm": "gbdt", "params": {"n_estimators": 5}, **POLICY},
    "one leaf": {"params": {"ccp_alpha": 1.0}, "validation": {"fraction": 0.2}},
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_tab_shows_every_kind_of_model(visit, sqlite_server, loans, name, kind):
    for _ in range(2):
        train(sqlite_server.http, name, dataset=loans, **KINDS[kind])
    reader = visit(locale="zh-CN")
    reader.open(f"#/models/{name}:2")
    tabs = reader.page.locator(".tabs a").evaluate_all("links => links.map(link => link.hash)")
    assert len(tabs) == (8 if kind in ("ensemble", "one leaf") else 7)
    for tab in tabs:
        reader.open(f"{tab}?dataset={loans}")
        if tab.endswith("try"):
            assert reader.lit_nodes()[0] == 0
        text = reader.page.locator("main").inner_text()
        assert reader.find("alert").count() == 0, text
        assert not [slip for slip in ("undefined", "NaN", "null", "[object", "{0}") if slip in text], text
        assert ("近似结果" in text) == (kind == "ensemble" and tab.endswith(("tree", "try")))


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
