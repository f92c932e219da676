"""All that a report shows: what the card, the rules, evaluation, drift and screening say of a version."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from service.engine.data.column import named_fields
from service.engine.data.sample import Sample
from service.engine.learn.exploring.screening import screen
from service.engine.model import Model
from service.engine.model.card import Card, Measured
from service.engine.report.assess import training_split
from service.engine.report.display import DisplayTree
from service.engine.report.drift import Drift, drift
from service.engine.report.evaluate import EvaluateOptions, Evaluation, evaluate
from service.engine.report.exploring import Screening
from service.engine.report.profit import Profit
from service.engine.report.rules import Rules, RulesOptions, rules
from service.engine.report.validation import ReportOptions
from service.errors import Invalid

MOST_NODES = 2_000


class Measurement(NamedTuple):
    """A sample's metrics, and its whole evaluation if its rows are at hand."""

    metrics: Measured
    evaluation: Evaluation | None


@dataclass(frozen=True, eq=False)
class Findings:
    """A result is null where the model or the table cannot give it."""

    model: Model
    table: pl.DataFrame | None
    options: ReportOptions
    history: Sequence[Mapping[str, Any]]
    dataset: str | None

    @cached_property
    def card(self) -> Card:
        return Card.model_validate(self.model.card())

    @property
    def is_risk(self) -> bool:
        return self.card.positive_class is not None

    @cached_property
    def _labels(self) -> dict[str, str]:
        return {own.name: f"{own.label} ({own.name})" for own in self.card.inputs if own.label}

    def labelled(self, name: str) -> str:
        return self._labels.get(name, name)

    def lineages(self) -> Iterator[Mapping[str, Any]]:
        for entry in self.history:
            source: Mapping[str, Any] | None = entry
            while source:
                yield source
                source = source.get("imported_from")

    @cached_property
    def _split(self) -> tuple[Sample, Sample | None] | None:
        return None if self.table is None else training_split(self.model, self.table)

    @property
    def is_own(self) -> bool:
        return self._split is not None

    @property
    def repeats_training_rows(self) -> bool:
        """Whether the table is another, but has training rows, so that it shows too little change."""
        return not self.is_own and bool(self.main and self.main.in_sample)

    @property
    def has_labels(self) -> bool:
        return bool(self.main and self.main.metrics["rows"])

    @cached_property
    def lacking(self) -> list[str]:
        """The fields that rules read and the table lacks, so that the rules cannot be applied."""
        fields = [field.name for field in named_fields(self.model.fields) if not field.optional]
        return [] if self.table is None else [name for name in fields if name not in self.table.columns]

    def _evaluate(self, **options: Any) -> Evaluation:
        assert self.table is not None
        asked = EvaluateOptions(rules=not self.lacking, **options)
        return evaluate(self.model, self.table, asked, needs_labels=False)

    @cached_property
    def main(self) -> Evaluation | None:
        """The evaluation on the given table or, if it is the model's own, on what it was validated on."""
        return None if self.table is None else self._evaluate()

    @cached_property
    def samples(self) -> list[Measurement]:
        stored: Any = self.card.metrics or {}
        found = {
            own["measured_on"]: Measurement(own, None)
            for own in (stored.get("training"), stored.get("out_of_bag"), stored)
            if own
        }
        if self.main and self.has_labels:
            is_held_out = self.is_own and self.main.metrics["measured_on"] != "training"
            for own in (self.main, *([self._evaluate(subset="train")] if is_held_out else [])):
                found[own.metrics["measured_on"]] = Measurement(own.metrics, own)
        return list(found.values())

    @cached_property
    def by(self) -> str | None:
        if self.table is None or self.options.by is not None:
            return self.options.by
        columns, protected = (*self.model.other_columns, *self.model.columns), self.model.options.protected
        dates = [own.name for own in columns if own.type == "date" and own.name not in protected]
        return next(
            (name for name in (self.model.options.holdout.column, *dates) if name in self.table.columns), None
        )

    @cached_property
    def periods(self) -> Evaluation | None:
        if self.by is None:
            return None
        # An out-of-time split holds out only the last periods, and the earlier ones are wanted beside them.
        subset = "all" if self.is_own and self.model.options.holdout.column is not None else None
        try:
            return self._evaluate(subset=subset, by=self.by, period=self.options.period)
        except Invalid:
            if self.options.by is not None or self.options.period:
                raise
            return None  # Nobody asked for this column, so its fault must not cost the whole report.

    @cached_property
    def profit(self) -> Profit | None:
        """It has an evaluation of its own, since an `amount` would weight every other figure too."""
        if not (self.options.profit and self.has_labels):
            return None
        return self._evaluate(profit=self.options.profit, amount=self.options.amount).profit

    @cached_property
    def _has_rules(self) -> bool:
        return bool(self.model.summary or self.card.scorecard or not self.model.predictor.is_ensemble)

    @cached_property
    def max_depth(self) -> int | None:
        """The depth down to which the nodes are listed, if they are too many to list all."""
        display = DisplayTree(self.model)
        if self.card.scorecard or len(display.tree.nodes) <= MOST_NODES:
            return None
        return display.depth_that_fits(MOST_NODES)

    @cached_property
    def rules(self) -> Rules | None:
        return rules(self.model, RulesOptions(max_depth=self.max_depth)) if self._has_rules else None

    @cached_property
    def given_rules(self) -> Rules | None:
        if not self._has_rules or self.is_own or not self.has_labels:
            return None
        return rules(self.model, RulesOptions(max_depth=self.max_depth), self.table)

    @cached_property
    def drift(self) -> Drift | None:
        """Of the model's own table only the validation rows are compared, since the rest cannot differ."""
        if self.table is None or self._split is None:
            return None if self.table is None else drift(self.model, self.table)
        if (validation := self._split[1]) is None:
            return None
        found = drift(self.model, self.table[validation.rows])
        # An ensemble's stored outputs are of these very rows, so their PSI would be 0 and prove nothing.
        return found.model_copy(update={"score": None}) if self.model.predictor.is_ensemble else found

    @property
    def is_split_at_random(self) -> bool:
        return self.is_own and self.model.options.holdout.column is None

    @cached_property
    def screening(self) -> Screening | None:
        if not (self.is_risk and self.has_labels):
            return None
        assert self.table is not None
        options, names = self.model.options, set(self.table.columns)
        is_split = self.is_own and options.holdout.dataset is None
        try:
            return screen(
                self.table,
                target=options.target,
                positive_class=self.card.positive_class,
                exclude_labels=options.exclude_labels,
                features=[column.name for column in self.model.inputs],
                weight=options.weight if options.weight in names else None,
                columns={name: own for name, own in options.columns.items() if name in names},
                validation=options.validation if is_split else "none",
            )
        except Invalid:
            if self.is_own:
                raise
            return None  # Another table can be scored and yet not screened, as when it has one outcome.
