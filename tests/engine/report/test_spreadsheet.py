import csv
import io
import tracemalloc
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import polars as pl
import pytest
from python_calamine import CalamineWorkbook

from service.engine.report.spreadsheet import check_fits, to_csv, to_xlsx, write_xlsx
from service.errors import TooLarge


def read(content):
    return list(csv.reader(io.StringIO(content.decode(), newline="")))


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_formulas_stay_text(dtype):
    cells = ["=1+1", "+SUM(A1)", "-1+2", "@cmd", "\t=1", "\r=1", "  =1", "＝1+1", "-2\n=1"]
    frame = pl.DataFrame({"note": pl.Series(cells, dtype=dtype)})
    assert read(to_csv(frame, header=False)) == [["'" + cell] for cell in cells]


def test_numbers_and_plain_text_are_untouched():
    cells = ["-5", "-1,234.5", "+3e-2", "-12%", "-", "a=b", '征信 "A",B', "=1"]
    rows = read(to_csv(pl.DataFrame({"text": [*cells, None], "number": -1.5}), header=False))
    assert rows == [[cell, "-1.5"] for cell in [*cells[:-1], "'=1", ""]]


def test_headings_are_guarded_too():
    frame = pl.DataFrame({"=a": [1], "'=a": [2], "月收入": [3]})
    assert read(to_csv(frame)) == [["'=a", "'=a", "月收入"], ["1", "2", "3"]]
    assert read(to_csv(frame.clear())) == [["'=a", "'=a", "月收入"]]


def read_xlsx(content):
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    return book.get_sheet_by_index(0, load_merged_cells=False).to_python()


def test_text_stays_text_in_xlsx():
    cells = ["=1+1", "{=A1}", "00123", "110101199003070011", "http://a.example", "1e5", "TRUE", " 自雇 "]
    cells += ["<r><t>a</t></r>", "a\x00\x1b\r\nb", "_x0041_", "a & b"]
    content = to_xlsx(pl.DataFrame({"=月收入": cells}))
    assert read_xlsx(content) == [[cell] for cell in ["=月收入", *cells]]
    (column,) = openpyxl.load_workbook(io.BytesIO(content)).active.columns
    assert {(cell.data_type, cell.number_format, cell.hyperlink) for cell in column} == {("s", "@", None)}


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        (0.1, 0.1),
        (True, True),
        (999_999_999_999_999, 999_999_999_999_999),
        (110101199003070011, "110101199003070011"),
        (Decimal("12.50"), 12.5),
        (Decimal("1234567890123456.78"), "1234567890123456.78"),
        (float("nan"), ""),
        (float("-inf"), "-inf"),
        (None, ""),
        (date(2024, 2, 29), date(2024, 2, 29)),
        (date(1899, 1, 1), "1899-01-01"),
        (datetime(2024, 1, 2, 3, 4, 5), datetime(2024, 1, 2, 3, 4, 5)),
        (datetime(2024, 1, 2, tzinfo=UTC), "2024-01-02T00:00:00+00:00"),
        (["借呗", "b"], '["借呗", "b"]'),
    ],
)
def test_a_value_that_excel_would_change_is_text(value, cell):
    assert read_xlsx(to_xlsx(pl.DataFrame({"value": [value], "next": 1})))[1] == [cell, 1]


def test_a_cell_that_is_too_long_shows_its_cut():
    _, whole, cut, wide = read_xlsx(to_xlsx(pl.DataFrame({"a": ["x" * 32767, "x" * 32768, "😀" * 20000]})))
    assert (whole, cut, wide) == (["x" * 32767], ["x" * 32766 + "…"], ["😀" * 16383 + "…"])


def test_batches_make_one_sheet_in_flat_memory(tmp_path):
    def peak(n_batches):
        batches = (pl.DataFrame({"a": [f"{at}.{row}" * 99 for row in range(200)]}) for at in range(n_batches))
        tracemalloc.start()
        with (tmp_path / "a.xlsx").open("wb") as file:
            write_xlsx(batches, file)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(20) < 1.5 * peak(4)
    rows = read_xlsx((tmp_path / "a.xlsx").read_bytes())
    assert len(rows) == 801 and rows[201] == ["1.0" * 99]


def test_a_table_with_no_rows_has_its_heading():
    assert read_xlsx(to_xlsx(pl.DataFrame(schema={"a": pl.Int64, "*": pl.String}))) == [["a", "*"]]


def test_a_table_past_excels_limits_is_refused_and_nothing_is_written():
    check_fits(1_048_575, 16_384)
    with pytest.raises(TooLarge, match="16,384 columns"):
        check_fits(1, 16_385)
    file, most = io.BytesIO(), pl.DataFrame({"a": pl.int_range(1_048_575, eager=True)})
    with pytest.raises(TooLarge, match="1,048,575 rows"):
        write_xlsx([most.head(1), most], file)
    assert not file.getvalue()


def test_a_cell_of_items_is_json_in_a_csv():
    frame = pl.DataFrame({"apps": [["=a", "借钱"], None, []], "pages": [["faq"], [], None]})
    assert to_csv(frame).decode() == 'apps,pages\n"[""=a"",""借钱""]","[""faq""]"\n,[]\n[],\n'
