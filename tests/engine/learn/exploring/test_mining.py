import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import binom

from service.engine import mine_rules, train
from service.engine.data.sample import Sample
from service.engine.learn.exploring.verdicts import verdicts
from service.engine.report.score import ScoreOptions, score
from service.errors import Invalid
from tests import reference
from tests.engine.learn.exploring.books import OPTIONS, Oracle, book, figures, noise, recount, sides, weighted

BOOK = book()
TRIED = [
    "`late payments` >= 4 or score < 500",
    'job in ["rare1", "rare7"]',
    "age > 200",
    "not noise > 0",
    "month < 3",
]
QUICK = {"params": {"max_depth": 1, "pruning": "none"}}


@pytest.fixture(scope="module")
def mined():
    return mine_rules(BOOK, **OPTIONS)


def check_figures(frame, found):
    for is_held, (oracle, is_bad, weight) in enumerate(sides(frame)):
        for rules in (found.rules, found.tried):
            above = np.zeros(len(is_bad), bool)
            for rule in rules:
                hits, own = oracle.selects(rule.when), rule.validation if is_held else rule
                for said, rows in (
                    (own, hits),
                    (own.marginal, hits & ~above),
                    (own.cumulative, hits | above),
                ):
                    assert figures(said) == pytest.approx(recount(rows, is_bad, weight)), rule.when
                above |= hits


def decisions(model, frame):
    return pl.concat(score(model, frame, ScoreOptions()))


@pytest.mark.parametrize("weight", [None, "w"])
def test_every_figure_equals_a_recount(weight):
    frame = weighted(BOOK) if weight else BOOK
    found = mine_rules(frame, weight=weight, **OPTIONS | {"try": TRIED})
    assert len(found.rules) >= 5 and [rule.when for rule in found.tried] == TRIED
    check_figures(frame, found)
    assert [rule.verdict for rule in found.tried] == ["holds", "unproven", "unproven", "fails", "unproven"]


def test_each_cause_is_found_and_no_noise(mined):
    held = [rule.when for rule in mined.rules if rule.verdict == "holds"]
    for cause in (
        "`late payments` > 3",
        "score in [-9999]",
        "score <= ",
        "income is missing",
        'band in ["high"]',
    ):
        assert any(cause in when for when in held), cause
    assert any("age <= 27" in when and 'job in ["temporary"]' in when for when in held)
    assert not any("noise" in rule.when for rule in mined.rules)


@pytest.mark.parametrize(
    "limits", [(1, 2, 0.005, 20), (2, 4, 0.02, 20), (3, 1, 0, 3), (5, 1.5, 0.1, 200)], ids=str
)
def test_rules_keep_to_the_limits_and_each_adds(limits):
    asked = dict(zip(("max_conditions", "min_lift", "min_hit_rate", "max_rules"), limits, strict=True))
    rules = mine_rules(BOOK, **OPTIONS, **asked).rules
    assert 0 < len(rules) <= asked["max_rules"]
    for rule in rules:
        assert rule.when.count(" and ") < asked["max_conditions"] and " or " not in rule.when
        assert min(rule.lift, rule.marginal.lift) >= asked["min_lift"]
        assert rule.marginal.hit_rate >= asked["min_hit_rate"] and 3 * rule.marginal.rows >= rule.rows


def test_validation_rows_take_no_part_in_finding_or_choosing(mined):
    is_held = pl.col("month") >= 8
    changed = BOOK.with_columns(
        pl.when(is_held).then(pl.col(name).shuffle(len(name))).otherwise(name)
        for name in ("status", "age", "score")
    )
    rules = mine_rules(changed, **OPTIONS).rules
    assert [rule.when for rule in rules] == [rule.when for rule in mined.rules]
    assert {rule.verdict for rule in rules} <= {"fails", "unproven"}
    assert {rule.policy_rule.then for rule in rules} == {"watch"}


def test_pasted_rules_decline_just_their_rows_and_nulls_bar_no_approval(mined):
    pasted = [rule["policy_rule"] for rule in mined.model_dump(mode="json")["rules"]]
    model = train(BOOK, policy={"decline": 1.0, "unfamiliar": "score", "rules": pasted}, **OPTIONS, **QUICK)
    oracle = Oracle(BOOK)
    hits = np.any([oracle.selects(rule.when) for rule in mined.rules if rule.verdict == "holds"], axis=0)
    assert decisions(model, BOOK)["decision"].to_list() == np.where(hits, "decline", "approve").tolist()
    tried = mine_rules(BOOK, max_rules=0, try_=["age < 20", "income < 2000"], **OPTIONS).tried
    assert [rule.policy_rule.unknown for rule in tried] == ["review", "pass"]


def test_after_looks_only_among_the_approved_and_not_at_what_that_model_protects():
    rule = {"id": "late", "when": "`late payments` > 3", "then": "review", "reason": {"code": "L"}}
    options = OPTIONS | {"columns": OPTIONS["columns"] | {"age": {"protected": True}}}
    model = train(BOOK, policy={"decline": 1.0, "rules": [rule]}, **options, **QUICK)
    found = mine_rules(BOOK, after=model, try_=[rule["when"]], **OPTIONS)
    check_figures(BOOK.filter(decisions(model, BOOK)["decision"] == "approve"), found)
    assert found.rules and found.tried[0].rows == 0
    assert not any("age" in rule.when for rule in found.rules)
    later = mine_rules(
        BOOK.filter(pl.col("month") < 8),
        after=model,
        ignore=["month"],
        **OPTIONS | {"validation": {"dataset": BOOK.filter(pl.col("month") >= 8)}},
    )
    assert later.rules == found.rules


def test_a_rule_never_goes_against_a_monotone_column():
    columns = {"late payments": {"monotone": "decreasing"}}
    rules = mine_rules(BOOK, **OPTIONS | {"columns": columns}).rules
    assert rules and not any("`late payments` >" in rule.when for rule in rules)


def test_without_validation_nothing_holds():
    found = mine_rules(BOOK.to_pandas(), **OPTIONS | {"validation": "none"})
    assert {(rule.verdict, rule.validation) for rule in found.rules} == {("untested", None)}
    assert "no_validation" in [notice.code for notice in found.warnings]


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 400), marks=pytest.mark.soak)], ids=str)
def test_on_noise_no_rule_holds(seeds):
    """The other tables have sampled goods, or five loans to a customer, which make a rule seem surer."""
    for seed in seeds:
        frame, options = noise(2000, seed, [0.03, 0.15, 0.4][seed % 3]), {}
        if seed % 4 == 1:
            frame, options = frame.with_columns(w=pl.when("y").then(1).otherwise(20)), {"weight": "w"}
        if seed % 4 == 2:
            frame = pl.concat([frame.head(400).with_row_index("customer")] * 5)
            options = {"validation": {"group": "customer"}}
        rules = mine_rules(frame, target="y", min_lift=1.5, **options).rules
        assert not any(rule.verdict in ("holds", "weaker") for rule in rules), seed


@pytest.mark.parametrize("kind", ["plain", "sampled goods", "uneven weights", "groups"])
def test_of_many_chance_rules_hardly_any_passes(kind):
    random, alarms, size = np.random.default_rng(0), 0, 5 if kind == "groups" else 1
    for _ in range(100):
        y, hits = (random.random(1000 // size) < 0.2).repeat(size), random.random((20, 1000 // size)) < 0.04
        weight = {
            "sampled goods": np.where(y, 1.0, 30.0),
            "uneven weights": random.lognormal(0, 1, 1000),
        }.get(kind)
        sample = Sample(np.empty((1000, 0)), y * 1.0, weight, np.arange(1000), np.arange(1000) // size)
        alarms += bool({"holds", "weaker"} & set(verdicts(hits.repeat(size, axis=1), sample, 2)))
    assert alarms <= 2


def test_a_verdict_allows_for_the_rules_beside_it():
    y = np.arange(1000) < 100
    sample = Sample(np.empty((1000, 0)), y * 1.0, None, np.arange(1000))

    def rule(bad, good):
        return (np.arange(1000) < bad) | (np.arange(1000) >= 1000 - good)

    assert 0.01 / 20 < binom.sf(6, 20, 0.1) < 0.01 < binom.sf(5, 20, 0.1)
    assert verdicts(np.array([rule(7, 13)]), sample, 2) == ["holds"]
    assert verdicts(np.array([rule(6, 14)]), sample, 2) == ["unproven"]
    assert verdicts(np.array([rule(7, 13), *[rule(5, 95)] * 19]), sample, 2) == ["unproven", *["fails"] * 19]
    assert verdicts(np.array([rule(70, 330)]), sample, 2) == ["weaker"]


def test_hmeq_has_rules_as_good_as_the_known_ones():
    frame = pl.from_pandas(pd.read_sas(reference.path("files/hmeq.sas7bdat"), encoding="utf-8"))
    found, oracle = mine_rules(frame, target="BAD", positive_class=1), Oracle(frame)
    held = [frame["BAD"].filter(oracle.selects(rule.when)) for rule in found.rules if rule.verdict == "holds"]
    for rows, bad_rate in ((52, 1), (72, 0.75)):
        assert any(len(own) >= rows and own.mean() >= bad_rate for own in held)


@pytest.mark.parametrize("n", [2, 9, 70])
def test_a_tiny_table_has_no_rule_that_holds(n):
    frame = BOOK.head(n).with_columns(status=pl.Series(["bad", "good", "good"] * n).head(n))
    found = mine_rules(frame, target="status", try_=["age > 30", "true"])
    assert "holds" not in {rule.verdict for rule in found.rules + found.tried}
    assert found.tried[1].rows == found.rows


@pytest.mark.parametrize(
    ("options", "code", "field"),
    [
        ({"try": ["age < 18", "age <"]}, "invalid_condition", "try.1"),
        ({"try": ["agee < 18"]}, "unknown_column", "try.0"),
        ({"try": ['job == "pilot"']}, "unknown_level", "try.0"),
        ({"try": ['status == "bad"']}, "invalid_condition", "try.0"),
        ({"try": ["age < 18"], "columns": {"age": {"protected": True}}}, "protected_column", "try.0"),
        ({"max_conditions": 0}, "invalid_option", "max_conditions"),
        ({"after": "credit"}, "invalid_option", "after"),
    ],
)
def test_refusals(options, code, field):
    with pytest.raises(Invalid) as error:
        mine_rules(BOOK, **OPTIONS | options)
    assert (error.value.code, error.value.where["field"]) == (code, field)


@pytest.mark.parametrize(("policy", "code"), [(None, "invalid_option"), ({"decline": 0.0}, "one_class")])
def test_after_needs_a_model_that_approves(policy, code):
    with pytest.raises(Invalid) as error:
        mine_rules(BOOK, after=train(BOOK, policy=policy, **OPTIONS, **QUICK), **OPTIONS)
    assert error.value.code == code


def test_one_step_in_risk_nearly_always_gives_one_rule():
    found = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        x = random.integers(100, size=3000)
        frame = {"x": x, "y": random.random(3000) < np.where(x > 87, 0.7, 0.1)}
        found.append([rule.when for rule in mine_rules(frame, target="y").rules])
    assert found.count(["x > 87"]) >= 7


def test_after_reads_the_table_as_its_model_does():
    """Otherwise a bound would count special codes, which the policy's rule does not match."""
    frame = BOOK.with_columns(status=pl.when(pl.col("age") == 30).then(pl.lit("open")).otherwise("status"))
    options = OPTIONS | {"positive_class": "good", "exclude_labels": ["open"]}
    model = train(frame, policy={"decline": 1.0}, **options, **QUICK)
    asked = {"after": model, "try_": ["score < 500"], "max_rules": 0}
    found = mine_rules(frame, target="status", validation=OPTIONS["validation"], **asked)
    assert found.tried == mine_rules(frame, **options, **asked).tried
    assert (found.positive_class, found.tried[0].policy_rule.unknown) == ("good", "pass")
    later = frame.filter(pl.col("age") != 30)
    assert mine_rules(later, target="status", **asked).positive_class == "good"
