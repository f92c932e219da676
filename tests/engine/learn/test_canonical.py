"""Against what Weka's J48 and Id3, and R's rpart, make of public datasets."""

import re

import numpy as np
import polars as pl
import pytest

from service.engine import train
from tests import reference
from tests.engine.learn.tables import rows_by_node, split_of, tree_of

CLASSIFIED = [
    "play_tennis",
    "play_tennis_numeric",
    "contact_lenses",
    "iris",
    "german_credit",
    "credit_data",
    "lending_club",
    "vote",
    "soybean",
    "adult",
]
RPART = {
    "pruning": "none",
    "missing": "surrogate",
    "min_samples_split": 20,
    "min_samples_leaf": 7,
    "max_depth": 30,
}


def trained(name, algorithm, **params):
    frame, options = reference.dataset(name)
    return frame, train(frame, algorithm=algorithm, params=params, validation="none", **options)


def weka_lines(text):
    """(depth, feature, operator, operand, class, weight) for each branch of a printed tree."""
    pattern = r"^((?:\| +)*)(\S+) (=|<=|>) (.+?)(?:: (.+?)(?: \(([\d.]+)(?:/[\d.]+)?\))?)?$"
    return [
        (bars.count("|"), name, sign, operand if sign == "=" else float(operand), label, float(weight or 0))
        for bars, name, sign, operand, label, weight in re.findall(pattern, text, re.MULTILINE)
    ]


def our_lines(model, with_weights=True):
    tree, lines, stack = tree_of(model), [], [(0, None)]
    levels = {column.name: column.levels for column in model.columns}
    while stack:
        node, test = stack.pop()
        if test:
            is_leaf = tree.is_leaf[node]
            label = str(model.classes[tree.output[node].round(9).argmax()]) if is_leaf else ""
            weight = pytest.approx(tree.nodes["weight"][node] * is_leaf * with_weights, abs=0.00501)
            lines.append((tree.depths[node] - 1, *test, label, weight))
        if not tree.is_leaf[node]:
            name, cases = split_of(model, node)
            cut = pytest.approx(cases[0][0], abs=1e-6)
            tests = [("=", Level(level)) for level in levels[name]] or [("<=", cut), (">", cut)]
            stack += [(tree.nodes["first_child"][node] + at, (name, *test)) for at, test in enumerate(tests)][
                ::-1
            ]
    return lines


class Level(str):
    def __eq__(self, other):
        return self.lower() == other.lower()


@pytest.mark.parametrize("name", CLASSIFIED)
@pytest.mark.parametrize(("pruning", "key"), [("error_based", "j48"), ("none", "j48_unpruned")])
def test_c45_gives_j48s_tree(name, pruning, key):
    frame, model = trained(name, "c4.5", pruning=pruning)
    expected = reference.expected(name)[key]
    assert (model.card()["n_leaves"], model.n_nodes) == (expected["leaves"], expected["size"])
    if "tree" in expected:
        assert our_lines(model) == weka_lines(expected["tree"])
    if "predictions" in expected:
        assert list(model.predict(frame)) == [model.classes[index] for index in expected["predictions"]]
    if "probabilities" in expected:
        assert model.predict_proba(frame) == pytest.approx(np.array(expected["probabilities"]), abs=5.1e-5)


@pytest.mark.parametrize("name", ["play_tennis", "contact_lenses"])
def test_id3_gives_wekas_tree(name):
    _, model = trained(name, "id3")
    assert our_lines(model, with_weights=False) == weka_lines(reference.expected(name)["id3"]["tree"])


@pytest.mark.parametrize("algorithm", ["id3", "c4.5"])
def test_the_textbook_table_can_be_checked(algorithm):
    _, model = trained("play_tennis", algorithm)
    root, splits = tree_of(model).nodes[0], model.card()["root_splits"]
    assert (root["impurity"].round(3), root["gain"].round(3)) == (0.940, 0.247)
    gains = {split["feature"]: round(split["gain"], 3) for split in splits}
    assert gains == {"outlook": 0.247, "humidity": 0.152, "windy": 0.048, "temperature": 0.029}
    assert splits[0]["gain_ratio"] == (pytest.approx(0.156, abs=5e-4) if algorithm == "c4.5" else None)


def sides_of(model, node, surrogate=0):
    """The feature, and the child of each level; or the threshold and the child of low values."""
    name, cases = split_of(model, node, surrogate)
    (levels,) = [column.levels for column in model.columns if column.name == name]
    return name, {levels[int(value)].lower(): child for value, child in cases} if levels else cases[0]


def left_child(frame, rows, ours, theirs):
    """Which of our children is rpart's left one; None if the tests part the rows differently."""
    name, sides = ours
    if name != theirs["variable"]:
        return None
    if "threshold" in theirs:
        values = frame[name].to_numpy()[rows]
        is_same = ((values <= sides[0]) == (values < theirs["threshold"])).all()
        return sides[1] ^ (theirs["left_if"] == ">=") if is_same else None
    left, right = ({sides[level.lower()] for level in theirs[key]} for key in ("left_levels", "right_levels"))
    return left.pop() if len(left) == len(right) == 1 and left != right else None


@pytest.mark.parametrize("name", [*CLASSIFIED[2:], "ames"])
def test_cart_with_surrogates_contains_rparts_splits(name):
    frame, options = reference.dataset(name)
    has_a_value = frame.drop(options["target"], "fold").select(pl.any_horizontal(pl.all().is_not_null()))
    frame = frame.filter(has_a_value.to_series())  # rpart drops the others
    model = train(frame, params=RPART, validation="none", **options)
    tree, reaches, expected = tree_of(model), rows_by_node(model, frame), reference.expected(name)
    nodes = {node["id"]: node for node in expected["rpart_cp001"]["nodes"]}
    pairs, n_matched = [(0, nodes[1])], 0
    while pairs:
        ours, theirs = pairs.pop()
        assert tree.nodes["samples"][ours] == theirs["n"]
        if theirs["leaf"]:
            continue
        improvement = tree.nodes["gain"][ours] * theirs["n"] / (1 if model.classes else theirs["risk"])
        assert improvement == pytest.approx(theirs["improve"], rel=1e-9)
        left = left_child(frame, reaches[ours], sides_of(model, ours), theirs)
        if left is not None:
            n_matched += 1
            first = tree.nodes["first_child"][ours]
            pairs += [
                (first + left, nodes[2 * theirs["id"]]),
                (first + 1 - left, nodes[2 * theirs["id"] + 1]),
            ]
    # The others lie below exact ties, which rounding decides in rpart.
    assert n_matched == {"soybean": 18, "adult": 28}.get(name, expected["rpart_cp001"]["leaves"] - 1)

    theirs = expected["rpart_cp001"]["root_surrogates"]
    ours = [sides_of(model, 0, at) for at in range(1, tree.nodes["n_tests"][0])]
    if name == "lending_club":
        ours = ours[1:]  # a perfect one, which rpart throws away
        theirs = theirs[:4]
    assert [feature for feature, _ in ours] == [surrogate["variable"] for surrogate in theirs]
    left = left_child(frame, reaches[0], sides_of(model, 0), nodes[1])
    assert all(left_child(frame, reaches[0], *pair) == left for pair in zip(ours, theirs, strict=True))
