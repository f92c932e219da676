"""A trained model: an immutable object that holds everything on which an answer depends."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from service.engine.data.column import Column, named_fields
from service.engine.data.notice import Notice
from service.engine.data.repeats import Grouping
from service.engine.data.target import Target
from service.engine.explain.explainer import Explainer, Summary
from service.engine.explain.json_writer import JsonAnswer, JsonWriter
from service.engine.explain.profiles import Profiles, build_profiles, direction_of
from service.engine.explain.rulebook import Rulebook
from service.engine.explain.schemas import MAX_STEPS, Budget, ExplainOptions
from service.engine.explain.wording import says_otherwise
from service.engine.jit import Array
from service.engine.model import methods
from service.engine.model.card import (
    Card,
    Input,
    Schema,
    StoredEvaluation,
    SummaryTree,
    Training,
    ValidationSummary,
    summarised_validation,
)
from service.engine.model.compatibility import Interface
from service.engine.model.format import read_model, write_model
from service.engine.model.inputs import described_inputs, example_of
from service.engine.model.points import printed
from service.engine.model.revision import revise
from service.engine.model.tables import TableReader
from service.engine.model.warnings import names_read, protected_traits, unused_texts, unvalidated_leaves
from service.engine.options import ColumnTexts, Direction, Label, Policy, PolicyChange, TrainOptions, parse
from service.engine.tree.document import damaged
from service.engine.tree.predictor import Predictor
from service.errors import Invalid, WhytreeError

__all__ = ["Model", "Summary"]

_DEFAULTS = ExplainOptions()
_read = msgspec.json.Decoder().decode


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    columns: Sequence[Column]
    target: Target
    predictor: Predictor
    options: TrainOptions
    training: Training
    evaluation: StoredEvaluation | None = None
    summary: Summary | None = None
    grouping: Grouping = field(default_factory=Grouping)
    other_columns: Sequence[Column] = ()  # those of the training table that are no inputs

    risk = methods.risk
    decide = methods.decide
    score = methods.score
    evaluate = methods.evaluate
    rules = methods.rules
    drift = methods.drift
    edited = methods.edited
    update = methods.update
    export = methods.export
    report = methods.report
    _repr_html_ = methods.as_html

    def __post_init__(self) -> None:
        if self.options.policy and self.options.policy.rules:
            _ = self.rulebook  # This raises the fault of a rule that does not suit the columns.

    def __repr__(self) -> str:
        return f"<Model: {self.training.algorithm} for {self.target.name!r}, {self.n_nodes:,} nodes>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as the model file, so that a copy leaves the caches behind."""
        return Model.from_json, (self.to_json(),)

    @property
    def classes(self) -> list[Label]:
        return list(self.target.classes)

    @cached_property
    def inputs(self) -> list[Column]:
        """The `columns` without the items that the trees test, which come after these."""
        return named_fields(self.columns)

    @cached_property
    def n_nodes(self) -> int:
        return sum(len(tree.nodes) for tree in self.predictor.trees)

    @cached_property
    def rulebook(self) -> Rulebook:
        return Rulebook(self.options, self.columns, self.other_columns)

    @property
    def fields(self) -> Sequence[Column]:
        """The columns that a decision reads: the model's own, and then those that only rules read."""
        return self.rulebook.fields

    @property
    def recorded(self) -> list[str]:
        """The names of the fields that a decision's record holds."""
        kept = self.options.policy.keep if self.options.policy else []
        return list(dict.fromkeys([*(column.field for column in self.fields), *kept]))

    @cached_property
    def explainer(self) -> Explainer:
        policy, groups = self.options.policy, [group.features for group in self.training.feature_groups]
        return Explainer(
            self.columns,
            self.target,
            self.predictor,
            policy,
            self.summary,
            self._profiles,
            self.rulebook,
            groups,
        )

    @cached_property
    def _profiles(self) -> Profiles:
        return build_profiles(self.predictor, self.columns, self.target)

    @cached_property
    def _directions(self) -> list[Direction | None]:
        return [direction_of(self._profiles, feature, column) for feature, column in enumerate(self.inputs)]

    def with_fixed_directions(self) -> "Model":
        """Pin each `reason` to its present direction, so that it means the same for other trees."""
        pairs = zip(self.inputs, self._directions, strict=True)
        fixed = {own.name: way for own, way in pairs if own.reason and way and not says_otherwise(own, way)}
        return self.revised(columns={name: {"direction": way} for name, way in fixed.items()})

    @property
    def validation(self) -> ValidationSummary | None:
        if self.evaluation is None:
            return None
        return summarised_validation(self.options, self.grouping, self.evaluation.metrics)

    def predict(self, frame: Any) -> Array:
        """Return labels or values, for a polars or pandas DataFrame or a dict of arrays."""
        if not self.target.classes:
            return self._reader.outputs(self.predictor, frame)[:, 0]
        return self._labels.take(self.class_indexes(frame))

    def class_indexes(self, frame: Any) -> Array:
        """Return each row's predicted class, as its position in `classes`."""
        if labeller := self.predictor.labeller:
            return self._reader.outputs(labeller, frame)[:, 0].astype(np.intp)
        return self.predictor.labels(self.predict_proba(frame))

    def predict_proba(self, frame: Any) -> Array:
        """Return the probabilities, in a column for each of `classes`."""
        if not self.target.classes:
            raise Invalid("no_classes", "A regression model has no probabilities. Use `predict`.")
        return self._reader.outputs(self.predictor, frame)

    @cached_property
    def _reader(self) -> TableReader:
        return TableReader(self.columns)

    @cached_property
    def _labels(self) -> Array:
        is_text = any(isinstance(label, str) for label in self.target.classes)
        return np.array(self.target.classes, object if is_text else None)

    def explain(self, record: Mapping[str, Any], **options: Any) -> dict[str, Any]:
        """Return what `POST /predict` answers. The keywords are those of `ExplainOptions`."""
        (result,) = self.answer([record], parse(ExplainOptions, options) if options else _DEFAULTS)
        if isinstance(result, WhytreeError):
            raise result
        return result

    def answer(
        self, records: Iterable[Mapping[str, Any]], options: ExplainOptions, max_steps: int = MAX_STEPS
    ) -> list[dict[str, Any] | WhytreeError]:
        """Return the results of `write`, with each answer as a dict."""
        results = self.write(records, options, Budget(max_steps))
        return [_read(result.text) if isinstance(result, JsonAnswer) else result for result in results]

    def write(
        self,
        records: Iterable[Mapping[str, Any]],
        options: ExplainOptions,
        budget: Budget,
        name: str | None = None,
    ) -> list[JsonAnswer | WhytreeError]:
        """Write each answer as JSON, or give a bad record's error. A fault of the whole request raises."""
        return self._writer.write(list(records), options, budget, name)

    @cached_property
    def _writer(self) -> JsonWriter:
        return JsonWriter(self.explainer)

    def card(self) -> dict[str, Any]:
        trees, card = self.predictor.trees, self.predictor.scorecard
        summary = None if card else self.summary
        return Card(
            **dict(self.training.model_copy(update={"warnings": self.warnings})),
            task=self.target.task,
            target=self.target.name,
            classes=self.target.classes,
            positive_class=self.target.positive_class,
            policy=self.options.policy,
            inputs=self._inputs(),
            n_trees=len(trees),
            n_leaves=sum(tree.n_leaves for tree in trees),
            depth=max(int(tree.depths.max()) for tree in trees),
            validation=self.validation,
            metrics=self.evaluation.metrics if self.evaluation else None,
            summary_tree=summary and SummaryTree(n_leaves=summary.tree.n_leaves, fidelity=summary.fidelity),
            scorecard=printed(card, self.columns) if card else None,
        ).model_dump(mode="json")

    @property
    def warnings(self) -> list[Notice]:
        """The card's warnings."""
        found = list(self.training.warnings)
        if any(column.reason for column in self.inputs):  # Finding the directions takes time.
            found += unused_texts(self.inputs, self._directions)
        if self.options.policy:
            found += self.rulebook.notices()
        found += protected_traits(names_read(self.fields if self.options.policy else self.columns))
        policy, positive = self.options.policy, self.target.positive_index or 0
        if policy and policy.decline is not None and self.evaluation and not self.predictor.is_ensemble:
            held = self.evaluation.validation_nodes
            found += unvalidated_leaves(self.predictor.trees[0], positive, policy.decline, held)
        return found

    def schema(self) -> dict[str, Any]:
        example = example_of(self.columns) | self.rulebook.example()
        return Schema(inputs=self._inputs(), example=example).model_dump(mode="json")

    def _inputs(self) -> list[Input]:
        return described_inputs(self.predictor, self.rulebook, self._directions)

    def revised(
        self,
        policy: Policy | PolicyChange | Mapping[str, Any] | None = None,
        columns: Mapping[str, ColumnTexts | Mapping[str, Any]] | None = None,
    ) -> "Model":
        """Return the same trees with a changed policy or column settings. What is left out stays."""
        asked = {"policy": policy, "columns": columns or {}}
        revised, options = revise(self.inputs, self.target, self.options, asked)
        return replace(self, columns=[*revised, *self.columns[len(revised) :]], options=options)

    @property
    def interface(self) -> Interface:
        is_exact = not self.predictor.is_ensemble or self.predictor.scorecard is not None
        advises = is_exact and any(column.mutable for column in self.inputs)
        return Interface(
            named_fields(self.fields), self.target, self.options.policy, advises and bool(self.classes)
        )

    def to_json(self) -> bytes:
        return write_model(self)

    @classmethod
    def from_json(cls, content: bytes) -> "Model":
        fields = read_model(content)
        try:
            return cls(**fields)
        except Invalid as error:
            raise damaged(error.detail.rstrip(".")) from None

    def save(self, path: str | Path) -> None:
        Path(path).write_bytes(self.to_json())

    @classmethod
    def load(cls, path: str | Path) -> "Model":
        return cls.from_json(Path(path).read_bytes())
