"""What earlier releases stored must open, and give the answers that they gave. write.py adds a generation."""

import gzip
import json
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from service.engine import Model
from service.engine.model.format import FORMAT
from service.engine.report.evaluate import EvaluateOptions, evaluate
from service.store.tables import metadata
from tests.calls import database_of, ok
from tests.golden.write import WITH_APPS, outcome
from tests.servers import Postgres, Server

GENERATIONS = sorted(Path(__file__).parent.glob("[0-9]*"))
MODELS = [path for generation in GENERATIONS for path in sorted(generation.glob("*.model.json"))]


def unpacked(path):
    return gzip.decompress(path.read_bytes()).decode()


def assert_kept(then, now, place, permitted=()):
    """A release may add fields. Another CPU may add floats in another order."""
    if check := next((permitted[end] for end in permitted if place.endswith(end)), None):
        check(then, now, place)
    elif isinstance(then, dict):
        for name in then.keys() - {"detail"}:  # It is prose.
            assert_kept(then[name], now[name], f"{place}.{name}", permitted)
    elif isinstance(then, list):
        assert len(then) == len(now), place
        for index, pair in enumerate(zip(then, now, strict=True)):
            assert_kept(*pair, f"{place}[{index}]", permitted)
    else:
        assert now == (pytest.approx(then, rel=1e-14, abs=1e-12) if isinstance(then, float) else then), place


def fewer_or_neutral(then, now, place):
    """A reason may be dropped, or lose the lender's code and text. What it contributed stays."""
    earlier = {reason["feature"]: reason for reason in then}
    assert [reason["feature"] for reason in now] == [
        feature for feature in earlier if feature in {reason["feature"] for reason in now}
    ]
    assert bool(now) == bool(then), place
    for reason in now:
        is_neutral = reason["code"] == reason["feature"] and reason["text"].startswith(reason["code"])
        kept = ["contribution"] if is_neutral else ["code", "text", "contribution"]
        assert_kept({name: earlier[reason["feature"]][name] for name in kept}, reason, place)


def never_more_debt(then, now, place):
    """Advice that went the riskier way is replaced."""
    if then and any(change["to"] > change["from"] for change in then["changes"]):
        assert now is None or all(change["to"] < change["from"] for change in now["changes"]), place
    else:
        assert_kept(then, now, place)


def without_idle_nulls(then, now, place):
    """These inputs had no null in training."""
    for name in ("debt_ratio", "late_payments", "employment", "opened"):
        then = then.replace(f" or {name} is missing", "")
    naming_codes(then, now, place)


def naming_codes(then, now, place):
    """A rule now names a special code that its range takes in."""
    then, now = (re.sub(r"[()]| or late_payments in \[-9\]", "", text) for text in (then, now))
    assert now == then, place


def more_warnings(then, now, place):
    assert_kept(then, [notice for notice in now if notice["code"] != "unvalidated_leaves"], place)


def same_but_for_reasons(then, now, place):
    before, after = (pl.read_csv(text.encode(), infer_schema=False) for text in (then, now))
    assert after.select(pl.exclude("^reason_.*$")).equals(before.select(pl.exclude("^reason_.*$"))), place
    assert after["reason_1"].is_null().equals(before["reason_1"].is_null()), place


# How a generation's answers may differ today, by the end of their place. The changelog has each.
# A recorded decision is not among them: it is read and replayed as it was given.
NEW_ANSWERS = {
    "1": {".explanation.reasons": fewer_or_neutral, ".explanation.counterfactual": never_more_debt}
}
LISTINGS = {
    "1": {
        "/output.content": same_but_for_reasons,
        "].rule": without_idle_nulls,
        "].condition": without_idle_nulls,
        ".warnings": more_warnings,
    },
    "2": {"].rule": naming_codes, "].condition": naming_codes, ".warnings": more_warnings},
}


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
        assert_kept(
            answer, {"model": answer["model"], **now}, "answer", NEW_ANSWERS.get(path.parent.name, {})
        )


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_an_export_finds_the_rows_that_it_was_validated_on(path):
    model = Model.load(path)
    stored = model.evaluation.metrics
    found = evaluate(model, WITH_APPS, EvaluateOptions()).metrics
    # Format 1 did not keep the answers of its folds.
    expected = stored["training"] if found["in_sample"] and path.parent.name == "1" else stored
    assert_kept({name: expected[name] for name in found}, found, "metrics")


def test_the_present_format_has_a_generation():
    assert FORMAT in {json.loads(path.read_bytes())["format"] for path in MODELS}


@pytest.mark.parametrize(
    "generation",
    [GENERATIONS[0], *(pytest.param(later, marks=pytest.mark.soak) for later in GENERATIONS[1:])],
    ids=lambda path: path.name,
)
def test_a_database_gives_its_recorded_answers(generation, backend, database_url, tmp_path):
    restore(unpacked(generation / f"{backend}.sql.gz"), database_url)
    recorded = json.loads(unpacked(generation / f"{backend}.calls.json.gz"))
    with Server(tmp_path, database_url=database_url) as server:
        for call in recorded["calls"]:
            request = call.pop("request")
            permitted = NEW_ANSWERS if "records" in request.get("json", {}) else LISTINGS
            now = outcome(server.http.request(**request))
            assert_kept(call, now, request["url"], permitted.get(generation.name, {}))
        job = ok(server.http.get(f"/jobs/{recorded['queued']}?wait=400"))
    assert job["result"]["model"] == "waiting:1"
    # A change to the schema needs a new migration, since this database has run the old ones.
    with database_of(server) as database, database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
