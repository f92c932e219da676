"""Real exports with seeded damage: `python -m tests.fuzz.models FIRST_SEED COUNT`."""

import copy
import faulthandler
import json
import random
import sys
import warnings
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from service.engine import Model
from service.engine.explain.schemas import Answer, ExplainOptions
from service.engine.report.drift import drift
from service.engine.report.edits import Edit, edited
from service.engine.report.evaluate import EvaluateOptions, evaluate
from service.engine.report.export import export
from service.engine.report.rules import RulesOptions, rules, rules_table
from service.engine.report.score import ScoreOptions, score
from service.engine.report.spreadsheet import to_csv
from service.errors import WhytreeError
from tests.golden.write import LOANS, RECORDS

EXPORTS = [
    path.read_text("utf-8") for path in sorted(Path(__file__).parents[1].glob("golden/*/*.model.json"))
]
NUMBERS = [
    -3,
    -2,
    -1,
    0,
    1,
    2,
    3,
    255,
    0.5,
    2**31 - 1,
    2**31,
    2**64,
    5e-324,
    1e-300,
    1e240,
    -1e240,
    1e308,
    -1e308,
]
WORDS = [
    "",
    " ",
    "\0",
    "'\"<&>\n",
    "date",
    "numeric",
    "categorical",
    "income",
    "status",
    "bad",
    "mean",
    "logit",
]
FIGURES = {"samples", "weight", "totals", "impurity", "rmse", "counts", "weighted_counts", "shares"}
OTHERS = [None, True, False, [], {}, [[]], [1], [None]]


def places(document):
    """Each (container, key), by field: the long lists must not draw all the damage."""
    found, stack = defaultdict(list), [((), document)]
    while stack:
        field, part = stack.pop()
        for key in part if isinstance(part, dict) else range(len(part)) if isinstance(part, list) else []:
            inner = (*field, key if isinstance(key, str) else "*")
            found[inner].append((part, key))
            stack.append((inner, part[key]))
    return found


SOUND_PLACES = [places(json.loads(text)) for text in EXPORTS]


def damage(document, draw):
    fields = places(document)
    area = draw.choice([None, "columns", "trees", "trees", "summary"])
    field = draw.choice([field for field in fields if field[0] == area] or list(fields))
    holder, key = draw.choice(fields[field])
    old = holder[key]
    other_holder, other_key = draw.choice(
        SOUND_PLACES[draw.randrange(len(EXPORTS))].get(field) or fields[field]
    )
    choices = [other_holder[other_key], draw.choice([*NUMBERS, *WORDS, *OTHERS])]
    if isinstance(old, int | float):
        choices += [old + 1, old - 1, -old, draw.choice(NUMBERS), draw.choice(NUMBERS)]
    elif isinstance(old, list):
        choices += [old[1:], old[:-1], old[::-1], old * 2, [draw.choice(NUMBERS)] * len(old), []]
    elif isinstance(old, str):
        choices += [draw.choice(WORDS)]
    if draw.random() < 0.08:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(draw.choice(choices))
    return field


def damaged_export(seed):
    """The file, and the fields that were damaged."""
    draw = random.Random(seed)
    document = json.loads(draw.choice(EXPORTS))
    fields = [damage(document, draw) for _ in range(draw.choice([1, 1, 2, 3]))]
    return json.dumps(document).encode(), fields


def distorted_export(seed):
    """Only the figures that reports compute with are changed, so that most such files are accepted."""
    draw = random.Random(seed)
    document = json.loads(draw.choice(EXPORTS))
    figures = {
        field: [(holder, key) for holder, key in found if type(holder[key]) in (int, float)]
        for field, found in places(document).items()
        if FIGURES.intersection(field)
    }
    fields = draw.choices([field for field in figures if figures[field]], k=draw.choice([1, 2, 3]))
    for field in fields:
        number, found = abs(draw.choice(NUMBERS)), figures[field]
        for holder, key in draw.choice([found, found[:1], found[1:], [draw.choice(found)]]):
            holder[key] = number
    return json.dumps(document).encode(), fields


def answer(model, parts):
    for language in ("en", "zh"):
        for result in model.answer(RECORDS, ExplainOptions(explain=parts, language=language), 10_000):
            if isinstance(result, dict):
                json.dumps(result, allow_nan=False)
                Answer.model_validate(result)


def predict(model):
    assert np.isfinite(model.predict_proba(LOANS) if model.classes else model.predict(LOANS)).all()


USES = [
    predict,
    partial(answer, parts=["rule", "paths", "reasons", "contributions"]),
    partial(answer, parts=["counterfactual"]),
    lambda model: json.dumps([model.card(), model.schema()], allow_nan=False),
    lambda model: model.revised(policy={"decline": 0.5}).interface.breaking_changes(model.interface),
    lambda model: edited(model, [Edit(node=1, prune=True)], LOANS),
    lambda model: rules(model, RulesOptions()).model_dump_json(),
    lambda model: to_csv(rules_table(rules(model, RulesOptions(), LOANS.head(300)))),
    lambda model: drift(model, LOANS).model_dump_json(),
    lambda model: evaluate(model, LOANS, EvaluateOptions()).model_dump_json(),
    lambda model: list(score(model, LOANS, ScoreOptions())),
    *(partial(export, format=format) for format in ("text", "svg", "sql", "pmml")),
]


def is_accepted(seed, damaged=damaged_export):
    """Raises unless the file is refused, or each use of it works or is refused."""
    content, fields = damaged(seed)
    try:
        try:
            model = Model.from_json(content)
        except WhytreeError:
            return False
        Model.from_json(model.to_json())  # The service stores this, and must read it back.
        for use in USES:
            with suppress(WhytreeError):
                use(model)
    except Exception as error:
        error.add_note(f"Seed {seed} damaged {fields}")
        raise
    return True


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    warnings.simplefilter("error")
    faulthandler.enable()
    for seed in range(first, first + count):
        faulthandler.dump_traceback_later(300, exit=True)  # A hang. The first cases compile.
        print(seed, is_accepted(seed), flush=True)
