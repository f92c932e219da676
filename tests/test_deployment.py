"""The commands and the configuration in docs/deployment.md, run as they are printed."""

import re
import shutil
import ssl
import stat
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest

from service.demo import synthetic_loans
from tests.calls import database_of, ok, predict, refused, train
from tests.manual import blocks
from tests.servers import ADMIN_KEY, Postgres, Server, bearer, eventually, free_port

PAGE = blocks("docs/deployment.md")


def under(heading, language="sh"):
    return [block.text for block in PAGE if (block.heading, block.language) == (heading, language)]


def run(script, server):
    path = f"{Postgres.programs()}:{server.environment['PATH']}"
    subprocess.run(
        ["sh", "-ec", script], cwd=server.folder, env=server.environment | {"PATH": path}, check=True
    )


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


@pytest.mark.soak
def test_the_page_names_the_metrics_that_there_are(sqlite_server):
    served = set(re.findall(r"# TYPE (\w+)", sqlite_server.http.get("/metrics").text))
    (alerts,) = under("Monitoring", "yaml")
    assert {name.removesuffix("_bucket") for name in re.findall(r"whytree_\w+", alerts)} <= served


@pytest.mark.soak
def test_a_backup_of_a_running_server_is_restored(backend, new_database_url, tmp_path):
    is_sqlite = backend == "sqlite"
    need("sqlite3" if is_sqlite else "sh")
    back_up, restore = under("SQLite" if is_sqlite else "Postgres")
    with Server(tmp_path, **({} if is_sqlite else {"database_url": new_database_url(backend)})) as server:
        train(server.http, "credit")
        kept = ok(predict(server.http, "credit", reference="before"))
        run(back_up, server)
        ok(predict(server.http, "credit", reference="after"))
        server.process.kill()  # It leaves a log that must not be applied to the backup.
    (backup,) = [*tmp_path.glob("backup.db"), *tmp_path.glob("whytree.dump")]
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600

    server = Server(tmp_path, **({} if is_sqlite else {"database_url": new_database_url(backend)}))
    run(restore, server)
    with server:
        assert [it["reference"] for it in ok(server.http.get("/decisions"))["items"]] == ["before"]
        assert ok(predict(server.http, "credit", reference="before")) == kept | {"replayed": True}
        assert train(server.http, "credit", based_on="credit")["model"] == "credit:2"


@pytest.mark.soak
def test_vacuum_takes_an_erased_decision_out_of_postgress_file(shared_server, name):
    server, reference = shared_server("postgres"), "11010119900307"

    def is_in_the_file():
        with database_of(server) as database, database.read() as connection:
            connection.exec_driver_sql("CHECKPOINT")
            query = "SELECT pg_read_binary_file(pg_relation_filepath('decisions'))"
            return reference.encode() in connection.exec_driver_sql(query).scalar()

    train(server.http, name)
    decision = ok(predict(server.http, name, reference=reference))["decision_id"]
    ok(server.http.delete(f"/decisions/{decision}"), 204)
    assert is_in_the_file()
    run(*under("Erasure"), server)
    assert not is_in_the_file()


@contextmanager
def nginx(folder, ports):
    """A client of the documented proxy, whose upstreams have these ports."""
    (config,), port = under("A TLS proxy", "nginx"), free_port()
    for old, new in zip(
        [":8000", ":8001", " 443"], [f":{ports[0]}", f":{ports[1]}", f" 127.0.0.1:{port}"], strict=True
    ):
        config = config.replace(old, new)
    config = re.sub("/etc/whytree|/var/log/nginx", str(folder), config)
    temporary = [f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")]
    whole = f"daemon off; pid pid; events {{}} http {{ access_log off; {' '.join(temporary)}\n{config} }}"
    (folder / "nginx.conf").write_text(whole)
    certify = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem -subj /CN=test"
    subprocess.run([*certify.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True)
    trust = ssl.create_default_context(cafile=folder / "certificate.pem")
    options = {"headers": bearer(ADMIN_KEY), "verify": trust, "timeout": 400, "trust_env": False}

    def is_up():
        with suppress(httpx.TransportError):
            return client.get("/readyz").is_success

    with (
        subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process,
        httpx.Client(base_url=f"https://127.0.0.1:{port}", **options) as client,
    ):
        try:
            eventually(is_up)
            yield client
        finally:
            process.terminate()


@pytest.mark.soak
def test_the_proxy_passes_large_uploads_and_long_waits_and_skips_a_dead_server(tmp_path):
    need("nginx")
    content = synthetic_loans(2_000_000).write_csv().encode()
    first = Server(tmp_path, max_upload_bytes=len(content) + 1000)
    second = Server(tmp_path, "--trainers=0", **first.settings)
    with first, second, nginx(tmp_path, [first.port, second.port]) as api:
        form = {"name": "large", "target": "status", "params": '{"max_depth": 2, "pruning": "none"}'}
        assert ok(api.post("/train?wait=400", data=form, files={"file": content}))["status"] == "succeeded"
        assert ok(api.post("/datasets", content=iter([content])), 201)["rows"] == 2_000_000
        refused(api.post("/datasets", content=content * 2), 413)
        train(api, "credit")

        first.process.kill()  # The one with the trainer.
        answers = [predict(api, "credit", reference=f"secret-{number}") for number in range(10)]
        assert all(answer.is_success for answer in answers)
        assert len(ok(api.get("/decisions?reference=secret-1"))["items"]) == 1
        job = ok(api.post("/train", data=form, files={"file": content[: content.index(b"\n", 9000)]}), 202)
        assert ok(api.get(f"/jobs/{job['id']}?wait=65"), 200)["status"] == "queued"  # nginx's default is 60.
    logged = "".join(path.read_text() for path in tmp_path.glob("whytree*.log"))
    assert answers[0].headers["x-request-id"] in logged and "secret" not in logged
