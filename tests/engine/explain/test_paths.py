import json
import math
import re
from dataclasses import replace

import numpy as np
import pytest

from service.engine.explain import templates
from service.engine.explain.rules import describe
from service.engine.explain.schemas import ExplainOptions
from service.engine.tree.nodes import FRACTIONAL, STOP
from service.errors import TooLarge
from tests.engine.random_models import model_of, random_ensemble, random_model, random_records
from tests.engine.random_trees import (
    COLUMNS,
    SHAPES,
    categorical,
    chain,
    conditions_of,
    ends_of,
    numeric,
    random_tree,
)

BOUND = r"(\d{4}-\d\d-\d\d|-?[\d.]+(?:e[+-]\d+)?)"


def holds(rule, record):
    """Evaluate a rule as it is written."""

    def bound(text):
        return text if re.fullmatch(r"\d{4}-\d\d-\d\d", text) else float(text)

    def known(name, test):
        return str(record[name] is not None and test(record[name]))

    for pattern, judge in [
        (r"(\w+) not in (\[.*?\])", lambda m: known(m[1], lambda x: x not in json.loads(m[2]))),
        (r"(\w+) in (\[.*?\])", lambda m: known(m[1], lambda x: x in json.loads(m[2]))),
        (
            rf"{BOUND} < (\w+) <= {BOUND}(?= |\)|$)",
            lambda m: known(m[2], lambda x: bound(m[1]) < x <= bound(m[3])),
        ),
        (rf"(\w+) <= {BOUND}(?= |\)|$)", lambda m: known(m[1], lambda x: x <= bound(m[2]))),
        (rf"(\w+) > {BOUND}(?= |\)|$)", lambda m: known(m[1], lambda x: x > bound(m[2]))),
        (r"(\w+) is (missing|present)", lambda m: str((record[m[1]] is None) == (m[2] == "missing"))),
    ]:
        rule = re.sub(pattern, judge, rule)
    return eval(rule, {"true": True, "false": False})


def is_true(step, value):
    return {
        "<=": lambda: value <= step["threshold"],
        ">": lambda: value > step["threshold"],
        "between": lambda: step["low"] < value <= step["high"],
        "in": lambda: value in step["values"],
        "is missing": lambda: value is None,
        "is present": lambda: value is not None,
    }[step["operator"]]()


@pytest.mark.parametrize("shape", SHAPES)
def test_paths_are_the_ones_that_made_the_prediction(shape):
    for seed in range(8):
        model = random_model(seed, shape)
        (tree,) = model.predictor.trees
        for row, record in random_records(seed, 40):
            answer = model.explain(record)
            found, ends = answer["explanation"]["paths"], ends_of(tree, row)
            omitted = answer["explanation"].get("omitted_weight", 0)
            assert [path["weight"] for path in found] == pytest.approx(sorted(ends.values())[::-1][:16])
            assert sum(path["weight"] for path in found) + omitted == pytest.approx(1)
            if not omitted:
                weighted = sum(path["weight"] * path["leaf"]["estimate"] for path in found)
                assert weighted == pytest.approx(answer["risk"])
            for path in found:
                assert path["weight"] == pytest.approx(ends[path["leaf"]["node"]])
                check_steps(path, record, tree)


def check_steps(path, record, tree):
    nodes = [*(step["node"] for step in path["steps"]), path["leaf"]["node"]]
    assert nodes[0] == 0
    for step, after in zip(path["steps"], nodes[1:], strict=True):
        assert step["value"] == record[step["feature"]]
        assert step["node"] == (after if step.get("note") == "no_branch" else tree.parents[after])
        assert (step["samples"], step["estimate"]) == (tree.nodes["samples"][after], tree.output[after, 0])
        assert (step.get("note") == "empty_branch") == (step["samples"] == 0)
        assert ("instead_of" in step) == (step["via"] == "surrogate")
        if step["via"] in ("value", "special", "surrogate"):
            assert is_true(step, step["value"])
        if step["via"] == "missing":
            assert step["value"] is None


@pytest.mark.parametrize("shape", SHAPES)
def test_a_rule_is_true_of_its_record_and_leads_others_to_the_same_leaf(shape):
    for seed in range(6):
        model, pairs = random_model(seed, shape, depth=3), random_records(seed, 60)
        ends = [ends_of(model.predictor.trees[0], row) for row, _ in pairs]
        for _, record in pairs[:12]:
            explanation = model.explain(record)["explanation"]
            assert holds(explanation["rule"], record)
            for (_, other), others_ends in zip(pairs, ends, strict=True):
                if holds(explanation["rule"], other):
                    assert explanation["paths"][0]["leaf"]["node"] in others_ends


@pytest.mark.parametrize("shape", ["binary", "many_way"])
def test_a_nodes_rule_holds_of_just_the_records_that_reach_it(shape):
    for seed in range(5):
        tree = random_tree(seed, shape, depth=3)
        rules = {
            node: describe(merged, COLUMNS)
            for node, merged in conditions_of(tree).items()
            if tree.is_leaf[node]
        }
        for row, record in random_records(seed, 15):
            matched = {node for node, rule in rules.items() if holds(rule, record)}
            assert matched == ends_of(tree, row).keys() & rules.keys()


def test_the_rules_of_a_batch_are_those_of_its_records():
    model, pairs = random_model(1), random_records(1, 200)
    texts, positions = model.explainer.paths.rules(np.array([row for row, _ in pairs], order="F"))
    alone = [
        replace(model).explain(record, explain=["rule"])["explanation"]["rule"] for _, record in pairs[:30]
    ]
    assert [texts[position] for position in positions[:30]] == alone


@pytest.mark.parametrize("threshold", [0.1 + 0.2, 1e-7, 300000.005, -1e308, 2.0**60, 5e-324])
def test_a_threshold_is_printed_to_the_last_bit(threshold):
    tree = chain(1)
    tree.cases["value"][0] = threshold
    model = model_of([tree], [numeric("x")])
    for value, operator in [(threshold, "<="), (math.nextafter(threshold, math.inf), ">")]:
        name, written, bound = model.explain({"x": value})["explanation"]["rule"].split()
        assert (name, written, float(bound)) == ("x", operator, threshold)


def test_dates_are_written_as_dates():
    tree = chain(1)
    tree.cases["value"][0] = 19800.5
    explanation = model_of([tree], [numeric("opened", type="date")]).explain({"opened": "2024/3/19"})[
        "explanation"
    ]
    assert explanation["rule"] == "opened > 2024-03-18"
    assert explanation["paths"][0]["steps"][0]["value"] == "2024-03-19"


def one_split_of_levels(unseen):
    """Levels a and b have a branch each, and c, which training knew, has none."""
    tree = chain(1)
    tree.tests[0], tree.cases["value"], tree.nodes["unseen"][0] = (0, 0, 2, 0), [0, 1], unseen
    return model_of([tree], [categorical("channel", ["a", "b", "c"])])


@pytest.mark.parametrize(("level", "warnings"), [("c", []), ("小程序", ["unseen_category"])])
def test_a_level_without_a_branch_goes_by_unseen(level, warnings):
    answer = one_split_of_levels(1).explain({"channel": level})
    (step,) = answer["explanation"]["paths"][0]["steps"]
    assert (step["value"], step["via"], step["values"]) == (level, "unseen", ["b"])
    assert answer["explanation"]["rule"] == 'channel not in ["a", "b"]'
    assert [warning["code"] for warning in answer["warnings"]] == warnings


def test_a_stop_answers_from_its_own_node_and_says_so():
    model = one_split_of_levels(STOP)
    answer = model.explain({"channel": "c"})
    (path,) = answer["explanation"]["paths"]
    assert (path["steps"][0]["note"], path["leaf"]["node"]) == ("no_branch", 0)
    assert answer["risk"] == model.predictor.trees[0].output[0, 0]


def test_a_split_on_nulls_alone_reads_is_missing():
    tree = chain(1, missing=1)
    tree.tests["n_ranges"], tree.cases["value"][0] = 1, math.inf
    model = model_of([tree], [numeric("x")])
    for value, operator in [(None, "is missing"), (1, "is present")]:
        explanation = model.explain({"x": value})["explanation"]
        assert (explanation["rule"], explanation["paths"][0]["steps"][0]["operator"]) == (
            f"x {operator}",
            operator,
        )


def test_a_very_deep_path_has_a_short_rule():
    explanation = model_of([chain(1500)], [numeric("x")]).explain({"x": 1499})["explanation"]
    assert (explanation["rule"], len(explanation["paths"][0]["steps"])) == ("1498 < x <= 1499", 1500)


def test_a_tree_in_which_all_routing_is_fractional_gives_sixteen_paths():
    model = model_of([chain(1500, missing=FRACTIONAL)], [numeric("x")])
    explanation = model.explain({"x": None})["explanation"]
    assert (explanation["rule"], len(explanation["paths"])) == ("x is missing", 16)
    assert explanation["omitted_weight"] == pytest.approx(
        1 - sum(path["weight"] for path in explanation["paths"])
    )
    with pytest.raises(TooLarge, match="500,000 steps"):
        model.answer([{"x": None}] * 1000, ExplainOptions())


def test_changing_an_answer_changes_no_later_one():
    model = one_split_of_levels(1)
    first = model.explain({"channel": "a"})
    expected, (path,) = json.dumps(first), first["explanation"]["paths"]
    for part in (path["steps"][0]["values"], path["steps"][0], path["leaf"]["counts"], path["leaf"], first):
        part.clear()
    assert json.dumps(model.explain({"channel": "a"})) == expected


def test_forgetting_what_was_written_changes_nothing(monkeypatch):
    records = [record for _, record in random_records(0, 50)] * 2
    expected = random_model(0).answer(records, ExplainOptions())
    monkeypatch.setattr(templates, "_MOST_BYTES", 5)
    assert random_model(0).answer(records, ExplainOptions()) == expected


@pytest.mark.parametrize("kind", ["boosted", "forest of classes"])
def test_an_ensembles_path_is_its_summary_trees_and_is_marked(kind):
    model, ((row, record),) = random_ensemble(kind), random_records(0, 1)
    assert list(model.explain(record)["explanation"]) == ["reasons"]
    explanation = model.explain(record, explain=["rule", "paths"])["explanation"]
    assert (explanation["approximate"], explanation["fidelity"]) == (True, 0.8)
    assert {explanation["paths"][0]["leaf"]["node"]: 1} == ends_of(model.summary.tree, row)


def test_answers_are_the_same_in_parts_of_any_size(monkeypatch):
    model, records = random_model(0), [record for _, record in random_records(0, 60)]
    whole = model.answer(records, ExplainOptions())
    for size in (1, 5000):
        monkeypatch.setattr(templates, "_PART_BYTES", size)
        assert model.answer(records, ExplainOptions()) == whole
