import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest

from service.demo import OPTIONS, synthetic_loans
from service.engine import train
from service.engine.report.export import export
from service.engine.tree.nodes import FRACTIONAL
from service.errors import Invalid
from tests.engine.random_models import model_of, random_model
from tests.engine.random_trees import chain, numeric, random_tree
from tests.engine.report.export import warehouses
from tests.engine.report.export.cases import (
    CASES,
    POLICY,
    assert_ruled_alike,
    assert_same_answers,
    clashing_names,
    fan,
    shaped,
)

SLOW = [
    pytest.param(name, marks=pytest.mark.soak) for name in ("mysql", "spark", "hive text", "hive parquet")
]


@pytest.fixture(scope="module", params=["sqlite", "postgres", *SLOW])
def warehouse(request, tmp_path_factory):
    """Loads a table, and gives the rows of a model's SQL on it."""
    dialect, *arguments = request.param.split()
    if dialect == "postgres":
        arguments = [request.getfixturevalue("postgres").new_database()]
    elif dialect != "sqlite":
        arguments = [tmp_path_factory.mktemp(dialect), *arguments]
    with getattr(warehouses, dialect)(*arguments) as rows_of:

        def run(model, frame, **options):
            sql = export(model, "sql", dialect=dialect, table=warehouses.TABLE, **options).content
            return rows_of(sql.decode(), frame)

        run.dialect = dialect
        yield run


@pytest.mark.parametrize("case", CASES)
def test_gives_the_models_answers(warehouse, case):
    model, frame = CASES[case]()
    assert_same_answers(model, frame, warehouse(model, frame))


def test_random_rules_give_the_decisions_of_plain_python(warehouse):
    assert_ruled_alike(warehouse, range(24))


def test_a_score_is_a_whole_number(warehouse):
    assert {type(row["score"]) for row in warehouse(*CASES["scorecard"]())} == {int}


def test_fractional_routing_is_the_same_to_the_last_bit(warehouse):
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


def test_a_32_bit_float_is_the_decimal_that_it_prints_as(warehouse):
    if warehouse.dialect == "sqlite":
        pytest.skip("SQLite has only doubles")
    draw = np.random.default_rng(0)
    amounts = [draw.lognormal(6, 6, 40).round(places) * draw.choice([-1, 1], 40) for places in (-3, 0, 2, 9)]
    singles = np.concatenate([[0, 0.55, 0.001, 12345.67, 1048576.25, 123456789], *amounts], dtype=np.float32)
    decimals = np.unique(singles.astype(str).astype(np.float64))
    # Each decimal has a leaf to itself.
    model = fan(numeric("x"), [], [*np.unique([decimals, np.nextafter(decimals - 1e-30, -np.inf)]), np.inf])
    frame = pl.DataFrame({"x": singles})
    assert_same_answers(model, frame.cast(pl.String).cast(pl.Float64), warehouse(model, frame))
    doubles = frame.cast(pl.Float64)  # A double that a float could hold stays what it is.
    assert_same_answers(model, doubles, warehouse(model, doubles))


@pytest.mark.soak
def test_the_demo_on_32_bit_columns(warehouse):
    frame = synthetic_loans()
    model = train(frame, **OPTIONS)
    singles = frame if warehouse.dialect == "sqlite" else frame.cast({pl.Float64: pl.Float32})
    assert_same_answers(model, frame, warehouse(model, singles))


@pytest.mark.soak
def test_hundreds_of_small_trees_run_in_the_default_memory(warehouse):
    trees = [random_tree(seed, "binary", n_classes=0, depth=3, leaf_rate=0) for seed in range(400)]
    model, frame = (
        model_of(trees, policy=POLICY, link="logit", base=[0.1], n_classes=2),
        shaped("binary", 0)[1],
    )
    assert_same_answers(model, frame, warehouse(model, frame))


def test_infinity_gets_no_answer_and_nan_is_missing(warehouse):
    if warehouse.dialect == "mysql":
        pytest.skip("MySQL can hold neither")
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
def test_the_deepest_fractional_tree_runs_and_a_deeper_one_is_refused(warehouse):
    model = model_of([chain(200, missing=FRACTIONAL)], [numeric("x", high=200)], POLICY)
    frame = pl.DataFrame({"x": [None, 3.0, 500.0]})
    assert_same_answers(model, frame, warehouse(model, frame))
    with pytest.raises(Invalid, match="blends its branches for a missing value, and is 201 deep"):
        export(model_of([chain(201, missing=FRACTIONAL)], [numeric("x")]), "sql")


def test_names_that_a_database_cannot_tell_apart_are_refused():
    model = model_of([chain(2, n_features=2)], [numeric("age"), numeric("AGE")])
    with pytest.raises(Invalid, match="takes `age` and `AGE` for one column"):
        export(model, "sql", dialect="mysql")
    assert b'"AGE"' in export(model, "sql", dialect="postgres").content


@pytest.mark.parametrize("dialect", ["mysql", "spark", "hive"])
def test_a_tables_name_is_quoted_part_by_part(dialect):
    sql = export(CASES["one_leaf"]()[0], "sql", dialect=dialect, table="db.t;`x").content.decode()
    assert "FROM `db`.`t;``x` t" in sql
