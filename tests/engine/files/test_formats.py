import gzip
import io
import json
import random
import zipfile
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from service.engine import train
from service.engine.data.table import typed
from service.engine.files import reading
from service.engine.files.reading import Limits, ReadOptions, read_table
from service.engine.report.export import export
from service.errors import Invalid, TooLarge, WhytreeError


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
    out = io.BytesIO()
    getattr(frame, f"write_{form}")(out)
    return out.getvalue()


def workbook(**sheets):
    out = io.BytesIO()
    with xlsxwriter.Workbook(out, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in rows.items() if isinstance(rows, dict) else enumerate(rows):
                sheet.write_row(index, 0, row)
    return out.getvalue()


def read(data, limits=None, **options):
    frame, _ = read_table(data, ReadOptions(**options), limits)
    return {cells.name: typed(cells).to_list() for cells in frame.get_columns()}


FORMS = ["csv", "excel", "parquet", "json", "ndjson"]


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


def test_a_workbook_keeps_every_digit_and_word():
    rows = [
        ["Loans"],
        [],
        [None, " x ", "code", "id", "when", "word", 2024],
        [None, 0.1234567890123, "010", "110101199003074518", datetime(2024, 4, 3), "None", 1e-12],
        [],
        [None, "?", 10, "110101199003074519", "2024年1月5日", "NA", 2],
    ]
    assert read(workbook(data=rows)) == {
        "x": [0.1234567890123, None],
        "code": ["010", "10"],
        "id": [110101199003074518, 110101199003074519],
        "when": [date(2024, 4, 3), date(2024, 1, 5)],
        "word": ["None", "NA"],
        "2024": [1e-12, 2],
    }


def test_a_workbook_tells_a_number_from_text_with_a_decimal_comma():
    data = workbook(data=[["x", "y"], [1.234, "1.234"], ["0,5", "0,5"]])
    assert read(data) == {"x": [1.234, 0.5], "y": [1234, 0.5]}


def test_the_sheet_is_the_first_table_or_the_one_named():
    data = workbook(cover=[["Read me"], ["first"]], a=[["x", "y"], [1, 2]], b=[["x", "y"], [3, 4]], empty=[])
    assert read_table(data)[1].model_dump(include={"sheet", "sheets"}) == {
        "sheet": "a",
        "sheets": ["cover", "a", "b", "empty"],
    }
    assert read(data, sheet="b") == {"x": [3], "y": [4]}
    with pytest.raises(Invalid, match="'cover', 'a', 'b'"):
        read(data, sheet="c")
    with pytest.raises(Invalid, match="no rows"):
        read(data, sheet="empty")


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
        (b"\xd0\xcf\x11\xe0" + bytes(100), "unsupported_format", {}),
        (saved(pl.DataFrame({"a": [[1]]}), "parquet"), "nested_value", {"field": "a"}),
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
    with pytest.raises(TooLarge, match="7 columns, and the limit is 6"):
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
    with pytest.raises(TooLarge, match="100,000 bytes"):
        read(make(), Limits(max_bytes=100_000))


def test_a_large_gzip_is_measured_and_then_read(monkeypatch):
    monkeypatch.setattr(reading, "_MOST_UNMEASURED", 5)
    assert read(gzip.compress(b"a,b\n1,2\n") + gzip.compress(b"3,4\n")) == {"a": [1, 3], "b": [2, 4]}
