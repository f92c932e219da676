"""A release that would surprise an alias's callers is refused, with the figures."""

import pytest

from tests.calls import ok, predict, refused, train, upload
from tests.segments import BASE, RISK, codes_of, segments

DECLINED_HAVE_NO_LABEL = {0: (30, 600), 1: (20, 100), 90: (None, 400)}


def release(api, name, counts=BASE, **options):
    return train(api, name, dataset=upload(api, segments(counts).write_csv()), **RISK | options)


def move(api, name, version, alias="live", **options):
    return api.put(f"/models/{name}/aliases/{alias}", json={"version": version, **options})


def live(api, name):
    return ok(api.get(f"/models/{name}/aliases"))["aliases"].get("live")


def record(api, name, values):
    references = [f"case {number}" for number in range(len(values))]
    ok(
        api.post(
            "/predict", json={"model": name, "records": [{"x": x} for x in values], "references": references}
        )
    )


@pytest.mark.parametrize("counts", [DECLINED_HAVE_NO_LABEL, {0: (30, 600), 1: (20, 100)}])
def test_a_model_that_never_met_the_declined_is_stored_but_not_live(api, name, counts):
    release(api, name)
    result = release(api, name, counts, promote=True)
    assert (result["model"], result["live"], live(api, name)) == (f"{name}:2", False, 1)
    tried = result["trial"]
    assert (tried["source"], tried["before"]["approve"] < 0.65, tried["after"]["decline"]) == (
        "dataset",
        True,
        0,
    )
    assert "The share of `decline` goes from" in result["note"] and result["differences"]
    warnings = codes_of(ok(api.get(f"/models/{name}:2"))["warnings"])
    assert ("unlabelled_differ" in warnings) == (90 in counts)

    assert refused(move(api, name, 2), 409, "breaking_change")["trial"] == tried
    entry = ok(move(api, name, 2, force=True))
    assert (entry["forced"], entry["trial"]) == (True, tried)
    assert ok(api.get(f"/models/{name}/aliases"))["items"][0] == entry


@pytest.mark.parametrize(("n_risky", "status"), [(20, 200), (21, 409)])
def test_recorded_decisions_are_tried_before_any_dataset(api, name, n_risky, status):
    release(api, name)
    ok(api.post(f"/models/{name}/revise", json={"policy": {"decline": 0.9}}), 201)
    refused(move(api, name, 2), 409)
    record(api, name, [90] * n_risky + [0] * (200 - n_risky))
    tried = ok(move(api, name, 2), status)["trial"]
    assert (tried["source"], tried["rows"], tried["swapped"]) == ("decisions", 200, n_risky / 200)


def test_swaps_are_refused_though_the_shares_stay(sqlite_server, name):
    api = sqlite_server.http
    release(api, name, {0: (5, 400), 1: (90, 100), 2: (5, 100), 3: (300, 400)})
    result = release(api, name, {0: (5, 400), 1: (5, 100), 2: (90, 100), 3: (300, 400)}, promote=True)
    assert result["trial"]["before"] == result["trial"]["after"]
    (difference,) = result["differences"]
    assert "swaps approve and decline for 20.0%" in difference


def test_with_no_rows_to_try_the_history_says_so(sqlite_server, name):
    api = sqlite_server.http
    release(api, name)
    ok(api.post(f"/models/{name}/revise", json={"policy": {"decline": 0.9}}), 201)
    ok(api.delete(f"/datasets/{ok(api.get(f'/models/{name}'))['lineage']['dataset']}"), 204)
    record(api, name, [90] * 199)
    tried = ok(move(api, name, 2))["trial"]
    assert tried["source"] is None and tried["detail"].startswith("No rows were tried")


def test_a_version_that_tells_nobody_apart_goes_live_only_by_force(sqlite_server, name):
    api = sqlite_server.http
    result = release(api, name, {0: (10, 500), 1: (40, 500)}, algorithm="c4.5", params={})
    assert not result["live"] and "the same risk" in result["differences"][0]
    refused(predict(api, name, {"x": 0}), 404, "alias_not_found")
    refused(move(api, name, 1), 409, "breaking_change")
    assert ok(move(api, name, 1, force=True))["forced"]


def test_a_rollback_is_refused_only_by_expect(api, name):
    wider = segments(BASE).with_columns(z=1)
    train(api, name, dataset=upload(api, wider.write_csv()), **RISK)
    assert release(api, name, promote=True)["live"]
    ok(move(api, name, 2))  # Changes nothing, so version 1 is still the one that was just left.
    assert f"{name}:2" in refused(move(api, name, 1, expect=3, force=True), 409, "alias_moved")["detail"]
    entry = ok(move(api, name, 1, expect=2))
    assert (entry["forced"], entry["trial"], live(api, name)) == (False, None, 1)
    assert release(api, name, promote=True)["live"] and release(api, name, promote=True)["live"]
    refused(move(api, name, 1), 409, "breaking_change")
    refused(move(api, name, 1, "challenger", expect=1), 409, "alias_moved")


def test_a_revision_merges_its_policy_and_a_loss_is_a_breaking_change(sqlite_server, name):
    api = sqlite_server.http
    release(api, name, policy={"review": 0.2, "decline": 0.3, "grades": {"A": 0}})
    card = ok(api.post(f"/models/{name}/revise", json={"policy": {"review": 0.25}}), 201)
    assert (card["policy"]["decline"], card["policy"]["grades"]) == (0.3, {"A": 0})
    ok(move(api, name, 2))
    changes = {"policy": {"grades": None}, "columns": {"x": {"required": True}}}
    ok(api.post(f"/models/{name}/revise", json=changes), 201)
    assert len(refused(move(api, name, 3), 409, "breaking_change")["differences"]) == 2


def test_based_on_takes_a_file_that_lacks_an_ignored_column(sqlite_server, name):
    api = sqlite_server.http
    train(api, name, dataset=upload(api, segments(BASE).with_columns(z=1).write_csv()), ignore=["z"], **RISK)
    release(api, name, based_on=name)
    assert "columns_gone" in codes_of(ok(api.get(f"/models/{name}:2"))["warnings"])


def test_the_logs_csv_trains_on_its_inputs_alone(sqlite_server, name):
    api = sqlite_server.http
    release(api, name)
    record(api, name, [0, 90] * 10)
    heading, *lines = api.get(f"/decisions?model={name}&format=csv").text.splitlines()
    joined = [f"{heading},y", *(f"{line},{['good', 'bad'][line.endswith('90')]}" for line in lines)]
    train(api, name, dataset=upload(api, "\n".join(joined)), **RISK)
    assert [each["name"] for each in ok(api.get(f"/models/{name}:2"))["inputs"]] == ["x"]
