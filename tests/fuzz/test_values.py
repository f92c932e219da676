"""Seeded junk as a record's value: it is read or refused, and a table reads it as a record does."""

import math
import random

import numpy as np
import polars as pl
import pytest

from service import jsontext
from service.engine.data.column import Column
from service.engine.data.encoding import decode, encode_table
from service.engine.data.records import RecordEncoder
from service.engine.files.cells import series_of
from service.engine.files.numbers import NumberColumn, read_number
from service.errors import Invalid

COLUMNS = [
    Column(name="x", type="numeric"),
    Column(name="x", type="numeric", decimal=","),
    Column(name="x", type="date"),
    Column(name="x", type="date", day_first=True),
    Column(name="x", type="categorical", levels=["1", "2.5", "1000"]),
    Column(name="x", type="categorical", levels=["010", "NA", "true", "华东"]),
]
SOUND = ["1,234.50", "1.234,5", "-12%", "¥3.2万", "(4 200)", "1e5", "7", "2024-01-05T10:00:00+08:00"]
SOUND += [
    "2024年1月5日",
    "03/04/2024",
    "5 Jan 2024",
    "20240105",
    "9999-12-31",
    "0001-01-01",
    "true",
    "N/A",
    "",
]
PIECES = [
    *"0123456789" * 2,
    *".,-+eE%()/:_ $'TZ万亿元年月日０１．，²½٣①\0\t\n\xa0\u200b\u2212\ufeff\U0001f600İß",
]
PIECES += [
    "inf",
    "nan",
    "0x",
    "e308",
    "e-400",
    "e99999999999999999999",
    "0000",
    "9" * 20,
    "9" * 400,
    "1" * 5000,
]
NUMBERS = [0, -0.0, 1e308, 5e-324, 2**53 + 1, 2**64, -(10**400), 20240105, 99999999, 2.5, True, math.inf]


def junk(draw):
    if draw.random() < 0.03:
        return draw.choice(NUMBERS)
    text = draw.choice(SOUND)
    for _ in range(draw.randrange(4)):
        at = draw.randint(0, len(text))
        text = text[:at] + draw.choice(PIECES) * draw.choice([0, 1, 1, 1, 3]) + text[at + draw.randrange(3) :]
    return text


def read(value, column):
    try:
        (code,) = RecordEncoder([column]).encode({"x": value})
    except Invalid as error:
        assert len(jsontext.dump(error.detail)) < 1000
        return None
    assert not math.isinf(code)
    jsontext.dump(decode(column, code))
    return code


@pytest.mark.parametrize("batches", [10, pytest.param(1000, marks=pytest.mark.soak)])
@pytest.mark.parametrize("column", COLUMNS, ids=range(len(COLUMNS)))
def test_junk_is_read_or_refused_alike_in_a_record_and_a_table(column, batches):
    draw, outcomes = random.Random(0), set()
    for _ in range(batches):
        values, errors = [junk(draw) for _ in range(draw.choice([1, 3, 100]))], {}
        # Among words in a table, a number that no float can hold is one more word.
        values = [it for it in values if isinstance(it, str) or abs(it) <= 1e308 or not column.levels] or [""]
        table = encode_table([column], {"x": values}, errors)
        texts = series_of("x", values).cast(pl.String)
        shows_commas = column.decimal == "," and "," in NumberColumn(texts).marks()
        for row, value in enumerate(values):
            code = read(value, column)
            if code is None and shows_commas and isinstance(value, str) and row not in errors:
                code = read_number(value, ",")  # Its other cells say that the point divides thousands.
                assert code != read_number(value, "."), repr(value)
            assert (row in errors) == (code is None), repr(value)
            assert code is None or np.array_equal(table[row, 0], code, equal_nan=True), repr(value)
            outcomes.add(code)
    assert len(outcomes) > 2


@pytest.mark.parametrize("piece", ["1", "1,", " ", "(", "-", "1/", "0.", "万", "e"])
def test_a_megabyte_of_one_piece_ends(piece):
    """A pattern that backtracks would take hours."""
    outcomes = [read(piece * (2**20 // len(piece)) + "x", column) for column in COLUMNS[::2]]
    assert outcomes == [None, None, -1]
