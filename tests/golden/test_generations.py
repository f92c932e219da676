"""What earlier releases stored must open, and give the answers that they gave. write.py adds a generation."""

import gzip
import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from service.engine import Model
from service.engine.model_file import FORMAT
from service.store.tables import metadata
from tests.calls import database_of, ok
from tests.golden.write import outcome
from tests.servers import Postgres, Server

GENERATIONS = sorted(Path(__file__).parent.glob("[0-9]*"))
MODELS = [path for generation in GENERATIONS for path in sorted(generation.glob("*.model.json"))]


def unpacked(path):
    return gzip.decompress(path.read_bytes()).decode()


def assert_kept(then, now, place):
    """A release may add fields. Another CPU may add floats in another order."""
    if isinstance(then, dict):
        for name in then.keys() - {"detail"}:  # It is prose.
            assert_kept(then[name], now[name], f"{place}.{name}")
    elif isinstance(then, list):
        assert len(then) == len(now), place
        for index, pair in enumerate(zip(then, now, strict=True)):
            assert_kept(*pair, f"{place}[{index}]")
    else:
        assert now == (pytest.approx(then, rel=1e-14, abs=1e-12) if isinstance(then, float) else then), place


def restore(dump, url):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(dump)
    else:
        command = [Postgres.programs() / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", url]
        subprocess.run(command, input=dump.encode(), stdout=subprocess.DEVNULL, check=True)


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_an_export_gives_its_recorded_answers(path):
    recorded = json.loads(unpacked(path.with_name(path.name.replace("model.json", "answers.json.gz"))))
    model = Model.load(path)
    for record, answer in zip(recorded["records"], recorded["answers"], strict=True):
        now = model.explain(record, explain=recorded["explain"])
        assert_kept(answer, {"model": answer["model"], **now}, "answer")


def test_the_present_format_has_a_generation():
    assert FORMAT in {json.loads(path.read_bytes())["format"] for path in MODELS}


@pytest.mark.parametrize("generation", GENERATIONS, ids=lambda path: path.name)
def test_a_database_gives_its_recorded_answers(generation, backend, database_url, tmp_path):
    restore(unpacked(generation / f"{backend}.sql.gz"), database_url)
    recorded = json.loads(unpacked(generation / f"{backend}.calls.json.gz"))
    with Server(tmp_path, database_url=database_url) as server:
        for call in recorded["calls"]:
            request = call.pop("request")
            assert_kept(call, outcome(server.http.request(**request)), request["url"])
        job = ok(server.http.get(f"/jobs/{recorded['queued']}?wait=400"))
    assert job["result"]["model"] == "waiting:1"
    # A change to the schema needs a new migration, since this database has run the old ones.
    with database_of(server) as database, database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
