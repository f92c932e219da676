import random
import subprocess
import sys
from datetime import date

import numpy as np
import pytest

from service.engine.conditions import parse
from service.engine.conditions.binding import bind, inferred_column
from service.engine.conditions.evaluator import FALSE, TRUE, UNKNOWN, compiled, truths_of
from service.engine.conditions.grammar import MOST_BRACKETS, MOST_CHARACTERS, MOST_TESTS
from service.engine.data.names import written_name
from service.engine.data.records import RecordEncoder
from service.errors import Invalid
from tests.engine.random_models import random_records
from tests.engine.random_rules import random_condition
from tests.engine.random_trees import COLUMNS, categorical, numeric

GRADE = categorical("grade", ["C", "B", "A"], order=["C", "B", "A"])
FIELDS = [
    numeric("age", special=[-1]),
    numeric("月 收入"),
    numeric("opened", type="date", day_first=True),
    categorical("职业", ["O'Brien", "Temp", "自雇（个体）"]),
    categorical("listed", ["no", "yes"]),
    categorical("zip", ["010", "7"]),
    GRADE,
]
TRUTHS = {TRUE: True, FALSE: False, UNKNOWN: None}


def truth(text, record, columns=FIELDS):
    row = RecordEncoder(columns).encode(record, "missing")
    return TRUTHS[truths_of(compiled([bind(parse(text), columns)]), np.array([row])).item()]


def test_random_conditions_agree_with_plain_python():
    columns, draw = [*COLUMNS, GRADE], random.Random(0)
    texts, oracles = zip(*(random_condition(draw, columns) for _ in range(300)), strict=True)
    rows, records = zip(*random_records(0, 100, columns, odd=0.3), strict=True)
    found = truths_of(compiled([bind(parse(text), columns) for text in texts]), np.array(rows, order="F"))
    assert np.bincount(found.ravel()).min() > found.size / 10
    for record, truths in zip(records, found.tolist(), strict=True):
        assert [TRUTHS[each] for each in truths] == [oracle(record) for oracle in oracles]


def test_a_long_table_is_evaluated_to_its_end():
    rows = np.arange(40_000.0)[:, None]
    found = truths_of(compiled([bind(parse("x >= 39999 or x < 1"), [numeric("x")])]), rows)
    assert np.flatnonzero(found == TRUE).tolist() == [0, 39_999]


@pytest.mark.parametrize(
    ("text", "record", "expected"),
    [
        ("age < 18", {"age": 18}, False),
        ("age < 18", {"age": np.nextafter(18, 0)}, True),
        ("age >= 0", {"age": -0.0}, True),
        ("18 > age", {"age": 17}, True),
        ("65 >= age > 18", {"age": 65}, True),
        ("age < 18", {}, None),
        ("not age < 18", {}, None),
        ("age != 18", {}, None),
        ("age < 18 or true", {}, True),
        ("age < 18 and false", {}, False),
        ("age < 18", {"age": -1}, None),
        ("age == -1", {"age": -1}, True),
        ("age is present", {"age": -1}, True),
        ("age IS NOT NULL AND age <> 3 AND age IN (1, 2) AND age = 2", {"age": 2}, True),
        ("age < 1 and age > 2 or age == 5", {"age": 5}, True),
        ("not age == 1 and age == 2", {"age": 3}, False),
        ("not not age == 1", {"age": 1}, True),
        ('`月 收入` > "1,200"', {"月 收入": "1,200.5"}, True),
        (
            "（`月 收入`＞＝１２００）and 职业 in 【“自雇(个体)”，‘temp’、「O'Brien」】",
            {"月 收入": 1200, "职业": "TEMP"},
            True,
        ),
        ("职业 == 'O''Brien' and age≤3", {"职业": "o'brien", "age": 3}, True),
        ('职业 != "Temp"', {"职业": "pilot"}, True),
        ("opened <= 2024-04-03", {"opened": date(2024, 4, 3)}, True),
        ('opened == "03/04/2024" and opened == "2024年4月3日"', {"opened": "2024-04-03 10:00"}, True),
        ("listed == true", {"listed": "是"}, True),
        ("listed == true", {"listed": 0}, False),
        ("listed == true", {"listed": "timeout"}, None),
        ("listed != false", {"listed": "timeout"}, None),
        ('zip in [7.0, "010"]', {"zip": "7"}, True),
        ('grade >= "b"', {"grade": "A"}, True),
        ('grade < "C"', {"grade": "C"}, False),
        ('grade >= "B"', {"grade": "D"}, None),
    ],
)
def test_values_are_read_as_their_columns_read_them(text, record, expected):
    assert truth(text, record) is expected


@pytest.mark.parametrize(
    "name", ["a b", "a`b", "and", "Not", "1x", "a-b", "a\n", "", "missing", "notes", "年龄", "ıs"]
)
def test_any_name_can_be_written(name):
    assert parse(f"{written_name(name)} is missing or 1 < {written_name(name)} <= 2").names == [name]


@pytest.mark.parametrize(
    ("text", "position", "cause"),
    [
        (" ", 2, "expected a field's name"),
        ("age <", 6, "expected a value, but the text ends"),
        ("age < 18 18", 10, "expected `and`, `or` or the end"),
        ("(age < 18", 10, "`)`"),
        ("age < 18 ornament > 1", 10, "'ornament'"),
        ("months at job < 3", 8, "backticks"),
        ("职业 == Temp", 7, "Text goes in quotes"),
        ('职业 == "Temp', 7, "pair of quotes"),
        ("age == null", 8, "`is missing`"),
        ("age in []", 9, "expected a value"),
        ("1 < age > 3", 9, "same way"),
        ("zip == 010", 8, "leading zero"),
        ("age < 1e999", 7, "finite"),
        ("opened > 2023-02-29", 10, "calendar"),
        (r'职业 == "a\q"', 7, "backslash"),
        (r'职业 == "\ud800"', 7, "backslash"),
        ("`\ud800` < 1", 2, "half of a character"),
        ("__import__('os').getcwd() == 1", 11, "expected a sign"),
        ("age < 1 or agee < 1", 12, "Did you mean 'age'"),
        ('职业 in ["Temp", "Tempo"]', 16, "never had the level 'Tempo'. Did you mean 'Temp'"),
        ('职业 < "Temp"', 1, "no `order`"),
        ('age < "young"', 7, "needs a number"),
        ("age == true", 8, "needs a number"),
        ("opened > 5", 10, "needs a date"),
        ('age == "NA"', 8, "as a null"),
    ],
)
def test_a_fault_has_its_position(text, position, cause):
    with pytest.raises(Invalid) as raised:
        bind(parse(text, "when"), FIELDS)
    assert raised.value.where == {"field": "when", "position": position}
    assert cause in raised.value.detail


@pytest.mark.parametrize(
    ("limit", "build"),
    [
        (MOST_BRACKETS, lambda n: "not (age > 1 and " * n + "age < 3" + ")" * n),
        (MOST_TESTS, lambda n: " or ".join(f"age == {value}" for value in range(n))),
        (MOST_CHARACTERS, lambda n: ("not " * 2000 + "age == 2").ljust(n)),
    ],
    ids=["brackets", "tests", "characters"],
)
def test_a_condition_works_up_to_each_limit(limit, build):
    assert truth(build(limit), {"age": 2}) is True
    with pytest.raises(Invalid, match=f"{limit:,} .* at most"):
        parse(build(limit + 1))


def test_a_garbled_condition_is_understood_or_refused():
    draw, refused = random.Random(0), 0
    for _ in range(500):
        text = list(random_condition(draw, COLUMNS, 1)[0])
        text[draw.randrange(len(text))] = draw.choice(["", *"\"'`\\()[],.<=!-e0٣² \n\0“（", " not "])
        try:
            compiled([bind(parse("".join(text)), COLUMNS)])
        except Invalid as error:
            refused += 1
            assert 1 <= error.where["position"] <= len("".join(text)) + 1
    assert 300 < refused < 500


@pytest.mark.parametrize(
    ("text", "kind", "matching", "other"),
    [
        ("x > 3 or x == -1.5", "numeric", "4", 3),
        ("x >= 2024-01-05", "date", "2024/1/5", "2024-01-04"),
        ('x in ["2024-01-05"]', "date", date(2024, 1, 5), "2024-01-04"),
        ("x == true", "categorical", "Y", 0),
        ('x == "yes"', "categorical", True, "否"),
        ('x in ["Web", "WEB", 3]', "categorical", "ｗｅｂ", "app"),
        ('x == "F"', "categorical", "f", "N"),
        ("x == 110101199001011234", "categorical", "110101199001011234", 110101199001011235),
        ("x is missing", "categorical", None, 3.5),
    ],
)
def test_a_new_field_takes_its_type_from_the_values(text, kind, matching, other):
    column = inferred_column("x", [parse("y == 'a'"), parse(text)])
    assert column.type == kind
    assert [truth(text, {"x": value}, [column]) for value in (matching, other)] == [True, False]


def test_values_that_fit_no_one_type_are_refused():
    conditions = [parse('x == "high"'), parse("x > 3")]
    with pytest.raises(Invalid, match="`x` needs a number, not 'high'"):
        bind(conditions[0], [inferred_column("x", conditions)])


def test_the_parser_is_loaded_only_to_parse():
    code = "import sys, service.api.app, service.engine.conditions.binding; sys.exit('lark' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
