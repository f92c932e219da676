import os

import pytest

from service.engine.model import format as model_format
from service.errors import Invalid
from service.settings import Settings, read_settings
from tests.calls import PLAIN, ROWS, ok, refused, train
from tests.servers import Server


@pytest.fixture
def read(monkeypatch):
    def read(**variables):
        for name in [name for name in os.environ if name.startswith("WHYTREE_")]:
            monkeypatch.delenv(name)
        for name, text in variables.items():
            monkeypatch.setenv(f"WHYTREE_{name}", text)
        return read_settings()

    return read


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"DATABSE_URL": "postgresql://me:secret@127.0.0.1/db"}, "mean WHYTREE_DATABASE_URL"),
        ({"DB_URL": "postgresql://me:secret@127.0.0.1/db"}, "mean WHYTREE_DATABASE_URL"),
        ({"ADMINKEY": "a-secret-of-16-characters"}, "mean WHYTREE_ADMIN_KEY"),
        ({"MAX_UPLOAD": "1000"}, "mean WHYTREE_MAX_UPLOAD_BYTES"),
        ({"DATABASE_URL": "postgresql://me:my@secret@127.0.0.1/db"}, "WHYTREE_DATABASE_URL: .*%40"),
        ({"DATA_ROOTS": "/data,s3://me:secret@bucket"}, "WHYTREE_DATA_ROOTS: .*no credentials"),
        ({"DATA_ROOTS": "secrets"}, "WHYTREE_DATA_ROOTS: .*absolute"),
        ({"ADMIN_KEY": "secret"}, "WHYTREE_ADMIN_KEY: .*16"),
        ({"ADMIN_KEY": "a-secret-of-16-characters\n"}, "WHYTREE_ADMIN_KEY: .*line break"),
        ({"ADMIN_KEY": "密钥secret-of-16-characters"}, "WHYTREE_ADMIN_KEY: .*ASCII"),
        ({"LEASE_SECONDS": "inf", "READERS": "0"}, "WHYTREE_READERS: .* WHYTREE_LEASE_SECONDS: "),
        ({"MAX_TRAIN_BODY_BYTES": "2000", "MAX_UPLOAD_BYTES": "1000"}, "BODY_BYTES is over WHYTREE_MAX_UP"),
        (
            {"MAX_UPLOAD_BYTES": "2000", "MAX_JOB_MEMORY_BYTES": "1000"},
            "UPLOAD_BYTES is over WHYTREE_MAX_JOB",
        ),
    ],
)
def test_a_bad_setting_is_named_and_no_value_is_repeated(read, variables, message):
    with pytest.raises(Invalid, match=message) as refusal:
        read(**variables)
    assert "secret" not in str(refusal.value) and refusal.value.__context__ is None


def test_one_limit_may_be_lowered_alone(read):
    assert read(MAX_UPLOAD_BYTES="1000", READERS="").max_upload_bytes == 1000


def test_roots_are_parted_by_commas(read):
    assert read().data_roots == ()
    assert read(DATA_ROOTS="/data/a b, s3://bucket/loans/,").data_roots == ("/data/a b", "s3://bucket/loans/")


def test_a_user_name_may_hold_an_at_sign(read):
    url = "postgresql://me@office:secret%40@127.0.0.1/db"
    assert read(DATABASE_URL=url).database_url == url


def test_other_programs_variables_do_not_stop_a_start(read, caplog):
    links = dict.fromkeys(["PORT", "PORT_8000_TCP_ADDR", "SERVICE_HOST", "DATABASE_PORT"], "secret")
    read(**links, DATABASE_URL="sqlite:///a.db", URL="http://127.0.0.1", KEY="secret")
    assert caplog.messages[0].endswith(", ".join(f"WHYTREE_{name}" for name in sorted(links)))


@pytest.mark.soak
def test_a_models_limits_can_be_lowered_from_the_formats(tmp_path, sqlite_server, name):
    ceilings = (model_format.MAX_CLASSES, model_format.MAX_TREES, model_format.MAX_NODES)
    assert (Settings().max_classes, Settings().max_trees, Settings().max_nodes) == ceilings
    train(sqlite_server.http, name, algorithm="gbdt", params={"n_estimators": 3, "early_stopping": False})
    export = sqlite_server.http.get(f"/models/{name}/export").content
    with Server(tmp_path, max_classes=2, max_trees=2, max_nodes=2) as server:

        def ask(**options):
            return server.http.post("/train?wait=400", json={"name": "a", "rows": ROWS, **PLAIN, **options})

        refusals = [
            refused(ask(algorithm="random_forest", params={"n_estimators": 3}), 413),
            refused(server.http.post("/models/a/import", content=export), 413),
            ok(ask(target="income", task="classification"))["error"],
            ok(ask())["error"],
        ]
        assert ok(server.http.get("/models"))["items"] == []
    for refusal, noun in zip(refusals, ["TREES", "TREES", "CLASSES", "NODES"], strict=True):
        assert f"WHYTREE_MAX_{noun}" in refusal["detail"]
