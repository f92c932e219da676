import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.calls import PLAIN, POLICY, POOR, ROWS, new_key, ok, predict, refused, stored, train

WIDER = [{**row, "age": 30 + index} for index, row in enumerate(ROWS)]


def move(api, name, version, alias="live", **options):
    return api.put(f"/models/{name}/aliases/{alias}", json={"version": version, **options})


def answering(api, ref):
    return ok(predict(api, ref, {**POOR, "age": 30}))["model"]


def test_only_an_admins_first_version_goes_live_by_itself(server, name):
    api, (_, analyst) = server.http, new_key(server, "train")
    assert train(api, name)["live"]
    second = train(api, name)
    assert not second["live"] and "aliases/live" in second["note"]
    assert answering(api, name) == f"{name}:1"
    assert train(api, name, promote=True)["live"]
    assert answering(api, name) == f"{name}:3"

    assert not train(api, f"{name}b", analyst)["live"]
    refused(predict(api, f"{name}b"), 404, "alias_not_found")
    body = {"name": name, "target": "status", "rows": ROWS, "promote": True}
    refused(api.post("/train", json=body, headers=analyst), 403)


def test_a_move_that_would_break_callers_needs_force(api, name):
    train(api, name, **POLICY)
    body = {"name": name, "rows": WIDER, **PLAIN, "positive_class": "bad"}
    kept = train(api, **body, promote=True)
    assert (kept["model"], kept["live"]) == (f"{name}:2", False) and "`age`" in kept["note"]
    differences = refused(move(api, name, 2), 409, "breaking_change")["differences"]
    assert kept["differences"] == differences
    assert len(differences) == 2 and answering(api, name) == f"{name}:1"

    ok(move(api, name, 2, "challenger"))
    ok(move(api, name, 2, force=True, note="同意"))
    assert answering(api, name) == f"{name}:2"
    ok(move(api, name, 1))
    assert answering(api, name) == f"{name}:1"
    assert train(api, name, rows=WIDER, promote=True, force=True)["live"]
    ok(api.delete(f"/models/{name}/aliases/challenger"), 204)
    refused(predict(api, f"{name}@challenger"), 404)

    history = ok(api.get(f"/models/{name}/aliases"))
    assert history["aliases"] == {"live": 3}
    assert [(m["alias"], m["previous"], m["version"], m["forced"], m["note"]) for m in history["items"]] == [
        ("challenger", 2, None, False, None),
        ("live", 1, 3, True, "promoted"),
        ("live", 2, 1, False, None),
        ("live", 1, 2, True, "同意"),
        ("challenger", None, 2, False, None),
        ("live", None, 1, False, "first version"),
    ]
    assert all(m["moved_by"].startswith("admin") for m in history["items"])


def test_moves_drop_no_request_and_mix_no_batch(api, name):
    train(api, name, **POLICY)
    ok(api.post(f"/models/{name}/revise", json={"policy": {"review": 0.5, "decline": None}}), 201)
    decisions = {f"{name}:1": "decline", f"{name}:2": "review"}

    def call(index):
        if index % 3 == 0:
            ok(move(api, name, 1 + index % 2, force=True))
            return
        batch = ok(api.post("/predict", json={"model": name, "records": [POOR] * 40, "explain": False}))
        assert {result["decision"] for result in batch["results"]} == {decisions[batch["model"]]}

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(call, range(45)))
    assert len(ok(api.get(f"/models/{name}/aliases"))["items"]) == 16


def test_a_version_in_use_stays_and_numbers_are_never_reused(api, name):
    train(api, name)
    train(api, name)
    refused(api.delete(f"/models/{name}:1"), 409, "version_in_use")
    id = ok(predict(api, f"{name}:2", reference="a"))["decision_id"]
    refused(api.delete(f"/models/{name}:2"), 409, "version_in_use")
    ok(api.delete(f"/decisions/{id}"), 204)
    ok(api.delete(f"/models/{name}:2"), 204)
    for response in (predict(api, f"{name}:2"), api.delete(f"/models/{name}:2"), move(api, name, 2)):
        refused(response, 404, "version_not_found")
    assert train(api, name)["model"] == f"{name}:3"

    first = ok(api.get(f"/models/{name}/versions?limit=1"))
    second = ok(api.get(f"/models/{name}/versions?limit=1&cursor={first['next']}"))
    assert [card["version"] for card in first["items"] + second["items"]] == [3, 1]
    assert second["next"] is None and second["items"] == [ok(api.get(f"/models/{name}"))]
    assert {"name": name, "latest": 3, "aliases": {"live": 1}} in ok(api.get("/models?limit=1000"))["items"]


def test_a_revision_changes_only_what_it_names(api, name):
    train(api, name, **POLICY, columns={"income": {"label": "Income", "mutable": True}})
    card = ok(api.post(f"/models/{name}/revise", json={"columns": {"income": {"required": True}}}), 201)
    income, earlier = card["inputs"][0], ok(api.get(f"/models/{name}"))
    assert (income["label"], income["mutable"], income["required"]) == ("Income", True, True)
    assert (card["model"], card["aliases"], card["policy"]) == (f"{name}:2", [], earlier["policy"])
    assert (card["lineage"]["based_on"], card["lineage"]["dataset"]) == (
        f"{name}:1",
        earlier["lineage"]["dataset"],
    )
    for body in ({}, {"columns": {"incme": {"label": "x"}}}, {"columns": {"income": {"type": "date"}}}):
        refused(api.post(f"/models/{name}/revise", json=body), 422)


def test_an_export_carries_a_version_whole(server, sqlite_server, name):
    source, target, copy = sqlite_server.http, server.http, f"{name}-副本"
    train(source, name, **POLICY)
    file = source.get(f"/models/{name}/export?format=json").content
    response = target.post(f"/models/{copy}/import", content=file)
    card, original = ok(response, 201), ok(source.get(f"/models/{name}"))
    assert ok(target.get(response.headers["location"])) == card
    assert card["lineage"]["imported_from"] == {"model": f"{name}:1", **original["lineage"]}
    assert {key for key in card if card[key] != original[key]} == {"model", "name", "lineage"}
    assert ok(predict(target, copy)) == {**ok(predict(source, name)), "model": f"{copy}:1"}


@pytest.mark.parametrize(
    "spoil", [lambda file: [], lambda file: {**file, "format": 99}, lambda file: {**file, "trees": []}]
)
def test_a_bad_import_stores_nothing(sqlite_server, name, spoil):
    api = sqlite_server.http
    train(api, name)
    before, file = stored(sqlite_server), ok(api.get(f"/models/{name}/export"))
    refused(api.post(f"/models/{name}/import", content=json.dumps(spoil(file))), 422)
    assert stored(sqlite_server) == before


def test_the_text_export_shows_the_tree(sqlite_server, name):
    train(sqlite_server.http, name)
    assert "income <= 5000" in sqlite_server.http.get(f"/models/{name}/export?format=text").text
    refused(sqlite_server.http.get(f"/models/{name}/export?format=pickle"), 422)
