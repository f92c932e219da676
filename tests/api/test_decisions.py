import csv
import io
import random
from datetime import UTC, datetime

from service.store import keys
from tests.calls import (
    POLICY,
    POOR,
    RICH,
    ROWS,
    database_of,
    new_key,
    ok,
    predict,
    refused,
    sqlite_bytes,
    stored,
    train,
    upload,
)


def references(api, **search):
    return [decision["reference"] for decision in ok(api.get("/decisions", params=search))["items"]]


def test_a_reference_keeps_its_first_answer_even_after_a_breaking_promotion(server, name):
    api = server.http
    train(api, name, **POLICY)
    before = stored(server)
    assert "decision_id" not in ok(predict(api, name)) and stored(server) == before

    first = ok(predict(api, name, {**POOR, "phone": "555"}, reference="申请-1"))
    decision = ok(api.get(f"/decisions/{first['decision_id']}"))
    assert (decision["inputs"], decision["answer"], decision["asked"]) == (POOR, first, f"{name}@live")

    train(api, name, rows=[{**row, "age": 30} for row in ROWS], promote=True, force=True)
    for ref, record in [(name, {**POOR, "timestamp": 5}), (f"{name}@live", {**POOR, "age": 40})]:
        assert ok(predict(api, ref, record, reference="申请-1")) == {**first, "replayed": True}
    refused(predict(api, name, {**RICH, "age": 40}, reference="申请-1"), 409, "reference_reused")

    ok(api.put(f"/models/{name}/aliases/challenger", json={"version": 2}))
    shadow = ok(predict(api, f"{name}@challenger", {**POOR, "age": 40}, reference="申请-1"))
    assert shadow["model"] == f"{name}:2" and "replayed" not in shadow


def test_a_batch_is_recorded_as_its_records_would_be_one_by_one(api, name):
    train(api, name)
    body = {"model": name, "records": [POOR, POOR, RICH, {}, RICH], "references": ["a", "a", "a", "b", "c"]}
    first, again, other, bad, last = ok(api.post("/predict", json=body))["results"]
    assert again == {**first, "replayed": True} and "decision_id" in last
    assert (other["error"]["status"], bad["error"]["status"]) == (409, 422)
    assert references(api, model=name) == ["c", "a"]


def test_the_longest_names_and_the_largest_batch_fit_both_databases(api):
    """Postgres caps an index entry at 2,704 bytes, and both cap a statement's parameters."""
    chance = random.Random(0)

    def rare_letters(count):  # of four bytes each, in an order that nothing compresses
        return "".join(chr(chance.randrange(0x20000, 0x2A6D6)) for _ in range(count))

    name, alias = rare_letters(100), rare_letters(100)
    train(api, name)
    ok(api.put(f"/models/{name}/aliases/{alias}", json={"version": 1}))
    references = [rare_letters(200), *map(str, range(9_999))]
    body = {
        "model": f"{name}@{alias}",
        "records": [POOR] * 10_000,
        "references": references,
        "explain": False,
    }
    first, again = (ok(api.post("/predict", json=body))["results"] for _ in range(2))
    assert again == [answer | {"replayed": True} for answer in first]
    assert len({answer["decision_id"] for answer in first}) == 10_000


def test_decisions_are_searched_and_paged(api, name):
    train(api, name, **POLICY)
    ok(predict(api, name, POOR, reference=f"{name}-a"))
    middle = datetime.now(UTC)
    ok(predict(api, name, RICH, reference="b"))
    ok(predict(api, f"{name}:1", POOR, reference="c"))

    assert references(api, model=name) == references(api, model=f"{name}:1") == ["c", "b", f"{name}-a"]
    assert references(api, model=f"{name}@live") == ["b", f"{name}-a"]
    assert references(api, model=name, decision="approve") == ["b"]
    assert references(api, reference=f"{name}-a") == [f"{name}-a"]
    assert references(api, model=name, since=middle.isoformat()) == ["c", "b"]
    assert references(api, model=name, until=middle.replace(tzinfo=None).isoformat()) == [f"{name}-a"]
    assert references(api, model=name, since="0001-01-01", until="2000-01-01") == []
    cursor = ok(api.get("/decisions", params={"model": name, "limit": 2}))["next"]
    assert references(api, model=name, cursor=cursor) == [f"{name}-a"]
    assert refused(api.get("/decisions?refrence=b"), 422)["field"] == "refrence"


def test_the_csv_has_every_decision_with_its_inputs_and_no_formula(api, name):
    train(api, name, rows=[{**row, "grade": "A"} for row in ROWS], **POLICY)
    records = [{"income": -index, "region": "=1+1", "grade": "B"} for index in range(1100)]
    ok(
        api.post(
            "/predict", json={"model": name, "records": records, "references": list(map(str, range(1100)))}
        )
    )
    response = api.get("/decisions", params={"model": name, "format": "csv"})
    rows = list(csv.DictReader(io.StringIO(response.text)))
    assert sorted(int(row["reference"]) for row in rows) == list(range(1100))
    assert all(int(row["income"]) == -int(row["reference"]) for row in rows)
    wanted = {
        "region": "'=1+1",
        "grade": "B",
        "whytree_grade": "",
        "decision": "decline",
        "reasons": "income",
    }
    assert wanted.items() <= rows[0].items()
    assert ok(api.get(f"/datasets/{upload(api, response.content)}"))["rows"] == 1100
    assert api.get("/decisions?model=absent&format=csv").text.splitlines()[0].startswith("decision_id,")


def test_a_key_reads_only_its_own_decisions(server, name):
    (_, own), (_, other) = new_key(server, "predict"), new_key(server, "train")
    train(server.http, name)
    path = f"/decisions/{ok(predict(server.http, name, headers=own, reference='a'))['decision_id']}"
    assert ok(server.http.get(path, headers=own)) == ok(server.http.get(path))
    refused(server.http.get(path, headers=other), 404)


def test_another_caller_learns_nothing_by_guessing_under_a_reference(server, name):
    api, (_, owner), (_, spy) = server.http, new_key(server, "predict"), new_key(server, "predict")
    train(api, name, **POLICY)
    ok(predict(api, name, POOR, owner, reference="a"))
    refusals = [predict(api, name, guess, spy, reference="a") for guess in (POOR, RICH, {})]
    assert len({str(refused(each, 409, "reference_reused")) for each in refusals}) == 1

    guesses = [{**POOR, "income": income} for income in range(1990, 2010)]
    for key in (spy, owner):
        body = {"model": name, "records": guesses, "references": ["a"] * 20}
        results = ok(api.post("/predict", json=body, headers=key))["results"]
        assert {result["error"]["code"] for result in results} == {"reference_reused"}
    assert ok(predict(api, name, POOR, owner, reference="a"))["replayed"]
    assert ok(predict(api, name, POOR, reference="a"))["replayed"]  # An admin may read the log anyway.


def test_a_key_takes_over_from_a_revoked_one_of_its_name(server, name):
    api, (old_id, old) = server.http, new_key(server, "predict", name)
    train(api, name)
    first = ok(predict(api, name, POOR, old, reference="a"))
    with database_of(server) as database, database.write() as connection:
        keys.revoke(connection, old_id)
    (_, new), (_, other) = new_key(server, "predict", name), new_key(server, "predict", f"not-{name}")
    assert ok(predict(api, name, POOR, new, reference="a")) == first | {"replayed": True}
    ok(api.get(f"/decisions/{first['decision_id']}", headers=new))
    refused(predict(api, name, POOR, other, reference="a"), 409)
    refused(api.get(f"/decisions/{first['decision_id']}", headers=other), 404)


def test_a_very_long_level_is_refused_and_not_recorded_unless_training_had_it(api, name):
    known = "k" * 2000
    train(api, name, rows=[{**row, "region": row["region"].replace("north", known)} for row in ROWS])
    records = [{**POOR, "region": region, "note": "n" * 5000} for region in ("x" * 1000, "x" * 1001, known)]
    body = {"model": name, "records": [{}, *records], "references": list("abcd")}
    results = ok(api.post("/predict", json=body))["results"]
    assert [result.get("error", {}).get("status") for result in results] == [422, None, 413, None]
    assert refused(predict(api, name, records[1], reference="e"), 413, "value_too_long")["field"] == "region"
    assert references(api, model=name) == ["d", "b"]


def test_an_erased_decision_is_in_no_file(sqlite_server, name):
    api, url, secret = sqlite_server.http, sqlite_server.settings["database_url"], "Wang-Xiaoming-110101"
    train(api, name)
    id = ok(predict(api, name, {**POOR, "region": secret}, reference=secret))["decision_id"]
    refused(predict(api, name, {**POOR, "income": secret}), 422)
    assert references(api, reference=secret) and secret.encode() in sqlite_bytes(url)
    ok(api.delete(f"/decisions/{id}"), 204)
    assert secret.encode() not in sqlite_bytes(url) and secret not in sqlite_server.log
    refused(api.get(f"/decisions/{id}"), 404)
