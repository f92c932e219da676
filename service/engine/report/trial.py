"""Run the version that has an alias and its successor over the same rows, and compare their decisions."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import polars as pl
from pydantic import Field

from service.engine.data.column import Column
from service.engine.data.encoding import encode_readable
from service.engine.data.records import RecordEncoder
from service.engine.data.sparse import Rows
from service.engine.explain.batch import record_batches
from service.engine.explain.policy import APPROVE, DECISIONS, DECLINE
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.model.card import Result
from service.engine.sampling import systematic_sample
from service.errors import Invalid

MOST_ROWS = 10_000

_OUTCOMES = (*DECISIONS, "error")
_ERROR = len(DECISIONS)
_MOST_SHIFT, _LEAST_SWAPPED = 0.1, 0.2

Source = Literal["decisions", "dataset"]
_Encoded = tuple[Rows, dict[int, Invalid]]
_Encoder = Callable[[Sequence[Column]], Iterable[_Encoded]]


class Trial(Result):
    source: Source | None = Field(default=None, description="Null if no rows were tried.")
    detail: str
    rows: int = 0
    before: dict[str, float] = Field(default={}, description="Each decision's share of the rows.")
    after: dict[str, float] = {}
    swapped: float = Field(default=0, description="The share that goes from approve to decline, or back.")

    def surprises(self) -> list[str]:
        """Describe the changes that are large enough to hold up a release."""
        found = [
            f"The share of `{name}` goes from {before:.1%} to {self.after[name]:.1%} of {self.detail}."
            for name, before in self.before.items()
            if round(abs(self.after[name] - before), 9) > _MOST_SHIFT
        ]
        if round(self.swapped, 9) >= _LEAST_SWAPPED:
            found.append(f"It swaps approve and decline for {self.swapped:.1%} of {self.detail}.")
        return found


def on_inputs_alone(model: Model) -> Model:
    """Leave out the rules that read other fields, so that rows which lack those can try the rest."""
    inputs, book = {column.name for column in model.inputs}, model.rulebook
    pairs = zip(book.rules, book.tests, strict=True)
    kept = [rule for rule, tests in pairs if all(book.fields[test.feature].field in inputs for test in tests)]
    return model.revised(policy={"rules": kept}) if len(kept) < len(book.rules) else model


def on_records(older: Model, newer: Model, records: Sequence[Mapping[str, Any]], what: str) -> Trial | None:
    def encode(fields: Sequence[Column]) -> Iterator[_Encoded]:
        return map(RecordEncoder(fields).encode_all, record_batches(records, len(fields)))

    return _compare(older, newer, "decisions", what, encode)


def on_table(older: Model, newer: Model, frame: pl.DataFrame, what: str) -> Trial | None:
    """Compare on a sample of the table's rows, labelled or not."""
    frame = frame[systematic_sample(frame.height, MOST_ROWS)]
    return _compare(older, newer, "dataset", what, lambda fields: [encode_readable(fields, frame)])


def _compare(older: Model, newer: Model, source: Source, what: str, encode: _Encoder) -> Trial | None:
    """Compare decisions on the rows that the older version answers. Return None if it answers none."""
    before, after = (
        np.concatenate([_decisions(model, *batch) for batch in encode(model.fields)])
        for model in (older, newer)
    )
    before, after = before[before != _ERROR], after[before != _ERROR]
    if not len(before):
        return None
    shares = (np.bincount(own, minlength=len(_OUTCOMES)) / len(own) for own in (before, after))
    shares_before, shares_after = (dict(zip(_OUTCOMES, own.tolist(), strict=True)) for own in shares)
    is_swapped = (np.minimum(before, after) == APPROVE) & (np.maximum(before, after) == DECLINE)
    return Trial(
        source=source,
        detail=f"{len(before):,} {what}",
        rows=len(before),
        before=shares_before,
        after=shares_after,
        swapped=is_swapped.mean(),
    )


def _decisions(model: Model, rows: Rows, errors: dict[int, Invalid]) -> Array:
    decisions = np.full(len(rows) + len(errors), _ERROR)
    decisions[np.delete(np.arange(len(decisions)), list(errors))] = model.explainer.examine(rows).decisions
    return decisions


def constant_risk_warnings(model: Model) -> list[str]:
    """Warn of a model with a policy whose risk is the same for every record."""
    varies = any(np.ptp(tree.output, axis=0).any() for tree in model.predictor.trees)
    if model.options.policy is None or varies:
        return []
    outcome = "only its rules tell them apart" if model.options.policy.rules else "the same decision"
    return [f"It gives every applicant the same risk, and so {outcome}."]
