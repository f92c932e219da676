import numpy as np
import polars as pl
import pytest
from scipy import sparse

from service.engine import mine_rules, screen
from service.engine.report.listings import screening_table
from service.errors import Invalid
from tests.engine.report.phones import DENSE, as_dense, comparable, phones, twins

ASKED = {"target": "status", "positive_class": "bad", "ignore": ["w", "sex"]}
LEFT_OUT = {"name", "item", "similar", "bins"}


def haystack(seed, n=4000, effect=0.0):
    """Each row has 40 of 20,000 items, some common and most rare. Only the item 7 can tell of the outcome."""
    rng = np.random.default_rng(seed)
    has = rng.random(n) < 0.05
    items = np.append(10 + (20_000 * rng.random(40 * n) ** 3).astype(int), np.full(has.sum(), 7))
    rows = np.append(np.arange(n).repeat(40), np.flatnonzero(has))
    status = np.where(rng.random(n) < 0.08 + effect * has, "bad", "good")
    return {"events": sparse.csr_array((np.ones(len(rows)), (rows, items))), "status": status}


@pytest.mark.parametrize("more", [{}, {"validation": {"folds": 3}}, {"weight": "w", "ignore": ["sex"]}])
def test_an_item_is_screened_as_its_dense_column_is(more):
    ours, theirs = (screen(table, **ASKED | more) for table in phones())
    apps, dense = ours.features[0], {feature.name: feature for feature in theirs.features}
    assert [feature.name for feature in ours.features] == ["apps", "debt"]
    assert (
        {"quick_loan", '借"钱'}
        <= {own.item for own in apps.items}
        <= {*DENSE} - {f"app{at:02}" for at in range(20)}
    )
    assert (apps.type, apps.iv, apps.bins) == ("items", apps.items[0].iv, apps.items[0].bins)
    for own in apps.items:
        expected = dense[DENSE[own.item]]
        assert (own.iv, own.auc, own.validation) == (expected.iv, expected.auc, expected.validation)
        assert [(comparable(part.condition), part.rows) for part in own.bins] == [
            (comparable(part.condition), part.rows) for part in expected.bins
        ]
    assert screening_table(ours)["feature"][0] == 'apps["quick_loan"]'


def test_rules_on_items_are_those_on_dense_columns():
    tried = 'apps["app03"] > 1 and debt > 0.5'
    ours, theirs = (
        mine_rules(
            table,
            **ASKED,
            max_conditions=1,
            min_lift=1.5,
            try_=[text],
            after=model.revised({"review": 0.7, "decline": 0.7}),
        )
        for table, text, model in zip(phones(), (tried, as_dense(tried)), twins(), strict=True)
    )
    assert any("apps[" in rule.when for rule in ours.rules)
    for own, expected in zip([*ours.rules, *ours.tried], [*theirs.rules, *theirs.tried], strict=True):
        assert (as_dense(own.when), own.rows, own.validation) == (
            expected.when,
            expected.rows,
            expected.validation,
        )
        assert own.policy_rule.unknown == expected.policy_rule.unknown == "pass"


def test_a_mined_rule_selects_its_rows_in_a_policy():
    table = phones()[0]
    found = mine_rules(table, **ASKED, validation="none").rules
    assert any(" and " in rule.when for rule in found)
    model = twins()[0].revised({"rules": [rule.policy_rule.model_dump() for rule in found]})
    matched = model.score(table)["rules"]
    assert [matched.str.contains(rule.policy_rule.id).sum() for rule in found] == [
        rule.rows for rule in found
    ]


def test_null_cells_are_a_finding_about_the_column():
    table = phones()[0].with_columns(
        apps=pl.when((pl.col("status") == "good") | (pl.col("debt") < 0.3)).then("apps")
    )
    assert [(own.code, own.feature) for own in screen(table, **ASKED).warnings] == [("telling_nulls", "apps")]
    assert "apps is missing" in mine_rules(table, **ASKED).rules[0].when


def test_a_try_may_read_any_item_of_an_ignored_column():
    table, tries = phones()[0], ['apps["bank"] > 0', 'apps["unheard of"] > 0', "apps is missing"]
    found = mine_rules(table, **ASKED | {"ignore": ["apps"]}, validation="none", max_rules=0, try_=tries)
    assert [rule.rows for rule in found.tried] == [
        table["apps"].list.contains("bank").sum(),
        0,
        table["apps"].null_count(),
    ]
    with pytest.raises(Invalid, match="protected"):
        mine_rules(table, **ASKED, columns={"apps": {"protected": True}}, try_=tries)


@pytest.mark.parametrize("seed", range(3))
def test_the_luckiest_of_many_items_is_no_finding(seed):
    table = haystack(seed)
    (feature,) = screen(table, target="status", positive_class="bad").features
    assert (feature.items, feature.iv, [part.condition for part in feature.bins]) == (
        [],
        0,
        ["events is present"],
    )
    assert mine_rules(table, target="status", positive_class="bad").rules == []


def test_a_real_item_is_found_among_many():
    table = haystack(0, effect=0.3)
    assert [own.item for own in screen(table, target="status", positive_class="bad").features[0].items] == [
        "7"
    ]
    (rule,) = mine_rules(table, target="status", positive_class="bad").rules
    assert (rule.when.split(" > ")[0], rule.verdict) == ('events["7"]', "holds")
