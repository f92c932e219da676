import bz2
import gzip
import io
import json
import random
import uuid
import zipfile
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from service.engine import train
from service.engine.files import reading
from service.engine.files.reading import Limits, read_table
from service.engine.report.export import export
from service.errors import Invalid, TooLarge, WhytreeError
from tests import reference
from tests.engine.files.samples import old_workbook, read, workbook


def loans(rows=150):
    draw = np.random.default_rng(0)
    income, debt, owner = draw.gamma(3, 1500, rows).round(2), draw.random(rows), draw.random(rows) < 0.5
    region, days = draw.choice(["010", "10", "NA", "华东"], rows), draw.integers(19_000, 19_500, rows)
    is_bad = ((income < 3000) & (debt > 0.3)) | ((region == "NA") & owner) | (days > 19_450)
    return pl.DataFrame(
        {
            "月收入(元)": income,
            "debt": debt.round(12),
            "age": [None if age < 25 else age for age in draw.integers(18, 70, rows).tolist()],
            "region": region,
            "owner": owner,
            "opened": pl.Series(days, dtype=pl.Int32).cast(pl.Date),
            "bad": is_bad.astype(int),
        }
    )


def saved(frame, form):
    if form == "xls":
        return old_workbook([frame.columns, *frame.rows()])
    out = io.BytesIO()
    getattr(frame, f"write_{form}")(out)
    return out.getvalue()


FORMS = ["csv", "excel", "xls", "parquet", "json", "ndjson"]


def test_every_format_gives_the_same_model_and_answers():
    def fitted(frame):
        columns = {"opened": {"type": "date"}}
        return train(frame, target="bad", columns=columns, params={"pruning": "none"}, validation="none")

    source = loans()
    files = [saved(source, form) for form in FORMS]
    files += [gzip.compress(files[0]), source.write_csv(separator=";", decimal_comma=True).encode("gbk")]
    expected, records = fitted(source), json.loads(source.write_json())
    assert expected.predictor.trees[0].n_leaves > 4
    for data in files:
        frame, _ = read_table(data)
        model = fitted(frame)
        assert export(model, "text") == export(expected, "text")
        assert model.classes == expected.classes
        assert model.predict_proba(frame)[:, 1].tolist() == [
            model.explain(r)["probabilities"]["1"] for r in records
        ]


def test_a_path_is_read_by_its_content(tmp_path):
    path = tmp_path / "loans.csv"
    path.write_bytes(gzip.compress(saved(loans(), "parquet")))
    frame, how = read_table(path)
    assert frame.equals(loans())
    assert (how.format, how.compression) == ("parquet", "gzip")


def test_parquet_types_read_as_they_print():
    frame = pl.DataFrame(
        {
            "single": pl.Series([0.2], dtype=pl.Float32),
            "money": [Decimal("1234.57")],
            "id": pl.Series([2**64 - 1], dtype=pl.UInt64),
            "level": pl.Series(["a"], dtype=pl.Categorical),
            "at": pl.Series([datetime(2024, 1, 5, 1)]).dt.replace_time_zone("Asia/Shanghai"),
        }
    )
    row = [0.2, 1234.57, str(2**64 - 1), "a", date(2024, 1, 5)]
    assert [cells[0] for cells in read(saved(frame, "parquet")).values()] == row


def parquet(cells, **options):
    out = io.BytesIO()
    table = (
        pa.Table.from_pandas(pd.DataFrame({"a": cells}))
        if isinstance(cells, pd.Index)
        else pa.table({"a": cells})
    )
    pq.write_table(table, out, **options)
    return out.getvalue()


def periods(frequency):
    return pd.PeriodIndex(["2024-05-17 23:00", None], freq=frequency)


EVENING, KEY = datetime(2024, 1, 5, 19), uuid.UUID("c9bf9e57-1685-4c89-bafb-ff5af830be8a")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (periods("M"), date(2024, 5, 1)),
        (periods("Q"), date(2024, 4, 1)),
        (periods("Y"), date(2024, 1, 1)),
        (periods("D"), date(2024, 5, 17)),
        (periods("h"), date(2024, 5, 17)),
        (pa.array(['{"b": 1}', None], pa.json_()), '{"b": 1}'),
        (pa.array([KEY.bytes, None], pa.uuid()), str(KEY)),
        (pa.array(["华东".encode(), None]), "华东"),
        (pa.array([1, None], pa.int8()).cast(pa.bool8()), True),
        (pa.array([EVENING, None], pa.timestamp("ns", "+05:30")), date(2024, 1, 6)),
        (pa.array([EVENING - timedelta(minutes=31), None], pa.timestamp("ms", "+05:30")), date(2024, 1, 5)),
        (pa.array([datetime(2024, 1, 5, 3, 15), None], pa.timestamp("us", "-03:30")), date(2024, 1, 4)),
        (pa.array([EVENING, None], pa.timestamp("ns", "Asia/Shanghai")), date(2024, 1, 6)),
        (pa.array([Decimal("1.10"), None], pa.decimal256(38, 2)), 1.1),
        (pa.array([0.2, None], pa.float16()), 0.2),
        (pa.array([timedelta(hours=36), None]), 1.5),
    ],
)
def test_parquet_from_arrow_and_pandas(cells, expected):
    assert read(parquet(cells)) == {"a": [expected, None]}


def test_hives_times_span_every_year():
    days = [datetime(1, 1, 1), datetime(9999, 12, 31, 23), EVENING]
    data = parquet(pa.array(days), use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(data) == {"a": [day.date() for day in days]}


@pytest.mark.parametrize(
    "cells",
    [
        pa.array([Decimal("1.10")], pa.decimal256(76, 2)),
        pa.array([EVENING], pa.timestamp("us", "Mars/Base")),
        pa.array([2**30], pa.date32()),
        pa.array([2**62], pa.timestamp("ms")),
        periods("W"),
    ],
)
def test_a_parquet_column_that_cannot_be_read_is_named(cells):
    with pytest.raises(Invalid) as caught:
        read(parquet(cells))
    assert (caught.value.code, caught.value.where) == ("unsupported_type", {"field": "a"})


def test_a_sas_file_reads_as_pandas_reads_it():
    path = reference.path("files/hmeq.sas7bdat")
    frame, how = read_table(path)
    expected = pl.from_pandas(pd.read_sas(path, encoding="cp1252"))
    assert frame.to_dict(as_series=False) == expected.to_dict(as_series=False)
    assert (how.format, frame.shape, frame["BAD"].dtype, frame["BAD"].sum()) == (
        "sas7bdat",
        (5960, 13),
        pl.Int64,
        1189,
    )
    with pytest.raises(TooLarge):
        read(gzip.compress(path.read_bytes()), Limits(max_columns=12))
    with pytest.raises(Invalid, match="cut short"):
        read(path.read_bytes()[:300_000])


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b"% German credit\n%\n@RELATION credit\n@attribute a numeric\n@data\n1\n", "ARFF"),
        (b"<html><table><tr><td>a,b</td></tr></table></html>", "HTML"),
        (saved(loans(3), "ipc"), "Feather"),
        (saved(loans(3), "avro"), "Avro"),
        (bz2.compress(b"a,b\n1,2\n"), "bzip2"),
        (b'// exported today\n[{"a": 1, "b": 2}]', "Line 1 .* comment"),
        (b'# exported today\n{"a": 1, "b": 2}\n{"a": 1, "b": 2}\n', "Line 1 .* comment"),
        (b'/* two\nlines */\n[{"a": 1}]', "Line 1 .* comment"),
        (b'[\n  // first\n  {"a": 1}\n]', "Line 2 .* comment"),
        (b'```json\n[{"a": 1}, {"a": 2}]\n```\n', "before the first bracket"),
        (b'Here it is:\n\n[\n  {"a": 1}\n]', "before the first bracket"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_format_or_the_cause(data, named):
    with pytest.raises(Invalid, match=named):
        read(data)


@pytest.mark.parametrize(
    "text",
    [
        '[{"a": 1, "b": "x"}, {"b": null, "a": "2.5"}]',
        '{"total": 2, "data": [{"a": 1, "b": "x"}, {"a": 2.5}]}',
        '\ufeff{"a": 1, " b": "x"}\r\n\r\n{"a": 2.5, " b": NaN}\r\n',
    ],
)
def test_json_rows(text):
    assert read(text.encode()) == {"a": [1, 2.5], "b": ["x", None]}


def test_json_loses_no_digit_and_no_type():
    frame, _ = read_table(
        b'[{"id": 123456789012345678901, "x": 1}, {"id": 123456789012345678902, "x": true}]'
    )
    assert frame.rows() == [("123456789012345678901", "1"), ("123456789012345678902", "true")]


def zipped(name, content):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return out.getvalue()


@pytest.mark.parametrize(
    ("data", "code", "where"),
    [
        (b'{"a": 1}\n{"a": 1,}\n', "invalid_json", {"line": 2}),
        (b'[{"a": 1},\n{"a": ', "invalid_json", {"line": 2}),
        (b"[" * 100_000, "invalid_json", {"line": 1}),
        (b'[{"a": 1}, {"a": {"b": 2}}]', "nested_value", {"field": "a", "row": 2}),
        (b'[{"a": 1}, 5]', "invalid_table", {"row": 2}),
        (b"[]", "no_rows", {}),
        (zipped("loans.csv", "a,b\n1,2\n"), "unsupported_format", {}),
        (b"\xd0\xcf\x11\xe0" + bytes(100), "unreadable_file", {}),
        (bytes(12) + b"\xc2\xea\x81\x60" + bytes(2000), "unreadable_file", {}),
        ("a，b\n1，2\n3，4\n".encode(), "unknown_delimiter", {"field": "delimiter"}),
        (b"a" * 1001 + b",b\n1,2\n", "invalid_table", {"line": 1}),
        (saved(pl.DataFrame({"a": [[[1]]]}), "parquet"), "nested_value", {"field": "a"}),
        (saved(pl.DataFrame({"a": [b"\xff"]}), "parquet"), "nested_value", {"field": "a"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_table_is_refused(data, code, where):
    with pytest.raises(Invalid) as caught:
        read(data)
    assert (caught.value.code, caught.value.where) == (code, where)


@pytest.mark.parametrize("form", [*FORMS, "gzip"])
def test_a_damaged_file_is_read_or_refused_but_never_crashes(form):
    whole = gzip.compress(saved(loans(9), "csv")) if form == "gzip" else saved(loans(9), form)
    draw, refused = random.Random(0), 0
    for attempt in range(30):
        at = draw.randrange(len(whole))
        try:
            read_table(whole[:at] + draw.randbytes(2) + whole[at + 2 :] * (attempt % 2))
        except WhytreeError:
            refused += 1
    assert refused


@pytest.mark.parametrize("form", FORMS)
def test_the_limit_on_columns(form):
    data = saved(loans(3), form)
    assert len(read(data, Limits(max_columns=7))) == 7
    with pytest.raises(TooLarge, match=r"7 columns, and the limit is 6.*WHYTREE_MAX_COLUMNS"):
        read(data, Limits(max_columns=6))


@pytest.mark.parametrize(
    "make",
    [
        lambda: b"a,b\n" + b"1,2\n" * 30_000,
        lambda: gzip.compress(b"a,b\n" + b"1,2\n" * 30_000),
        lambda: workbook(data=[["a", "b"], *([f"{row}{'x' * 30_000}", 1] for row in range(4))]),
        lambda: workbook(data={0: ["a", "b"], 1_000_000: [None] * 16_000 + [1]}),
        lambda: saved(pl.DataFrame({"a": np.zeros(20_000)}), "parquet"),
        lambda: saved(pl.DataFrame({"a": ["x" * 1000] * 200}), "parquet"),
        lambda: json.dumps([{f"c{row}": 1} for row in range(200)]).encode(),
    ],
    ids=["csv", "gzip", "xlsx", "sparse xlsx", "parquet rows", "parquet text", "sparse json"],
)
def test_the_limit_on_size_holds_after_unpacking(make):
    with pytest.raises(TooLarge, match=r"100,000 bytes.*WHYTREE_MAX_UPLOAD_BYTES"):
        read(make(), Limits(max_bytes=100_000))


def test_a_large_gzip_is_measured_and_then_read(monkeypatch):
    monkeypatch.setattr(reading, "_MOST_UNMEASURED", 5)
    assert read(gzip.compress(b"a,b\n1,2\n") + gzip.compress(b"3,4\n")) == {"a": [1, 3], "b": [2, 4]}
