"""A version's settings, and its differences from another."""

from tests.calls import POLICY, ROWS, ok, refused, train


def differences(api, model, against):
    items = ok(api.get(f"/models/{model}/differences", params={"against": against}))["items"]
    return {(one["part"], one["name"], one["setting"]): (one["model"], one["against"]) for one in items}


def test_every_difference_is_listed_and_nothing_else(sqlite_server, name):
    api, first = sqlite_server.http, f"{name}:1"
    for _ in range(2):
        train(api, name, **POLICY)
    assert differences(api, f"{name}:2", first) == {}

    def revised(**changes):
        return differences(api, ok(api.post(f"/models/{first}/revise", json=changes), 201)["model"], first)

    assert revised(columns={"income": {"required": True, "label": "Pay"}}, policy={"decline": 0.6}) == {
        ("column", "income", "required"): (True, False),
        ("column", "income", "label"): ("Pay", None),
        ("policy", None, "decline"): (0.6, 0.5),
    }
    moved = revised(edits=[{"node": 0, "threshold": 2000}])
    assert moved.keys() == {("training", None, "learned"), ("node", "0", "split")}
    assert "income <= 2000" in moved["node", "0", "split"][0][0]

    other = train(api, name, positive_class="good", columns={"region": {"protected": True}})["model"]
    found = differences(api, other, first)
    assert found["training", None, "positive_class"] == ("good", "bad")
    assert [place[2] for place in found if place[1] == "region"] == ["protected", "input"]
    refused(api.get(f"/models/{first}/differences", params={"against": f"{name}:99"}), 404)


def test_the_settings_and_the_job_say_what_was_asked(sqlite_server, name):
    api = sqlite_server.http
    rows = [row | {"w": 2} for row in [*ROWS, ROWS[0] | {"status": "open"}]]
    model = train(api, name, rows=rows, weight="w", exclude_labels=["open"])["model"]
    options = ok(api.get(f"/models/{model}/settings"))["options"]
    assert (options["weight"], options["exclude_labels"]) == ("w", ["open"])
    lineage = ok(api.get(f"/models/{model}"))["lineage"]
    assert ok(api.get(f"/jobs/{lineage['job']}"))["model"] == name
    assert (
        ok(api.post(f"/models/{name}/evaluate", json={"dataset": lineage["dataset"]}), 202)["model"] == model
    )


def test_live_in_capitals_makes_no_second_alias(sqlite_server, name):
    train(sqlite_server.http, name)
    refused(sqlite_server.http.put(f"/models/{name}/aliases/Live", json={"version": 1}), 422, "bad_name")
