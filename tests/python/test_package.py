"""What `import whytree` loads, offers to an editor, and ships."""

import inspect
import os
import shutil
import subprocess
import sys
import typing
from importlib import import_module

import nbformat
import pytest
from nbclient import NotebookClient

import whytree
from service.engine import options
from service.engine.files.settings import ReadOptions
from service.engine.report.evaluate import EvaluateOptions
from service.engine.report.exploring import MiningOptions, ScreenOptions
from service.engine.report.export import ExportOptions
from service.engine.report.rules import RulesOptions
from service.engine.report.score import ScoreOptions
from service.engine.report.validation import ReportOptions
from tests.servers import PYTHONPATH, ROOT
from whytree import Model, keywords


def printed(code, python=sys.executable, **how):
    how = {"env": os.environ | {"PYTHONPATH": PYTHONPATH}} | how
    ran = subprocess.run([python, "-c", code], capture_output=True, text=True, **how)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout.splitlines()


@pytest.mark.soak
def test_each_name_loads_only_what_it_needs(tmp_path):
    whytree.train({"x": [1, 2], "y": [0.5, 1.5]}, target="y", params={"pruning": "none"}).save(tmp_path / "m")
    code = f"""
import sys
sys.modules["sklearn"] = None  # as if it were not installed
from whytree import Client, WhytreeError
Client("http://127.0.0.1:1", "key").close()
print([name for name in sys.modules if name.startswith(("service.engine", "numpy", "polars", "numba"))])
from whytree import Model
model = Model.load({str(tmp_path / "m")!r})
model.predict({{"x": [1]}}), model.rules(), model.export("sql")
print([name for name in sys.modules if name.startswith("service.engine.learn")])
from whytree import *
try:
    from whytree import TreeClassifier
except ImportError as error:
    print(error)
"""
    assert printed(code) == ["[]", "[]", "The estimators need scikit-learn: pip install scikit-learn"]


def test_the_build_of_polars_is_chosen_before_anything_loads_it():
    environment = {name: value for name, value in os.environ.items() if name != "POLARS_PREFER_PKG"}
    code = "import os, sys, {}; print(os.environ.get('POLARS_PREFER_PKG'), 'polars' in sys.modules)"
    ours, earlier = (printed(code.format(it), env=environment, cwd=ROOT) for it in ("whytree", "service"))
    assert ours == earlier and ours[0].endswith("False")


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("client", "Client Unavailable results"),
        ("demo", "synthetic_loans"),
        ("engine", "Model train"),
        ("engine.files.reading", "ReadOptions read_table"),
        ("engine.report.drift", "drift"),
        ("engine.report.edits", "Edit edited"),
        ("engine.report.evaluate", "EvaluateOptions evaluate"),
        ("engine.report.export", "export"),
        ("engine.report.rules", "RulesOptions rules"),
        ("engine.report.score", "ScoreOptions score"),
    ],
)
def test_the_imports_of_the_first_manual_stay(module, names):
    found = import_module(f"service.{module}")
    assert [name for name in names.split() if not hasattr(found, name)] == []


def test_an_editor_sees_the_names_that_there_are():
    seen = {line.split()[-1] for line in inspect.getsource(whytree).splitlines() if " as " in line}
    assert seen == set(whytree.__all__) < set(dir(whytree))
    assert all(getattr(whytree, name).__name__ == name for name in seen)
    assert not hasattr(whytree, "fit")


@pytest.mark.parametrize(
    ("function", "kind", "others"),
    [
        (whytree.train, options.TrainOptions, "based_on"),
        (whytree.screen, ScreenOptions, ""),
        (whytree.mine_rules, MiningOptions, "after"),
        (whytree.read_table, ReadOptions, "source"),
        (Model.evaluate, EvaluateOptions, "against"),
        (Model.score, ScoreOptions, ""),
        (Model.rules, RulesOptions, ""),
        (Model.export, ExportOptions, ""),
        (Model.report, ReportOptions, "path"),
    ],
)
def test_the_keywords_are_the_options(function, kind, others):
    besides = {"model", "frame", "progress", "unknown", "cluster", "output", others}
    named = inspect.signature(function).parameters.keys() - besides
    assert named == set(kind.model_fields)


@pytest.mark.parametrize(
    "name", ["Column", "Params", "Policy", "PolicyRule", "Reason", "Validation", "Wording"]
)
def test_the_nested_keys_and_their_choices_are_the_options(name):
    def choices(hint):
        is_literal = typing.get_origin(hint) is typing.Literal
        return set(typing.get_args(hint)) if is_literal else set().union(*map(choices, typing.get_args(hint)))

    fields = getattr(options, "ColumnOptions" if name == "Column" else name).model_fields
    hints = typing.get_type_hints(getattr(keywords, name))
    assert {key: choices(hint) for key, hint in hints.items()} == {
        field.alias or key: choices(field.annotation) for key, field in fields.items()
    }


@pytest.mark.soak
def test_the_example_notebook_runs(tmp_path, monkeypatch):
    notebook = nbformat.read(ROOT / "examples/credit.ipynb", 4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    slow = "import time, service.interactive as it\nit.QUIET_SECONDS = 0\nwith it.watched(): time.sleep(0.3)"
    notebook.cells.append(nbformat.v4.new_code_cell(slow))
    for name, value in {"PYTHONPATH": PYTHONPATH, "IPYTHONDIR": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("<svg" in output.get("data", {}).get("text/html", "") for output in outputs)
    assert any("ModelWarning: leakage" in output.get("text", "") for output in outputs)
    assert "0% 0 s" in notebook.cells[-1].outputs[0].text
    assert (tmp_path / "report.xlsx").exists()


@pytest.mark.soak
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_works_outside_the_checkout(source, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr[-2000:]

    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT)
        (address,) = tmp_path.glob("whytree-*.whl")
    elif not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("This is no git checkout")
    else:
        commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
        address = f"git+{ROOT.as_uri()}@{commit}"
    run(sys.executable, "-m", "venv", "venv")
    run(
        "venv/bin/pip",
        "install",
        "--quiet",
        "--no-compile",
        "--constraint",
        ROOT / "constraints.txt",
        address,
    )
    code = """
from pathlib import Path
import whytree
table = whytree.read_table(b"x,y\\n" + b"1,0.5\\n2,1.5\\n" * 5)
print(whytree.train(table, target="y", params={"pruning": "none"}).predict({"x": [2]}))
print(Path(whytree.__file__).is_relative_to(Path.cwd()), hasattr(whytree, "Client"))
print([(Path(whytree.__file__).parents[1] / name / "py.typed").exists() for name in ("whytree", "service")])
"""
    lines = printed(code, tmp_path / "venv/bin/python", cwd=tmp_path, env=environment)
    assert lines == ["[1.5]", "True True", "[True, True]"]
