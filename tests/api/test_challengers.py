import pytest

from tests.book import decide
from tests.calls import POLICY, POOR, ROWS, ok, predict, refused, train
from tests.servers import Server, postgres_in_soak

REFERENCES = [f"case-{number}" for number in range(400)]


def put(api, name, version=1, challenger=2, share=0.25, **options):
    split = challenger and {"version": challenger, "share": share}
    return api.put(f"/models/{name}/aliases/live", json={"version": version, "challenger": split, **options})


def answerers(api, name, references):
    return [answer["model"] for answer in decide(api, name, [POOR] * len(references), references)]


@pytest.fixture(autouse=True)
def versions(api, name):
    train(api, name, **POLICY), train(api, name, **POLICY)


def test_a_challenger_answers_its_share_of_the_references_and_nothing_else(api, name):
    moved = ok(put(api, name))
    assert moved["challenger"]["version"] == 2 and moved["challenger"]["trial"]["rows"] == len(ROWS)
    assert ok(api.get(f"/models/{name}/aliases"))["challengers"] == {"live": {"version": 2, "share": 0.25}}
    records = [POOR | {"income": 1000 + 20 * number} for number in range(400)]
    batch = ok(api.post("/predict", json={"model": name, "records": records, "references": REFERENCES}))
    models = [answer["model"] for answer in batch["results"]]
    assert batch["model"] == f"{name}:1" and 70 < models.count(f"{name}:2") < 130
    assert [answer["explanation"]["paths"][0]["steps"][0]["value"] for answer in batch["results"]] == [
        record["income"] for record in records
    ]
    logged = ok(api.get("/decisions", params={"model": f"{name}:2", "limit": 1000}))["items"]
    assert {row["reference"] for row in logged} == {
        reference for reference, model in zip(REFERENCES, models, strict=True) if model == f"{name}:2"
    }
    ok(put(api, name, share=1))
    assert ok(predict(api, name, reference="new"))["model"] == f"{name}:2"
    assert ok(predict(api, name))["model"] == ok(api.get(f"/models/{name}"))["model"] == f"{name}:1"
    assert ok(predict(api, f"{name}:1", reference="new"))["model"] == f"{name}:1"
    assert [
        answer["model"] for answer in decide(api, name, records, REFERENCES)
    ] == models  # A replay comes first.


@postgres_in_soak
@pytest.mark.soak
def test_every_server_picks_alike_and_a_larger_share_keeps_its_references(server, api, name, tmp_path):
    def taken(api):
        found = answerers(api, name, REFERENCES)
        ok(server.http.delete("/decisions", params={"model": name, "until": "2999-01-01", "wait": 60}))
        return {at for at, model in enumerate(found) if model == f"{name}:2"}

    ok(put(api, name))
    first = taken(api)
    with Server(tmp_path, "--trainers=0", database_url=server.settings["database_url"]) as other:
        assert taken(other.http) == first
    assert ok(put(api, name, share=0.5))["challenger"]["trial"] is None
    assert taken(api) > first


def test_a_challenger_cannot_be_deleted_until_a_move_or_a_promotion_ends_it(api, name):
    ok(put(api, name, share=1))
    assert "challenger" in refused(api.delete(f"/models/{name}:2"), 409, "version_in_use")["detail"]
    assert ok(put(api, name, challenger=None))["challenger"] is None
    assert answerers(api, name, ["a"]) == [f"{name}:1"]
    ok(put(api, name, share=1))
    assert train(api, name, promote=True, **POLICY)["live"]
    assert answerers(api, name, ["b"]) == [f"{name}:3"]
    ok(api.delete(f"/models/{name}:2"), 204)


def test_a_challenger_must_pass_the_release_check(api, name):
    train(api, name)
    assert "no policy" in refused(put(api, name, challenger=3), 409, "breaking_change")["differences"][0]
    assert ok(api.get(f"/models/{name}/aliases"))["challengers"] == {}
    refused(put(api, name, challenger=3, force=True, expect=2), 409, "alias_moved")
    assert ok(put(api, name, challenger=3, force=True))["forced"]
    refused(put(api, name, challenger=9), 404, "version_not_found")
    for fault in ({"challenger": 1}, {"share": 1.5}):
        assert refused(put(api, name, **fault), 422)["field"].startswith("challenger.")


def test_a_challenger_records_the_champions_inputs_too(api, name):
    train(api, name, ignore=["region"], **POLICY)
    ok(put(api, name, challenger=3, share=1))
    answer = ok(predict(api, name, reference="a"))
    assert answer["model"] == f"{name}:3"
    assert ok(api.get(f"/decisions/{answer['decision_id']}"))["inputs"] == POOR
    assert ok(predict(api, name, POOR | {"region": "south"}, reference="a"))["replayed"]
    refused(predict(api, name, POOR | {"income": 1}, reference="a"), 409, "reference_reused")
