"""Seeded conditions, each as text and as a plain function of a record that gives True, False or None."""

import json
import operator

from service.engine.data.encoding import decode

SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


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
