"""Edit a tree or a scorecard by hand. It is then counted, estimated and validated again."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from service.engine.data.notice import Notice
from service.engine.data.preparation import labelled
from service.engine.data.sample import Sample
from service.engine.data.sparse import SparseRows
from service.engine.model import Model
from service.engine.model.card import FeatureGroup
from service.engine.report.assess import assess, training_split
from service.engine.report.edits import bins, nodes
from service.engine.report.edits.edit import Edit, refused
from service.engine.tree.costs import class_weights
from service.engine.tree.estimates import by_field, importances
from service.engine.tree.items import narrowed
from service.engine.tree.predictor import Predictor
from service.errors import Invalid

__all__ = ["Edit", "check_edits", "edited"]


def check_edits(model: Model, edits: Sequence[Edit]) -> None:
    """Raise the errors that show without the training rows."""
    if model.training.update:
        raise refused(
            "This version was updated, and the rows of its earlier versions are gone, so an edit cannot be "
            "counted. Edit the version that was trained and update that, or train again."
        )
    (bins if model.predictor.scorecard else nodes).applied(model, edits)


def edited(model: Model, edits: Sequence[Edit], frame: Any, validation_frame: Any = None) -> Model:
    """Apply the edits. `frame` is the training table, and `validation_frame` its `validation.dataset`."""
    check_edits(model, edits)
    model, is_scorecard = model.with_fixed_directions(), model.predictor.scorecard is not None
    train, validation = _rows(model, frame, validation_frame)
    predictor = (bins if is_scorecard else nodes).refitted(model, edits, train)
    names = [column.name for column in model.columns]
    shares = by_field(importances(predictor.trees, names, class_weights(predictor.costs)), model.columns)
    warnings = _warnings(model, "scorecard" if is_scorecard else "tree", validation)
    changes = {
        "importances": shares,
        "feature_groups": _reranked(model.training.feature_groups, shares),
        "warnings": warnings + ([] if is_scorecard else nodes.empty_branches(predictor.trees[0])),
        # These describe the old trees.
        **dict.fromkeys(["permutation_importances", "tuning", "pruning_path"]),
    }
    revised = replace(
        model, predictor=predictor, summary=None, training=model.training.model_copy(update=changes)
    )
    if isinstance(train.values, SparseRows):
        revised, train, validation = _with_tested_items(revised, train, validation)
    return replace(revised, evaluation=assess(revised, train, validation))


def _with_tested_items(
    model: Model, train: Sample, validation: Sample | None
) -> tuple[Model, Sample, Sample | None]:
    """Drop the items whose tests are gone, or the card would list them, and drift would watch them."""
    assert isinstance(train.values, SparseRows)
    old, n_inputs = model.predictor, len(model.inputs)
    items = old.features[old.features >= n_inputs]
    predictor = Predictor(narrowed(old.trees, train.values)[0], old.link, old.base, old.costs, old.scale)
    columns = [*model.inputs, *(model.columns[at] for at in items.tolist())]

    def narrow(sample: Sample) -> Sample:
        assert isinstance(sample.values, SparseRows)
        return replace(sample, values=sample.values.narrowed(items))

    return (
        replace(model, columns=columns, predictor=predictor),
        narrow(train),
        validation and narrow(validation),
    )


def _reranked(groups: list[FeatureGroup], shares: dict[str, float]) -> list[FeatureGroup]:
    members = [[name for name in shares if name in group.features] for group in groups]
    groups = [FeatureGroup(features=own, importance=sum(shares[name] for name in own)) for own in members]
    return sorted(groups, key=lambda group: -group.importance)


def _rows(model: Model, frame: Any, validation_frame: Any) -> tuple[Sample, Sample | None]:
    own = training_split(model, frame)
    if own is None:
        detail = "Edits are counted on the rows that the model was trained on, and this is another table."
        raise Invalid("not_training_data", detail, field="edits")
    if model.options.holdout.dataset is not None and validation_frame is not None:
        return own[0], labelled(model.columns, model.target, model.options, validation_frame)
    return own


def _warnings(model: Model, kind: str, validation: Sample | None) -> list[Notice]:
    notices = [notice for notice in model.training.warnings if notice.code not in ("edited", "empty_branch")]
    detail = f"This {kind} was edited by hand."
    if validation is None:
        detail += " It has no validation rows, so its metrics are in-sample. Evaluate it on another dataset."
    return [*notices, Notice(code="edited", detail=detail)]
