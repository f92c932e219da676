from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from service.engine.data.encoding import encode_table
from service.engine.data.preflight import check_options
from service.engine.data.preparation import labelled, prepare, split
from service.engine.data.profile import profile
from service.engine.data.statistics import bin_counts
from service.engine.options import TrainOptions
from service.errors import Invalid
from tests import reference


def options_of(**options):
    return TrainOptions(**{"target": "y", "validation": "none"} | options)


def prepared(frame, other=None, **options):
    """What trains must also pass the checks before a job."""
    check_options(options_of(**options), profile(frame))
    return prepare(frame, options_of(**options), other)


def column_of(values, **asked):
    frame = {"x": values, "y": np.arange(len(values)) % 2}
    return prepared(frame, columns={"x": asked}).columns[0]


def warnings_of(result):
    return {(notice.code, notice.feature) for notice in result.warnings} - {("positive_class_assumed", "y")}


def loans(rows):
    draw = np.random.default_rng(0)
    days = [date(2024, 1, 1) + timedelta(row % 100) for row in range(rows)]
    y = draw.choice(["good", "bad"], rows, p=[0.8, 0.2])
    return pl.DataFrame({"x": draw.normal(size=rows), "c": draw.choice([*"abc"], rows), "day": days, "y": y})


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        (["good", "bad", "Bad", "bad ", " good"], {}, ["bad", "good"]),
        (["b", "B", "a"], {"columns": {"y": {"case_sensitive": True}}}, ["B", "a", "b"]),
        (["é", "e\u0301", "good", "good.", "ｇｏｏｄ", "good", "é"], {}, ["good", "é"]),
        ([True, False, None], {}, [False, True]),
        ([10, 9, -1, 1000], {}, [-1, 9, 10, 1000]),
        ([1.0, 0.0, np.nan], {}, [0, 1]),
        (["10", "9"], {}, ["9", "10"]),
        (["1", "0", "NA"], {}, [0, 1]),
        (["1", "0", "open"], {"exclude_labels": ["Open"]}, ["0", "1"]),
        ([0.5, 1.5], {"task": "classification"}, [0.5, 1.5]),
        (list(range(10)), {}, list(range(10))),
        (list(range(11)), {}, []),
        ([0] * 2000 + list(range(11)), {}, []),
        ([0.5, 1], {}, []),
        (["$1,200.50", "12%"], {}, []),
        ([0, 1], {"task": "regression"}, []),
    ],
)
def test_the_task_and_the_classes(labels, options, classes):
    target = prepared({"x": np.arange(len(labels)), "y": labels}, **options).target
    assert repr(target.classes) == repr(classes)
    assert target.task == ("classification" if classes else "regression")


def test_the_positive_class_is_stated_or_else_the_rarer():
    frame = {"x": [1, 2, 3], "y": [0, 1, 1]}
    assumed = prepared(frame)
    assert (assumed.target.positive_class, assumed.warnings[0].code) == (0, "positive_class_assumed")
    stated = prepared(frame, positive_class="1")
    assert (stated.target.positive_class, stated.warnings) == (1, [])


def test_rows_that_do_not_count_leave_no_trace():
    frame = {
        "x": [1, 2, "junk", 99, 98, 3],
        "c": ["a", "b", "unlabelled", "open", "weightless", "a"],
        "w": [1, 2, 1, None, 0, 0.5],
        "y": ["good", "bad", None, "open", "other", "good"],
    }
    result = prepared(frame, weight="w", exclude_labels=["open"])
    assert result.train.rows.tolist() == [0, 1, 5]
    assert result.train.values.tolist() == [[1, 0], [2, 1], [3, 0]]
    assert (result.train.y.tolist(), result.train.weight.tolist()) == ([1, 0, 1], [1, 2, 0.5])
    assert (result.columns[0].high, result.columns[1].levels) == (3, ["a", "b"])
    assert warnings_of(result) == {("missing_target", "y"), ("excluded_labels", "y")}


TWO = {"x": [1, 2], "c": ["a", "b"], "y": ["good", "bad"]}
POLICY = {"decline": 0.5}


@pytest.mark.parametrize(
    ("frame", "options", "code", "words"),
    [
        ({"x": [], "y": []}, {}, "no_rows", "no rows"),
        ({"x": [1], "y": ["a"]}, {}, "one_row", "one row"),
        ({"x": [1, 2], "y": [None, ""]}, {}, "no_rows", "dropped"),
        ({"x": [1, 2], "y": ["a", "A"]}, {}, "one_class", "one class"),
        ({"y": ["a", "b"]}, {}, "no_features", "only the target"),
        ({"d": ["2024-01-01", "2024-01-02"], "y": [0, 1]}, {}, "no_features", "'d'"),
        (TWO, {"target": "Y"}, "unknown_column", "Did you mean `y`"),
        (TWO, {"ignore": ["z"]}, "unknown_column", "`ignore`"),
        ({"income": [1, 2], "y": [0, 1]}, {"columns": {"incme": {}}}, "unknown_column", "mean `income`"),
        (TWO, {"weight": "y"}, "invalid_option", "must differ"),
        (TWO, {"weight": "c"}, "invalid_weight", "'a'"),
        ({"x": [1, 2], "y": ["a", "b"]}, {"task": "regression"}, "invalid_value", "'a'"),
        (TWO, {"columns": {"c": {"order": ["A"]}}}, "invalid_option", "lacks 'b'"),
        (TWO, {"positive_class": "bda"}, "unknown_class", "'bad', 'good'"),
        (TWO, {"policy": POLICY}, "positive_class_required", "`positive_class`"),
        (TWO, {"policy": POLICY, "exclude_labels": ["open"]}, "positive_class_required", "`policy`"),
        (TWO, {"columns": {"x": {"monotone": "increasing"}}}, "positive_class_required", "`monotone`"),
        ({"x": [1, 2, 3], "y": [*"abc"]}, {"policy": POLICY}, "needs_two_classes", "has 3"),
        ({"x": [1, 2], "y": [0.5, 1]}, {"positive_class": 1}, "needs_two_classes", "a number"),
        ({"x": range(257), "y": [f"k{n}" for n in range(257)]}, {}, "too_many_classes", "256"),
        (
            TWO,
            {"positive_class": "bad", "columns": {"c": {"monotone": "increasing"}}},
            "invalid_option",
            "`order`",
        ),
        (TWO, {"columns": {"c": {"type": "categorical", "special": [1]}}}, "invalid_option", "`special`"),
        (TWO, {"columns": {"c": {"range": [0, 1]}}}, "invalid_option", "`range`"),
        (TWO, {"columns": {"c": {"order": ["a", "A", "b"]}}}, "invalid_option", "once"),
        (TWO, {"columns": {"y": {"mutable": True}}}, "invalid_option", "not an input"),
        ({"x": [*"123456", "n.a."], "y": [0, 1] * 3 + [0]}, {}, "mixed_column", "'n.a.' in row 7"),
    ],
)
def test_a_refusal_is_the_same_before_the_job_and_in_it(frame, options, code, words):
    asked = options_of(**options)
    for attempt in (lambda: check_options(asked, profile(frame)), lambda: prepare(frame, asked)):
        with pytest.raises(Invalid) as caught:
            attempt()
        assert caught.value.code == code
        assert words in caught.value.detail


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({"x": [1, np.inf]}, {}, "`x` in row 2 is inf"),
        ({"x": [1, np.inf]}, {"columns": {"x": {"type": "categorical"}}}, "`x` in row 2 is inf"),
        ({"x": [True, False]}, {"columns": {"x": {"type": "numeric"}}}, "`x` in row 1 is true"),
        ({"x": [1, -1]}, {"weight": "x"}, "row 2 is -1"),
        ({"x": [None, 1]}, {"weight": "x"}, "row 1 is empty"),
        ({"y": [0.5, 1e200]}, {}, "row 2 is beyond"),
        ({"y": [0, np.inf]}, {"task": "classification"}, "row 2 is inf"),
        ({}, {"task": "regression"}, "row 1 is 'good'"),
        ({"x": ["03/04/2024"] * 2}, {"columns": {"x": {"type": "date"}}}, "day_first"),
        ({}, {"validation": {"folds": 3}}, "3 folds"),
        ({}, {"validation": {"fraction": 0.1}}, "for validation"),
        ({}, {"validation": {"column": "x", "from": 0}}, "for training"),
        ({}, {"validation": {"column": "c", "from": "b"}}, "dates or numbers"),
        ({"x": [1, None]}, {"validation": {"column": "x", "from": 1}}, "empty in row 2"),
        ({"x": ["2024-01-01"] * 2}, {"validation": {"column": "x", "from": "June"}}, "`from` is 'June'"),
    ],
)
def test_a_fault_in_the_rows_is_named(change, options, words):
    with pytest.raises(Invalid, match=words):
        prepare(TWO | change, options_of(**options))


def test_levels_are_sorted_merged_and_reported():
    assert column_of(["b", "É", "B", "a", "b ", None, ""]).levels == ["a", "b", "É"]
    assert column_of([10, 9, 2.5, None], type="categorical").levels == ["2.5", "9", "10"]
    assert column_of(["10", "9", "NA"], type="categorical").levels == ["9", "10"]
    assert column_of(["010", "10", "NA"]).levels == ["010", "10", "NA"]
    assert column_of([2**60, 2**60 + 1]).levels == [str(2**60), str(2**60 + 1)]
    assert column_of(["low", "HIGH"], order=["Low", "Mid", "High"]).counts == [1, 0, 1, 0, 0]
    assert column_of(["a b", "a b", "A\xa0B"]).codes == {"a b": 0, "a\xa0b": 0}
    (notice,) = prepared({"x": ["Bad", "bad ", "Bad"], "y": [0.5, 1, 2]}).warnings
    assert "'Bad', 'bad ' as 'Bad'" in notice.detail


def test_a_column_remembers_how_its_text_was_written():
    columns = [column_of(["1,5", "1.234"]), column_of(["13/01/2024", "03/04/2024"], type="date")]
    assert encode_table(columns[:1], {"x": ["2.345", "1,5"]})[0] == 2345
    assert encode_table(columns[1:], {"x": ["02/01/1970"]}).item() == 1


@pytest.mark.parametrize("rows", [7, 1024, 30_000])
@pytest.mark.parametrize("decimals", [0, 2, None])
def test_statistics_agree_with_numpy(rows, decimals):
    draw = np.random.default_rng(rows)
    numbers = draw.normal(size=rows) * 50
    numbers = numbers if decimals is None else numbers.round(decimals)
    values = draw.permutation([*numbers, np.nan, np.nan, -9999, -9999, -9999])
    column = column_of(values, special=[-9998, -9999, -9999])
    assert (column.low, column.high, column.decimals) == (numbers.min(), numbers.max(), decimals)
    assert (column.special, column.missing_rate) == ([-9999, -9998], 2 / len(values))
    ranges = np.bincount(np.searchsorted(column.edges, numbers), minlength=len(column.edges) + 1)
    assert column.counts == [*ranges, 3, 0, 2] == bin_counts(column, values)
    assert np.mean(numbers <= column.percentiles[50]) == pytest.approx(0.5, abs=0.03 + 1 / rows)


def test_statistics_of_sparse_lopsided_and_empty_columns():
    assert column_of(np.where(np.arange(50_000) == 31_337, 5.0, np.nan)).percentiles == [5] * 101
    assert column_of(np.repeat([0, 1], [5, 95])).counts == [5, 95, 0, 0]
    assert column_of(np.full(4, np.nan)).model_dump(include={"low", "counts"}) == {
        "low": None,
        "counts": [0, 4],
    }


def test_ids_and_dates_are_left_out_unless_typed():
    rows = np.arange(200)
    ids = dict.fromkeys(["application_id", "LoanID", "申请编号", "Unnamed: 0"], rows)
    ids |= {"name": [f"n{row}" for row in rows], "card": rows + 10**17}
    kept = {"amount_paid": rows, "branch_id": rows // 2, "score_id": rows + 0.5}
    frame = ids | kept | {"day": ["2024年1月5日"] * 200, "y": rows % 2}
    result = prepared(frame)
    assert [column.name for column in result.columns] == list(kept)
    assert warnings_of(result) == {("id_ignored", name) for name in ids} | {("date_ignored", "day")}
    typed = prepared(frame, columns={"LoanID": {"type": "numeric"}, "day": {"type": "date"}})
    assert [column.name for column in typed.columns] == ["LoanID", *kept, "day"]
    few = prepared({name: cells[:49] for name, cells in frame.items()})
    assert [column.name for column in few.columns] == ["name", "card", *kept]


@pytest.mark.parametrize(
    ("values", "code"),
    [
        ([*range(300, 850), -9999, -9999], "probable_special"),
        ([*range(60), -1, -1], "probable_special"),
        ([*range(18, 80), 999, 999], "probable_special"),
        ([*range(1000), 999], None),
        ([*range(-1, 5), -1, -0.5, -0.7], None),
    ],
)
def test_numbers_that_are_probably_no_quantities(values, code):
    frame = {"x": values, "y": np.arange(len(values)) % 2}
    assert warnings_of(prepared(frame)) == ({(code, "x")} if code else set())
    if code == "probable_special":
        assert not warnings_of(prepared(frame, columns={"x": {"special": values[-1:]}}))


@pytest.mark.parametrize(
    ("name", "first", "is_date"),
    [
        ("apply_date", 45296, True),
        ("申请时间", 45296.25, True),
        ("applyDate", 20240101, True),
        ("DOB", 22000, True),
        ("income", 45296, False),
        ("paid_to_date", 45296, False),
        ("last_update", 45296, False),
        ("工作时间", 12, False),
    ],
)
def test_dates_saved_as_numbers_are_left_out(name, first, is_date):
    frame = {name: first + np.arange(30), "x": np.arange(30) % 7, "y": np.arange(30) % 2}
    assert warnings_of(prepared(frame)) == ({("date_ignored", name)} if is_date else set())
    assert len(prepared(frame).columns) == 2 - is_date
    assert len(prepared(frame, columns={name: {"type": "numeric"}}).columns) == 2


def test_a_class_of_one_row_trains_with_a_warning():
    result = prepared({"x": range(41), "y": [*"ab" * 20, "c"]}, validation=None)
    assert (result.folds, warnings_of(result)) == (5, {("rare_class", "y")})


def test_the_default_is_folds_up_to_a_thousand_rows_then_a_stratified_fifth():
    small, large = (prepared(loans(rows), validation=None) for rows in (1000, 1001))
    assert (small.folds, small.validation, len(small.train)) == (5, None, 1000)
    assert (large.folds, len(large.validation)) == (None, pytest.approx(200, abs=1))
    assert large.validation.y.mean() == pytest.approx(large.train.y.mean(), abs=0.004)
    reseeded = prepared(loans(1001), validation=None, params={"random_state": 1})
    assert set(reseeded.validation.rows) != set(large.validation.rows)


@pytest.mark.parametrize("validation", [None, {"fraction": 0.3}, {"column": "day", "from": "2024/3/1"}])
def test_the_split_is_found_again(validation):
    frame = loans(1500).with_columns(w=pl.int_range(1500) % 9, y=pl.when(pl.col("x") < 2).then("y"))
    options = options_of(validation=validation, weight="w")
    first = prepare(frame, options)
    stored = TrainOptions.model_validate_json(options.model_dump_json())
    again = split(first.columns, first.target, stored, first.grouping, frame)
    for before, after in zip((first.train, first.validation), again, strict=True):
        for field in ("values", "y", "weight", "rows"):
            np.testing.assert_array_equal(getattr(before, field), getattr(after, field))
        np.testing.assert_array_equal(before.values[:, 0], frame["x"].to_numpy()[before.rows])


@pytest.mark.parametrize("times", [[1, 2, 3, 4, 5], [20240101, 20240102, 20240103, 20240104, 20240105]])
def test_nothing_is_learned_from_validation_rows(times):
    frame = {"t": times, "x": [1, 2, 50, None, 70.5], "c": ["a", "b", "A", "A", "z"], "y": [*"pqPPP"]}
    result = prepared(frame, validation={"column": "t", "from": 3 if times[0] == 1 else "2024-01-03"})
    alone = prepared({name: frame[name][:2] for name in "xcy"})
    assert (result.columns, result.target) == (alone.columns, alone.target)
    np.testing.assert_array_equal(result.validation.values, [[50, 0], [np.nan, 0], [70.5, -1]])


def test_another_table_is_read_by_the_training_columns():
    other = {"y": ["BAD", None, "good"], "c": ["z", "a", "b"], "x": ["12%", "junk", None]}
    result = prepared(TWO, other, validation={"dataset": "other"})
    np.testing.assert_array_equal(result.validation.values, [[0.12, -1], [np.nan, 1]])
    assert (result.validation.y.tolist(), result.validation.rows.tolist()) == ([0, 1], [0, 2])
    with pytest.raises(Invalid, match="validation dataset: `x` in row 2 is 'junk'"):
        prepared(TWO, other | {"y": ["bad"] * 3}, validation={"dataset": "other"})
    with pytest.raises(Invalid, match="row 1 is 'open', which no training row has"):
        labelled(result.columns, result.target, options_of(), other | {"y": ["open"] * 3})


def test_odd_names_stay_distinct():
    names = ["月收入(元)", "a b", "a_b", "a.b", "<b>x</b>", "it's", "^a.*$", "*", ""]
    frame = pl.DataFrame({name: [f"p{at}", "q"] for at, name in enumerate(names)} | {"y": [0, 1]})
    levels = {column.name: column.levels for column in prepared(frame).columns}
    assert levels == {name: [f"p{at}", "q"] for at, name in enumerate(names)}


def test_a_profile_shows_how_each_column_was_read():
    found = profile({"x": ["1,5", "NA", "3", "3"], "c": ["a", "A", None, "b"], "d": ["2024/1/5"] * 4})
    x, c, d = (column.model_dump(exclude={"name", "top"}).values() for column in found.columns)
    assert list(x) == ["numeric", 1, 2, 1.5, 3]
    assert list(c) == ["categorical", 1, 2, None, None]
    assert list(d) == ["date", 0, 1, "2024-01-05", "2024-01-05"]
    assert [(top.value, top.count) for top in found.columns[1].top] == [("A", 2), ("b", 1)]
    assert [notice.code for notice in found.warnings] == ["merged_levels", "date_ignored"]


def test_a_profile_of_very_many_levels():
    (column,) = profile({"x": [f"n{row}" for row in range(11_000)] + ["n7", None]}).columns
    assert (column.distinct, column.missing, column.top[0].value, column.top[0].count) == (11_000, 1, "n7", 2)


@pytest.mark.parametrize("name", ["credit_data", "lending_club", "ames"])
def test_public_data_needs_no_declared_types(name):
    frame, keywords = reference.dataset(name)
    columns = prepared(frame, target=keywords["target"], ignore=["fold"]).columns
    assert {column.name for column in columns if column.type == "categorical"} == set(keywords["columns"])


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (range(10), "classification"),
        (range(11), "regression"),
        ([0.0, 0.5], "regression"),
        ([0.0, 1e17], "classification"),
    ],
)
def test_a_profile_and_training_infer_the_same_task(values, task):
    frame, asked = {"x": list(range(110)), "y": (list(values) * 55)[:110]}, options_of(target="y")
    assert check_options(asked, profile(frame)) == prepare(frame, asked).target.task == task
