"""The rows and columns that screening and mining look at, prepared as for training."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from service.engine.data.column import Column
from service.engine.data.frames import Table
from service.engine.data.holdout import hold_out
from service.engine.data.notice import Notice
from service.engine.data.preparation import Prepared, prepare
from service.engine.data.sample import Sample, weights_of
from service.engine.data.sparse import SparseRows
from service.engine.jit import Array
from service.engine.learn.grower.sparse_dataset import count_ids
from service.engine.learn.luck import proven_items
from service.engine.learn.scorecard.fine import FineBins, bin_columns
from service.engine.options import TrainOptions
from service.engine.report.exploring import Hits, SampleSize
from service.engine.report.metrics import ratio
from service.engine.report.preflight import needs_two_classes
from service.engine.tree.additive import ROWS, TOTAL, WEIGHT, BinnedRows
from service.engine.tree.refit import FEWEST_ROWS, least_rows
from service.errors import Invalid


@dataclass(frozen=True, eq=False)
class Population:
    """In both samples `y` is 1 for the bad outcome, and 0 for the good."""

    options: TrainOptions
    prepared: Prepared
    train: Sample
    validation: Sample | None
    frames: tuple[Any, Any]  # the tables that the training and the validation rows come from
    n_items: dict[str | None, int] = field(default_factory=dict)  # that each column's were chosen from

    def __post_init__(self) -> None:
        if not 0 < self.train.y.sum() < len(self.train):
            detail = (
                f"The {len(self.train):,} rows that are left to learn from do not have both outcomes of "
                f"`{self.options.target}`."
            )
            raise Invalid("one_class", detail, field="target")

    @property
    def columns(self) -> list[Column]:
        return self.prepared.columns

    @cached_property
    def least_rows(self) -> int:
        return least_rows(len(self.train))

    def with_strongest_items(self, most: int, least_rows: int, tries_all: bool = False) -> "Population":
        """Make dense columns of the `most` surest items of each column, by the training rows alone.

        With `tries_all`, a column that has no more than that needs no proof.
        """
        if not isinstance(self.train.values, SparseRows):
            return self
        every = self.train.values.reading_all()
        proven, chosen = proven_items(replace(self.train, values=every), 2, least_rows=least_rows), []
        n_items: dict[str | None, int] = {}
        for own in every.items:
            common = own.features[count_ids(own)[0] >= max(least_rows, 1)]
            is_few = tries_all and len(common) <= most
            chosen.append(np.sort(common if is_few else proven[np.isin(proven, own.features)][:most]))
            n_items[self.columns[own.source].name] = 1 if is_few else max(len(common), 1)
        items = every.narrowed(np.concatenate(chosen)).read_items()

        def dense(sample: Sample) -> Sample:
            return replace(sample, values=sample.values.reading(*items).to_dense())

        prepared, validation = self.prepared.with_items(*items), self.validation and dense(self.validation)
        return replace(
            self, prepared=prepared, train=dense(self.train), validation=validation, n_items=n_items
        )

    def binned(self) -> tuple[BinnedRows, list[FineBins]]:
        """Return the training rows in each column's fine bins."""
        train, fewest = self.train, min(self.least_rows, FEWEST_ROWS)

        def values_of(at: int) -> Array:
            # A condition can ask of a column of items only whether it is null.
            return np.asarray(train.values[:, at] * (self.columns[at].type != "items"))

        return bin_columns(self.columns, values_of, train.y, weights_of(train), fewest)

    def design_effect(self, rows: BinnedRows, at: int) -> float:
        return 1.0 if self.train.groups is None else rows.design_effect(at, self.train.groups)

    def summary(self, warnings: list[Notice]) -> dict[str, Any]:
        """Return the fields of an `Exploration`, with these further warnings."""
        left_out = self._left_out()
        return dict(_size(self.train)) | {
            "target": self.options.target,
            "positive_class": self.prepared.target.positive_class,
            "validation": self.validation and _size(self.validation),
            "left_out": left_out,
            "warnings": warnings + [notice for notice in self.prepared.warnings if notice not in left_out],
        }

    def _left_out(self) -> list[Notice]:
        options, used = self.options, {self.options.target, *(column.name for column in self.columns)}
        known = {own.feature: own for own in self.prepared.warnings if own.code.endswith("_ignored")}
        roles = dict.fromkeys(options.ignore, ("ignored", "it is in `ignore`"))
        roles |= dict.fromkeys(options.protected, ("protected", "it is `protected`"))
        roles[options.weight or ""] = "weight", "it is the `weight`"
        for name in (options.holdout.column, options.holdout.group):
            roles[name or ""] = "validation", "it says which rows are held out"

        def notice(name: str) -> Notice:
            code, why = roles.get(name, ("ignored", "it is not among the `features`"))
            return Notice(code=code, feature=name, detail=f"`{name}` is left out: {why}.")

        return [known.get(name) or notice(name) for name in Table(self.frames[0]).names if name not in used]


def population_of(frame: Any, options: TrainOptions, validation_frame: Any) -> Population:
    prepared = prepare(frame, options, validation_frame)
    target = prepared.target
    if target.positive_index is None:
        raise needs_two_classes(target.name, len(target.classes))

    def with_bad_as_1(sample: Sample) -> Sample:
        return replace(sample, y=(sample.y == target.positive_index).astype(float))

    train = with_bad_as_1(prepared.train)
    validation = prepared.validation and with_bad_as_1(prepared.validation)
    if prepared.folds:  # Each fold would find other bins and rules, so only one fold's worth is held out.
        held = hold_out(train.y, True, 1 / prepared.folds, options.params.random_state, train.groups)
        train, validation = train.where(~held), train.where(held) or None
    frames = frame, frame if validation_frame is None else validation_frame
    return Population(options, prepared, train, validation, frames)


def _size(sample: Sample) -> SampleSize:
    return SampleSize(rows=len(sample), bad_rate=float(np.average(sample.y, weights=sample.weight)))


def hits_of(own: Array, whole: Array) -> Hits:
    """Describe some rows, given their ROWS, WEIGHT and TOTAL, and those of all the rows."""
    bad_rate = ratio(own[TOTAL], own[WEIGHT])
    lift = None if bad_rate is None else ratio(bad_rate, whole[TOTAL] / whole[WEIGHT])
    return Hits(rows=int(own[ROWS]), hit_rate=own[WEIGHT] / whole[WEIGHT], bad_rate=bad_rate, lift=lift)
