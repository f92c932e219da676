import math
import random
from collections import defaultdict
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from service.engine.data.column import Column
from service.engine.data.encoding import decode, encode_table
from service.engine.data.frames import Table
from service.engine.data.parsing import UNSEEN, parse
from service.engine.data.records import RecordEncoder
from service.engine.tree.nodes import UNSEEN_LEVEL
from service.errors import Invalid

INCOME = Column(name="income", type="numeric")
GERMAN = Column(name="german", type="numeric", decimal=",")
GRADE = Column(name="grade", type="categorical", levels=["1", "2.5", "1000"])
CITY = Column(name="city", type="categorical", levels=["010", "NA", "New York", "Zürich"])
OWNER = Column(name="owner", type="categorical", levels=["false", "true"])
OPENED = Column(name="opened", type="date")
COLUMNS = [INCOME, GERMAN, GRADE, CITY, OWNER, OPENED]

MEANINGS = [
    (INCOME, [4200, 4200.0, "4200", " 4,200 ", "$4,200.00", Decimal(4200), np.int16(4200)], 4200),
    (INCOME, ["12%", 0.12], 0.12),
    (INCOME, [None, math.nan, pd.NA, "", "NA", "NULL", "N/A", "?", "-", "\\N", "#N/A"], math.nan),
    (GERMAN, ["1,234", 1.234, "1.2340"], 1.234),
    (GRADE, [1, 1.0, "1", "1.0", " 1 ", "１"], 0),
    (GRADE, [1000, "1,000"], 2),
    (GRADE, ["01", 3, True], UNSEEN),
    (GRADE, ["NA", None], math.nan),
    (CITY, ["NA", "na "], 1),
    (CITY, ["new york", "New\xa0York", "ＮＥＷ  York", "New York."], 2),
    (CITY, ["Zu\u0308rich"], 3),
    (CITY, ["小程序", "10", 10, "None"], UNSEEN),
    (CITY, ["", " ", "\\N", None], math.nan),
    (OWNER, [True, np.True_, "TRUE", "yes", 1, "是"], 1),
    (
        OPENED,
        ["1970-01-11", date(1970, 1, 11), datetime(1970, 1, 11, 23), 19700111, np.datetime64("1970-01-11")],
        10,
    ),
]
FAULTS = [
    (
        INCOME,
        [math.inf, -math.inf, "Infinity", "1e999", 10**400, True, "true", "abc", date(2024, 1, 5), [1], {}],
    ),
    (CITY, [math.inf, ["NA"], {"a": 1}]),
    (OPENED, ["soon", 45_000, True, "03/04/2024", "2024-02-30", math.inf]),
]


@pytest.mark.parametrize(("column", "values", "expected"), MEANINGS)
def test_what_a_value_means(column, values, expected):
    np.testing.assert_array_equal([parse(value, column) for value in values], [expected] * len(values))


def test_unseen_is_what_a_tree_takes_for_it():
    assert parse("Oslo", CITY) == UNSEEN_LEVEL


@pytest.mark.parametrize(("column", "values"), FAULTS)
def test_a_bad_value_names_its_field(column, values):
    for value in values:
        with pytest.raises(Invalid, match=column.name) as caught:
            RecordEncoder([column]).encode({column.name: value})
        assert caught.value.where == {"field": column.name}


def test_case_can_be_kept():
    column = Column(name="c", type="categorical", levels=["A", "a"], case_sensitive=True)
    assert [parse(value, column) for value in ("A ", "a", "Ａ")] == [0, 1, UNSEEN]


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: column.name)
def test_a_table_and_a_record_mean_what_parse_says_whatever_the_batch(column):
    pool = [value for _, values, _ in MEANINGS for value in values]
    pool += [*FAULTS[0][1][:-2], "03/04/2024", -0.0, 2.5, 1e-7, 1e22, 2**53 + 1, 2**70, False]
    if column.type == "categorical":  # among words in a table, an infinity is one more word
        pool = [value for value in pool if not (isinstance(value, float | int) and abs(value) > 1e308)]
    draw, encoder = random.Random(0), RecordEncoder([column])
    for batch in [pool, *([value] for value in pool), *(draw.choices(pool, k=3) for _ in range(100))]:
        errors = {}
        matrix = encode_table([column], {column.name: batch}, errors)
        rows, refused = encoder.encode_all([{column.name: value} for value in batch])
        assert refused.keys() == errors.keys(), batch
        assert np.array_equal(rows, np.delete(matrix, list(errors), axis=0), equal_nan=True), batch
        for row, value in enumerate(batch):
            try:
                expected = parse(value, column)
            except Invalid:
                assert errors[row].where == {"field": column.name, "row": row + 1}, batch
                continue
            assert row not in errors, batch
            both = [matrix[row, 0], *encoder.encode({column.name: value})]
            assert np.array_equal(both, [expected] * 2, equal_nan=True), batch


def test_values_bind_by_name():
    encoder = RecordEncoder([INCOME, CITY])
    assert encoder.encode({"other": [], "city": "NA", "income": 5}) == [5, 1]
    with pytest.raises(Invalid, match="no `income`, but it has `incme`") as caught:
        encoder.encode({"incme": 5, "city": "NA"})
    assert caught.value.where == {"field": "income"}
    assert math.isnan(encoder.encode({"city": "NA"}, "missing")[0])
    assert encoder.encode_all([defaultdict(float, city="NA")])[1][0].code == "missing_feature"
    with pytest.raises(Invalid, match=r"no column `income`.*`incme`"):
        encode_table([INCOME], {"incme": [5]})


def test_a_table_that_lacks_an_input_is_told_what_it_has():
    columns = [Column(name=name, type="numeric") for name in ("score_1", "score_2")]
    with pytest.raises(Invalid, match=r"no column `score_2`\. Its columns are 'score_1', 'id'"):
        encode_table(columns, {"score_1": [1], "id": [1]})


def test_a_required_input_cannot_be_null():
    column = Column(name="income", type="numeric", required=True)
    for record in ({"income": None}, {"income": "NA"}, {}):
        with pytest.raises(Invalid, match="required"):
            RecordEncoder([column]).encode(record, "missing")
        assert RecordEncoder([column]).encode_all([record], "missing")[1][0].code == "required_feature"
    with pytest.raises(Invalid, match=r"required.*row 2"):
        encode_table([column], {"income": [1, None]})


def test_every_kind_of_frame_gives_the_same_matrix():
    day = datetime(1970, 1, 11, 1)
    lists = {
        "income": [1, None],
        "grade": [2.5, None],
        "city": ["NA", None],
        "owner": [True, None],
        "opened": [day, None],
    }
    plain = pd.DataFrame(lists)
    frames = [
        lists,
        pl.DataFrame(lists),
        pl.DataFrame(lists).cast({"income": pl.UInt8, "city": pl.Categorical, "grade": pl.Float32}),
        pl.DataFrame(lists).to_dicts(),
        plain,
        plain.astype(object),
        plain.convert_dtypes(),
        plain.convert_dtypes(dtype_backend="pyarrow"),
        plain.astype("category"),
        plain.assign(opened=plain["opened"].dt.tz_localize("Asia/Shanghai")).set_axis([7, 3]),
        {name: cells.to_numpy() for name, cells in plain.items()},
    ]
    columns = [column for column in COLUMNS if column.name in lists]
    for frame in frames:
        np.testing.assert_array_equal(encode_table(columns, frame), [[1, 1, 1, 1, 10], [np.nan] * 5])
    assert encode_table(columns, pl.DataFrame(lists).clear()).shape == (0, 5)


def test_strided_columns_are_copied_whole():
    source = np.random.default_rng(0).normal(size=(40_001, 3))
    columns = [Column(name=name, type="numeric") for name in "abc"]
    matrix = encode_table(columns, dict(zip("abc", source.T, strict=True)))
    assert matrix.flags.f_contiguous
    np.testing.assert_array_equal(matrix, source)


@pytest.mark.parametrize("frame", [np.zeros(2), {"income": 5}, {"income": [1], "b": [1, 2]}, [1, 2], None])
def test_what_is_no_frame_is_refused(frame):
    with pytest.raises(Invalid) as caught:
        encode_table([INCOME], frame)
    assert caught.value.code == "invalid_table"


def test_decoding_gives_what_a_user_would_write():
    pairs = [
        (INCOME, 5),
        (INCOME, 0.1),
        (INCOME, 1e300),
        (INCOME, None),
        (CITY, "010"),
        (OPENED, "1969-12-31"),
    ]
    for column, value in pairs:
        assert repr(decode(column, parse(value, column))) == repr(value)


def test_a_sparse_column_of_pandas_is_read_as_its_values():
    frame = pd.DataFrame({"income": pd.arrays.SparseArray([0, 1.5, np.nan], fill_value=0)})
    np.testing.assert_array_equal(encode_table([INCOME], frame), [[0], [1.5], [np.nan]])


@pytest.mark.parametrize(
    ("column", "cells", "dtype"),
    [
        (CITY, ["NA", None, "Oslo"], "category"),
        (CITY, ["NA", None, "Oslo"], "string[pyarrow]"),
        (CITY, ["NA", None, "Oslo"], "Sparse[object]"),
        (INCOME, [0, math.nan, 1.5], "Sparse[float]"),
        (OPENED, ["1970-01-11", None, "1970-01-02"], "period[D]"),
    ],
)
def test_a_column_may_be_an_array_or_an_index_of_pandas(column, cells, dtype):
    series, expected = pd.Series(cells, dtype=dtype), [[parse(cell, column)] for cell in cells]
    for own in (series, series.array, pd.Index(series)):
        np.testing.assert_array_equal(encode_table([column], {column.name: own}), expected)


def kinds_of_text(cells):
    plain = pd.Series(cells, dtype=object)
    pl.Series([f"other {number}" for number in range(9)], dtype=pl.Categorical)  # These are shared.
    texts = pl.Series([cell if isinstance(cell, str) else None for cell in cells], dtype=pl.String)
    unused = plain.astype("category").cat.add_categories("unused")
    typed = [texts.cast(pl.Categorical), texts.cast(pl.Enum(["unused", *texts.drop_nulls().unique()]))]
    return [plain, plain.to_numpy(), plain.astype("string[python]"), plain.astype("str"), unused, *typed]


@pytest.mark.parametrize("nulls", [[], [None, math.nan, float("nan"), pd.NA, pd.NaT]])
def test_text_in_any_type_of_column_means_what_parse_says(nulls):
    cells = ["new york", *nulls, "NA", "Oslo", "", "010", "010\0x", "Zürich"] * 40
    for own in kinds_of_text(cells):
        expected = [[parse(cell, CITY)] for cell in cells]
        np.testing.assert_array_equal(encode_table([CITY], {"city": own}), expected)
        assert Table({"city": own})["city"].to_list() == [c if isinstance(c, str) else None for c in cells]
        assert encode_table([CITY], {"city": own[:0]}).shape == (0, 1)


def test_objects_that_are_not_all_text_are_read_one_by_one():
    column = Column(name="c", type="categorical", levels=["1", "true", "x"])
    cells = np.array(["x", 1, True, 1.0, None] * 3, object)
    np.testing.assert_array_equal(encode_table([column], {"c": cells})[:5, 0], [2, 0, 1, 0, np.nan])
    for bad in (["x"], "\ud800"):
        cells[4] = bad
        with pytest.raises(Invalid, match="`c`"):
            encode_table([column], {"c": cells})


@pytest.mark.parametrize(("dtype", "number"), [("Int8", -3), ("Int64", 2**62 + 1), ("UInt64", 2**64 - 1)])
def test_a_nullable_integer_of_pandas_keeps_every_digit(dtype, number):
    column = Column(name="c", type="categorical", levels=["0", str(number)])
    frame = pd.DataFrame({"c": pd.array([number, None, 0], dtype)})
    np.testing.assert_array_equal(encode_table([column], frame), [[1], [np.nan], [0]])
