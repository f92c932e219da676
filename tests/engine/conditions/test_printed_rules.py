"""Every rule that whytree prints parses back to the rows that it came from."""

from functools import cache

import numpy as np
import polars as pl
import pytest

from service.engine import train
from service.engine.conditions import parse
from service.engine.conditions.binding import bind
from service.engine.conditions.evaluator import TRUE, compiled, truths_of
from service.engine.data.encoding import encode_table
from service.engine.report.display import DisplayTree
from service.engine.report.rules import RulesOptions, rules
from tests.engine.random_models import random_model
from tests.engine.random_trees import COLUMNS, SHAPES, ends_of, random_rows

NAMES = ["月 收入", "not", "a`b", "debt-ratio", "地区", "1st day"]
ODD_COLUMNS = [column.model_copy(update={"name": name}) for column, name in zip(COLUMNS, NAMES, strict=True)]
TRAININGS = {
    "cart": {},
    "surrogates": {"params": {"missing": "surrogate", "max_depth": 5, "pruning": "none"}},
    "c4.5": {"algorithm": "c4.5"},
    "id3": {"algorithm": "id3", "params": {"max_depth": 3}},
    "random_forest": {"algorithm": "random_forest", "params": {"n_estimators": 5}},
    "scorecard": {"algorithm": "scorecard"},
    "gbdt": {"algorithm": "gbdt", "params": {"n_estimators": 10}},
}


def matches(texts, model, rows):
    """(rules, rows)"""
    return truths_of(compiled([bind(parse(text), model.columns) for text in texts]), rows).T == TRUE


def reached(tree, rows):
    """The share of each row that reaches each node, as (nodes, rows)."""
    shares = np.zeros((len(tree.nodes), len(rows)))
    for at, row in enumerate(rows):
        for node, weight in ends_of(tree, row).items():
            while node >= 0:
                shares[node, at] += weight
                node = tree.parents[node]
    return shares


def assert_listed_rules_parse_back(model, rows):
    shares, items = reached(DisplayTree(model).tree, rows), rules(model, RulesOptions()).items
    whole, steps = (
        matches([getattr(item, name) for item in items], model, rows) for name in ("rule", "condition")
    )
    for item, found, step in zip(items, whole, steps, strict=True):
        assert shares[item.node][found] == pytest.approx(1), item.rule
        assert step[found].all(), item.condition
        if item.exact:
            assert (found == (shares[item.node] > 0)).all(), item.rule


def assert_answers_rules_parse_back(model, rows):
    paths, shares = model.explainer.paths, reached(DisplayTree(model).tree, rows)
    texts, positions = paths.rules(rows)
    for position, found in enumerate(matches(texts, model, rows)):
        assert found[positions == position].all(), texts[position]
        leaf = paths.of(rows[positions == position][0].copy(), 1).paths[0].end
        assert shares[leaf][found].all(), texts[position]


@pytest.mark.parametrize("shape", SHAPES)
def test_of_trees_of_every_shape(shape):
    for seed in range(6):
        model, rows = random_model(seed, shape, ODD_COLUMNS, depth=3), random_rows(seed, 80, odd=0.3)
        assert_listed_rules_parse_back(model, rows)
        assert_answers_rules_parse_back(model, rows)


@cache
def awkward_loans(n=1200):
    draw = np.random.default_rng(0)

    def with_nulls(values):
        return pl.Series(values).scatter(np.flatnonzero(draw.random(n) < 0.08), None)

    score = np.where(draw.random(n) < 0.25, draw.choice([-9999, -1, 9999], n), draw.integers(300, 900, n))
    tiny, days = draw.normal(0, 1e-7, n), draw.integers(-40, 40, n)
    job = draw.choice(['say "x"', "a\\b", "自雇（个体）", "NA", "x\ny", "true", "01", "“引”"], n)
    grade, flag = draw.choice(list("CBA"), n), draw.random(n) < 0.5
    odds = (score < 500) * 1.0 + (tiny > 0) + (days < -7) + (job < "b") + (grade == "C") + flag
    columns = {
        "征信 分": with_nulls(score),
        "in": with_nulls(tiny),
        "opened.at": with_nulls(days).cast(pl.Int32).cast(pl.Date),
        "job`": with_nulls(job),
        "grade": with_nulls(grade),
        "是否": with_nulls(flag),
        "status": np.where(odds + draw.normal(0, 0.7, n) > 3, "bad", "good"),
    }
    return pl.DataFrame(columns)


@cache
def trained(name):
    frame = awkward_loans()
    columns = {"征信 分": {"special": [-9999, -1, 9999, 555.5]}, "grade": {"order": list("CBA")}}
    columns["opened.at"] = {"type": "date"}
    keywords = {"target": "status", "positive_class": "bad", "columns": columns, "validation": "none"}
    model = train(frame, **keywords, **TRAININGS[name])
    unseen = frame.head(40).with_columns(pl.lit("new").alias("job`"), pl.lit(555.5).alias("征信 分"))
    return model, np.vstack([encode_table(model.columns, part) for part in (frame.head(200), unseen)])


@pytest.mark.parametrize("name", [name for name in TRAININGS if name != "scorecard"])
def test_of_every_algorithm(name):
    model, rows = trained(name)
    assert DisplayTree(model).tree.n_leaves > 4
    assert_listed_rules_parse_back(model, rows)
    assert_answers_rules_parse_back(model, rows)


def test_of_a_scorecards_bins():
    model, rows = trained("scorecard")
    card, bins = model.predictor.scorecard, rules(model, RulesOptions()).bins
    found = matches([each.rule for each in bins], model, rows)
    own = [table.bins_of(rows) == at for table in card.tables for at in range(len(table.points))]
    assert len(card.tables) == 6
    assert (found == own).all()
    assert ([each.points for each in bins] @ found + card.base_points == card.scores(rows)).all()
