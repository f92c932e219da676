"""Fields that only rules read, and how a policy with rules is checked, revised and released."""

import json
import sqlite3
from contextlib import closing
from functools import cache

import numpy as np
import polars as pl
import pytest

from service.engine import train
from service.engine.data.profile import profile
from service.engine.model import Model
from service.engine.model.preflight import check_rules
from service.engine.options import TrainOptions
from service.engine.report import trial
from service.engine.report.score import ScoreOptions, score
from service.errors import Invalid
from tests.engine.explain.test_rules import rule

N = 600
SAFE = {"income": 9000, "job": "stable"}


@cache
def table():
    rng, rows = np.random.default_rng(0), np.arange(N)
    income = rng.integers(1000, 9999, N)
    status = np.where(rng.random(N) < np.where(income < 4000, 0.6, 0.03), "bad", "good")
    columns = {
        "customer_id": [f"C{row % 100:05}" for row in rows],
        "name": [f"Person {row}" for row in rows],
        "income": income,
        "job": rng.choice(["stable", "temp"], N),
        "channel": np.where(rows < 20, "tout", rng.choice(["app", "web"], N)),
        "branch": rng.choice(["01", "17", "A3"], N),
        "bureau": rng.choice([-1, 500, 700], N),
        "applied": [f"{13 + row % 15}/03/2024" for row in rows],
        "status": [None] * 20 + status[20:].tolist(),  # Those whom a tout sent were declined.
    }
    return pl.DataFrame(columns)


def fit(**policy):
    settings = {
        "features": ["income", "job"],
        "columns": {"bureau": {"special": [-1]}},
        "params": {"max_depth": 1},
    }
    return train(table(), target="status", positive_class="bad", policy={"decline": 0.3} | policy, **settings)


@cache
def stored():
    """A model without rules, whose table is gone."""
    return Model.from_json(fit().to_json())


def with_rules(*rules, **policy):
    return stored().revised({"rules": list(rules)} | policy)


@pytest.mark.parametrize(
    ("when", "type", "decisions"),
    [
        (
            'channel == "tout"',
            "categorical",
            {"Tout": "decline", "app": "approve", "new": "approve", None: "review"},
        ),
        ("branch == 17", "categorical", {17: "decline", "17": "decline", "A3": "approve"}),
        ("bureau < 600", "numeric", {599: "decline", "600": "approve", -1: "review"}),
        ("applied < 2024-03-05", "date", {"04/03/2024": "decline", "03/04/2024": "approve"}),
        ('customer_id in ["X9", 7]', "categorical", {"x9": "decline", 7: "decline", "C00001": "approve"}),
        ("age < 18", "numeric", {17: "decline", 18: "approve", None: "review"}),
        ('device == "rooted"', "categorical", {"rooted": "decline", "stock": "approve"}),
    ],
)
def test_a_field_has_the_tables_type_or_else_that_of_the_rules_values(when, type, decisions):
    name = when.split()[0]
    for model in (with_rules(rule(when)), fit(rules=[rule(when)])):
        assert {value: model.explain(SAFE | {name: value})["decision"] for value in decisions} == decisions
        schema = model.schema()
        assert [own["name"] for own in schema["inputs"]] == ["income", "job", name] == model.recorded
        assert (schema["inputs"][2]["type"], schema["inputs"][2]["rules_only"]) == (type, True)
        assert not model.explain(schema["example"])["warnings"]
        warned = [own["feature"] for own in model.card()["warnings"] if own["code"] == "new_rule_field"]
        assert warned == [name] * (name not in table().columns)


@pytest.mark.parametrize(
    ("when", "seen", "yes", "no"),
    [
        ('flag == "yes"', None, "Y", False),
        ('flag in ["Y"]', None, "Y", "N"),
        ('flag in ["Y", "yes", "1"]', None, True, "否"),
        ('flag != "否"', None, "是", "否"),
        ('flag == "Y"', ["Y", *["N"] * (N - 1)], "y", "N"),
        ('flag != "N"', ["Y", *["N"] * (N - 1)], "y", "N"),
        ('flag == "Y"', ["N"], "Y", "N"),
        ('flag == "t"', ["t", "f"], "t", "f"),
        ('flag == "yes"', ["yes", "no", "maybe"], "yes", "maybe"),
    ],
)
def test_a_flag_that_says_neither_yes_nor_no_bars_approval(when, seen, yes, no):
    frame = table().select("income", "status", **{"flag": pl.Series(seen * (N // len(seen)))} if seen else {})
    options = {"target": "status", "positive_class": "bad", "features": ["income"]}
    model = train(frame, params={"max_depth": 1}, policy={"decline": 0.3, "rules": [rule(when)]}, **options)
    records = [{"income": 9000, "flag": value} for value in (yes, no, "timeout")]
    answers, expected = [model.explain(record) for record in records], ["decline", "approve", "review"]
    assert [answer["decision"] for answer in answers] == expected
    assert [warning["code"] for warning in answers[2]["warnings"]] == ["rule_unknown"]
    texts = pl.DataFrame([record | {"flag": str(record["flag"])} for record in records * 30])
    assert model.decide(texts).tolist() == expected * 30
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("create table records (income real, flag text)")
        database.executemany("insert into records values (?, ?)", texts.head(3).rows())
        query = f"select decision from ({model.export('sql').rstrip().rstrip(';')})"
        assert [decision for (decision,) in database.execute(query)] == expected


@pytest.mark.parametrize(("when", "other"), [('grade == "F"', "A"), ('code == "1"', "2")])
def test_a_letter_or_a_digit_alone_makes_no_flag(when, other):
    assert with_rules(rule(when)).explain(SAFE | {when.split()[0]: other})["decision"] == "approve"


def test_the_file_holds_no_name_or_id():
    content = stored().to_json()
    assert b"tout" in content
    assert b"Person" not in content
    assert b"C000" not in content


def test_an_ignored_column_may_hold_anything():
    odd = {"lists": [[row] for row in range(N)], "things": [object()] * N, "empty": [None] * N}
    frame = {"income": table()["income"], "status": table()["status"]} | odd
    model = train(frame, target="status", features=["income"], params={"max_depth": 1})
    assert {column.name for column in model.other_columns} <= {"lists", "things"}


def test_a_deciding_rules_field_is_needed_like_an_input():
    model = with_rules(rule("age < 18"), rule("age > 70", "watch"))
    for record, code in [(SAFE, "missing_feature"), (SAFE | {"age": "old"}, "invalid_value")]:
        with pytest.raises(Invalid) as raised:
            model.explain(record)
        assert (raised.value.code, raised.value.where["field"]) == (code, "age")
    assert model.explain(SAFE, absent="missing")["decision"] == "review"
    with pytest.raises(Invalid, match="no column `age`"):
        list(score(model, [SAFE], ScoreOptions()))
    assert model.predict([SAFE]).tolist() == ["good"]


def test_watched_and_kept_fields_may_be_absent_or_unreadable():
    model = with_rules(rule("apps > 12", "watch"), keep=["source", "job"])
    assert model.recorded == ["income", "job", "apps", "source"]
    for extra, matched in [
        ({}, []),
        ({"apps": "many", "source": 1}, []),
        ({"apps": 13}, ["watch"]),
    ]:
        answer = model.explain(SAFE | extra)
        assert (answer["decision"], answer["rules"], answer["warnings"]) == ("approve", matched, [])
        (row,) = pl.concat(score(model, [SAFE | extra], ScoreOptions())).to_dicts()
        assert (row["rules"], row["error"]) == (matched[0] if matched else None, None)


@pytest.mark.parametrize(
    ("policy", "code", "field", "words"),
    [
        ({"rules": [rule('job == "tmp"')]}, "unknown_level", "policy.rules.0.when", "Did you mean 'temp'"),
        ({"rules": [rule('channel == "shop"')]}, "unknown_level", "policy.rules.0.when", "never had"),
        ({"rules": [rule("income <")]}, "invalid_condition", "policy.rules.0.when", "character 9"),
        ({"rules": [rule('status == "bad"')]}, "invalid_condition", "policy.rules.0.when", "target"),
        ({"rules": [rule("true", reason=None)]}, "invalid_option", "policy.rules.0", "needs a `reason`"),
        ({"rules": [rule("true", id="a;b")]}, "invalid_option", "policy.rules.0", "semicolon"),
        ({"rules": [rule("true", than="x")]}, "unknown_option", "policy.rules.0.than", "`then`"),
        ({"rules": [rule("true")] * 2}, "invalid_option", "policy.rules", "have the id"),
        ({"rules": [rule("true", id=str(k)) for k in range(201)]}, "invalid_option", "policy.rules", "200"),
        ({"rules": [rule(" " * 200_001)]}, "invalid_option", "policy.rules", "200,000"),
        ({"keep": list(map(str, range(101)))}, "invalid_option", "policy.keep", "100"),
    ],
)
def test_a_faulty_policy_is_refused_in_training_and_in_a_revision(policy, code, field, words):
    for make in (lambda: fit(**policy), lambda: stored().revised(policy)):
        with pytest.raises(Invalid, match=words) as raised:
            make()
        assert (raised.value.code, raised.value.where["field"]) == (code, field)


def test_a_file_with_a_faulty_rule_is_refused():
    document = json.loads(with_rules(rule('job == "temp"')).to_json())
    document["options"]["policy"]["rules"][0]["when"] = 'job == "none"'
    with pytest.raises(Invalid, match="never had") as raised:
        Model.from_json(json.dumps(document).encode())
    assert raised.value.code == "invalid_model"


def test_a_policy_is_merged_field_by_field_and_its_rules_are_replaced_whole():
    model = with_rules(rule("bureau < 600"), rule("apps > 1", "watch"), keep=["source"])
    without = table().drop("bureau")
    for change in (model.revised, lambda policy: train(without, based_on=model, policy=policy)):
        assert change({"review": 0.1}).card()["policy"] == model.card()["policy"] | {"review": 0.1}
        assert change({"review": 0.1}).explain(SAFE | {"bureau": -1})["decision"] == "review"
        assert change({"rules": [rule("age < 18")]}).recorded == ["income", "job", "age", "source"]
        assert change({"rules": None, "keep": None}).card()["policy"] == stored().card()["policy"]


def test_the_release_check_sees_what_rules_change():
    def changes(older, newer):
        return newer.interface.breaking_changes(older.interface)

    watching, deciding = (
        with_rules(rule("bureau < 600", "watch"), keep=["a"]),
        with_rules(rule("bureau < 600")),
    )
    assert changes(stored(), watching) == changes(watching, stored()) == []
    assert changes(stored(), deciding) == ["It adds the input `bureau`."]
    assert changes(watching, deciding) == ["It needs `bureau`, which only `watch` rules read before."]
    assert changes(deciding, watching) == [
        "Its policy has no rules that review or decline, and had 'decline'."
    ]
    declined = table().select(((pl.col("bureau") == 500) | (pl.col("income") < 4000)).mean()).item()
    for tried in (
        trial.on_table(stored(), deciding, table(), "rows"),
        trial.on_records(stored(), deciding, table().to_dicts(), "rows"),
    ):
        assert tried.after["decline"] == pytest.approx(declined, abs=0.01)
        assert tried.surprises()
    assert not trial.on_table(stored(), watching, table().drop("bureau"), "rows").surprises()


def test_a_level_is_checked_against_a_datasets_profile():
    def check(when):
        policy = {"decline": 0.3, "rules": [rule(when)]}
        check_rules(TrainOptions(target="status", policy=policy), profile(table()))

    check('job == "TEMP" or branch in [1, 17] or customer_id == "X9" or name == "Ann" or age < 18')
    with pytest.raises(Invalid, match="character 23: `channel` never had"):
        check('age < 18 or channel = "shop"')


def test_a_rare_level_of_another_column_is_checked_but_not_stored():
    notes = ["张三 13800138000", "VIP", *["none"] * (N - 2)]
    options = {"target": "status", "positive_class": "bad", "policy": {"decline": 0.3}}
    content = train(
        table().select("income", "status", note=pl.Series(notes)), ignore=["note"], **options
    ).to_json()
    assert "张三".encode() not in content and b"VIP" not in content
    model = Model.from_json(content)
    ruled = model.revised(policy={"rules": [{"id": "vip", "when": 'note == "vip"', "then": "approve"}]})
    assert [ruled.explain({"income": 1500, "note": note})["decision"] for note in notes[:3]] == [
        "decline",
        "approve",
        "decline",
    ]
    with pytest.raises(Invalid, match="VIQ") as refusal:
        model.revised(policy={"rules": [{"id": "vip", "when": 'note == "VIQ"', "then": "approve"}]})
    assert "张三" not in str(refusal.value)
