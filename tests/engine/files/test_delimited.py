import csv
import io
import random

import numpy as np
import polars as pl
import pytest

from service.engine.files import scanning
from service.engine.files.reading import ReadOptions, read_table
from service.errors import Invalid
from tests.engine.files.samples import read


def refusal(text, **options):
    with pytest.raises(Invalid) as caught:
        read(text, **options)
    return caught.value


CLEAN = {"x": [1.5, 2], "city": ["a b", "c"], "y": [0, 1]}


@pytest.mark.parametrize(
    "text",
    [
        "x,city,y\n1.5,a b,0\n2,c,1",
        "\ufeffx,city,y\r\n1.5,a b,0\r\n2,c,1\r\n",
        "x,city,y\r1.5,a b,0\r2,c,1\r",
        "x,city,y\r\r\n1.5,a b,0\r\r\n2,c,1\r\r\n",
        "x;city;y\n1,5;a b;0\n2;c;1\n",
        "sep=;\nx;city;y\n1,5;a b;0\n2;c;1\n",
        "x\tcity\ty\n1.5\ta b\t0\n2\tc\t1\n",
        "x|city|y\n1.5|a b|0\n2|c|1\n",
        '"x","city","y"\n"1.5","a b","0"\n"2","c","1"\n',
        ' x , city , y \n 1.5 , "a b", 0 \n2, c, 1\n',
        "Loans\nx,city,y\n1.5,a b,0\n2,c,1\n",
        "Loans,,\n,,\nx,city,y\n1.5,a b,0\n2,c,1\n",
        "Loans, as exported\n\nx,city,y\n1.5,a b,0\n2,c,1\n",
        "# made by a, b, c and d, today\nx,city,y\n1.5,a b,0\n2,c,1\n",
        "\n\nx,city,y\n\n1.5,a b,0\n,,\n  \n2,c,1\n\n\n",
        "x,city,y,,\n1.5,a b,0,,\n2,c,1\n",
        "x,city,y\n1.5,a b,0,\n2,c,1,\n",
        ",x,city,y\n,1.5,a b,0\n,2,c,1\n",
        "x,city,y\n1.5,a b,0\n2,c,1\nTotal,,1\n",
        "x,city,y\n1.5,a b,0\n2,c,1\n合计,3.5,1\n",
        "x\x01city\x01y\n1.5\x01a b\x010\n2\x01c\x011\n",
        'x city y\n1.5 "a b" 0\n2 c 1\n',
        '  x   city  y \r\n1.5  "a b"  0 \r\n  2      c  1\r\n',
        'x city y\n1,5 "a b" 0\n2,0 c 1\n',
    ],
)
def test_a_file_as_people_save_it_is_the_clean_one(text):
    assert read(text) == CLEAN


@pytest.mark.parametrize("start", ["x^2", "x\x01", "x\u0695"])
@pytest.mark.parametrize("ending", ["\n", "\r"])
def test_text_that_starts_like_a_zlib_stream_is_text(start, ending):
    text = ending.join([f"{start},y", f"{start},1", "b,2"])
    assert read(text, encoding="utf-8") == {start: [start, "b"], "y": [1, 2]}


def test_a_level_named_total_is_a_row():
    assert read("kind,x\npart,1\nnone,2\ntotal,7\n")["x"] == [1, 2, 7]


def test_the_reading_is_reported():
    _, reading = read_table("贷款\n\n收入;日期\n1,5;13/01/2024\n\n2;03/04/2024\n".encode("gb18030"))
    assert reading.model_dump(exclude_defaults=True) == {
        "format": "csv", "encoding": "gb18030", "delimiter": ";", "header_line": 3,
        "decimal": ",", "day_first": True, "empty_rows": 1,
    }  # fmt: skip


def test_options_override_the_reading():
    assert read("a;b,c\n1;x,y\n", delimiter="comma") == {"a;b": ["1;x"], "c": ["y"]}
    assert read("p,q\na,b\n1,2\n", header_line=2) == {"a": [1], "b": [2]}
    assert refusal("a,b\n1,2\n", sheet="one").where == {"field": "sheet"}


def test_names_come_back_as_written():
    names = ["月收入(元)", "a b", "a_b", "a.b", "<b>x</b>", "it's", "^a.*$", "*", 'a"b', "A B", "two\nlines"]
    out = io.StringIO()
    csv.writer(out).writerows([names, ["1,234.5"] * len(names)])
    assert read(out.getvalue()) == {name: [1234.5] for name in names}


def test_an_unnamed_index_is_named_by_position():
    assert read(",a\n0,x\n1,y\n") == {"column_1": [0, 1], "a": ["x", "y"]}


@pytest.mark.parametrize(
    ("text", "code", "line"),
    [
        ("a,b,a\n1,2,3\n", "duplicate_column", 1),
        ("Title\na, a ,b\n1,2,3\n", "duplicate_column", 2),
        ("a,b,c\n1,2,3\n4,5\n", "ragged_row", 3),
        ("a,b\r1,2\r3,4,5\r", "ragged_row", 3),
        ("a,b\n1,2,3\n4,5,6\n", "ragged_row", 2),
        ("a,b\nx,y\nu,v\np,q,r,s\nk,l\n", "ragged_row", 4),
        ('a,b\r\n"x\r\ny",2\r\n3\r\n', "ragged_row", 4),
        ('a,b\n1,2\n3,"x\n4,y\n', "invalid_quote", 3),
        ('a,b\n1,"x"y\n', "invalid_quote", 2),
        ('a,"b\n1,2\n', "invalid_quote", 1),
        ("a,b\n1,x\0\n", "unreadable_file", 2),
        ("", "no_rows", None),
        ("a,b\n", "no_rows", None),
        ("a,b\n,\n", "no_rows", None),
    ],
)
def test_a_broken_table_is_refused_with_its_line(text, code, line):
    error = refusal(text)
    assert (error.code, error.where.get("line")) == (code, line)


@pytest.mark.parametrize("seed", range(40))
def test_cells_are_those_that_the_csv_module_reads(seed):
    draw = random.Random(seed)
    pieces = ["a", "é", "中", " ", ",", ";", '"', "\n", "\r\n", "\t", "1"]
    rows = [["x" + "".join(draw.choices(pieces, k=draw.randint(0, 5))) for _ in range(3)] for _ in range(20)]
    out, delimiter = io.StringIO(), draw.choice(",;\t|")
    quoting, ending = draw.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]), draw.choice(["\r\n", "\n"])
    csv.writer(out, delimiter=delimiter, quoting=quoting, lineterminator=ending).writerows(["abc", *rows])
    assert read_table(out.getvalue().encode())[0].rows() == list(map(tuple, rows))


def test_a_quote_inside_a_bare_cell_is_text():
    assert read('size,y\n5" pipe,1\n6" pipe,0\n7,1\n')["size"] == ['5" pipe', '6" pipe', "7"]


def test_parallel_parts_may_be_cut_inside_quotes(monkeypatch):
    monkeypatch.setattr(scanning, "_SMALLEST_PART", 1)
    monkeypatch.setattr(scanning, "thread_count", lambda: 7)
    assert read("a,b\n" + '"1\n2,3\n4",5\n' * 9) == {"a": ["1\n2,3\n4"] * 9, "b": [5] * 9}
    assert refusal("a,b\n" + "1,2\n" * 50 + "3\n" + "1,2\n" * 5).where == {"line": 52}


def test_plain_numbers_are_the_nearest_doubles():
    numbers = np.random.default_rng(0).normal(size=2000) * 10.0 ** np.arange(-50, 50, 0.05)
    frame, _ = read_table(("x,y\n" + "".join(f"{number!r},1\n" for number in numbers.tolist())).encode())
    assert frame.schema == {"x": pl.Float64, "y": pl.Int64}
    assert frame["x"].to_list() == numbers.tolist()


def test_late_rows_count_toward_a_type():
    table = read("a,b,c\n" + ",1,1\n" * 10_000 + "7,0.5,010\n")
    assert [cells[-1] for cells in table.values()] == [7, 0.5, "010"]


def test_codes_ids_and_words_stay_as_they_are():
    text = "region,id,long,country,owner\n010,110101199003074518,{0}1,NA,TRUE\n"
    text += "10,110101199003074519,{0}2,None,false\n"
    assert read(text.format("9" * 20)) == {
        "region": ["010", "10"],
        "id": [110101199003074518, 110101199003074519],
        "long": ["9" * 20 + "1", "9" * 20 + "2"],
        "country": ["NA", "None"],
        "owner": [True, False],
    }


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ('x,y\n"1,234.5",a\n12%,b\n', {}, [1234.5, 0.12]),
        ("x;y\n1.234,5;a\n1.234;b\n1,234;c\n", {}, [1234.5, 1234, 1.234]),
        ('x,y\n"1,234",a\n5,b\n', {}, [1234, 5]),
        ("x,y\n1.234,a\n5,b\n", {}, [1.234, 5]),
        ("x;y\n1.234;0,5\n5;1\n", {}, [1234, 5]),
        ("x;y\n1.234;0.5\n5;1\n", {}, [1.234, 5]),
        ("x;y\n1.234;a\nNA;b\n", {"decimal": "comma"}, [1234, None]),
        ("x;y\n1,234;a\n5;b\n", {"decimal": ","}, [1.234, 5]),
        ("x;y\n1,234;a\n5;b\n", {"decimal": "point"}, [1234, 5]),
    ],
)
def test_the_file_settles_its_decimal_mark(text, options, expected):
    assert read(text, **options)["x"] == expected


@pytest.mark.parametrize("text", ["x;y\n1.234;a\n", "x\ty\n1,234\ta\n", 'x,y\n"1,234",a\n"1,5",b\n1.5,c\n'])
def test_an_unsettled_decimal_mark_is_asked_for(text):
    error = refusal(text)
    assert (error.code, error.where) == ("ambiguous_number", {"field": "x", "row": 1})
    assert "`decimal`" in error.detail


def test_the_column_or_the_option_settles_day_and_month():
    def months(*days, **options):
        return [day.month for day in read("d,y\n" + "".join(f"{day},1\n" for day in days), **options)["d"]]

    assert months("03/04/2024 10:30", "13/05/2024") == [4, 5]
    assert months("03/04/2024", "05/13/2024") == [3, 5]
    assert months("03/04/2024", day_first=True) == [4]
    assert months("03/04/2024", day_first=False) == [3]
    assert "`day_first`" in refusal("d,y\n03/04/2024,1\n").detail
    assert refusal("d,y\n03/04/2024,1\n05/13/2024,1\n", day_first=True).code == "ambiguous_date"


def test_a_settled_date_keeps_the_century_of_its_column():
    births = read("born,y\n03/04/55,1\n13/05/60,1\n14/05/80,1\n")["born"]
    assert [day.isoformat() for day in births] == ["1955-04-03", "1960-05-13", "1980-05-14"]


@pytest.mark.parametrize(
    ("header", "values", "encoding"),
    [
        ("月收入(元)", ["a", "b"], "gbk"),
        ("sex", ["男", "女"], "gbk"),
        ("性别", ["男", "女"], "utf-8-sig"),
        ("性别", ["男", "女"], "utf-16"),
        ("年龄", ["已婚", "未婚"], "utf-8"),
        ("price", ["€5 off", "€"], "utf-8"),
        ("city", ["Genève", "café"], "cp1252"),
        ("city", ["x"] * 50_000 + ["北京"], "utf-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_text_is_decoded(header, values, encoding):
    values = values * 10 if len(values) == 2 else values
    text = f"{header},amount\n" + "".join(f"{value},{row}\n" for row, value in enumerate(values))
    assert read(text.encode(encoding))[header] == values


@pytest.mark.parametrize("rows", [2, 30, 3000])
@pytest.mark.parametrize("header", ["申请编号", "性别", "年龄,学历", "月收入(元),负债率,是否逾期"])
def test_gbk_whose_only_chinese_is_the_header(header, rows):
    names = [*header.split(","), "amount", "status"]
    lines = [",".join(names), *("x," * (len(names) - 2) + f"{row},good" for row in range(rows))]
    assert list(read("\n".join(lines).encode("gbk"))) == names


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        *((word, "cp1252") for word in ["Zürich", "São Paulo", "Müller", "it’s", "Größe", "£100 off"]),
        *((word, "gbk") for word in ["坏", "否", "北京", "张喆"]),
        *((word, "cp949") for word in ["상태", "서울", "대출금액", "연체여부"]),
        ("貸款金額", "big5"),
        ("延滞あり", "cp932"),
        ("Москва", "cp1251"),
    ],
)
def test_one_word_late_in_a_long_file_tells_the_encoding(word, encoding):
    lines = ["city,amount", *(f"{word if row == 20_000 else 'x'},{row}" for row in range(30_000))]
    assert read("\n".join(lines).encode(encoding))["city"][20_000] == word


def test_an_ambiguous_encoding_is_asked_for():
    data = ("café,amount,status\n" + "x,1234,good\n" * 30).encode("cp1252")
    error = refusal(data)
    assert error.code == "ambiguous_encoding"
    assert all(word in error.detail for word in ("cp1251", "cp1252", "`encoding`"))
    assert list(read(data, encoding="cp1252")) == ["café", "amount", "status"]
    assert {refusal(data, encoding=name).code for name in ("utf-8", "klingon", "zip")} == {"invalid_encoding"}


def test_a_late_byte_of_another_encoding_is_refused_with_its_line():
    error = refusal(("城市,x\n" + "北京,1\n" * 50_000).encode() + "上海,2\n".encode("gbk"))
    assert (error.code, error.where["line"]) == ("invalid_encoding", 50_002)


@pytest.mark.parametrize("delimiter", [",", "\x01", " "])
def test_long_rows_are_those_that_the_csv_module_reads(delimiter):
    draw = random.Random(0)
    pieces = ["abcdefg", "h", "中", " ", delimiter, "12"] * 9 + ['"', "\r\n"]
    rows = [
        ["x" + "".join(draw.choices(pieces, k=draw.randint(0, 4))) for _ in range(40)] for _ in range(600)
    ]
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([[f"c{at}" for at in range(40)], *rows])
    frame, _ = read_table(out.getvalue().encode(), ReadOptions(delimiter=delimiter, header_line=1))
    assert frame.rows() == list(map(tuple, rows))


def test_numbers_of_every_length_are_those_that_python_reads():
    draw = random.Random(0)
    columns = {
        f"{digits} digits, {places} places": [
            f"{draw.uniform(-1, 1) * 10 ** draw.randint(0, digits):.{places}f}" for _ in range(300)
        ]
        for digits in (1, 4, 7, 14, 17)
        for places in (0, 1, 2, 4, 6, 9, 16)
    }
    frame, _ = read_table(pl.DataFrame(columns).write_csv().encode())
    assert frame.to_dict(as_series=False) == {
        name: [(float if "." in cell else int)(cell) for cell in cells] for name, cells in columns.items()
    }


@pytest.mark.parametrize("marker", [".", "#DIV/0!", "#VALUE!"])
@pytest.mark.parametrize("share", [1, 6])
def test_a_marker_among_numbers_is_missing(marker, share):
    cells = [None if row % 10 < share else row + 0.5 for row in range(100)]
    assert read("x,y\n" + "".join(f"{cell or marker},a\n" for cell in cells))["x"] == cells


def test_the_missing_option_holds_for_words_and_for_any_spelling_of_a_number():
    text = 'n,x,comma,job\n-999,-999.0,"-999,0",未知\n5,未知,"1,5",clerk\n6,0.5,2, 未知 \n'
    assert read(text, missing=["-999", "未知"]) == {
        "n": [None, 5, 6],
        "x": [None, None, 0.5],
        "comma": [None, 1.5, 2],
        "job": [None, "clerk", None],
    }
