"""Real databases. Each function starts one, and yields a function that gives a query's rows on a frame."""

import getpass
import itertools
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import polars as pl
import psycopg
import pytest

from tests.servers import eventually

TABLE = "loan_book"

_STANDARD = {
    pl.Float64: "double",
    pl.Float32: "float",
    pl.Int64: "bigint",
    pl.Boolean: "boolean",
    pl.Date: "date",
}


def _definition(frame, quote, types):
    names = (quote + name.replace(quote, quote * 2) + quote for name in frame.columns)
    return ", ".join(
        f"{name} {(_STANDARD | types)[kind]}" for name, kind in zip(names, frame.dtypes, strict=True)
    )


def _by_cursor(connection, mark, quote, types):
    def run(sql, frame):
        cursor = connection.cursor()
        cursor.execute(f"DROP TABLE IF EXISTS {TABLE}")
        cursor.execute(f"CREATE TABLE {TABLE} ({_definition(frame, quote, {pl.String: 'text'} | types)})")
        rows = frame.with_columns(pl.col(pl.Date).cast(pl.String)).rows()
        cursor.executemany(f"INSERT INTO {TABLE} VALUES ({', '.join([mark] * frame.width)})", rows)
        cursor.execute(sql)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names[::-1], row[::-1], strict=True)) for row in cursor.fetchall()]

    return run


@contextmanager
def sqlite():
    with closing(sqlite3.connect(":memory:")) as connection:
        yield _by_cursor(connection, "?", '"', {})


@contextmanager
def postgres(url):
    with psycopg.connect(url, autocommit=True, options="-c jit=off") as connection:
        yield _by_cursor(connection, "%s", '"', {pl.Float64: "float8", pl.Float32: "real"})


@contextmanager
def mysql(folder):
    pymysql = pytest.importorskip("pymysql")
    if not shutil.which("mysqld"):
        pytest.skip("MySQL is not installed (conda-forge's package is mysql-server)")
    command = ["mysqld", "--no-defaults", f"--user={getpass.getuser()}", f"--datadir={folder}/data"]
    subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
    socket = f"{folder}/socket"

    def connect():
        with suppress(pymysql.OperationalError):
            return pymysql.connect(unix_socket=socket, user="root", autocommit=True)

    options = ["--skip-networking", "--mysqlx=off", "--skip-log-bin", f"--socket={socket}"]
    with subprocess.Popen([*command, *options], stderr=subprocess.DEVNULL) as server:
        try:
            eventually(Path(socket).exists)
            with eventually(connect) as connection:
                connection.query("CREATE DATABASE loans")
                connection.select_db("loans")
                yield _by_cursor(connection, "%s", "`", {pl.Boolean: "bit(1)"})
        finally:
            server.kill()


def _pyspark():
    if not shutil.which("javac"):
        pytest.skip("A JDK is not installed")
    return pytest.importorskip("pyspark")


@contextmanager
def spark(folder):
    """With its default memory."""
    builder = _pyspark().sql.SparkSession.builder.master("local[1]")
    settings = {"ui.enabled": False, "driver.bindAddress": "127.0.0.1", "driver.host": "127.0.0.1"}
    settings["sql.warehouse.dir"] = str(folder)
    paths = (folder / f"{number}.parquet" for number in itertools.count())
    with builder.config(
        map={f"spark.{name}": value for name, value in settings.items()}
    ).getOrCreate() as session:

        def run(sql, frame):
            frame.write_parquet(path := next(paths))
            session.read.parquet(str(path)).createOrReplaceTempView(TABLE)
            result = session.sql(sql)
            return [dict(zip(result.columns[::-1], row[::-1], strict=True)) for row in result.collect()]

        yield run


@contextmanager
def hive(folder, storage):
    """Hive's own compiler and operators, from Spark's jars. A query with no shuffle needs no cluster."""
    jars = Path(_pyspark().__file__).with_name("jars")
    from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway

    # Hive's list of functions refers to this type of its LLAP server, which Spark leaves out.
    source = folder / "LlapSigner.java"
    source.write_text(
        "package org.apache.hadoop.hive.llap.security; public interface LlapSigner { interface Signable {} }"
    )
    subprocess.run(["javac", "-d", folder, source], check=True)
    opens = [
        f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in ("net", "lang", "util", "nio")
    ]
    port, process = launch_gateway(
        classpath=f"{jars}/*:{folder}", javaopts=opens, cwd=folder, die_on_exit=True, return_proc=True
    )
    # Hive's session belongs to one thread, and releasing objects would open a connection with another.
    gateway = JavaGateway(gateway_parameters=GatewayParameters(port=port, enable_memory_management=False))
    package = gateway.jvm.org.apache.hadoop.hive
    settings = package.conf.HiveConf()
    for name, value in {
        "hive.metastore.warehouse.dir": f"{folder}/warehouse",
        "hive.exec.scratchdir": f"{folder}/scratch",
        "hive.exec.local.scratchdir": f"{folder}/local",
        "hive.metastore.schema.verification": "false",
        "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
        "datanucleus.schema.autoCreateAll": "true",
        "hive.resultset.use.unique.column.names": "false",
        "hive.cbo.enable": "false",  # Calcite is not among the jars.
    }.items():
        settings.set(name, value)
    package.ql.session.SessionState.start(settings)
    package.ql.metadata.Hive.get(settings)  # The driver would wait for ever after a failure here.
    driver = package.ql.Driver(settings)
    driver.setMaxRows(1_000_000)
    places = (folder / f"table{number}" for number in itertools.count())

    def execute(sql):
        response = driver.run(sql)
        assert not response.getResponseCode(), response.getErrorMessage()

    def run(sql, frame):
        (place := next(places)).mkdir()
        layout = _HIVE_WRITERS[storage](frame, place / "rows")
        execute(f"DROP TABLE IF EXISTS {TABLE}")
        columns = _definition(frame, "`", {pl.String: "string"})
        execute(f"CREATE EXTERNAL TABLE {TABLE} ({columns}) {layout} LOCATION '{place}'")
        execute(sql)
        lines, fields = gateway.jvm.java.util.ArrayList(), driver.getSchema().getFieldSchemas()
        driver.getResults(lines)
        answers = [(field.getName(), _HIVE_VALUES.get(field.getType(), str)) for field in fields]
        return [
            {name: None if cell == "NULL" else read(cell) for (name, read), cell in reversed(row)}
            for row in (list(zip(answers, line.split("\t"), strict=False)) for line in lines)
        ]

    try:
        yield run
    finally:
        gateway.close()
        process.stdin.close()  # which ends it
        process.wait()


def _hive_text(frame, path):
    cells = pl.all().cast(pl.String).str.replace_many(["\\", "\n", "\r"], [r"\\", r"\n", r"\r"])
    cells = cells.replace({"inf": "Infinity", "-inf": "-Infinity"})
    frame.select(cells).write_csv(
        path, include_header=False, separator="\x01", null_value=r"\N", quote_style="never"
    )
    escapes = r"'escape.delim'='\\', 'serialization.escape.crlf'='true'"
    reader = "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe"
    return f"ROW FORMAT SERDE '{reader}' WITH SERDEPROPERTIES ({escapes})"


def _hive_parquet(frame, path):
    if " " in "".join(frame.columns):
        pytest.skip("Hive cannot read a Parquet column whose name has a space")
    frame.write_parquet(path, compression="uncompressed")
    return "STORED AS PARQUET"


_HIVE_WRITERS = {"text": _hive_text, "parquet": _hive_parquet}
_HIVE_VALUES = {"double": float, "int": int, "bigint": int, "boolean": "true".__eq__}
