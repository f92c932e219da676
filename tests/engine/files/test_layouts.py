"""Headers and footers, which a text file and a sheet must read alike."""

import csv
import io

import pytest

from service.engine.files.reading import ReadOptions, read_table
from service.errors import Invalid
from tests.engine.files.samples import read, workbook

NAMES = ["id", "job", "income", "debt", "status"]
ROWS = [
    [f"L{row}", ["clerk", "cook"][row % 2], 1000 + row, row + 0.5, ["bad", "good"][row > 1]]
    for row in range(6)
]


def table(names=NAMES, rows=ROWS):
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def as_text(rows):
    out = io.StringIO()
    csv.writer(out).writerows(rows)
    return out.getvalue().encode()


def as_padded_text(rows):
    return as_text([[*row, *[None] * (max(map(len, rows)) - len(row))] for row in rows])


@pytest.fixture(
    params=[as_text, as_padded_text, lambda rows: workbook(data=rows)], ids=["csv", "padded", "xlsx"]
)
def saved(request):
    return request.param


def refusal(data):
    with pytest.raises(Invalid) as caught:
        read(data)
    return caught.value


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        [[1, 2, 3], [4, 5, 6]],
        [["A11", None, "A34", 1169], ["A12", 48, "A32", 5951], ["A14", 12, "A30", 2096]],
        [["y", "n", "democrat"], ["y", "y", "republican"], ["n", "n", "democrat"]],
    ],
)
@pytest.mark.parametrize("title", [[], [["Loans"]]])
def test_a_table_without_names_is_asked_about(saved, rows, title):
    error = refusal(saved(title + rows))
    assert (error.code, error.where["line"]) == ("no_header", len(title) + 1)
    assert "`header_line=0`" in error.detail
    names = [f"column_{at + 1}" for at in range(len(rows[0]))]
    assert read(saved(title + rows), header_line=0) == table(names, rows)


def test_hives_text_has_no_names():
    frame, how = read_table(b"1\x01a, b\x01\\N\n2\x01c, d\x010.5\n", ReadOptions(header_line=0))
    assert (how.delimiter, how.header_line, frame.shape) == ("\x01", 0, (2, 3))


@pytest.mark.parametrize("names", [["city", "2023", "2024"], ["0", "1", "2"], ["city", "income", "30"]])
def test_some_numbers_are_names(saved, names):
    rows = [[7 if names[0] == "0" else "a", 1, 2], [8 if names[0] == "0" else "b", 3, 4]]
    assert read(saved([names, *rows])) == table(names, rows)


def test_the_option_makes_any_line_the_names(saved):
    assert read(saved([[30, 60], [1, 2]]), header_line=1) == {"30": [1], "60": [2]}


@pytest.mark.parametrize(
    ("headers", "line"),
    [
        ([[None, "X1", "X2", "X3", "Y"], NAMES], 2),
        ([NAMES, [None, None, "元", "%", None]], 1),
        ([NAMES, ["编号", "职业", "收入", "负债", "状态"]], 1),
        ([["id", "Applicant", None, None, "status"], [None, "job", "income", "debt", None]], 2),
    ],
)
def test_two_header_rows_are_asked_about(saved, headers, line):
    data = saved(headers + ROWS)
    assert (refusal(data).code, "`header_line` to 1 or 2" in refusal(data).detail) == (
        "ambiguous_header",
        True,
    )
    assert read(data, header_line=line) == table()
    assert read_table(data, ReadOptions(header_line=1))[1].extra_header_rows == 1


@pytest.mark.parametrize("dashes", [[None, None, "-", "-", None], ["-----"] * 5])
def test_a_row_of_dashes_under_the_names_is_skipped(saved, dashes):
    assert read(saved([NAMES, dashes, *ROWS])) == table()


def test_a_name_may_be_merged_over_two_header_rows():
    headers = [["id", "Applicant", None, None, "status"], [None, "job", "income", "debt"]]
    data = workbook(data=headers + ROWS, merged=[(0, 1, 0, 0), (0, 0, 1, 3), (0, 1, 4, 4)])
    assert read(data, header_line=2) == table()


def test_a_first_loan_with_an_unreadable_cell_is_no_header(saved):
    rows = [["L9", "cook", "unknown", "tbd", "good"], *ROWS]
    assert read_table(saved([NAMES, *rows]))[0].height == 7


def test_files_joined_end_to_end_keep_one_header(saved):
    data = saved([NAMES, *ROWS[:3], NAMES, *ROWS[3:]])
    assert (read(data), read_table(data)[1].extra_header_rows) == (table(), 1)


@pytest.mark.parametrize(
    "text",
    [
        '"x" "job"\n"1" 1.5 "a b"\n"2" NA "c"\n"7" 3 "c"\n',
        '"x","job"\n"1",1.5,"a b"\n"2",NA,"c"\n"7",3,"c"\n',
        "x\tjob\n1\t1.5\ta b\n2\tNA\tc\n7\t3\tc\n",
    ],
)
def test_the_row_names_of_r_are_the_first_column(text):
    assert read(text) == {"column_1": [1, 2, 7], "x": [1.5, None, 3], "job": ["a b", "c", "c"]}


@pytest.mark.parametrize(
    ("footer", "notes", "has_total"),
    [
        ([["Total amount funded: 500"]], 1, False),
        (
            [
                [],
                [],
                ["Total amount funded in policy code 1: 500"],
                ["Total amount funded in policy code 2: 0"],
            ],
            2,
            False,
        ),
        ([["合计", None, 6015, 18], ["制表人：张三"]], 1, True),
        ([["合计", None, 6015, 18, None], [], ["制表人", "张三"]], 1, True),
        (
            [["合计", None, 6015, 18, None], ["制表人：张三", None, "审核：李四", None, "日期：2024-01-05"]],
            1,
            True,
        ),
        ([["Total", None, 6015, 18, None], ["Average", None, 1002.5, 3, None]], 0, True),
        ([["Source: the bank", " 2024"]], 1, False),
        ([["(6 rows)"]], 1, False),
        ([[], ["End of report"], []], 1, False),
    ],
)
def test_totals_and_notes_below_the_table_are_skipped_and_reported(saved, footer, notes, has_total):
    data = saved([NAMES, *ROWS, *footer])
    _, how = read_table(data)
    assert read(data) == table()
    # A row of totals that is short of fields counts among the notes.
    assert how.footer_rows + how.total_row == notes + has_total


@pytest.mark.parametrize(
    "last",
    [
        ["L9", None, None, None, None],
        ["L9", "cook", None, None, None],
        ["Note: late", "cook", 5, 6, "bad"],
        ["L9", "cook", 5, 6, "bad\nNote: late"],
        [None, None, 5, None, None],
    ],
)
def test_a_sparse_or_odd_last_loan_is_a_loan(saved, last):
    assert read(saved([NAMES, *ROWS, last])) == table(rows=[*ROWS, last])


@pytest.mark.parametrize("last", [["L9"], ["L9", "cook", 5]])
def test_a_row_that_was_cut_short_is_no_footer(last):
    assert refusal(as_text([NAMES, *ROWS, last])).where == {"line": 8}
