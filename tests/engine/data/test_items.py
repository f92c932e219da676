"""Every way to give the same items must encode alike, and as plain Python counts them."""

import gzip
import io
import json
import random
import sys
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
import xlsxwriter

from service.engine.data import item_ids
from service.engine.data.column import Column
from service.engine.data.decision_log import field_cells
from service.engine.data.encoding import encode_readable, encode_table
from service.engine.data.frames import Table
from service.engine.data.names import written_name
from service.engine.data.preflight import check_options
from service.engine.data.preparation import prepare, split
from service.engine.data.profile import profile
from service.engine.data.records import RecordEncoder
from service.engine.data.stacking import stacked
from service.engine.data.statistics import describe_numbers
from service.engine.files.item_cells import LONGEST_ITEM, MOST_IN_CELL
from service.engine.files.item_series import SPACES
from service.engine.files.reading import Limits, read_table
from service.engine.options import TrainOptions
from service.errors import Invalid, TooLarge

LISTS = [["借呗", "a", "a", "7"], [], None, ["A", "10", "07"], ["a b", "7", "-3"]]
COUNTS = [None if cell is None else dict(Counter(cell)) for cell in LISTS]


def cells_of(frame, separator=None):
    items = Table(frame).items("apps", separator)
    spans, ids, counts = items.cells
    cells = [dict(zip(items.texts(ids[a:b]), counts[a:b].tolist(), strict=True)) for a, b in spans]
    sizes = items.sizes.tolist()
    assert all(len(cell) == size for cell, size in zip(cells, sizes, strict=True) if np.isfinite(size))
    return [
        cell if np.isfinite(n) else "bad" if n > 0 else None for cell, n in zip(cells, sizes, strict=True)
    ]


def columns_for(*items, **settings):
    tested = [
        Column(name=written_name("apps", own), type="numeric", source="apps", item=own) for own in items
    ]
    return [Column(name="apps", type="items", **settings), *tested]


def parquet(cells, kind=None):
    pq.write_table(pa.table({"n": range(len(cells)), "apps": pa.array(cells, kind)}), file := io.BytesIO())
    return file.getvalue()


def workbook(texts):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([("n", "apps"), *enumerate(texts)]):
            sheet.write_row(row, 0, cells)
    return file.getvalue()


def records(cells):
    return [{"n": n, "apps": cell} for n, cell in enumerate(cells)]


def as_json(cells):
    return [None if cell is None else json.dumps(cell, ensure_ascii=False) for cell in cells]


def csv(texts, encoding="utf-8"):
    return pl.DataFrame({"n": range(len(texts)), "apps": texts}).write_csv().encode(encoding)


SPLIT = [None if cell is None else " | ".join(cell) or "|" for cell in LISTS]
MAP = pa.map_(pa.string(), pa.int32())
FILES = {
    "json lists": json.dumps(records(LISTS)).encode(),
    "json objects": json.dumps({"data": records(COUNTS)}).encode(),
    "jsonl of both": "\n".join(map(json.dumps, records([COUNTS[0], *LISTS[1:]]))).encode(),
    "csv lists": csv(as_json(LISTS)),
    "csv objects": gzip.compress(csv(as_json(COUNTS), "utf-16")),
    "csv split": csv(SPLIT),
    "csv of both": csv([*as_json(COUNTS)[:2], *SPLIT[2:]]),
    "xlsx": workbook(as_json(LISTS)),
    "parquet lists": parquet(LISTS),
    "parquet dictionary": parquet(LISTS, pa.large_list(pa.dictionary(pa.int32(), pa.string()))),
    "parquet bytes": parquet(LISTS, pa.list_(pa.binary())),
    "parquet maps": parquet(COUNTS, MAP),
    "parquet maps of text": parquet(
        [cell and {item: str(n) for item, n in cell.items()} for cell in COUNTS],
        pa.map_(pa.string(), pa.string()),
    ),
    "parquet struct": parquet(COUNTS),
}
FRAMES = {
    "lists": {"apps": LISTS},
    "records": records(COUNTS),
    "counters": {"apps": [None if cell is None else Counter(cell) for cell in LISTS]},
    "tuples and arrays": {"apps": [tuple(LISTS[0]), set(), np.nan, frozenset(LISTS[3]), np.array(LISTS[4])]},
    "pandas": pd.DataFrame({"apps": LISTS}),
    "pandas from lists": pd.read_parquet(io.BytesIO(parquet(LISTS))),
    "pandas from maps": pd.read_parquet(io.BytesIO(parquet(COUNTS, MAP))),
    "pandas from a struct": pd.read_parquet(io.BytesIO(parquet(COUNTS))),
    "pandas on arrow": pd.read_parquet(io.BytesIO(parquet(COUNTS, MAP)), dtype_backend="pyarrow"),
    "polars": pl.DataFrame({"apps": LISTS}),
    "polars in chunks": pl.concat(
        [pl.DataFrame({"apps": [["x"], *LISTS[:2]]}), pl.DataFrame({"apps": LISTS[2:]})]
    )[1:],
    "polars objects": pl.DataFrame({"apps": pl.Series(COUNTS, dtype=pl.Object)}),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_items_and_keeps_them_when_stored(name):
    frame, _ = read_table(FILES[name])
    frame.write_parquet(stored := io.BytesIO())
    assert cells_of(frame, "|") == cells_of(pl.read_parquet(stored.getvalue()), "|") == COUNTS
    assert Table(frame).items("apps", "|").names.to_list() == ["-3", "7", "10", "07", "A", "a", "a b", "借呗"]


@pytest.mark.parametrize("name", FRAMES)
def test_each_frame_gives_the_same_items(name):
    assert cells_of(FRAMES[name]) == COUNTS


def test_datasets_of_any_formats_stack():
    frames = [read_table(file)[0] for file in FILES.values()]
    nested = [frame for frame in frames if frame["apps"].dtype.is_nested()]
    assert cells_of(stacked(frames), "|") == COUNTS * len(frames)
    assert cells_of(stacked([*nested, pl.DataFrame({"n": [1]})])) == [*COUNTS * len(nested), None]
    assert cells_of(stacked([pl.DataFrame({"apps": [None]}), nested[1]])) == [None, *COUNTS]


def test_the_log_gives_back_the_cells_that_were_sent():
    sent = records([LISTS[0], {}, None, SPLIT[3], as_json(COUNTS)[4], [["unreadable"]]])
    assert cells_of({"apps": field_cells(sent, "apps", columns_for(separator="|")[0])}) == [*COUNTS, None]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ([7, 7.0, "7", " 7.0", np.int8(7), np.float32(7)], {"7": 6}),
        (["7.00", "07", "7.5", 7.5, "７", "v7.0"], {"7.00": 1, "07": 1, "7.5": 2, "７": 1, "v7.0": 1}),
        (["a", "A", "\u3000a\t", "", " ", None, "NA"], {"a": 2, "A": 1, "NA": 1}),
        ({"a": 1, " a": "2", "b": 0, "c": None, 7: True, "d": -0.5}, {"a": 3, "7": 1, "d": -0.5}),
        ({"a": 1, "a ": -1}, {}),
        ([2**70, -0.0], {str(2**70): 1, "0": 1}),
        (np.array([0.1], np.float32), {"0.1": 1}),
        ("[广告]a|b||", {"[广告]a": 1, "b": 1}),
        (5411, {"5411": 1}),
        (" NULL ", None),
    ],
)
def test_an_item_is_the_same_in_a_record_and_in_a_table(cell, expected):
    assert cells_of({"apps": [cell]}, "|") == [expected]
    row = RecordEncoder(columns_for(*(["a"] if expected is None else expected), separator="|")).encode(
        {"apps": cell}
    )
    np.testing.assert_array_equal(
        row, [np.nan] * 2 if expected is None else [len(expected), *expected.values()]
    )


def test_whole_columns_and_single_records_agree_on_odd_spellings():
    draw, pieces = random.Random(0), ["a", "B", "7", "0", ".0", ".", "-", "借", "\n", "NULL", *SPACES[::5]]
    assert "".join(filter(str.isspace, map(chr, range(sys.maxunicode + 1)))) == SPACES

    def item():
        return "".join(draw.choices(pieces, k=draw.randrange(4)))

    lists = [[item() for _ in range(draw.randrange(6))] for _ in range(600)]
    maps = [{own: draw.choice([1, -1, 0, 0.5, None]) for own in cell} for cell in lists]
    for cells, kind in [
        (lists, None),
        (maps, pl.Map(pl.String, pl.Float64)),
        (list(map("|".join, lists)), None),
    ]:
        frame = pl.DataFrame({"apps": pl.Series(cells, dtype=kind)})
        columns = columns_for(*Table(frame).items("apps", "|").names, "absent", separator="|")
        rows, errors = RecordEncoder(columns).encode_all(records(cells))
        assert not errors
        np.testing.assert_array_equal(encode_table(columns, frame).to_dense(), rows)


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt64, pl.Float32, pl.Float64, pl.Decimal(9, 2), pl.String])
def test_numbers_of_any_type_are_the_same_items(dtype):
    cells = pl.Series([[10, 7, 7], None, [], [0]]).cast(pl.List(dtype))
    expected = [{"10": 1, "7": 2}, None, {}, {"0": 1}]
    assert cells_of({"apps": cells}) == expected
    assert cells_of({"apps": cells[:1].list.to_array(3)}) == expected[:1]
    found = encode_table(columns_for("7", "07", "x", "99"), {"apps": cells}).to_dense()
    np.testing.assert_array_equal(found[0], [2, 2, 0, 0, 0])


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("kind", [sp.coo_matrix, sp.coo_array])
def test_a_matrix_has_its_column_numbers_as_items(form, kind):
    values = np.array([1, 2, 0, 0.1, 5, -5], np.float32)
    matrix = kind((values, ([0, 0, 0, 2, 2, 2], [9, 9, 1, 0, 4, 4])), (3, 10)).asformat(form)
    expected = [{"9": 3}, {}, {"0": 0.1}]
    assert cells_of({"apps": matrix}) == cells_of({"apps": Table({"apps": matrix})["apps"]}) == expected


def test_a_matrix_is_shared_if_it_can_be_and_is_never_changed():
    tidy = sp.random(50, 40, 0.2, "csr", random_state=0)
    cells = Table(tidy).items("items").cells
    assert np.shares_memory(cells.ids, tidy.indices) and np.shares_memory(cells.counts, tidy.data)
    untidy = sp.csr_array(([1.0, 0.0, 2.0], [2**40, 3, 2**40], [0, 3]), (1, 2**41))
    assert cells_of({"apps": untidy}) == [{str(2**40): 3}]
    assert untidy.data.tolist() == [1, 0, 2] and untidy.indices.tolist() == [2**40, 3, 2**40]


@pytest.mark.parametrize(
    ("cell", "code", "says"),
    [
        ("a", "invalid_items", "`separator`"),
        ('["a", "b', "invalid_items", "not valid JSON"),
        ("['a']", "invalid_items", "quotes are double"),
        ([True], "invalid_items", "an item that is true"),
        ({"a": float("nan")}, "invalid_items", "for 'a' a count that is nan"),
        ({"a": 10**400}, "invalid_items", "a finite number"),
        ({"a": 1e308, " a": 1e308}, "invalid_items", "a finite number"),
        ({"os": "ios"}, "nested_value", "a count that is 'ios'"),
        ([["a"]], "nested_value", "an item that is a list"),
        (["\ud800"], "invalid_items", "Unicode"),
        (["x" * (LONGEST_ITEM + 1)], "invalid_items", "the limit is 1,000"),
        (["x"] * (MOST_IN_CELL + 1), "too_many_items", "over 100,000 items"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_cell_is_refused_with_its_row(cell, code, says):
    with pytest.raises(Invalid, match=says) as caught:
        prepare({"apps": [["a"], None, cell], "y": [0, 1, 0]}, TrainOptions(target="y"))
    assert (caught.value.code, caught.value.where) == (code, {"field": "apps", "row": 3})
    rows, errors = RecordEncoder(columns_for("a")).encode_all(records([["a"], cell]))
    assert rows.tolist() == [[1, 1]] and errors[1].code == code and says in errors[1].detail


@pytest.mark.parametrize(
    "cells",
    [
        ['["a"]', '["a"', '{"a": 2}'],
        pl.Series([["a"], ["x" * (LONGEST_ITEM + 1)], ["a", "a"]]),
        pl.Series([["a"], ["x"] * (MOST_IN_CELL + 1), ["a", "a"]]),
        pl.Series([{"a": 1}, {"b": np.inf}, {"a": 2}], dtype=pl.Map(pl.String, pl.Float64)),
    ],
)
def test_a_bad_cell_in_a_table_spoils_only_its_row(cells):
    values, errors = encode_readable(columns_for("a"), {"apps": cells})
    assert values.to_dense().tolist() == [[1, 1], [1, 2]]
    assert list(errors) == [1] and "`apps` in row 2 " in errors[1].detail
    assert np.isnan(encode_table(columns_for("a", optional=True), {"apps": cells}).to_dense()[1]).all()
    frame = {"apps": cells, "y": [0, 1, 0]}
    with pytest.raises(Invalid, match="`apps` in row 2 "):
        check_options(TrainOptions(target="y"), profile(frame))
    assert len(prepare(frame | {"y": [0, None, 1]}, TrainOptions(target="y")).train) == 2


def test_a_matrix_may_hold_no_nan():
    with pytest.raises(Invalid, match="`items` in row 2 has for '1' a count that is nan"):
        prepare({"items": sp.csr_array([[1, 0], [0, np.nan]]), "y": [0, 1]}, TrainOptions(target="y"))


@pytest.mark.parametrize("limit", ["MOST_DIFFERENT", "MOST_ENTRIES"])
def test_a_column_has_limits(limit, monkeypatch):
    monkeypatch.setattr(item_ids, limit, 5)
    for cells in (LISTS, sp.eye(6)):
        with pytest.raises(TooLarge, match="has over 5 "):
            cells_of({"apps": cells})


def test_a_small_parquet_file_may_not_unpack_past_the_limit():
    for cells in ([["x" * 900] * 50] * 100, [{str(n): 1} for n in range(400)]):
        with pytest.raises(TooLarge, match="unpacked"):
            read_table(parquet(cells), limits=Limits(max_bytes=1_000_000))


def test_objects_with_many_keys_take_room_only_for_their_entries():
    lines = [json.dumps({"apps": {f"k{n}": 1, f"k{n + 1}": 2}, "n": n}) for n in range(5000)]
    frame, _ = read_table("\n".join(lines).encode())
    assert frame.estimated_size() < 500_000 and cells_of(frame)[-1] == {"k4999": 1, "k5000": 2}


def test_codes_with_commas_are_kept_or_refused_but_never_misread():
    texts = ["101,205", "12,7", "5", "1,22,3", "4,55,6"]
    assert cells_of(read_table(csv(texts))[0], ",") == [Counter(text.split(",")) for text in texts]
    for texts in (["101,205", "330"], ["101,205", "12,7"]):
        with pytest.raises(Invalid, match="was read as numbers"):
            cells_of(read_table(csv(texts))[0], ",")


@pytest.mark.parametrize(
    "texts",
    [["[18, 25]", "[26, 40]"], ["[0, 9]", "(9, 20]"], ["[vip]", "[new]"], ['{"os": "a"}', '{"os": "b"}']],
)
def test_text_that_only_resembles_items_stays_a_category(texts):
    assert profile({"band": texts * 3}).columns[0].type == "categorical"


def test_a_few_lists_among_many_nulls_are_items():
    assert profile({"apps": [None, "\\N"] * 500 + ['["a"]']}).columns[0].type == "items"


def test_a_category_of_json_text_stays_one_if_it_is_declared():
    options = TrainOptions(target="y", columns={"apps": {"type": "categorical"}})
    assert prepare({"apps": ["[1]", "[2]"], "y": [0, 1]}, options).columns[0].levels == ["[1]", "[2]"]


@pytest.mark.parametrize("file", [b'{"a": [1, 2], "b": [3, 4]}', b'{"a": {"0": 1, "1": 2}}'])
def test_a_table_by_columns_is_not_taken_for_one_row_of_items(file):
    with pytest.raises(Invalid, match="Send a list of rows"):
        read_table(file)


def test_the_profile_lists_the_commonest_items():
    cells = [[str(n), "all", "all", *["even"] * (n % 2 == 0)] for n in range(60)] + [[], None]
    found = profile({"app_id": as_json(cells)})
    (column,) = found.columns
    assert (column.type, column.missing, column.empty, column.distinct) == ("items", 1, 1, 62)
    assert (column.low, column.high, len(column.top), found.warnings) == (0, 3, 10, [])
    assert [(own.value, own.count) for own in column.top[:3]] == [("all", 60), ("even", 30), ("0", 1)]


@pytest.mark.parametrize("cells", [[["a"], ["b"]] * 2, pl.Series([[1], [2]] * 2), sp.eye(4)])
@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"target": "apps"}, "target"),
        ({"weight": "apps"}, "weight"),
        ({"validation": {"group": "apps"}}, "validation.group"),
        ({"validation": {"column": "apps", "from": 1}}, "validation.column"),
        *(
            ({"columns": {"apps": {name: value}}}, f"columns.apps.{name}")
            for name, value in [
                ("type", "categorical"), ("monotone", "increasing"), ("special", [1]), ("order", ["a"]),
                ("range", [0, 1]), ("direction", "low"), ("mutable", True),
            ]
        ),
        ({"columns": {"n": {"type": "numeric", "separator": "|"}}}, "columns.n.separator"),
    ],
)  # fmt: skip
def test_settings_for_single_values_are_refused(cells, options, field):
    asked = TrainOptions(**{"target": "y", "positive_class": 1} | options)
    with pytest.raises(Invalid) as caught:
        prepare({"apps": cells, "n": [1, 2, 3, 4], "y": [0, 1, 0, 1]}, asked)
    assert (caught.value.code, caught.value.where) == ("invalid_option", {"field": field})


@pytest.mark.parametrize("cells", [[["a"], ["b"]], sp.eye(2)])
def test_protected_items_are_no_input(cells):
    options = TrainOptions(target="y", columns={"apps": {"protected": True}})
    found = prepare({"apps": cells, "n": [1, 2], "y": [0, 1]}, options)
    assert [own.name for own in found.columns] == ["n"] and found.other_columns[0].type == "items"


def wide_table(seed=0, n_rows=1200):
    draw = np.random.default_rng(seed)
    dense = draw.choice([0, 1, 2, -0.25], (n_rows, 30), p=[0.7, 0.2, 0.05, 0.05])
    dense[:, 0], dense[::50] = 3, np.nan
    cells = [None if np.isnan(row[0]) else {f"i{at:02}": n for at, n in enumerate(row) if n} for row in dense]
    return {"n": np.zeros(n_rows), "apps": cells, "y": draw.integers(2, size=n_rows).astype(float)}, dense


def test_items_are_described_and_encoded_as_dense_columns_would_be():
    (frame, dense), options, ids = wide_table(), TrainOptions(target="y"), np.array([7, 0, 3])
    frame["y"][:20] = np.nan
    found = prepare(frame, options).with_items(np.ones(3, int), ids)
    assert [own.name for own in found.columns] == ["n", "apps", 'apps["i07"]', 'apps["i00"]', 'apps["i03"]']
    again = split(found.columns, found.target, options, found.grouping, frame)
    for sample in (found.train, found.validation, *again):
        np.testing.assert_array_equal(sample.values.to_dense()[:, 2:], dense[sample.rows][:, ids])
    np.testing.assert_array_equal(found.unlabelled.to_dense()[:, 2:], dense[:20, ids])
    for column, values in zip(found.columns[2:], dense[found.train.rows][:, ids].T, strict=True):
        expected = describe_numbers(values.copy(), [])
        assert all(
            getattr(column, key) == expected[key] for key in ("low", "high", "decimals", "missing_rate")
        )
        assert column.counts == [(values <= 0).sum(), (values > 0).sum(), np.isnan(values).sum()]


def test_a_validation_dataset_shares_the_training_ids():
    other = {"apps": [["new", "b"], ["c"], None], "y": [0, 1, 0]}
    options = TrainOptions(target="y", validation={"dataset": "other"})
    found = prepare({"apps": [["a", "c"], ["b"], []], "y": [0, 1, 0]}, options, other)
    values = found.with_items(np.zeros(2, int), np.array([1, 2])).validation.values.to_dense()
    np.testing.assert_array_equal(values, [[2, 1, 0], [1, 0, 1], [np.nan] * 3])
    assert found.columns[0].empty_rate == 1 / 3


def test_rows_are_copies_only_if_their_items_are():
    frame, options = wide_table()[0], TrainOptions(target="y")
    frame["apps"] = [cell or {str(row): 1} for row, cell in enumerate(frame["apps"])]
    twice = {"n": np.tile(np.arange(1200), 2), "y": np.tile(frame["y"], 2)}
    reordered = [dict(reversed(cell.items())) for cell in frame["apps"]]
    doubled = [{item: 2 * count for item, count in cell.items()} for cell in frame["apps"]]
    assert prepare(twice | {"apps": frame["apps"] + doubled}, options).grouping.copies == 0
    found = prepare(copied := twice | {"apps": frame["apps"] + reordered}, options)
    assert found.grouping.copies == 1200
    held = split(found.columns, found.target, options, found.grouping, copied)[1].rows
    assert held.tolist() == found.validation.rows.tolist() and len(set(held % 1200)) * 2 == len(held)


def test_items_named_like_an_id_are_an_input_and_no_group():
    cells = [[str(n % 100)] for n in range(400)]
    for given in (cells, as_json(cells)):
        found = prepare(
            {"app_id": given, "n": np.arange(400), "y": np.arange(400) % 2}, TrainOptions(target="y")
        )
        assert (found.columns[0].type, found.grouping.group) == ("items", None)


def test_columns_may_follow_the_items_and_a_source_may_be_optional_or_required():
    columns = [*columns_for("a", required=True), Column(name="n", type="numeric")]
    columns += [Column(name="tags", type="items", optional=True)]
    columns += [Column(name='tags["x"]', type="numeric", source="tags", item="x", optional=True)]
    sent = records([["a", "b"], None, []])
    expected = [[2, 1, 0, np.nan, np.nan], [0, 0, 2, np.nan, np.nan]]
    rows, errors = RecordEncoder(columns).encode_all([*sent, {"n": 1}])
    np.testing.assert_array_equal(rows, expected)
    assert {at: own.code for at, own in errors.items()} == {1: "required_feature", 3: "missing_feature"}
    values, errors = encode_readable(columns, sent)
    np.testing.assert_array_equal(values.to_dense(), expected)
    assert errors[1].code == "required_feature"
