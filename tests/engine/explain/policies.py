"""Seeded policies, each rule as text and as a Python function, and the policy's meaning as plain Python."""

import operator

import numpy as np

SEVERITY = ["approve", "review", "decline"]
SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def random_condition(rng, columns, depth=2):
    """Return its text, and a function from a record to True, False or None."""
    if depth and rng.random() < 0.5:
        (left, first), (right, second) = (random_condition(rng, columns, depth - 1) for _ in range(2))
        settles = bool(rng.random() < 0.4)

        def joined(record):
            truths = first(record), second(record)
            return settles if settles in truths else None if None in truths else not settles

        return f"({left} {'or' if settles else 'and'} {right})", joined
    column = columns[rng.integers(len(columns))]
    name = column.name
    if rng.random() < 0.1:
        return f"{name} is missing", lambda record: record[name] is None
    if column.levels or rng.random() < 0.2:
        value = column.levels[0] if column.levels else int(rng.integers(11))
        written = f'"{value}"' if column.levels else value
        return f"{name} == {written}", lambda record: None if record[name] is None else record[name] == value
    sign = str(rng.choice(list(SIGNS)))
    bound = int(rng.integers(1, 4) if "<" in sign else rng.integers(7, 10))
    odd = [None, *column.special]
    return (
        f"{name} {sign} {bound}",
        lambda record: None if record[name] in odd else SIGNS[sign](record[name], bound),
    )


def random_rules(seed, columns, n=5):
    rng, rules, functions = np.random.default_rng(seed), [], []
    for k in range(n):
        when, function = random_condition(rng, columns)
        then = str(rng.choice([*SEVERITY, "watch"]))
        rule = {"id": f"r{k}", "when": when, "then": then, "unknown": str(rng.choice(["review", "pass"]))}
        rules.append(
            rule | ({} if then == "approve" and k % 2 else {"reason": {"code": f"K{k}", "text": when}})
        )
        functions.append(function)
    return rules, functions


def expected(rules, functions, record, by_risk, is_warned):
    """Return the decision, what gave it, the rules that matched, and those whose truth was needed."""
    truths = [function(record) for function in functions]
    matched = [rule for rule, truth in zip(rules, truths, strict=True) if truth]
    unknown = [
        rule
        for rule, truth in zip(rules, truths, strict=True)
        if truth is None and rule["then"] in ("review", "decline") and rule["unknown"] != "pass"
    ]
    actions = [rule["then"] for rule in matched if rule["then"] != "watch"]
    start, source = "approve" if "approve" in actions else by_risk, "cutoff"
    if start == "approve" and (is_warned or unknown):
        start, source = "review", "warning"
    decision = max([start, *actions], key=SEVERITY.index)
    return decision, "rule" if decision in actions else source, matched, unknown
