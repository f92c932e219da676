import numpy as np
import pytest

from service.engine.conditions import parse
from service.engine.conditions.binding import bind, inferred_column, item_columns
from service.engine.conditions.evaluator import FALSE, TRUE, UNKNOWN, compiled, truths_of
from service.engine.data.column import Column
from service.engine.data.encoding import encode_table
from service.engine.data.names import written_name
from service.engine.data.records import RecordEncoder
from service.engine.report.display import DisplayTree
from service.engine.report.rules import RulesOptions, rules
from service.engine.tree.routing import end_nodes
from service.errors import Invalid
from tests.engine.report.phones import phones, twins

FIELDS = [Column(name=name, type="items") for name in ("apps", "我的 应用")] + [
    Column(name="age", type="numeric")
]
TRUTHS = {TRUE: True, FALSE: False, UNKNOWN: None}


def truth(text, cell):
    """A record and a table must agree."""
    parsed, record = parse(text), {"apps": cell, "我的 应用": cell, "age": 30}
    columns = [*FIELDS, *item_columns([parsed], FIELDS)]
    program = compiled([bind(parsed, columns)])
    of_record = truths_of(program, np.array([RecordEncoder(columns).encode(record)])).item()
    assert truths_of(program, encode_table(columns, [record])).item() == of_record
    return TRUTHS[of_record]


@pytest.mark.parametrize(
    ("text", "cell", "expected"),
    [
        ('apps["loan"] > 0', ["loan", "bank"], True),
        ('apps["loan"] > 0', ["Loan"], False),
        ('apps["loan"] > 0', [], False),
        ('apps["loan"] > 0', None, None),
        ('not apps["loan"] > 0', None, None),
        ('apps["loan"] == 0', ["bank"], True),
        ("1 < apps['loan'] <= 2 and age > 18", ["loan", "loan"], True),
        ('apps["loan"] in [2.5, 3]', {"loan": 2.5}, True),
        ('apps[" loan "] > 0', ["loan "], True),
        ('apps[7] > 0 and apps["7.0"] > 0 and apps["07"] == 0', [7], True),
        ("`我的 应用`【“借钱”】＞0", ["借钱"], True),
        ("apps is missing", None, True),
        ("apps is missing", [], False),
    ],
)
def test_an_item_is_read_as_a_cell_is(text, cell, expected):
    assert truth(text, cell) is expected


@pytest.mark.parametrize(
    "item", ['a"b', "a\\", "a]b", "it's", "借 钱", "“x”", "a\nb", "a\0b", "`", "😀", "-1"]
)
def test_any_item_can_be_written(item):
    text = f"{written_name('我的 应用', item)} > 0"
    assert (truth(text, [item]), truth(text, [item + "x"])) == (True, False)


@pytest.mark.parametrize(
    ("text", "position", "cause"),
    [
        ('apps == "loan"', 1, 'as in apps["loan"] > 0'),
        ("age > 1 or apps in [5411]", 12, 'as in apps["5411"] > 0'),
        ('apps["loan"] is present', 1, 'write apps["loan"] > 0'),
        ('age["a"] > 0', 1, "not a column of items"),
        ('aps["a"] > 0', 1, "Did you mean 'apps'"),
        ("apps[loan] > 0", 6, "Text goes in quotes"),
        ("apps[1.5] > 0", 6, "an item is a whole number, or text"),
        ('apps[" "] > 0', 6, "1 to 1,000 characters"),
        (f'apps["{"a" * 1001}"] > 0', 6, "1 to 1,000 characters"),
        ('apps["loan"]', 13, "expected a sign"),
        ('apps["loan"] == "yes"', 17, "needs a number"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_fault_has_its_position_and_cure(text, position, cause):
    with pytest.raises(Invalid) as raised:
        truth(text, [])
    assert (raised.value.where["position"], cause in raised.value.detail) == (position, True)


def test_a_field_that_no_table_had_holds_items_if_a_rule_reads_one():
    assert inferred_column("seen", [parse("seen is missing"), parse('seen["a"] > 0')]).type == "items"


def test_each_leafs_rule_parses_back_to_its_rows():
    model = twins()[0]
    rows = encode_table(model.columns, phones(1)[0])
    ends = end_nodes(DisplayTree(model).tree, rows)
    leaves = [rule for rule in rules(model, RulesOptions()).items if rule.is_leaf]
    found = truths_of(compiled([bind(parse(leaf.rule), model.columns) for leaf in leaves]), rows) == TRUE
    assert any('apps["借\\"钱"]' in leaf.rule for leaf in leaves)
    assert (found == (ends[:, None] == [leaf.node for leaf in leaves])).all()
