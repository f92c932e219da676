import pytest

from tests.calls import POLICY, POOR, RICH, ROWS, ok, predict, refused, train
from tests.loans import table

LISTED = {"id": "listed", "when": 'list == "black"', "then": "decline", "reason": {"code": "K01"}}
WATCH = {"id": "many", "when": "apps > 12", "then": "watch"}
TABLE = [row | {"list": "black" if at == 0 else "none"} for at, row in enumerate(ROWS)]
CLEAN = RICH | {"list": "none"}

pytestmark = pytest.mark.parametrize("backend", ["sqlite"])


def revise(api, ref, **policy):
    return api.post(f"/models/{ref}/revise", json={"policy": policy})


@pytest.fixture
def ruled(api, name):
    policy = POLICY["policy"] | {"rules": [LISTED, WATCH], "keep": ["channel"]}
    train(api, name, rows=TABLE, ignore=["list"], **POLICY | {"policy": policy})


@pytest.mark.usefixtures("ruled")
def test_rules_and_their_fields_are_in_the_answer_the_log_and_its_export(api, name):
    record = RICH | {"list": "black", "apps": 20, "channel": "app"}
    answer = ok(predict(api, name, record | {"phone": "secret"}, reference="a"))
    assert (answer["decision"], answer["decided_by"], answer["rules"]) == (
        "decline",
        "rule",
        ["listed", "many"],
    )
    logged = ok(api.get(f"/decisions/{answer['decision_id']}"))
    assert (logged["inputs"], logged["answer"]) == (record, answer)
    exported = table(api.get("/decisions", params={"model": name, "format": "csv"}))
    assert exported.select("decided_by", "rules", "list", "apps", "channel").rows() == [
        ("rule", "listed;many", "black", "20", "app")
    ]
    assert ok(predict(api, name, ok(api.get(f"/models/{name}/schema"))["example"]))["decided_by"]


@pytest.mark.usefixtures("ruled")
def test_a_replay_matches_only_the_fields_that_can_decide(api, name):
    first = ok(predict(api, name, CLEAN | {"apps": "many", "channel": {"any": "thing"}}, reference="a"))
    assert ok(predict(api, name, CLEAN | {"apps": 50}, reference="a")) == first | {"replayed": True}
    refused(predict(api, name, CLEAN | {"list": "black"}, reference="a"), 409, "reference_reused")
    refused(predict(api, name, RICH, reference="b"), 422, "missing_feature")
    records = [CLEAN, CLEAN | {"channel": "web"}, POOR | {"list": "none"}]
    results = ok(api.post("/predict", json={"model": name, "records": records, "references": ["c"] * 3}))[
        "results"
    ]
    assert results[1]["replayed"] and results[2]["error"]["code"] == "reference_reused"


@pytest.mark.usefixtures("ruled")
def test_a_revision_and_a_retraining_merge_the_policy(api, name):
    policy = ok(revise(api, name, rules=[LISTED], keep=None), 201)["policy"]
    assert ([rule["id"] for rule in policy["rules"]], policy["decline"], policy.get("keep")) == (
        ["listed"],
        0.5,
        None,
    )
    train(api, name, rows=TABLE, based_on=f"{name}:2", policy={"decline": 0.6})
    assert ok(api.get(f"/models/{name}:3"))["policy"] == policy | {"decline": 0.6}


def test_a_new_rules_field_takes_its_type_from_the_training_table(api, name):
    mistyped = POLICY | {"policy": {"decline": 0.5, "rules": [LISTED | {"when": 'list == "blak"'}]}}
    refused(
        api.post("/train", json={"name": name, "rows": TABLE, "target": "status", **mistyped}),
        422,
        "unknown_level",
    )
    train(api, name, rows=TABLE, ignore=["list"], **POLICY)
    refused(revise(api, name, rules=[LISTED | {"when": 'list == "blak"'}]), 422, "unknown_level")
    assert refused(revise(api, name, rules=[LISTED | {"when": "income > > 1"}]), 422)["position"] == 10
    ok(revise(api, name, rules=[LISTED]), 201)
    problem = refused(api.put(f"/models/{name}/aliases/live", json={"version": 2}), 409, "breaking_change")
    assert "`list`" in problem["differences"][0]


def test_the_release_check_runs_the_rules(api, name):
    train(api, name, **POLICY)
    ok(revise(api, name, rules=[WATCH], keep=["channel"]), 201)
    ok(api.put(f"/models/{name}/aliases/live", json={"version": 2}))
    ok(revise(api, name, rules=[LISTED | {"when": 'region == "south"'}]), 201)
    trial = refused(api.put(f"/models/{name}/aliases/live", json={"version": 3}), 409, "breaking_change")[
        "trial"
    ]
    assert (trial["before"]["decline"], trial["after"]["decline"]) == (0.5, 0.75)


def test_the_release_check_tries_what_it_can_when_no_row_has_a_rules_field(api, name):
    train(api, name, **POLICY)
    ok(revise(api, name, rules=[LISTED]), 201)
    ok(api.put(f"/models/{name}/aliases/live", json={"version": 2, "force": True}))
    ok(revise(api, name, rules=[LISTED, {"id": "all", "when": "income > 0", "then": "approve"}]), 201)
    trial = refused(api.put(f"/models/{name}/aliases/live", json={"version": 3}), 409, "breaking_change")[
        "trial"
    ]
    assert (
        trial["after"]["decline"] == 0 < trial["before"]["decline"] and "without the rules" in trial["detail"]
    )
