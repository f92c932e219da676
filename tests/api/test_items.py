"""A column of items, from its upload to the log and back into training."""

import json
from collections import Counter

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from tests.apps import OPTIONS, applicants
from tests.book import decide, on_log, report
from tests.calls import new_key, ok, predict, refused, train, upload
from tests.loans import run, sheet, table

ROWS, LATER = applicants(), applicants(250, seed=1)
RISKY = {"age": 30, "apps": ["快贷", "never seen"]}


def as_csv(rows, written):
    return pl.DataFrame([row | {"apps": written(row["apps"])} for row in rows]).write_csv()


def test_every_way_of_sending_items_gives_the_same_model(sqlite_server, name):
    api = sqlite_server.http
    dataset = ok(api.post("/datasets", content=as_csv(ROWS, json.dumps)), 201)
    apps = dataset["columns"][1]
    commonest = Counter(app for row in ROWS for app in row["apps"]).most_common(1)[0]
    assert (apps["type"], tuple(apps["top"][0].values())) == ("items", commonest)
    train(api, name, dataset=dataset["id"], **OPTIONS)
    train(api, name, rows=ROWS, **OPTIONS)
    train(api, name, rows=[row | {"apps": dict.fromkeys(row["apps"], 1)} for row in ROWS], **OPTIONS)
    train(
        api,
        name,
        dataset=upload(api, as_csv(ROWS, "|".join)),
        columns={"apps": {"separator": "|"}},
        **OPTIONS,
    )
    rules = [
        [own["rule"] for own in ok(api.get(f"/models/{name}:{at}/rules"))["items"]] for at in range(1, 5)
    ]
    assert rules == [rules[0]] * 4 and 'apps["快贷"] > 0' in rules[0]

    answer = ok(predict(api, name, RISKY))
    step, reason = answer["explanation"]["paths"][0]["steps"][0], answer["explanation"]["reasons"][0]
    assert (answer["decision"], answer["warnings"]) == ("decline", [])
    assert (step["feature"], step["item"], reason["feature"], reason["item"]) == ("apps", "快贷") * 2
    assert ok(predict(api, f"{name}:4", RISKY | {"apps": "x|快贷"}))["risk"] == answer["risk"]
    assert refused(predict(api, name, RISKY | {"apps": "快贷"}), 422)["field"] == "apps"
    schema = ok(api.get(f"/models/{name}/schema"))
    assert [own["name"] for own in schema["inputs"]] == ["age", "apps"]
    ok(predict(api, name, schema["example"]))


def test_a_predict_key_is_shown_no_rare_item(sqlite_server, name):
    api, rare = sqlite_server.http, {"age": 30, "apps": ["13800000000"], "status": "bad"}
    rows = [row | {"status": "bad" if "快贷" in row["apps"] else "good"} for row in ROWS]
    train(api, name, rows=[*rows, rare], **OPTIONS)
    assert ok(api.get(f"/models/{name}/schema"))["inputs"][1]["items"] == ["快贷", "13800000000"]
    schema = ok(api.get(f"/models/{name}/schema", headers=new_key(sqlite_server, "predict")[1]))
    assert schema["inputs"][1]["items"] == schema["example"]["apps"] == ["快贷"]


def test_a_libsvm_file_trains_in_one_call(sqlite_server, name):
    api, lines = sqlite_server.http, "".join(f"{at % 2} {at % 7}:1 {900 + at % 2}:2.5\n" for at in range(100))
    form = {"name": name, "target": "label"}
    job = ok(api.post("/train?wait=400&format=libsvm", data=form, files={"file": lines}))
    assert ok(api.get(f"/datasets/{job['dataset']}"))["reading"]["format"] == "libsvm"
    assert [ok(predict(api, name, {"items": {key: 2.5}}))["prediction"] for key in ("900", "901")] == [0, 1]


def test_the_log_keeps_whole_cells_and_can_be_measured_and_learned_from(api, name):
    train(api, name, rows=ROWS, columns={"apps": {"separator": ";"}}, **OPTIONS)
    forms = (list, ";".join, lambda apps: dict.fromkeys(apps, 1))
    records = [{"age": row["age"], "apps": forms[at % 3](row["apps"])} for at, row in enumerate(LATER)]
    references, labels = [f"{name}-{at}" for at in range(len(LATER))], [row["status"] for row in LATER]
    answers = decide(api, name, records, references)
    ok(report(api, name, *zip(references, labels, strict=True)))
    assert ok(api.get(f"/decisions/{answers[2]['decision_id']}"))["inputs"] == records[2]
    assert ok(predict(api, name, records[0], reference=references[0]))["replayed"]
    refused(predict(api, name, records[0] | {"apps": ["other"]}, reference=references[0]), 409)

    exported = api.get(f"/decisions?model={name}&format=csv")
    assert json.loads(table(exported)["apps"][-1]) == records[0]["apps"]
    assert (
        json.loads(sheet(api.get(f"/decisions?model={name}&format=xlsx"))[-3]["apps"]) == records[2]["apps"]
    )
    scores = table(api.get(run(api, name, "score", upload(api, exported.content))["result"]["output"]))
    assert scores["decision"].to_list() == [answer["decision"] for answer in answers[::-1]]

    same = upload(api, as_csv(LATER, json.dumps))
    assert ok(api.get(f"/models/{name}/drift")) == ok(api.get(f"/models/{name}/drift?dataset={same}"))
    made = on_log(
        api,
        name,
        "datasets",
    )["result"]["dataset"]
    promoted = train(api, name, dataset=made, based_on=name, promote=True, **OPTIONS)
    train(api, name, dataset=same, **OPTIONS)
    assert (promoted["trial"]["source"], promoted["trial"]["rows"]) == ("decisions", len(LATER))
    assert ok(api.get(f"/models/{name}:2/rules"))["items"] == ok(api.get(f"/models/{name}:3/rules"))["items"]

    live = on_log(api, name, "performance", against=f"{name}:1")["result"]
    auc = roc_auc_score([label == "bad" for label in labels], [answer["risk"] for answer in answers])
    assert [live["metrics"]["auc"], live["against"]["metrics"]["auc"]] == pytest.approx([auc, auc])
