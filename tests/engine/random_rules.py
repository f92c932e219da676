"""Seeded conditions, each as text and as a plain function of a record that gives True, False or None."""

import json
import operator
from dataclasses import replace

from service.engine.data.encoding import decode
from service.engine.explain.schemas import ExplainOptions
from service.engine.options import Policy
from tests.engine.random_trees import categorical, numeric

SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
SEVERITY = ["approve", "review", "decline"]
FURTHER = [
    categorical("grade", ["C", "B", "A"], order=["C", "B", "A"]),
    numeric("申请次数", special=[-1, 4]),
]


def with_policy(model, policy):
    return replace(model, options=model.options.model_copy(update={"policy": Policy(**policy)}))


def random_policy(draw, columns):
    """Some fields of a policy, and a function for each of its rules."""
    texts, oracles = zip(
        *(random_condition(draw, columns, 2) for _ in range(draw.randint(1, 5))), strict=True
    )
    rules = [
        {
            "id": f"r{at}",
            "when": text,
            "then": draw.choice([*SEVERITY, "watch"]),
            "unknown": draw.choice(["review", "pass"]),
            "reason": {"code": f"K{at}"},
        }
        for at, text in enumerate(texts)
    ]
    return {"rules": rules, "unfamiliar": draw.choice(["review", "score"])}, oracles


def expected_decisions(model, records, oracles):
    """Each record's decision and what gives it, from the risk and the warnings that it has without rules."""
    policy, found = model.options.policy, []
    bare = with_policy(model, policy.model_dump() | {"rules": []})
    for record, answer in zip(records, bare.answer(records, ExplainOptions(explain=False)), strict=True):
        truths = [(rule, oracle(record)) for rule, oracle in zip(policy.rules, oracles, strict=True)]
        matched = [SEVERITY.index(rule.then) for rule, truth in truths if truth and rule.then != "watch"]
        level = 0 if 0 in matched else (answer["risk"] >= policy.review) + (answer["risk"] >= policy.decline)
        is_warned = (answer["warnings"] and policy.unfamiliar == "review") or any(
            truth is None and rule.then in ("review", "decline") and rule.unknown != "pass"
            for rule, truth in truths
        )
        level, cause = (1, "warning") if is_warned and not level else (level, "cutoff")
        if matched and max(matched) >= level:
            level, cause = max(matched), "rule"
        found.append((SEVERITY[level], cause))
    return found


def random_condition(draw, columns, depth=3):
    """`draw` is a `random.Random`."""
    if not depth or draw.random() < 0.3:
        return _random_test(draw, draw.choice(columns))
    if draw.random() < 0.25:
        text, inner = random_condition(draw, columns, depth - 1)
        return f"not ({text})", lambda record: None if inner(record) is None else not inner(record)
    word, decisive = draw.choice([("and", False), ("or", True)])
    texts, parts = zip(
        *(random_condition(draw, columns, depth - 1) for _ in range(draw.randint(2, 3))), strict=True
    )

    def joined(record):
        truths = [part(record) for part in parts]
        return decisive if decisive in truths else None if None in truths else not decisive

    return f" {word} ".join(f"({text})" for text in texts), joined


def _random_test(draw, column):
    name = "`" + column.name.replace("`", "``") + "`"
    values = column.levels or [decode(column, value) for value in [*range(11), *column.special]]
    kind = draw.choice(["null", "equal", "list", *["sign", "sign", "range"] * column.is_ordered])
    if kind == "null":
        word = draw.choice(["missing", "present"])
        return f"{name} is {word}", lambda record: (record[column.name] is None) == (word == "missing")
    if kind in ("equal", "list"):
        listed, wanted = draw.sample(values, 1 + (kind == "list")), draw.random() < 0.6
        word = {"equal": ["!=", "=="], "list": ["not in", "in"]}[kind][wanted]
        text = f"{name} {word} {json.dumps(listed if kind == 'list' else listed[0], ensure_ascii=False)}"
        return (
            text,
            lambda record: None if record[column.name] is None else (record[column.name] in listed) == wanted,
        )

    def rank(value):
        if column.levels:
            return column.levels.index(value) if value in column.levels else None
        return None if value in column.special else value

    ordinary = [value for value in values if value not in column.special]
    low, high = sorted(draw.sample(ordinary, 2), key=rank)
    sign = draw.choice(list(SIGNS)) if kind == "sign" else "<="

    def compared(record):
        own = rank(record[column.name])
        return None if own is None else SIGNS[sign](own, rank(high)) and (kind == "sign" or rank(low) < own)

    return f"{json.dumps(low)} < " * (kind == "range") + f"{name} {sign} {json.dumps(high)}", compared
