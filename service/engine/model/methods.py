"""The methods by which a model does in Python what the routes do for a version.

The work belongs to higher layers. Each is imported when it is called, so serving loads none of it.
"""

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Never

import numpy as np
import polars as pl

from service.engine.data.encoding import encode_table
from service.engine.explain.policy import DECISIONS
from service.engine.explain.schemas import Language
from service.engine.jit import Array
from service.engine.options import parse
from service.errors import Invalid
from service.interactive import Progress, warn, watched
from service.library import UNSET, Bunch, bunched, given

if TYPE_CHECKING:
    from service.engine.model import Model
    from service.engine.report.groups import Period

_MOST_DRAWN = 64  # nodes in a notebook's picture


def risk(model: "Model", frame: Any) -> Array:
    """Return each row's probability of the bad outcome, which is the card's `positive_class`."""
    if model.target.positive_index is None:
        other = "predict_proba" if model.classes else "predict"
        raise Invalid("needs_two_classes", f"Only a model of two classes has a `risk`. Use `{other}`.")
    return model.predict_proba(frame)[:, model.target.positive_index]


def decide(model: "Model", frame: Any) -> Array:
    """Return each row's `approve`, `review` or `decline`, by the policy's cut-offs, rules and warnings."""
    if model.options.policy is None:
        detail = 'The model has no policy to decide by. Add one: `model.revised(policy={"decline": 0.3})`.'
        raise Invalid("no_policy", detail, field="policy")
    decisions = model.explainer.decide(encode_table(model.fields, frame)).decisions
    return np.array(DECISIONS, object).take(decisions)


def score(
    model: "Model",
    frame: Any,
    *,
    keep: Sequence[str] = UNSET,
    max_reasons: int = UNSET,
    reason_texts: bool = UNSET,
    language: Language = UNSET,
    contributions: bool = UNSET,
    output: str | Path | None = None,
    cluster: Any = None,
    progress: Progress | bool = True,
    **unknown: Never,
) -> pl.DataFrame:
    """Return every row's answer, in order. A row that cannot be read gets an `error`, and the rest go on.

    The answers for a folder go to the new folder `output`, and a row of counts is returned in their place.
    """
    asked = given(locals(), "output", "cluster")
    from service.engine.cluster.library import folder_at, score_into
    from service.engine.report.score import ScoreOptions, score

    with watched(progress) as report:
        if folder := folder_at(frame, output=output, cluster=cluster):
            return score_into(model, folder, output, parse(ScoreOptions, asked), cluster, report)
        return pl.concat(score(model, frame, parse(ScoreOptions, asked), report))


def evaluate(
    model: "Model",
    frame: Any,
    *,
    against: "Model | None" = None,
    subset: Literal["validation", "train", "all"] = UNSET,
    by: str = UNSET,
    period: "Period" = UNSET,
    bins: Sequence[float] | Literal["none"] = UNSET,
    amount: str = UNSET,
    profit: Mapping[Literal["good", "bad"], float] = UNSET,
    rules: bool = UNSET,
    policy: Mapping[str, Any] = UNSET,
    keep: Sequence[str] = UNSET,
    cluster: Any = None,
    progress: Progress | bool = True,
    **unknown: Never,
) -> Bunch:
    """Return the result of an evaluation job. With `against`, `output` has the rows that differ."""
    asked = given(locals(), "against", "cluster")
    from service.engine.cluster.evaluating import evaluate_folder
    from service.engine.cluster.library import folder_at
    from service.engine.report.evaluate import EvaluateOptions, evaluate_with_differences

    with watched(progress) as report:
        options = parse(EvaluateOptions, asked)
        if folder := folder_at(frame, cluster=cluster):
            found, rows = evaluate_folder(model, folder, options, against, cluster, report)
        else:
            found, rows = evaluate_with_differences(model, frame, options, against, report)
    return Bunch(bunched(found), **({} if rows is None else {"output": rows}))


def rules(model: "Model", frame: Any = None, *, max_depth: int | None = None) -> pl.DataFrame:
    """Return a row for each node, or each bin of a scorecard. A labelled `frame` is used to validate them."""
    from service.engine.report.rules import RulesOptions, rules, rules_table

    found = rules(model, parse(RulesOptions, {"max_depth": max_depth}), frame)
    return rules_table(found).with_columns(in_sample=True) if found.in_sample else rules_table(found)


def drift(model: "Model", frame: Any) -> Bunch:
    """Return how far the table's inputs and scores have moved from those of the training rows."""
    from service.engine.report.drift import drift

    return bunched(drift(model, frame))


def edited(
    model: "Model", edits: Sequence[Mapping[str, Any]], frame: Any, validation_frame: Any = None
) -> "Model":
    """Return a model with the `edits` of a revision, counted on the tables that it was trained with."""
    from service.engine.report.edits import Edit, edited

    return edited(model, [parse(Edit, edit) for edit in edits], frame, validation_frame)


def update(
    model: "Model", frame: Any, *, keep: float | None = None, progress: Progress | bool = True
) -> "Model":
    """Return a new model, from this one and new rows alone. `keep` is the weight left to what it knew."""
    from service.engine import update

    with watched(progress) as report:
        updated = update(model, frame, keep, report)
    warn(notice for notice in updated.warnings if notice not in model.training.warnings)
    return updated


def export(
    model: "Model",
    format: Literal["json", "text", "svg", "sql", "pmml"] = "json",
    *,
    max_depth: int | None = None,
    language: Language | None = None,
    dialect: Literal["sqlite", "postgres", "postgresql", "mysql", "hive", "spark"] | None = None,
    table: str | None = None,
    keep: Sequence[str] | None = None,
    **unknown: Never,
) -> str:
    """Return the text of an export."""
    asked = given(locals())
    from service.engine.report.export import export

    return export(model, **asked).content.decode()


def report(
    model: "Model",
    frame: Any = None,
    *,
    path: str | Path | None = None,
    language: Language = UNSET,
    by: str = UNSET,
    period: "Period" = UNSET,
    amount: str = UNSET,
    profit: Mapping[Literal["good", "bad"], float] = UNSET,
    progress: Progress | bool = True,
    **unknown: Never,
) -> bytes:
    """Return the validation report, an XLSX workbook, and save it at any `path`."""
    asked = given(locals(), "path")
    from service.engine import validation_report
    from service.engine.report.validation import ReportOptions

    with watched(progress) as watcher:
        content = validation_report(model, frame, parse(ReportOptions, asked), progress=watcher)
    if path is not None:
        Path(path).write_bytes(content)
    return content


def as_html(model: "Model") -> str:
    """Draw the model for a notebook: a scorecard's tables, or as many of the tree's levels as are legible."""
    from service.engine.report.display import DisplayTree

    is_drawable = model.summary or model.predictor.scorecard or not model.predictor.is_ensemble
    picture = ""
    if is_drawable:
        depths = [0] if model.predictor.scorecard else DisplayTree(model).tree.depths
        depth = int(np.searchsorted(np.cumsum(np.bincount(depths)), _MOST_DRAWN, "right")) - 1
        picture = export(model, "svg", max_depth=max(depth, 1))
    return f'<div style="overflow: auto"><p><code>{escape(repr(model))}</code></p>{picture}</div>'
