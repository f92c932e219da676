"""A policy's rules in a record's answer, a batch and a scored file."""

import numpy as np
import polars as pl
import pytest

from service.engine.explain.policy import DECIDED_BY, DECISIONS
from service.engine.explain.schemas import Answer, ExplainOptions
from service.engine.model import Model
from service.engine.report.score import ScoreOptions, score
from tests.engine.explain.policies import expected, random_rules
from tests.engine.explain.test_policy import with_risk
from tests.engine.random_models import random_ensemble, random_model, random_records
from tests.engine.random_trees import COLUMNS, SHAPES, numeric

FIELDS = (*COLUMNS, numeric("apps"))  # Only rules read the last.
CUTOFFS = {"review": 0.45, "decline": 0.55}


def rule(when, then="decline", **fields):
    return {"id": then, "when": when, "then": then, "reason": {"code": then.upper(), "text": when}} | fields


def codes(answer):
    return [reason["code"] for reason in answer["explanation"]["reasons"]]


def case(seed):
    """Return a model without rules, the same with some, those as text and as functions, and records."""
    policy = CUTOFFS | {"unfamiliar": "score" if seed % 3 == 0 else "review"}
    plain = random_ensemble("boosted", seed, policy) if seed % 2 else random_model(seed, policy=policy)
    rules, functions = random_rules(seed, [column for column in FIELDS if column.type != "date"])
    rules.append(rule("apps > 1000", "watch", id="typed"))
    functions.append(lambda record: False)
    records = [record for _, record in random_records(seed, 60, FIELDS, odd=0.1)]
    return plain, plain.revised({"rules": rules}), rules, functions, records


def test_answers_follow_the_definition():
    seen = set()
    for seed in range(30):
        plain, model, rules, functions, records = case(seed)
        options, policy = ExplainOptions(max_reasons=20), plain.options.policy
        answers = zip(records, plain.answer(records, options), model.answer(records, options), strict=True)
        for record, before, answer in answers:
            Answer.model_validate(answer)
            by_risk = DECISIONS[(before["risk"] >= 0.45) + (before["risk"] >= 0.55)]
            is_warned = before["warnings"] and policy.unfamiliar == "review"
            decision, source, matched, unknown = expected(rules, functions, record, by_risk, is_warned)
            assert (answer["decision"], answer["decided_by"]) == (decision, source)
            assert (answer["risk"], answer["rules"]) == (before["risk"], [own["id"] for own in matched])
            assert answer["warnings"][: len(before["warnings"])] == before["warnings"]
            added = answer["warnings"][len(before["warnings"]) :]
            assert [warning["code"] for warning in added] == ["rule_unknown"] * len(unknown)
            assert all(record[warning["feature"]] in (None, -9999, 5) for warning in added)
            first = [own["reason"]["code"] for own in matched if own["then"] == decision and "reason" in own]
            first += ["UNFAMILIAR_INPUT"] * (source == "warning")
            if source == before["decided_by"] == "warning":
                assert codes(answer) == codes(before)
            else:
                assert codes(answer) == first + (codes(before) if by_risk == decision else [])
            assert all(own["contribution"] is None for own in answer["explanation"]["reasons"][: len(first)])
            seen.add((by_risk, decision, source))
    assert len(seen) == 15  # Every way to a decision was met.


@pytest.mark.parametrize("seed", range(8))
def test_a_record_a_batch_a_reloaded_model_and_a_scored_file_agree(seed):
    _, model, _, _, records = case(seed)
    answers = model.answer(records, ExplainOptions(max_reasons=2))
    reloaded = Model.from_json(model.to_json())
    assert [reloaded.explain(record, max_reasons=2) for record in records] == answers
    rows = pl.concat(score(model, records, ScoreOptions(max_reasons=2))).to_dicts()
    for row, answer in zip(rows, answers, strict=True):
        assert (row["decision"], row["decided_by"]) == (answer["decision"], answer["decided_by"])
        assert row["rules"] == ("; ".join(answer["rules"]) or None)
        assert [code for code in (row["reason_1"], row["reason_2"]) if code] == codes(answer)
        warnings = [f"{own['code']}:{own['feature']}".removesuffix(":None") for own in answer["warnings"]]
        assert row["warnings"] == ("; ".join(dict.fromkeys(warnings)) or None)


def test_other_risks_can_be_decided_by_the_same_rules():
    model = with_risk(0.1, CUTOFFS | {"rules": [rule("x > 8", "review")]})
    found = model.explainer.decide(
        np.array([[1, 1], [9, 1], [9, 1], [np.nan, 1]]), np.array([0.5, 0, 0.9, 0])
    )
    assert [DECISIONS[at] for at in found.decisions] == ["review", "review", "decline", "review"]
    assert [DECIDED_BY[at] for at in found.decided_by] == ["cutoff", "rule", "cutoff", "warning"]


def test_a_rules_reason_is_in_the_language_asked_for_and_its_code_comes_once():
    rules = [
        rule("x > 1", id="a", reason={"code": "K1", "text": {"en": "Too young", "zh": "年龄不足"}}),
        rule("x > 2", id="b", reason={"code": "K1", "text": "Again"}),
        rule("x > 3", id="c", reason={"text": "100% {sure}"}),
        rule("x > 4", id="d", reason={"code": "K4"}),
    ]
    answer = with_risk(0.1, CUTOFFS | {"rules": rules}).explain({"x": 9, "unused": 1}, language="zh")
    given = [(reason["code"], reason["text"]) for reason in answer["explanation"]["reasons"]]
    assert given == [("K1", "年龄不足"), ("c", "100% {sure}"), ("K4", "命中信贷政策规则")]


def test_a_failed_look_up_is_not_approved_whatever_else_says_so():
    rules = [rule("listed == true"), rule("x > 0", "approve")]
    model = with_risk(0.1, CUTOFFS | {"unfamiliar": "score", "rules": rules})
    answers = [model.explain({"x": 1, "unused": 1, "listed": own}) for own in (False, "yes", None, "timeout")]
    assert [answer["decision"] for answer in answers] == ["approve", "decline", "review", "review"]
    assert answers[2]["warnings"] == [
        {
            "code": "rule_unknown",
            "feature": "listed",
            "detail": "The rule `decline` cannot be checked without a usable value of `listed`.",
        }
    ]


def test_the_new_fields_come_only_with_what_gives_them():
    record, watched = {"x": 1, "unused": 1}, CUTOFFS | {"rules": [rule("x > 5", "watch")]}
    answers = [with_risk(0.1, policy).explain(record) for policy in (None, CUTOFFS, watched)]
    found = [
        {key: answer[key] for key in ("score", "decided_by", "rules") if key in answer} for answer in answers
    ]
    assert found == [{}, {"decided_by": "cutoff"}, {"decided_by": "cutoff", "rules": []}]


@pytest.mark.parametrize("shape", sorted(set(SHAPES) - {"blend", "everything"}))
def test_the_rule_of_an_answer_can_be_pasted_in(shape):
    names = ["monthly income", "职业", "in", "a`b", "2nd", "opened"]
    columns = [column.model_copy(update={"name": name}) for column, name in zip(COLUMNS, names, strict=True)]
    for seed in range(4):
        model = random_model(seed, shape, columns, CUTOFFS)
        records = [record for _, record in random_records(seed, 60, columns)]
        found = [answer["explanation"] for answer in model.answer(records, ExplainOptions())]
        leaves = {own["rule"]: own["paths"][0]["leaf"]["node"] for own in found}
        texts = list(leaves)
        pasted = model.revised({"rules": [rule(text, "watch", id=str(at)) for at, text in enumerate(texts)]})
        for own, answer in zip(found, pasted.answer(records, ExplainOptions()), strict=True):
            matched = [texts[int(id)] for id in answer["rules"]]
            assert own["rule"] in matched
            assert {leaves[text] for text in matched} == {leaves[own["rule"]]}
