"""Dates, ids and whytree's own answers are no inputs unless they are asked for."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from service.engine import Model, train
from service.engine.data.encoding import encode_table
from service.engine.data.exclusions import LOG_COLUMNS
from service.engine.data.preparation import prepare
from service.engine.data.profile import profile
from service.engine.options import TrainOptions
from service.engine.report.score import ScoreOptions, score
from tests.segments import BASE, fitted, segments

ROWS = np.arange(120)
TIMES = [datetime(2024, 1, 5) + timedelta(days=3.01 * row) for row in ROWS]
SECONDS = 1704412800 + 260_064 * ROWS


def written(form):
    return [time.strftime(form) for time in TIMES]


def prepared(cells, **options):
    rows = ROWS[: len(next(iter(cells.values())))]
    return prepare({"x": rows % 7, "y": rows % 2} | cells, TrainOptions(target="y", **options))


def left_out(cells, **options):
    notices = prepared(cells, **options).warnings
    return {notice.feature: notice.code for notice in notices if notice.code.endswith("_ignored")}


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("apply_date", SECONDS),
        ("apply_date", SECONDS * 1000),
        ("create_time", SECONDS + 0.25),
        ("t", SECONDS * 1000),
        ("apply_date", [text.upper() for text in written("%d%b%Y:%H:%M:%S")]),
        ("申请日期", list(map(int, written("%Y%m")))),
        ("vintage", list(map(int, written("%Y%m")))),
        ("t", [0, *map(int, written("%Y%m%d"))][:120]),
        ("t", list(map(int, written("%Y%m%d%H%M%S")))),
        ("issue_d", written("%b-%y")),
        ("issue_d", written("%y-%b")),
        ("t", written("%m/%Y")),
        ("t", [f"2024Q{row % 4 + 1}" for row in ROWS]),
        ("APPLYDATE", 45296 + 3 * ROWS),
        ("申请日期", list(map(int, written("%Y%m%d%H%M")))),
        ("apply_date", list(map(int, written("%y%m%d")))),
        ("apply_dt", written("%d%m%Y")),
        ("申请月份", list(map(float, written("%Y.%m")))),
        ("申请月", written("%y年%m月")),
        ("opened", 45296 + 3 * ROWS),
        ("issue_d", 45296 + 3 * ROWS),
    ],
)
def test_a_date_is_left_out(name, cells):
    assert left_out({name: cells}) == {name: "date_ignored"}
    assert "date_ignored" in [notice.code for notice in profile({name: cells}).warnings]
    assert not left_out({name: cells}, features=[name])


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("身份证号", [f"{4.40981e17 + row % 9 * 1e12:.5E}" for row in ROWS]),
        ("__index_level_0__", ROWS // 2),
        ("id", ROWS[:40] + 1),
        ("申请编号", [f"A{row}" for row in ROWS[:12]]),
        ("customer_id", ROWS // 6),
        ("客户号", [f"C{row // 4}" for row in ROWS]),
        ("SK_ID_CURR", ROWS + 100_000),
        ("cust_num", ROWS // 2),
        ("身份证", [f"{row // 4}X" for row in ROWS]),
        ("patient_id", ROWS // 2),
    ],
)
def test_an_id_is_left_out(name, cells):
    assert left_out({name: cells}) == {name: "id_ignored"}


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("approved", 25_000 + 100 * ROWS),
        ("income", 45296 + 3 * ROWS),
        ("income", SECONDS),
        ("price", 200_001 + 50 * ROWS),
        ("loan_num", ROWS // 4),
        ("loan_no", np.append(ROWS[:55], ROWS[55:] % 4)),
        ("balance_on_date", 45296 + 3001 * ROWS),
        ("id_score", ROWS // 2),
        ("amount_requested", 45296 + 3 * ROWS),
        ("approved", 10**9 + 10**6 * ROWS),
        ("price_index", ROWS[:40]),
        ("branch_id", ROWS // 2),
        ("plan_id", ROWS % 5),
        ("month", written("%b")),
        ("grade", list("ABC") * 40),
    ],
)
def test_what_only_resembles_one_is_kept(name, cells):
    assert not left_out({name: cells})


def test_the_logs_own_columns_are_left_out_of_its_csv_alone():
    log = dict.fromkeys(LOG_COLUMNS, ROWS % 3)
    assert left_out(log) == dict.fromkeys(LOG_COLUMNS, "answer_ignored")
    assert set(left_out(log | {"whytree_grade": ROWS % 3})) == {*LOG_COLUMNS, "whytree_grade"} - {"grade"}
    assert "risk" not in left_out(log, columns={"risk": {"type": "numeric"}})
    assert not left_out({name: log[name] for name in ("risk", "decision", "grade", "model")})


def test_so_are_those_of_a_scored_file():
    frame = segments(BASE).with_columns(grade=1)
    scored = pl.concat(score(fitted(), frame, ScoreOptions(keep=["x", "grade", "y"])))
    assert [column.name for column in prepare(scored, TrainOptions(target="y")).columns] == ["x", "grade"]


def test_a_padded_count_is_a_number_and_a_postcode_is_not():
    late, post = prepared(
        {"late": [f"{row % 10:02}" for row in ROWS], "post": ["010", "021", "0755"] * 40}
    ).columns[1:]
    assert (late.type, late.high, post.type) == ("numeric", 9, "categorical")
    assert encode_table([post], {"post": [755, 10, 11]}).ravel().tolist() == [2, 0, -1]
    assert (
        prepared({"trade": ["000", "001", "002", "150", "305", "999"] * 20}).columns[1].type == "categorical"
    )
    two_nines = prepared({"code": ["09", "009", "8"] * 40}).columns[1]
    assert encode_table([two_nines], {"code": [9]}).item() == -1


@pytest.mark.parametrize(
    ("years", "expected"),
    [((55, 80, 2), 1955), ((55, 58, 60), 1955), ((55, 27, 40), 2055)],
    ids=["births", "old births", "maturities"],
)
def test_a_two_digit_year_lies_near_the_others_of_its_column(years, expected):
    frame = {"born": [f"15-Mar-{year:02}" for year in years] * 10, "y": [1, 0, 0] * 10}
    model = train(frame, target="y", columns={"born": {"type": "date"}}, params={"pruning": "none"})
    answer = Model.from_json(model.to_json()).explain({"born": "15-Mar-55"})
    assert (answer["prediction"], answer["explanation"]["paths"][0]["steps"][0]["value"]) == (
        1,
        f"{expected}-03-15",
    )
    assert model.predict({"born": ["15-Mar-55"] * 100}).all()
