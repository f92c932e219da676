import io
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from service.client import Client, Conflict, Forbidden, Invalid, NotFound, Unauthorized, results
from tests.calls import CSV, PLAIN, POLICY, POOR, RICH, ROWS, new_key, ok, predict, train
from tests.loans import BOOK, LATER, OPTIONS
from tests.servers import ADMIN_KEY, ROOT


@pytest.fixture(scope="module")
def client(shared_server):
    with Client(shared_server("sqlite").url, ADMIN_KEY, timeout=400) as client:
        yield client


def test_a_prediction_has_all_that_the_server_said(client, sqlite_server, name):
    columns = {"income": {"mutable": True}}
    trained = client.train(name, rows=ROWS, columns=columns, **PLAIN, **POLICY).result()
    assert (trained.model, trained.live) == (f"{name}:1", True)
    parts = ["rule", "paths", "reasons", "contributions", "counterfactual"]
    answer = client.predict(name, POOR, explain=parts)
    assert answer.model_dump(exclude_unset=True) == ok(predict(sqlite_server.http, name, explain=parts))
    assert (answer.decision, answer.explanation.counterfactual.changes[0].before) == ("decline", 2000)
    assert client.predict(name, client.schema(name).example, explain=False).explanation.reasons == []


def test_references_and_batches(client, sqlite_server, name):
    train(sqlite_server.http, name, **POLICY)
    first = client.predict(name, POOR, reference="申请-1")
    assert client.decision(first.decision_id).answer == first
    again, bad, other = client.predict_many(name, [POOR, {"incme": 1}, RICH], references=["申请-1", "b", "c"])
    assert (again.replayed, again.decision_id, other.decision) == (True, first.decision_id, "approve")
    assert isinstance(bad, Invalid) and bad.where == {"field": "income"}
    found = client.decisions(model=name, since=datetime(2020, 1, 1, tzinfo=UTC), limit=1)
    assert [decision.reference for decision in found] == ["c", "申请-1"]
    with pytest.raises(Conflict, match="other inputs"):
        client.predict(name, RICH, reference="申请-1")


def test_values_from_databases_and_numpy_are_sent_as_they_are_meant(client, sqlite_server, name):
    train(sqlite_server.http, name)
    for value, sent in [(Decimal("4200.50"), 4200.5), (np.int64(7), 7), (np.float32("nan"), None)]:
        answer = client.predict(name, {**POOR, "income": value, "day": date(2026, 1, 5)})
        assert answer.explanation.paths[0].steps[0].value == sent
    with pytest.raises(Invalid, match="holds a set"):
        client.predict(name, {**POOR, "income": {1}})


def test_a_table_in_memory_is_uploaded_with_its_matrices_and_lists(client, name):
    events = sparse.random_array((300, 100_000), density=0.0001, rng=0, format="lil")
    events[::2, 77_777] = 2
    table = {"events": events.tocsr(), "apps": [["a", "b"], []] * 150, "status": ["bad", "good"] * 150}
    assert [column.type for column in client.upload(table).columns] == ["items", "items", "categorical"]
    assert client.upload(pd.DataFrame({"apps": [{"a": 2}, None]})).columns[0].missing == 1
    client.train(name, file=table, ignore=["apps"], **PLAIN).result()
    bad, good = client.predict_many(name, [{"events": table["events"][[row]]} for row in (0, 1)])
    assert (bad.prediction, good.prediction, bad.explanation.paths[0].steps[0].item) == (
        "bad",
        "good",
        "77777",
    )
    assert client.predict(name, client.schema(name).example).model == f"{name}:1"


def test_settings_and_differences(client, name):
    client.train(name, rows=ROWS, **PLAIN, **POLICY).result()
    client.revise(name, policy={"decline": 0.6})
    assert client.settings(f"{name}:2").options["policy"]["decline"] == 0.6
    (changed,) = client.differences(f"{name}:2", f"{name}:1").items
    assert (changed.setting, changed.model, changed.against) == ("decline", 0.6, 0.5)


def test_an_analysts_round(client, name, tmp_path):
    BOOK.write_csv(path := tmp_path / "贷款.csv", separator=";")
    seen = []
    client.train(name, file=path, reading={"delimiter": ";"}, target="status", **OPTIONS).result(
        watch=seen.append
    )
    assert (seen[-1].status, seen[-1].progress) == ("succeeded", 1)
    later = client.upload(LATER.write_csv().encode())
    assert client.evaluate(name, later.id).result().metrics["rows"] == later.rows == 200
    assert client.drift(name, dataset=later.id).score.psi < 0.25
    assert client.rules(name, max_depth=0, dataset=later.id).items[0].validation.samples == 200

    job, file = client.score(name, later.id, keep=["id"]), io.BytesIO()
    assert job.result().rows == client.job(job.id).result().rows == 200
    client.output(job.id, file)
    assert file.getvalue().startswith(b"id,prediction,risk") and file.getvalue().count(b"\n") == 201
    client.delete_dataset(later.id)
    with pytest.raises(NotFound, match="erased"):
        client.output(job.id, file)

    assert client.revise(name, edits=[{"node": 0, "prune": True}]).n_leaves == 1
    assert client.import_version(name, client.export(name)).model == f"{name}:3"
    assert client.move_alias(name, "live", 3, note="again").previous == 1
    assert [card.aliases for card in client.versions(name)] == [["live"], [], []]
    assert next(model for model in client.models() if model.name == name).latest == 3


def test_refusals_and_failed_jobs_raise_their_kind(client, sqlite_server, name):
    with Client(sqlite_server.url, "wrong") as stranger, pytest.raises(Unauthorized):
        stranger.card(name)
    key = new_key(sqlite_server, "predict")[1]["Authorization"].removeprefix("Bearer ")
    with Client(sqlite_server.url, f"{key}\n") as backend, pytest.raises(Forbidden):
        backend.card(name)
    with pytest.raises(NotFound):
        client.card("absent")
    for odd in ("..", "", "a/b", "a?b"):
        with pytest.raises(Invalid):
            client.move_alias(name, odd, 1)

    client.train(name, file=CSV.encode(), **PLAIN).result()
    job = client.evaluate(name, client.upload(CSV.encode()).id, amount="region")
    with pytest.raises(Invalid, match="`region` in row 1") as failure:
        job.result()
    assert failure.value.where["job"] == job.id


def test_every_declared_field_is_one_of_the_servers(sqlite_server):
    """A field with a default would hide a renaming."""
    schemas = ok(sqlite_server.http.get("/openapi.json"))["components"]["schemas"].values()
    shapes = [set(schema.get("properties", ())) for schema in schemas]
    for kind in vars(results).values():
        if isinstance(kind, type) and issubclass(kind, results.Result):
            fields = {field.alias or name for name, field in kind.model_fields.items()}
            assert any(fields <= shape for shape in shapes), kind


@pytest.mark.parametrize(
    ("start", "unwanted"),
    [
        ("import service.client", {"service.engine", "numpy", "sqlalchemy"}),
        (
            "from service.cli import app; app(['--help'], standalone_mode=False)",
            {"service.engine", "numpy", "sqlalchemy", "pydantic", "httpx"},
        ),
    ],
)
def test_the_client_and_the_help_import_no_engine(start, unwanted):
    code = f"{start}; import sys; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert not unwanted & set(loaded.stdout.split())


def test_outcomes_performance_and_a_dataset_of_the_log(client, name):
    client.train(name, rows=ROWS, **PLAIN, **POLICY).result(), client.revise(name, policy={"review": 0.1})
    assert client.move_alias(name, "live", 1, challenger={"version": 2, "share": 1}).challenger.share == 1
    client.predict_many(name, [RICH, RICH, POOR], references=["01", "02", "03"])
    listed = [
        {"reference": "01", "outcome": "bad", "observed_at": date(2026, 1, 5), "amount": Decimal("9.5")}
    ]
    assert client.report_outcomes(name, listed).recorded == 1
    assert client.report_outcomes(
        name, file=b"reference|outcome\n02|good\n2|bad", delimiter="pipe"
    ).unknown == ["2"]
    found = client.performance(name, 0, since=date(2020, 1, 1), against=f"{name}:1").result()
    assert (found.rows, found.metrics["bad_rate"], found.versions[0].value) == (3, 0.5, f"{name}:2")
    made = client.dataset_from_log(name, 0).result()
    assert client.evaluate(name, [made.dataset]).result().unlabelled_rows == made.unlabelled_rows == 1
