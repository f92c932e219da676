"""The model file: JSON that holds data and no code, and is checked on every load."""

from collections.abc import Sequence
from itertools import pairwise
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import orjson
from pydantic import Field, ValidationError

from service.engine.data.checks import MAX_CLASSES
from service.engine.data.column import Column, named_fields
from service.engine.data.names import written_name
from service.engine.data.other_columns import MOST_OTHER_COLUMNS
from service.engine.data.repeats import Grouping
from service.engine.data.target import Target
from service.engine.explain.explainer import Summary
from service.engine.files.dates import FIRST_DAY, LAST_DAY
from service.engine.files.item_cells import CellFault, item_text
from service.engine.model.card import StoredEvaluation, Training
from service.engine.options import ColumnOptions, Options, Params, TrainOptions
from service.engine.tree.document import LARGEST, TreeChecks, damaged, from_document, require, to_document
from service.engine.tree.estimates import observed
from service.engine.tree.nodes import Tree
from service.engine.tree.packed import Link, Scale, scale_of
from service.engine.tree.predictor import Predictor
from service.engine.tree.scorecard import check_tables
from service.errors import Invalid, TooLarge

if TYPE_CHECKING:
    from service.engine.model import Model

FORMAT = 4
_CURE = "Send a model's `json` export."
MAX_COLUMNS, MAX_TREES, MAX_NODES = 5_000, 5_000, 5_000_000
MAX_ITEMS = 100_000  # that the trees test

_settings = attrgetter(*(name for name in ColumnOptions.model_fields if name != "type"))
_NO_SETTINGS = _settings(ColumnOptions())


class _Summary(Options):
    fidelity: float
    tree: Any


class _File(Options):
    format: int
    target: Target
    columns: list[Column] = Field(min_length=1)
    other_columns: list[Column] = []
    options: TrainOptions
    training: Training
    evidence: StoredEvaluation | None  # `Model.evaluation`
    grouping: Grouping = Grouping()
    link: Link
    base: list[float]
    costs: list[list[float]] | None
    summary: _Summary | None
    trees: list[Any] = Field(min_length=1)
    lineage: dict[str, Any] | None = None  # The service adds it to an export, and reads it at an import.


def write_model(model: "Model") -> bytes:
    columns, predictor, summary = model.columns, model.predictor, model.summary
    _limit_columns(columns)  # A table may have more, and the file could not be read.
    items = columns[len(model.inputs) :]
    document = {
        "format": FORMAT,
        "target": model.target,
        "columns": [*model.inputs, *(own.model_dump(exclude_defaults=True) for own in items)],
        "other_columns": [column.model_dump(exclude_defaults=True) for column in model.other_columns],
        "options": model.options,
        "training": model.training,
        "evidence": model.evaluation,
        "grouping": model.grouping,
        "link": predictor.link,
        "base": predictor.base,
        "costs": predictor.costs,
        "summary": summary and {"fidelity": summary.fidelity, "tree": to_document(summary.tree)},
        "trees": [to_document(tree) for tree in predictor.trees],
    }
    # pydantic writes its own parts, since a label may be an integer past orjson's 64 bits.
    return orjson.dumps(
        document, lambda part: orjson.Fragment(part.model_dump_json()), orjson.OPT_SERIALIZE_NUMPY
    )


def read_model(content: bytes) -> dict[str, Any]:
    """Parse and validate a model file, and return the fields of its `Model`."""
    file = _parse(content)
    _check_target(file)
    _check_columns(file.columns, file.other_columns)
    _check_groups(file)
    checks, n_classes = TreeChecks(file.columns), len(file.target.classes)
    trees = _trees(file.trees)
    n_counted = 0 if file.link in ("logit", "softmax") else n_classes
    for tree in trees:
        checks.check(tree, max(n_counted, 1), n_counted)
    predictor = Predictor(trees, file.link, file.base, file.costs, _scale(file, trees))
    if not predictor.is_ensemble:  # Editing a tree reads its totals.
        require(not (np.abs(observed(trees[0])) > LARGEST).any(), "a node's totals are beyond its weight")
    summary = file.summary and Summary(from_document(file.summary.tree), file.summary.fidelity)
    if summary:
        require(predictor.is_ensemble, "a single tree has a summary")
        width = 1 if summary.tree.output.shape[1] == 1 else predictor.n_outputs
        checks.check(summary.tree, width, min(summary.tree.counts.shape[1], n_classes))
    if evaluation := file.evidence:
        n_nodes = len((summary.tree if summary else trees[0]).nodes)
        n_bins = [len(column.counts) for column in file.columns]
        require(evaluation.fits(n_nodes, n_classes, n_bins), "its figures suit no such tree")
    as_stored = "columns", "other_columns", "target", "options", "training", "grouping"
    fields = {name: getattr(file, name) for name in as_stored}
    return fields | {"predictor": predictor, "summary": summary, "evaluation": evaluation}


def outline(content: bytes) -> dict[str, Any]:
    """Parse the file but for its trees, which all parsed at once would take ten times its size."""
    try:
        parts = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
        return {
            name: msgspec.json.decode(part, type=list[msgspec.Raw] if name == "trees" else Any)
            for name, part in parts.items()
        }
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise Invalid("invalid_model", f"The file is not JSON of a model ({error}). {_CURE}") from None


def _parse(content: bytes) -> _File:
    document = outline(content)
    version = document.get("format")
    if type(version) is not int or version < 1:
        raise Invalid("invalid_model", f"The file has no `format` number, so it is no model. {_CURE}")
    if version > FORMAT:
        detail = (
            f"The model file has format {version}, and this whytree reads up to {FORMAT}. Upgrade whytree."
        )
        raise Invalid("newer_format", detail, field="format")
    try:
        return _File.model_validate(document)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        field = ".".join(map(str, fault["loc"]))
        detail = f"The model file is damaged at `{field}`: {fault['msg']}. Export the model again."
        raise Invalid("invalid_model", detail, field=field) from None


def _limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise TooLarge("model_too_large", f"The model has more than {most:,} {what}. Train a smaller one.")


def _limit_columns(columns: Sequence[Column]) -> None:
    n_inputs = len(named_fields(columns))
    _limit(n_inputs, MAX_COLUMNS, "columns")
    _limit(len(columns) - n_inputs, MAX_ITEMS, "items that it tests")


def _trees(texts: list[msgspec.Raw]) -> list[Tree]:
    _limit(len(texts), MAX_TREES, "trees")
    trees, n_nodes = [], 0
    for text in texts:
        try:
            trees.append(from_document(orjson.loads(memoryview(text))))
        except orjson.JSONDecodeError as error:
            raise damaged(f"a tree cannot be read ({error})") from None
        n_nodes += len(trees[-1].nodes)
        _limit(n_nodes, MAX_NODES, "nodes")
    return trees


def _scale(file: _File, trees: list[Tree]) -> Scale | None:
    if file.training.algorithm != "scorecard":
        return None
    require(file.link == "logit", "a scorecard's link is not `logit`")
    check_tables(trees, file.base[0], file.columns)
    try:
        params = Params(**{name: file.training.params[name] for name in ("base_score", "base_odds", "pdo")})
        return scale_of(params.given, file.target.positive_index or 0)
    except (KeyError, TypeError, ValidationError):
        raise damaged("a scorecard lacks its `base_score`, `base_odds` or `pdo`") from None


def _check_target(file: _File) -> None:
    classes, positive = file.target.classes, file.target.positive_class
    n = len(classes)
    _limit(n, MAX_CLASSES, "classes")
    require(n >= 2 if file.target.task == "classification" else n == 0, "the classes do not suit the task")
    require(len(set(classes)) == len(set(map(str, classes))) == n, "a class is listed twice")
    require(positive in classes if n == 2 else positive is None, "the positive class is not one of two")
    require(n == 2 or file.options.policy is None, "a policy needs two classes")
    suits = {"identity": n == 0 or len(file.trees) == 1, "mean": True, "logit": n == 2, "softmax": n > 2}
    require(suits[file.link], f"the link `{file.link}` does not suit the target")
    require(len(file.base) == (1 if file.link == "logit" else max(n, 1)), "`base` has the wrong length")
    is_added = n == 0 or file.link in ("logit", "softmax")
    require(np.abs(file.base) <= LARGEST * is_added, "`base` is out of range")
    if file.costs is not None:
        require(n and [len(row) for row in file.costs] == [n] * n, "`costs` do not suit the classes")
        require(np.abs(file.costs) <= LARGEST, "a cost is too large")


def _check_groups(file: _File) -> None:
    grouped = [name for group in file.training.feature_groups for name in group.features]
    inputs = {column.name for column in named_fields(file.columns)}
    require(len(inputs.intersection(grouped)) == len(grouped), "`feature_groups` are not of different inputs")


def _check_columns(inputs: list[Column], others: list[Column]) -> None:
    _limit_columns(inputs)
    _limit(len(others), MOST_OTHER_COLUMNS, "other columns")
    columns = inputs + others
    require(len({column.name for column in columns}) == len(columns), "two columns have one name")
    for at, column in enumerate(columns):
        if not _is_consistent(column) or (at < len(inputs) and not _has_counts(column)):
            raise damaged(f"the column `{column.name}` contradicts itself")
    named = named_fields(inputs)
    sources = {column.name for column in named if column.type == "items"}
    require(all(own.source in sources for own in inputs[len(named) :]), "an item has no column before it")
    require(len(named_fields(others)) == len(others), "an item is among the other columns")


def _is_consistent(column: Column) -> bool:
    seen = [value for value in (column.low, *column.percentiles, column.high) if value is not None]
    numbers = [*seen, *column.edges, *column.special, *(column.range or ())]
    is_category = column.type == "categorical"
    return (
        all(a <= b for run in (seen, column.edges, column.range or ()) for a, b in pairwise(run))
        and len(set(column.levels)) == len(column.levels)
        and not (numbers if is_category else column.levels)
        and (column.type != "date" or all(FIRST_DAY <= day <= LAST_DAY for day in numbers))
        and not column.optional
        and all(
            code in (range(len(column.levels)) if is_category else column.special)
            for code in column.underrated
        )
        and 0 <= (column.decimals or 0) <= 330
        and 0 <= column.missing_rate <= 1
        and 0 <= column.empty_rate <= (column.type == "items")
        and not (column.type == "items" and (column.mutable or column.range or column.special))
        and (column.source is None) == (column.item is None)
        and (column.item is None or _is_plain_item(column))
    )


def _is_plain_item(column: Column) -> bool:
    """An item has no settings of its own. A record must be able to have it, and a rule to name it."""
    return (
        column.name == written_name(column.field, column.item)
        and _is_item_text(column.item or "")
        and (column.type, column.edges) == ("numeric", [0])
        and _settings(column) == _NO_SETTINGS
    )


def _is_item_text(item: str) -> bool:
    try:
        return item_text(item) == item != ""
    except CellFault:
        return False


def _has_counts(column: Column) -> bool:
    counts, n_bins = column.counts, 2 + len(column.levels) + len(column.edges) + len(column.special)
    return len(counts) == n_bins and any(counts) and all(0 <= count < 2**48 for count in counts)
