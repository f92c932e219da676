import json
import shutil
from xml.etree import ElementTree

import pytest

from service.engine.report.export import export
from service.errors import Invalid
from tests.engine.report.export.cases import (
    CASES,
    assert_ruled_alike,
    assert_same_answers,
    clashing_names,
    shaped,
    spellings,
)

PMML = "{http://www.dmg.org/PMML-4_4}"


@pytest.fixture(scope="module")
def evaluate():
    pypmml = pytest.importorskip("pypmml")
    if not shutil.which("java"):
        pytest.skip("pypmml needs Java")

    def run(model, frame):
        loaded = pypmml.Model.fromString(export(model, "pmml").content.decode())
        return json.loads(loaded.predict(frame.write_json()))

    yield run
    pypmml.Model.close()


@pytest.mark.parametrize("case", CASES)
def test_gives_the_models_answers(evaluate, case):
    model, frame = CASES[case]()
    assert_same_answers(model, frame, evaluate(model, frame))


def test_random_rules_give_the_decisions_of_plain_python(evaluate):
    assert_ruled_alike(evaluate, range(24))


def test_an_output_gives_way_to_an_input_of_its_name(evaluate):
    model, frame = clashing_names()
    rows = [{key: row[f"model_{key}"] for key in ("prediction", "risk")} for row in evaluate(model, frame)]
    assert_same_answers(model, frame, rows)


def test_one_tree_is_a_tree_model_of_the_same_shape():
    model, _ = shaped("binary", 0, n_classes=3)
    root = ElementTree.fromstring(export(model, "pmml").content).find(f"{PMML}TreeModel/{PMML}Node")
    parents = {
        int(child.get("id")): int(node.get("id"))
        for node in root.iter()
        for child in node.findall(f"{PMML}Node")
    }
    assert parents == dict(enumerate(model.predictor.trees[0].parents.tolist()[1:], 1))


def test_text_that_xml_cannot_hold_is_refused():
    with pytest.raises(Invalid, match="control character"):
        export(spellings(["a\x01", "b"], [])[0], "pmml")
