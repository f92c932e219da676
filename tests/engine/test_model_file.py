import json
from pathlib import Path

import pytest

from service.engine.model import Model
from service.engine.model import format as model_format
from service.errors import Invalid, TooLarge
from tests.engine.random_models import model_of, random_ensemble
from tests.engine.random_trees import chain, numeric

SMALL = model_of([chain(2)], [numeric("x")]).to_json()


def test_a_reload_keeps_every_bit(tmp_path):
    tree = chain(1500)
    tree.cases["value"][:6:2] = [-1e308, 5e-324, 0.1 + 0.2]
    tree.nodes["gain"][0] = -0.0
    model_of([tree], [numeric("x")]).save(tmp_path / "model.json")
    (loaded,) = Model.load(tmp_path / "model.json").predictor.trees
    assert loaded.cases.tolist() == tree.cases.tolist()
    for name in ("samples", "weight", "impurity", "gain"):
        assert loaded.nodes[name].tobytes() == tree.nodes[name].tobytes()
    for name in ("counts", "totals", "output"):
        assert getattr(loaded, name).tobytes() == getattr(tree, name).tobytes()


def test_the_file_shows_each_nodes_working():
    document = json.loads(SMALL)
    assert document["format"] == 4
    assert document["trees"][0]["nodes"]["impurity"] == chain(2).nodes["impurity"].tolist()


def test_the_tree_in_the_manual_does_what_it_says():
    page = (Path(__file__).parents[2] / "docs/model-format.md").read_text(encoding="utf-8")
    model = Model.from_json(
        changed(SMALL, ["trees", 0], json.loads(page.split("```")[1].removeprefix("json")))
    )
    assert [model.explain({"x": x})["risk"] for x in (5000, None, 5001)] == [0.6, 0.6, 0.1]


def changed(content, path, value):
    place = document = json.loads(content)
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    return json.dumps(document).encode()


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["format"], 5, "Upgrade whytree"),
        (["format"], "1", "no `format`"),
        (["trees", 0, "nodes", "first_child", 2], 0, "out of place"),
        (["trees", 0, "nodes", "first_child", 2], 4, "out of place"),
        (["trees", 0, "nodes", "first_child", 0], 3, "two parents"),
        (["trees", 0, "nodes", "first_child", 0], 2**32 + 1, "no index"),
        (["trees", 0, "nodes", "n_children", 1], 2, "form a tree"),
        (["trees", 0, "nodes", "missing", 0], 2, "leads nowhere"),
        (["trees", 0, "nodes", "weight", 1], -1, "negative"),
        (["trees", 0, "nodes", "weight", 1], 0, "beyond its weight"),
        (["trees", 0, "nodes", "samples", 0], 1e-310, "more rows than its parent"),
        (["trees", 0, "nodes", "gain"], [0], "list of 5 numbers"),
        (["trees", 0, "tests", "feature", 0], 1, "reads no input"),
        (["trees", 0, "cases", "child", 0], 2, "no child"),
        (["trees", 0, "cases", "value", 0], None, "out of order"),
        (["trees", 0, "cases", "value", 1], 9, "not open"),
        (["trees", 0, "output", 0, 1], None, "null"),
        (["trees", 0, "output", 0, 1], float("nan"), "not JSON"),
        (["trees", 0, "output", 0, 1], 7, "no probabilities"),
        (
            ["columns", 0],
            {"name": "x", "type": "date", "special": [1], "counts": [1] * 3},
            "not suit its column",
        ),
        (["columns", 0, "counts"], [], "contradicts"),
        (["columns", 0, "counts"], [0, 0], "contradicts"),
        (["columns", 0, "low"], 99, "contradicts"),
        (["target", "positive_class"], "other", "positive class"),
        (["link"], "softmax", "link"),
        (["costs"], [[1]], "costs"),
        (["trees"], [], "trees"),
    ],
)
def test_damage_is_named(path, value, message):
    with pytest.raises(Invalid, match=message):
        Model.from_json(changed(SMALL, path, value))


@pytest.mark.parametrize(
    "content", [b"", b"[]", b"\xff", b'{"a":' * 100_000, b'{"\xff":1}', SMALL[:-9]], ids=range(6)
)
def test_other_files_are_refused(content):
    with pytest.raises(Invalid, match="`json` export"):
        Model.from_json(content)


@pytest.mark.parametrize("limit", ["MAX_NODES", "MAX_TREES", "MAX_COLUMNS", "MAX_CLASSES"])
def test_a_model_past_a_limit_is_refused(monkeypatch, limit):
    content = random_ensemble("forest").to_json()
    monkeypatch.setattr(model_format, limit, 1)
    with pytest.raises(TooLarge):
        Model.from_json(content)


def test_a_model_that_could_not_be_read_is_not_written(monkeypatch):
    monkeypatch.setattr(model_format, "MAX_COLUMNS", 1)
    with pytest.raises(TooLarge, match="columns"):
        random_ensemble("forest").to_json()
