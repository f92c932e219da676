import random
from datetime import date

import numpy as np
import polars as pl
import pytest

from service.engine.files.cells import factorize, is_marker
from service.engine.files.dates import date_of, read_date, read_dates
from service.engine.files.inference import infer_text_column
from service.engine.files.numbers import read_number, read_numbers, reads_two_ways

NUMBERS = {
    "4200": 4200, " 42 ": 42, "+5": 5, ".5": 0.5, "5.": 5, "1e-3": 0.001, "1.5E+3": 1500, "−3": -3,
    "1,234.5": 1234.5, "1.234,5": 1234.5, "1,5": 1.5, "0,125": 0.125, "1,234": 1234, "1.234": 1.234,
    "1,234,567": 1234567, "1.234.567": 1234567, "1 234,5": 1234.5, "1\u202f234": 1234, "1'234.5": 1234.5,
    "12,34,567": 1234567, "12%": 0.12, "12.3 %": 0.123, "5‰": 0.005, "$1,200": 1200, "-$5": -5, "$-5": -5,
    "($1,200.50)": -1200.5, "5-": -5, "12,5 €": 12.5, "￥３０００": 3000, "１２．５％": 0.125, "300元": 300,
    "1.5万": 15000, "USD 5": 5,
}  # fmt: skip
NOT_NUMBERS = (
    "abc inf Infinity 1e999 1_000 0x10 10² 1,2,3 1.2.3 --5 (5 -5- 3+ 12:30 1/2 2024-01-05 $ . true ٣"
)


@pytest.mark.parametrize(("text", "number"), NUMBERS.items())
def test_a_number_is_read_exactly(text, number):
    assert read_number(text) == number


def test_other_text_is_no_number():
    assert [text for text in NOT_NUMBERS.split() if read_number(text) is not None] == []


def test_the_decimal_mark_decides_only_what_reads_two_ways():
    texts = pl.Series(list(NUMBERS))
    differs = [read_number(text, ",") != read_number(text, ".") for text in texts]
    assert texts.filter(pl.Series(differs)).to_list() == ["1,234", "1.234", "$1,200"]
    assert reads_two_ways(texts).to_list() == differs
    assert (read_number("1,234", ","), read_number("1.234", ",")) == (1.234, 1234)


@pytest.mark.parametrize("decimal", [".", ","])
def test_a_column_reads_as_its_cells_do(decimal):
    pieces = [*"0123456789" * 2, "123", "000", ",234", ".567", *".,.,-+ e%$€'_", "nan", "inf", "１"]
    draw = random.Random(0)
    texts = ["".join(draw.choices(pieces, k=draw.randint(0, 6))) for _ in range(20_000)]
    texts += [
        *NUMBERS,
        *NOT_NUMBERS.split(),
        *(repr(draw.uniform(-1, 1) * 10.0**e) for e in range(-300, 300)),
    ]
    scalars = [np.nan if is_marker(text) else read_number(text, decimal) for text in texts]
    expected = [np.inf if number is None else number for number in scalars]
    np.testing.assert_array_equal(read_numbers(pl.Series([*texts, None]), decimal), [*expected, np.nan])


DATES = [
    "2024-01-05", "2024/1/5", "2024.1.5", "2024年1月5日", "２０２４年１月５日",
    "20240105", "5 Jan 2024", "5-Jan-24", "05JAN2024", "Jan 5, 2024", "Friday, January 5th, 2024",
    "2024-01-05 23:59:59", " 2024/1/5 下午3:04 ",
    "2024-01-05T23:30:00.123-08:00", "2024-01-05T00:00:00Z", "2024/1/5 3:04 PM",
]  # fmt: skip


def test_the_usual_spellings_of_a_date():
    assert {date_of(read_date(text)) for text in DATES} == {date(2024, 1, 5)}
    assert set(read_dates(pl.Series(DATES))) == {read_date("2024-01-05")}
    assert {date_of(read_date(text)) for text in ("2024-03", "2024年3月", "Mar-2024")} == {date(2024, 3, 1)}


def test_day_and_month_are_never_guessed():
    assert read_date("03/04/2024") is None
    assert date_of(read_date("03/04/2024", day_first=True)) == date(2024, 4, 3)
    assert date_of(read_date("03/04/2024", day_first=False)) == date(2024, 3, 4)
    assert read_date("13.04.2024") == read_date("4/13/24") == read_date("2024-04-13")
    assert [read_date(text) for text in ("2024-02-30", "13/13/2024", "1.2.10", "5 Foo 2024")] == [None] * 4


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1", "2.5", "NA", "NULL", "N/A", "?", "-", "\\N", "#N/A", ""], "numeric"),
        (["NA"] * 5000 + ["1", "2"], "numeric"),
        ([str(n) for n in range(100)] + ["about 5", "tbd"], "numeric"),
        ([str(n) for n in range(100)] + ["unknown"] * 30, "numeric"),
        (["007.5", "010", "12"], "numeric"),
        (["0", "1", "2"] * 30 + ["3+"] * 10, "categorical"),
        (["010", "10", "21"], "categorical"),
        (["110101199003074518", "11010119900307451X", "110101199003074519"] * 9, "categorical"),
        (["NA", "None"], "categorical"),
        (["NA", "US", "CN"], "categorical"),
        (["2024/1/5", "NA", "2024/12/25"], "date"),
        (["03/04/2024", "04/05/2024"], "date"),
    ],
)
def test_the_type_of_a_column_of_text(texts, expected):
    assert infer_text_column(pl.Series(texts)).type == expected


@pytest.mark.parametrize(
    "rare",
    [
        [],
        [None],
        ["unsure", None],
        ["twelve bytes"],
        ["thirteen byte"],
        *(list(map(str, range(n))) for n in (252, 253)),
    ],
)
def test_a_long_column_of_few_texts_is_factorized_without_losing_a_rare_one(rare):
    texts = ["good", "bad", ""] * 2000 + rare + ["good"] * 6000
    chunked = pl.concat([pl.Series(["cut off", None, *texts[:7000]]), pl.Series(texts[7000:])])[2:]
    distinct, codes = factorize(chunked)
    assert [distinct[code] for code in codes] == texts
    assert distinct[-1] is None and len(distinct) == len({*texts, None})
