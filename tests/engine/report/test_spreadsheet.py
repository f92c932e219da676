import csv
import io

import polars as pl
import pytest

from service.engine.report.spreadsheet import to_csv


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
