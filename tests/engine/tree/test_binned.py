"""The binned layout must give the bits that one row's walk through `branch` gives."""

from dataclasses import replace

import numpy as np
import pytest

from service.engine import train
from service.engine.data.encoding import encode_table
from service.engine.tree import binned, predictor
from service.engine.tree.lookup import build_lookup
from service.engine.tree.nodes import STOP, UNSEEN_LEVEL
from service.engine.tree.packed import apply_link, first_score
from service.engine.tree.predictor import Predictor
from service.engine.tree.routing import end_nodes
from tests.engine.random_trees import COLUMNS, categorical, chain, numeric, random_rows, random_tree


@pytest.fixture
def always_binned(monkeypatch):
    for module, name in [
        (binned, "_MOVE_COST"),
        (binned, "_THRESHOLD_COST"),
        (predictor, "_FEWEST_BINNED"),
        (predictor, "_ROWS_TO_REPAY_BINS"),
    ]:
        monkeypatch.setattr(module, name, 0)


def layout_of(model):
    return binned.build_binned(model.packed, build_lookup(model.trees, model.packed))


def walked(model, rows):
    scores = np.zeros((len(rows), model.n_outputs))
    for index, tree in enumerate(model.trees):
        first = first_score(model.packed, index)
        scores[:, first : first + tree.output.shape[1]] += tree.output[end_nodes(tree, rows)]
    for row in scores:
        apply_link(model.packed, row)
    return scores


def with_random_thresholds(tree, rng):
    cases = tree.cases.copy()
    splits = tree.tests[tree.tests["n_ranges"] == 2]
    cases["value"][splits["first_case"] + splits["n_keys"]] = rng.uniform(-1, 11, len(splits))
    return replace(tree, cases=cases)


def rows_at_thresholds(model, columns, n_rows, rng):
    """Half of the numbers are a threshold or a special code, or the float next to one, or an extreme."""
    rows, values = random_rows(rng.integers(1000), n_rows, columns), model.packed.cases["value"]
    values = np.concatenate([values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf)])
    values = np.append(values, [-0.0, -np.inf, -1e308] * 20)
    is_changed = (rng.random(rows.shape) < 0.5) & [column.type != "categorical" for column in columns]
    return np.where(is_changed, rng.choice(values, rows.shape), rows)


@pytest.mark.usefixtures("always_binned")
@pytest.mark.parametrize("seed", range(24))
def test_random_ensembles(seed):
    rng = np.random.default_rng(seed)
    link, base, n_classes = [
        ("identity", 0.3, 0),
        ("logit", -1.0, 0),
        ("softmax", rng.normal(size=rng.integers(3, 12)), 0),
        ("mean", None, 3),
    ][seed % 4]
    levels = [str(level) for level in range(rng.choice([2, 30, 253]))]
    codes = numeric("codes", special=(np.arange(rng.choice([1, 32])) / 4).tolist())
    columns = (*COLUMNS, categorical("many", levels), codes)
    trees = [
        random_tree(rng.integers(10**6), "binary", columns, n_classes, rng.integers(9), rng.uniform(0, 0.4))
        for _ in range(rng.integers(5, 60))
    ]
    model = Predictor([with_random_thresholds(tree, rng) for tree in trees], link, base)
    rows = rows_at_thresholds(model, columns, rng.choice([1, 7, 257, 2048, 4500]), rng)
    assert layout_of(model)
    expected = walked(model, rows)
    assert np.array_equal(model.outputs(rows), expected)
    assert np.array_equal(model.outputs(np.asfortranarray(rows)), expected)
    assert np.array_equal(model.outputs(rows[::-3]), expected[::-3])


@pytest.mark.usefixtures("always_binned")
def test_a_thousand_trees_have_more_thresholds_than_a_byte_counts():
    rng, columns = np.random.default_rng(0), COLUMNS[:3]
    trees = [with_random_thresholds(random_tree(seed, "binary", columns, 0, 3), rng) for seed in range(1000)]
    model = Predictor(trees)
    rows = rows_at_thresholds(model, columns, 20_000, rng)
    assert len(layout_of(model).positions) > 10
    assert np.array_equal(model.outputs(rows), walked(model, rows))


@pytest.mark.usefixtures("always_binned")
@pytest.mark.parametrize("n_leaves", [255, 256, 257])
def test_lopsided_trees_are_binned_while_a_byte_can_number_their_leaves(n_leaves):
    model = Predictor([chain(n_leaves - 1, missing=side, seed=side) for side in (0, 1)], "mean")
    rows = np.append(np.arange(-1, 260, 0.5), np.nan)[:, None]
    assert bool(layout_of(model)) == (n_leaves <= 256)
    assert np.array_equal(model.outputs(rows), walked(model, rows))


@pytest.mark.usefixtures("always_binned")
def test_trees_that_do_not_suit_it_are_walked():
    many = [categorical("many", [str(level) for level in range(300)])]
    for trees, columns in [
        ([random_tree(seed, "binary", depth=0) for seed in range(3)], COLUMNS),
        ([random_tree(seed, "surrogate") for seed in range(3)], COLUMNS),
        ([random_tree(seed, "binary", many) for seed in range(3)], many),
        ([chain(3), chain(3, missing=STOP)], COLUMNS),
    ]:
        model, rows = Predictor(trees, "mean"), random_rows(0, 300, columns)
        assert not layout_of(model)
        assert np.array_equal(model.outputs(rows), walked(model, rows))


@pytest.mark.parametrize("n_classes", [0, 2, 5])
def test_a_boosted_model_is_binned_and_answers_a_table_as_it_does_a_record(n_classes):
    rng, n_rows = np.random.default_rng(n_classes), 9000
    x, level = rng.normal(size=(2, n_rows)), rng.integers(13, size=n_rows)
    signal = x[0] * x[1] + np.sin(level) + rng.normal(size=n_rows)
    x[rng.random(x.shape) < 0.1], x[0, ::9] = np.nan, -99
    table = {"a": x[0], "b": x[1], "c": np.char.add("level ", level.astype(str))}
    y = (signal.argsort().argsort() * n_classes // n_rows).astype(str) if n_classes else signal
    model = train(
        {name: cells[level > 0] for name, cells in (table | {"y": y}).items()},
        target="y",
        algorithm="gbdt",
        columns={"a": {"special": [-99]}},
        params={"n_estimators": 30, "max_depth": 5, "early_stopping": False},
        validation="none",
    )
    rows = encode_table(model.columns, table)
    assert layout_of(model.predictor) and (rows[:, 2] == UNSEEN_LEVEL).any()
    found = model.predict_proba(table) if n_classes else model.predict(table)[:, None]
    assert np.array_equal(found, walked(model.predictor, rows))
    for row in range(0, n_rows, 100):
        answer = model.explain({name: cells[row].item() for name, cells in table.items()}, explain=[])
        own = list(answer["probabilities"].values()) if n_classes else [answer["prediction"]]
        assert found[row].tolist() == own


@pytest.mark.usefixtures("always_binned")
@pytest.mark.parametrize("n_trees", [1, 2])
@pytest.mark.parametrize("order", "CF")
def test_a_faulty_cell_is_found_wherever_it_is(n_trees, order):
    model, required = Predictor([chain(2)] * n_trees, "mean"), [False, False, True]
    for row in (0, 7, 8, 135, 136, 2047, 2048, 4098):
        for column, value in [(0, np.inf), (1, -np.inf), (2, np.nan), (2, np.inf)]:
            rows = np.tile([np.nan, np.nan, 0], (4099, 1)).copy(order)
            assert model.column_outputs(list(rows.T), required, {}) is not None
            rows[row, column] = value
            assert model.column_outputs(list(rows.T), required, {}) is None
