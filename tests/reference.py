"""Public datasets, and other programs' results on them, from the folder in WHYTREE_REFERENCE_DIR."""

import json
import os
from pathlib import Path

import polars as pl
import pytest

FOLDER = Path(os.environ.get("WHYTREE_REFERENCE_DIR", ""))
IS_HERE = (FOLDER / "datasets.json").exists()


def path(name):
    if not IS_HERE:
        pytest.skip("WHYTREE_REFERENCE_DIR does not name the folder of reference data")
    return FOLDER / name


def dataset(name):
    """The table, and the keywords that train on it."""
    about = next(entry for entry in json.loads(path("datasets.json").read_text()) if entry["name"] == name)
    text = about["categorical"] + [about["target"]] * (about["task"] == "classification")
    frame = pl.read_csv(
        path(about["file"]), schema_overrides=dict.fromkeys(text, pl.String), infer_schema_length=None
    )
    columns = {column: {"type": "categorical"} for column in about["categorical"]}
    return frame, {"target": about["target"], "ignore": ["fold"], "columns": columns}


def expected(name):
    return json.loads(path(f"expected/{name}.json").read_text())
