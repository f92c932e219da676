import json
import shutil
import subprocess

import pytest

from service.api.routes.predict import Prediction, Predictions
from service.engine import Model
from tests.calls import POLICY, POOR, RICH, new_key, ok, predict, refused, train
from tests.servers import ADMIN_KEY

JAVA = """
import java.net.URI;
import java.net.http.*;

public class Call {
    public static void main(String[] args) throws Exception {
        var client = HttpClient.newHttpClient();
        var request = HttpRequest.newBuilder(URI.create(args[0])).header("Authorization", "Bearer " + args[1])
            .POST(HttpRequest.BodyPublishers.ofString(args[2])).build();
        for (int i = 0; i < 2; i++)
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
    }
}
"""


@pytest.fixture(scope="module")
def api(shared_server):
    api = shared_server("sqlite").http
    train(api, "loans", **POLICY)
    return api


def test_the_answer_is_the_engines_own_and_fits_its_schema(api):
    options = {"explain": ["rule", "paths", "reasons", "contributions"], "language": "zh"}
    answer = ok(predict(api, "loans", **options))
    model = Model.from_json(api.get("/models/loans/export").content)
    assert answer == {"model": "loans:1", **model.explain(POOR, **options)}
    assert Prediction.model_validate(answer).decision == "decline"


def test_a_batch_keeps_its_order_and_a_bad_record_spoils_no_other(api):
    records = [POOR, {"incme": 1, "region": "north"}, RICH] * 20
    batch = ok(api.post("/predict", json={"model": "loans@live", "records": records}))
    assert (Predictions.model_validate(batch).errors, batch["model"]) == (20, "loans:1")
    assert batch["results"][0::3] == [ok(predict(api, "loans", POOR))] * 20
    assert batch["results"][2::3] == [ok(predict(api, "loans", RICH))] * 20
    assert all(word in batch["results"][1]["error"]["detail"] for word in ("income", "incme"))


@pytest.mark.parametrize("value", ["Infinity", "1e999", "true", '"abc"', "[1]", '{"a": 1}', "9" * 400])
def test_a_value_that_is_no_number_is_named(api, value):
    body = f'{{"model": "loans", "record": {{"income": {value}, "region": "north"}}}}'
    assert refused(api.post("/predict", content=body), 422)["field"] == "income"


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 422),
        (b"[]", 422),
        (b'{"model": "loans", "record": {"region": "\xff"}}', 422),
        (b'{"model": "loans", "record": {"income": 1, "region": "\\ud800"}}', 422),
        (b'{"model": "loans", "record": {"a": ' + b"[" * 100_000, 422),
        ({"model": "loans"}, 422),
        ({"model": "loans", "record": POOR, "records": [POOR]}, 422),
        ({"model": "loans", "record": POOR, "references": ["a"]}, 422),
        ({"model": "loans", "records": [POOR], "reference": "a"}, 422),
        ({"model": "loans", "records": [POOR], "references": []}, 422),
        ({"model": "loans", "record": POOR, "reference": "a\0"}, 422),
        ({"model": "loans", "record": POOR, "explian": False}, 422),
        ({"model": "loans:1@live", "record": POOR}, 422),
        ({"model": "loans:99999999999", "record": POOR}, 422),
        ({"model": "loans:9", "record": POOR}, 404),
        ({"model": "loans@nobody", "record": POOR}, 404),
        ({"model": "absent", "record": POOR}, 404),
        ({"model": "loans", "records": [{}] * 10_001}, 413),
        ({"model": "loans", "records": [1] * 200_000}, 413),
        ({"model": "loans", "records": [POOR], "references": [1] * 200_000}, 413),
        ({"model": "loans", "record": POOR, "explain": [1] * 200_000}, 413),
    ],
    ids=lambda value: str(value)[:60],
)
def test_a_bad_request_is_a_problem(api, body, status):
    refused(api.post("/predict", content=body if isinstance(body, bytes) else json.dumps(body)), status)


def test_a_byte_order_mark_and_a_very_long_integer_are_taken(api):
    body = json.dumps({"model": "loans", "record": {"income": 10**30, "region": 10**30}, "reference": "long"})
    assert ok(api.post("/predict", content=body.encode("utf-8-sig")))["decision"] == "review"


def test_names_come_back_as_written(api):
    columns = ["月收入(元)", "a b", "a_b", "a.b", "<b>x</b>", "it's"]
    rows = [{**dict.fromkeys(columns, i), "status": "坏" if i < 5 else "好"} for i in range(10)]
    assert train(api, "信用评分", rows=rows)["model"] == "信用评分:1"
    schema = ok(api.get("/models/信用评分/schema"))
    assert [column["name"] for column in schema["inputs"]] == columns
    assert ok(predict(api, "信用评分", {**schema["example"], columns[0]: 0}))["prediction"] == "坏"


def test_a_predict_keys_schema_has_no_value_of_a_single_applicant(api, sqlite_server, name):
    rows = [
        {"job": job, "surname": f"surname {row % 30}", "age": 20 + row % 7, "status": job == "none"}
        for row, job in enumerate(["none"] * 20 + ["clerk"] * 20 + ["mayor of Lhasa"])
    ]
    columns = {"surname": {"type": "categorical", "required": True}}
    train(api, name, rows=rows, columns=columns)
    path, key = f"/models/{name}/schema", new_key(sqlite_server, "predict")[1]
    assert all(word in api.get(path).text for word in ("Lhasa", "surname 7"))
    schema = ok(api.get(path, headers=key))
    shown = [(each["levels"], each["low"], each["high"]) for each in schema["inputs"]]
    assert shown == [(["clerk", "none"], None, None), (None, None, None), (None, None, None)]
    assert "surname " not in str(schema)
    assert ok(predict(api, name, schema["example"], key))["warnings"] == []


@pytest.mark.skipif(not shutil.which("javac"), reason="no JDK is installed")
def test_javas_default_client_is_answered(api, sqlite_server, tmp_path):
    (source := tmp_path / "Call.java").write_text(JAVA)
    body = json.dumps({"model": "loans", "record": POOR})
    command = ["java", "-XX:TieredStopAtLevel=1", source, f"{sqlite_server.url}/predict", ADMIN_KEY, body]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    assert [json.loads(line) for line in lines] == [ok(predict(api, "loans"))] * 2
    assert "upgrade" not in sqlite_server.log
