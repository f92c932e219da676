"""Models and tables on which an export must give the answers of `/predict`."""

import math
import random
import unicodedata
from dataclasses import replace
from datetime import date
from functools import cache, partial
from itertools import product
from typing import get_args

import numpy as np
import polars as pl
import pytest

from service.engine import train
from service.engine.data.column import Column
from service.engine.explain.schemas import ExplainOptions
from service.engine.options import Algorithm
from service.engine.tree.nodes import CASE, NODE, TEST, Tree
from service.engine.tree.predictor import Predictor
from service.errors import WhytreeError
from tests import reference
from tests.engine.random_models import ENSEMBLES, model_of, random_ensemble, random_model, random_records
from tests.engine.random_rules import FURTHER, expected_decisions, random_policy, with_policy
from tests.engine.random_trees import COLUMNS, SHAPES, categorical, chain, numeric, random_tree
from tests.engine.report.loans import fit, loans

POLICY = {"review": 0.55, "decline": 0.6, "grades": {"A": 0.4, "B'": 0.5, "C": 0.6}}
# Nulls surprise in some of these, and a range leaves out some of the random values.
WARY = [
    COLUMNS[0].model_copy(update={"missing_rate": 0.0}),
    COLUMNS[1].model_copy(update={"missing_rate": 0.0}),
    COLUMNS[2].model_copy(update={"range": (1.0, 9.0)}),
    *COLUMNS[3:],
]


def random_table(n=150, columns=COLUMNS):
    records = [record for _, record in random_records(7, n, columns)] + [
        dict.fromkeys(c.name for c in columns)
    ]
    frame = pl.DataFrame(records, infer_schema_length=None)
    return frame.with_columns(pl.col("opened").str.to_date(), pl.col("income").cast(pl.Float64))


def shaped(shape, seed, **keywords):
    policy = POLICY if keywords.get("n_classes", 2) == 2 else None
    return random_model(seed, shape, WARY if seed % 2 else COLUMNS, policy, **keywords), random_table()


def ensemble(kind):
    return random_ensemble(kind, policy=POLICY if ENSEMBLES[kind][1] == 2 else None), random_table()


def with_costs(shape):
    model, table = shaped(shape, 3, n_classes=3)
    predictor = Predictor(model.predictor.trees, costs=[[0, 1, 1.2], [1.1, 0, 1], [1, 0.9, 0]])
    return type(model)(model.columns, model.target, predictor, model.options, model.training), table


def many_trees():
    trees = [random_tree(seed, "binary", n_classes=0, depth=1) for seed in range(1100)]
    return model_of(trees, link="logit", base=[0.1], n_classes=2), random_table(20)


def deep():
    model = model_of([chain(1499)], [numeric("x", high=1499, missing_rate=0.0)], POLICY)
    return model, pl.DataFrame({"x": [None, -9000.0, *range(0, 1501, 20)]}, {"x": pl.Float64})


def fan(column, keys, ranges):
    """One split, with a leaf of its own value for each case, for nulls and for unseen levels."""
    n = len(keys) + len(ranges) + 2
    nodes = np.zeros(n + 1, NODE)
    nodes[0] = (1, n, 0, 1, n - 2, n - 1, 1, 1, 0, 0)
    cases = np.array([(value, child) for child, value in enumerate([*keys, *ranges])], CASE)
    values = np.arange(n + 1.0)[:, None]
    tree = Tree(nodes, np.array([(0, 0, len(keys), len(ranges))], TEST), cases, values[:, :0], values, values)
    return model_of([tree], [column])


WIDE = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
CHANGES = [
    *[str, str.upper, str.title, "{}.。".format, "{} .".format, partial(unicodedata.normalize, "NFD")],
    lambda text: text.upper().translate(WIDE),
    lambda text: text.replace(" ", " \t\u3000 "),
]


def spellings(levels, others, **fields):
    column = categorical('a"b `c`', levels, **fields)
    forms = [change(text) for text in [*levels, *others] for change in CHANGES]
    cells = [
        *forms,
        *(f"\u3000 {text}\t\xa0\n" for text in forms),
        None,
        "",
        " ",
        "NULL",
        "null",
        "\\N",
        "NA",
        "?",
    ]
    return fan(column, range(len(levels)), []), pl.DataFrame({column.name: cells})


WORDS = [
    *[
        "O'Brien",
        "</text><script>",
        "a\\",
        'say "x"',
        "50%",
        "${x};--",
        "line\nbreak",
        "小程序",
        "NA",
        "Kiwi",
    ],
    *[
        "Café",
        "Inc.",
        "..",
        "自雇（个体）",
        "cafe",
        "Straße",
        "İzmir",
        "ΟΔΟΣ",
        "Съешь же ещё этих мягких французских булок",
        "1",
        "v1",
        "😀",
    ],
]


def typed_levels(levels, cells):
    return fan(categorical("c", levels), range(len(levels)), []), pl.DataFrame({"c": cells})


def hard_numbers():
    """Cuts at which the last bit decides, among them decimals that are hard to read."""
    rng = np.random.default_rng(0)
    cuts = np.unique(
        [-1e308, 5e-324, 1e-7, 0.1, 0.3, 20180131, 300000.01, 2.0**53, 1e308, *rng.lognormal(0, 9, 300)]
    )
    cells = np.concatenate([cuts, np.nextafter(cuts, math.inf)])
    return fan(numeric("x"), [], [*cuts, math.inf]), pl.DataFrame({"x": cells})


def dates():
    cuts = [-25509.5, -1, 11015, 11016, 11017, 19722, 19781.5, 19782, 47540]  # around leap days and new years
    days = pl.Series([math.floor(cut) + step for cut in cuts for step in (-1, 0, 1)] + [None], dtype=pl.Int32)
    return fan(numeric("day", type="date"), [], [*cuts, math.inf]), pl.DataFrame({"day": days.cast(pl.Date)})


def required(shape):
    columns = [column.model_copy(update={"required": column.name in ("job", "debt")}) for column in COLUMNS]
    return random_model(0, shape, columns, POLICY, depth=2), random_table()


def warned_off_the_paths():
    """A stated range and a code that training never saw, on inputs that no test reads."""
    columns = [
        numeric("x"),
        numeric("age", range=(18, 70), special=[-1], counts=[5, 5, 0]),
        numeric("score", special=[-9999, 5], counts=[5, 0, 5, 0]),
    ]
    model = model_of([chain(1)], columns, {"decline": 0.999})
    rows = [(1, age, score) for age in (15, 18, 70, 71, -1, None) for score in (-9999, 5, 7, 900, None)]
    return model, pl.DataFrame(rows, ["x", "age", "score"], orient="row")


def one_leaf():
    return random_model(0, "binary", policy={"decline": 0.99}, depth=0), random_table(5)


def clashing_names():
    names = {
        "a": [1, 2, 3, 4] * 3,
        "risk": [1.0, 1.0, 5.0] * 4,
        "prediction": [True, True, False] * 3 + [False] * 3,
    }
    frame = pl.DataFrame(names)
    model = train(frame, target="prediction", params={"pruning": "none"}, validation="none")
    return model, frame.drop("prediction")


@cache
def ruled(seed):
    """Random rules before a tree or an ensemble, a table, and each rule's truth as a function of a record."""
    plain = ensemble("boosted")[0] if seed % 4 == 3 else shaped(list(SHAPES)[seed % 5], seed, depth=2)[0]
    policy, oracles = random_policy(random.Random(seed), [*COLUMNS, *FURTHER])
    model = with_policy(replace(plain, other_columns=FURTHER), POLICY | policy)
    return model, random_table(60, [*COLUMNS, *FURTHER]), oracles


def rule(when, then="decline", **fields):
    return {"id": when[:60], "when": when, "then": then, "reason": {"code": "K"}, **fields}


def new_fields():
    """Fields that take their types from the rules. The table lacks the one that is only watched."""
    rules = [
        rule("listed == true"),
        rule('channel in ["Web", "门店"] and since >= 2024-02-29', "review"),
        rule("card == 110101199001011234 or note is present", unknown="pass"),
        rule("apps > 3", "watch"),
    ]
    rows = product(["Y", "否", "timeout", None], ["WEB", "app", None], [date(2024, 2, 28), date(2024, 2, 29)])
    frame = pl.DataFrame(list(rows), ["listed", "channel", "since"], orient="row").with_columns(
        x=0.0,
        card=110101199001011234 + pl.int_range(pl.len()) % 5,
        note=pl.when(pl.int_range(pl.len()) % 7 == 1).then(pl.lit("late")),
    )
    return model_of([chain(1)], [numeric("x")], {"decline": 0.99, "rules": rules}), frame


def missing_markers():
    columns = [
        numeric("x").model_copy(update={"missing": ["-999", "7"]}),
        Column(name="job", type="categorical", levels=["1", "clerk"], missing=["-999", "unknown"]),
        Column(name="since", type="date", missing=["1900-01-01"]),
    ]
    rules = [rule(f"{own.name} is missing") for own in columns]
    jobs = ["clerk", " unknown", "Unknown", "-999.0", "1", None]
    rows = product([-999.0, 0.0, 7.0, None], jobs, [date(1900, 1, 1), date(2024, 2, 29), None])
    frame = pl.DataFrame(list(rows), [own.name for own in columns], orient="row")
    return model_of([chain(1)], columns, {"decline": 0.99, "rules": rules}), frame


def underrated_level():
    job = Column(name="job", type="categorical", levels=["Clerk", "Tout"], underrated=[1])
    frame = pl.DataFrame({"x": 0.0, "job": ["clerk", "tout", "new", None]})
    return model_of([chain(1)], [numeric("x"), job], {"decline": 0.99}), frame


def rules_at_their_limits():
    nested = "".join(f"x == {at} or x > {at + 1} and (" for at in range(0, 40, 2)) + "x < 45" + ")" * 20
    long = " or ".join(f"x == {at}" for at in range(1, 1000, 2))
    policy = {"decline": 0.99, "unfamiliar": "score", "rules": [rule(nested), rule(long, "review")]}
    frame = pl.DataFrame({"x": [None, *range(50), 999]}, {"x": pl.Float64})
    return model_of([chain(1)], [numeric("x")], policy), frame


def approved_with_no_inputs():
    """A record of nulls has too high a risk, so only the rule brings its warning to bear."""
    policy = {"decline": 0.01, "rules": [rule("staff == 1", "approve")]}
    frame = pl.DataFrame({"x": [None, None, 1.0, None], "y": [None, 1.0, None, None], "staff": [1, 1, 1, 0]})
    return model_of([chain(1)], [numeric("x"), numeric("y")], policy), frame


def scorecard(**params):
    """Each cut-off and grade is the very risk of some rows."""
    frame = loans()
    model = fit(algorithm="scorecard", params=params, policy=None)
    table = frame.head(200).select(column.name for column in model.columns)
    low, review, decline = np.sort(model.predict_proba(table)[:, 0])[[40, 100, 160]].tolist()
    grades = {"A": 0, "B": low, "C": math.nextafter(review, 1), "D": 1}
    return with_policy(model, {"review": review, "decline": decline, "grades": grades}), table


@cache
def trained(name, algorithm, missing=None):
    frame, keywords = reference.dataset(name)
    params = {"n_estimators": 5, "max_depth": 5} if algorithm in ("random_forest", "gbdt") else {}
    params |= {"missing": missing, "max_depth": 6, "pruning": "none"} if missing else {}
    bad = {"credit_data": "bad", "vote": "republican"}.get(name)
    keywords |= {"positive_class": bad, "policy": {"review": 0.2, "decline": 0.5}} if bad else {}
    model = train(frame, algorithm=algorithm, params=params, validation="none", **keywords)
    inputs = frame.select(column.name for column in model.columns)
    by_nulls = inputs.sort(pl.sum_horizontal(pl.all().is_null()), descending=True, maintain_order=True)
    return model, pl.concat([by_nulls.head(100), inputs.sample(100, seed=0)])


SYNTHETIC = {
    **{f"{shape} {seed}": partial(shaped, shape, seed) for shape in SHAPES for seed in range(2)},
    **{f"{n} classes": partial(shaped, "many_way", 2, n_classes=n) for n in (0, 3)},
    **{f"{n} classes blend": partial(shaped, "blend", 2, n_classes=n) for n in (0, 3)},
    **{kind: partial(ensemble, kind) for kind in ENSEMBLES},
    **{f"costs {shape}": partial(with_costs, shape) for shape in ("binary", "blend")},
    "words": partial(
        spellings,
        WORDS,
        ["izmir", "İzmır", "οδοσ", "\u212aiwi", "1.0", "v1.0", "1.", "STRASSE", ".", "自雇(个体)"],
    ),
    "cased": partial(spellings, ["a", "A", "É"], ["e"], case_sensitive=True),
    "codes": partial(
        spellings,
        ["-2", "0", "1", "2.5", "10"],
        ["-0.0", "1.00", "01", "10.0", "2.50", "１０", "−2", "2.5.0", "100"],
    ),
    "booleans as text": partial(spellings, ["no", "yes"], ["y", "true", "0", "1.0", "是", "maybe"]),
    "booleans": partial(typed_levels, ["false", "true"], [True, False, None]),
    "whole numbers": partial(typed_levels, ["1", "10"], [1, 10, 100, None]),
    "floats": partial(typed_levels, ["1", "2.5", "10"], [1.0, 2.5, 10.0, 3.0, None]),
    **{build.__name__: build for build in (many_trees, deep, hard_numbers, dates, one_leaf)},
    **{
        build.__name__: build
        for build in (
            new_fields,
            missing_markers,
            underrated_level,
            rules_at_their_limits,
            approved_with_no_inputs,
        )
    },
    "scorecard": scorecard,
    "scorecard on a coarse scale": partial(scorecard, base_score=-3, base_odds=1, pdo=1.5),
    "scorecard with costs": partial(scorecard, costs={"bad": 3, "good": 1}),
    "warned off the paths": warned_off_the_paths,
    **{f"required {shape}": partial(required, shape) for shape in ("binary", "blend")},
}
REFERENCE = {
    f"{name} {algorithm} {missing or ''}".strip(): partial(trained, name, algorithm, missing)
    for name in ("credit_data", "vote", "soybean")
    for algorithm, missing in [*((each, None) for each in get_args(Algorithm)), ("cart", "surrogate")]
    if (name, algorithm) != ("soybean", "scorecard")
}
CASES = SYNTHETIC | REFERENCE


def assert_same_answers(model, frame, rows):
    """`rows` are dicts. Where the model refuses a record, they must be null."""
    answers = model.answer(frame.to_dicts(), ExplainOptions(explain=False))
    assert len(rows) == len(answers)
    keys = ["prediction", "risk", "decision", "grade"]
    keys += ["decided_by"] * bool(model.rulebook.rules) + ["score"] * bool(model.predictor.scorecard)
    for record, answer, row in zip(frame.iter_rows(named=True), answers, rows, strict=True):
        expected = {} if isinstance(answer, WhytreeError) else answer
        for key in keys:
            value = expected.get(key)
            close = pytest.approx(value, rel=1e-12, abs=1e-15) if isinstance(value, float) else value
            assert row.get(key) == close, (key, record, row.get(key), value)


def assert_ruled_alike(run, seeds):
    """`run` gives an export's rows. They must have the decisions that plain Python works out."""
    met = set()
    for seed in seeds:
        model, frame, oracles = ruled(seed)
        expected = expected_decisions(model, frame.cast({pl.Date: pl.String}).to_dicts(), oracles)
        assert [(row["decision"], row["decided_by"]) for row in run(model, frame)] == expected, seed
        met.update(expected)
    assert len(met) == 7
