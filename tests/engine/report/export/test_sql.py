import sqlite3
from contextlib import closing

import polars as pl
import psycopg
import pytest

from service.engine.report.export import export
from service.engine.tree.nodes import BLEND
from service.errors import Invalid
from tests.engine.random_models import model_of, random_model
from tests.engine.random_trees import chain, numeric
from tests.engine.report.export.cases import CASES, POLICY, assert_same_answers, clashing_names, fan, shaped

TYPES = {pl.String: "text", pl.Float64: "float8", pl.Int64: "bigint", pl.Boolean: "boolean", pl.Date: "date"}


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def warehouse(request):
    """Loads a table, and gives the rows of a model's SQL on it."""
    dialect = request.param
    if dialect == "sqlite":
        connection, mark = sqlite3.connect(":memory:"), "?"
    else:
        url = request.getfixturevalue("postgres").new_database()
        connection, mark = psycopg.connect(url, autocommit=True, options="-c jit=off"), "%s"

    def run(model, frame, **options):
        columns = ('"' + name.replace('"', '""') + f'" {TYPES[kind]}' for name, kind in frame.schema.items())
        cursor = connection.cursor()
        cursor.execute('DROP TABLE IF EXISTS "loan book"')
        cursor.execute(f'CREATE TABLE "loan book" ({", ".join(columns)})')
        rows = frame.with_columns(pl.col(pl.Date).cast(pl.String)).rows()
        cursor.executemany(f'INSERT INTO "loan book" VALUES ({", ".join([mark] * frame.width)})', rows)
        cursor.execute(export(model, "sql", dialect=dialect, table="loan book", **options).content.decode())
        names = [column[0] for column in cursor.description]
        return [dict(zip(names[::-1], row[::-1], strict=True)) for row in cursor.fetchall()]

    with closing(connection):
        yield run


@pytest.mark.parametrize("case", CASES)
def test_gives_the_models_answers(warehouse, case):
    model, frame = CASES[case]()
    assert_same_answers(model, frame, warehouse(model, frame))


def test_a_blend_is_the_same_to_the_last_bit(warehouse):
    model, frame = shaped("blend", 0, depth=6, leaf_rate=0.05)
    assert model.predictor.trees[0].n_leaves > 200
    assert [row["risk"] for row in warehouse(model, frame)] == model.predict_proba(frame)[:, 0].tolist()


def test_the_tables_columns_come_along_or_only_those_to_keep(warehouse):
    model, frame = shaped("binary", 0)
    frame = frame.with_columns(id=pl.int_range(pl.len()))
    assert set(frame.columns) < set(warehouse(model, frame)[0])
    rows = warehouse(model, frame, keep=["id"])
    assert set(rows[0]) == {"prediction", "risk", "decision", "grade", "id"}
    assert [row["id"] for row in rows] == list(range(len(frame)))


def test_an_input_may_be_named_like_an_answer(warehouse):
    model, frame = clashing_names()
    assert_same_answers(model, frame, warehouse(model, frame))


def test_infinity_gets_no_answer_and_nan_is_missing(warehouse):
    model = fan(numeric("x"), [], [5, float("inf")])
    frame = pl.DataFrame({"x": [1, float("inf"), float("-inf"), float("nan"), None]}, strict=False)
    assert [row["prediction"] for row in warehouse(model, frame)] == [1, None, None, 3, 3]


def test_sqlite_reads_numbers_and_dates_that_are_stored_as_text():
    def predictions(column, cells):
        sql = export(fan(column, [], [5, float("inf")]), "sql").content.decode()
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute("CREATE TABLE records (x text)")
            connection.executemany("INSERT INTO records VALUES (?)", [[cell] for cell in cells])
            return [row[0] for row in connection.execute(sql)]

    assert predictions(numeric("x"), ["5", " 10.5", "", "NA", "abc", "7 apples"]) == [1, 2, 3, 3, None, None]
    days = ["1970-01-06 23:00-08:00", "1970-01-07", "", "1970-02-30", "2440590"]
    assert predictions(numeric("x", type="date"), days) == [1, 2, 3, None, None]


def test_the_bushiest_tree_that_sqlite_is_promised_runs_there():
    model, frame = shaped("surrogate", 1, depth=10, leaf_rate=0)
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f"CREATE TABLE records ({', '.join(frame.columns)})")
        assert connection.execute(export(model, "sql").content.decode()).fetchall() == []
    with pytest.raises(Invalid, match="nests 11 deep"):
        export(random_model(0, "binary", depth=11, leaf_rate=0), "sql")


@pytest.mark.parametrize("warehouse", ["sqlite"], indirect=True)
def test_the_deepest_blend_runs_and_a_deeper_one_is_refused(warehouse):
    model = model_of([chain(200, missing=BLEND)], [numeric("x", high=200)], POLICY)
    frame = pl.DataFrame({"x": [None, 3.0, 500.0]})
    assert_same_answers(model, frame, warehouse(model, frame))
    with pytest.raises(Invalid, match="blends its branches for a missing value, and is 201 deep"):
        export(model_of([chain(201, missing=BLEND)], [numeric("x")]), "sql")


def test_names_that_a_database_cannot_tell_apart_are_refused():
    model = model_of([chain(2, n_features=2)], [numeric("age"), numeric("AGE")])
    with pytest.raises(Invalid, match="takes `age` and `AGE` for one column"):
        export(model, "sql", dialect="mysql")
    assert b'"AGE"' in export(model, "sql", dialect="postgres").content


@pytest.mark.parametrize(
    ("dialect", "fragments"),
    [
        ("mysql", ['t.`a"b ``c```', "'o''brien'", "_utf8mb4 X'615c'", "FROM `db`.`t;x` t"]),
        ("spark", ['t.`a"b ``c```', r"'o\'brien'", r"'a\\'", r"'\u0024{x}\u003b--'", "FROM `db`.`t;x` t"]),
    ],
)
def test_other_dialects_quote_in_their_own_way(dialect, fragments):
    sql = export(CASES["words"]()[0], "sql", dialect=dialect, table="db.t;x").content.decode()
    assert [fragment for fragment in fragments if fragment not in sql] == []
