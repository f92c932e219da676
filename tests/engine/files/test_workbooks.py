import io
import zipfile
from datetime import date, datetime, timedelta

import pytest

from service.engine.files.reading import read_table
from service.errors import Invalid, TooLarge
from tests.engine.files.samples import old_workbook, read, workbook

either = pytest.mark.parametrize("workbook", [workbook, old_workbook])


def edited(data, *changes):
    """An XLSX file, with pairs of old and new text changed in its XML."""
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(out, "w") as target:
        parts = {name: source.read(name).decode() for name in source.namelist()}
        for old, new in changes:
            (name,) = [name for name, text in parts.items() if old in text]
            parts[name] = parts[name].replace(old, new)
        for name, text in parts.items():
            target.writestr(name, text)
    return out.getvalue()


@either
def test_a_workbook_keeps_every_digit_and_word(workbook):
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


@either
def test_cells_merged_down_a_column_all_have_the_value(workbook):
    rows = [["Loans"], ["city", "x", "y"], ["北京", 1, 5], [None, 2], [None, 3, 6], ["上海", 4, None]]
    assert read(workbook(data=rows, merged=[(0, 0, 0, 2), (2, 4, 0, 0), (2, 3, 2, 2)])) == {
        "city": ["北京", "北京", "北京", "上海"],
        "x": [1, 2, 3, 4],
        "y": [5, 5, 6, None],
    }


@either
def test_a_duration_is_a_number_of_days(workbook):
    rows = [["wait", "y"], [timedelta(hours=36), "a"], [timedelta(hours=6), "b"]]
    assert read(workbook(data=rows))["wait"] == [1.5, 0.25]


@pytest.mark.parametrize("error", ["#DIV/0!", "#SPILL!", "#CALC!", "#GETTING_DATA"])
def test_an_error_is_missing(error):
    cell = f'<c r="A2" t="e"><f>B2#</f><v>{error}</v></c>'
    data = edited(workbook(data=[["x", "y"], [7, "a"], [8, "b"]]), ('<c r="A2"><v>7</v></c>', cell))
    assert read(data) == {"x": [None, 8], "y": ["a", "b"]}


FORMULAS = workbook(notes=[["=1+1"]], data=[["x", "y"], [1, 2], [3, "=A3*2"]])


@pytest.mark.parametrize("saved", ["", "<v/>", "<v></v>", "<v>0</v>"])
def test_a_formula_that_was_never_computed_is_refused(saved):
    with pytest.raises(Invalid, match="Cell B3 has a formula with no saved value"):
        read(edited(FORMULAS, ("A3*2</f><v>0</v>", f"A3*2</f>{saved}")))


def test_a_computed_formula_is_its_value():
    assert read(edited(FORMULAS, ("A3*2</f><v>0</v>", "A3*2</f><v>6</v>")))["y"] == [2, 6]
    assert read(edited(FORMULAS, (' fullCalcOnLoad="1"', "")))["y"] == [2, 0]
    blank = ('<c r="B3"><f>A3*2</f><v>0</v>', '<c r="B3" t="str"><f>""</f><v></v>')
    assert read(edited(FORMULAS, blank))["y"] == [2, None]


def test_a_formula_outside_the_table_does_not_matter():
    rows = [["=TODAY()"], ["kind", "x", "y"], ["a", 1, 2], ["b", 3, 4], ["Total", None, "=SUM(C3:C4)"]]
    assert read(workbook(data=rows))["y"] == [2, 4]


@pytest.mark.parametrize(
    "far",
    [
        '<row r="2"><c t="n" r="XFD1048576"><v>1</v></c></row>',
        "<row r='2'><c\nr = 'xfd1048576' t='n'><v>1</v></c></row>",
        '<row r="1048576">' + "<c><v>1</v></c>" * 16_000 + "</row>",
    ],
    ids=["attributes", "quotes", "no references"],
)
def test_a_far_cell_is_refused_however_it_is_written(far):
    data = workbook(data=[["x", "y"], [1, 2]])
    with pytest.raises(TooLarge, match="row 1,048,576"):
        read(edited(data, ("<sheetData>", f"<sheetData>{far}")))


def test_a_far_cell_that_has_only_a_style_takes_no_room():
    far = '<row r="1048576"><c r="XFD1048576" s="0"/></row></sheetData>'
    assert read(edited(workbook(data=[["x", "y"], [1, 2]]), ("</sheetData>", far))) == {"x": [1], "y": [2]}
