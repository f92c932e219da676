"""Read what an alias decided in a period, with the outcomes, a page at a time and into columns."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec
import numpy as np
import polars as pl
from pydantic import BaseModel

from service import jsontext
from service.engine.data.column import named_fields
from service.engine.data.decision_log import DecisionLog, field_cells
from service.engine.data.stacking import stacked
from service.engine.files.cells import keys_of
from service.engine.model import Model
from service.engine.options import Label
from service.errors import Invalid
from service.jobs.child import report
from service.settings import DAY_SECONDS
from service.store import decisions, extracts, outcomes, versions
from service.store.database import Database, Row
from service.store.decisions import Search
from service.store.ids import time_of
from service.store.refs import Alias, Version

_READ = 0.8  # the share of a job's time that reading takes
_OUTCOMES = {"reference": pl.String, "outcome": pl.String, "amount": pl.Float64}


class LogPlan(BaseModel):
    alias: Alias
    version: Version  # The alias's champion, which says what the labels are.
    since: float
    until: float
    mature_until: float  # A later decision is too young to have a label.


class _Verdict(msgspec.Struct, gc=False):
    model: str
    prediction: Label
    probabilities: dict[str, float] | None = None
    risk: float | None = None
    decision: str | None = None
    grade: str | None = None
    decided_by: str | None = None
    rules: tuple[str, ...] = ()


_read_verdicts = msgspec.json.Decoder(list[_Verdict]).decode


class LogReader:
    def __init__(self, database: Database, job: Row, plan: LogPlan) -> None:
        self._database, self._job, self._plan = database, job, plan
        self.load = cache(lambda version: versions.load(database, version))
        self.model: Model = self.load(plan.version)
        self._numbers: set[int] = set()
        self._layouts: Counter[tuple[str, ...]] = Counter()  # the decisions that recorded each set of fields

    @property
    def answerers(self) -> list[Model]:
        """The versions that made the decisions which have been read, newest first."""
        return [
            self.load(Version(self._plan.alias.name, number))
            for number in sorted(self._numbers, reverse=True)
        ]

    def lacking(self, name: str) -> int:
        """Count the decisions read that have no record of a field, not even a null."""
        return sum(count for names, count in self._layouts.items() if name not in names)

    def read(self, names: Sequence[str] | None) -> DecisionLog:
        """Read the fields in `names`, or all if it is None."""
        plan = self._plan
        report(0, "reading")
        with self._database.write() as connection:
            extracts.begin(connection, self._job.id, plan.alias, plan.since, plan.until)
        search = Search(plan.alias, since=plan.since, until=plan.until)
        total, done, parts = decisions.count(self._database, search), 0, []
        for page in decisions.verdicts(self._database, search, with_inputs=names is None or bool(names)):
            parts.append(self._part(page, names))
            done += len(page)
            report(_READ * done / max(total, done, 1), "reading")
        answers, fields, *arrays = zip(*reversed(parts), strict=True)
        pages = (
            pl.DataFrame(list(map(tuple, page)), _OUTCOMES, orient="row")
            for page in outcomes.pages(self._database, plan.alias.name)
        )
        joined = pl.concat(answers).join(pl.concat(pages), "reference", "left", maintain_order="left")
        report(_READ, "measuring")
        return DecisionLog(joined, stacked(fields), *map(np.concatenate, arrays))

    def _part(self, page: Sequence[Row], names: Sequence[str] | None) -> DecisionLog:
        ids, references, numbers, heads, inputs = zip(*page, strict=True) if page else [()] * 5
        for number in set(numbers) - self._numbers:
            self._check_comparable(Version(self._plan.alias.name, number))
            self._numbers.add(number)
        verdicts = _read_verdicts(f"[{','.join(map(decisions.close_object, heads))}]")
        seconds = np.array(list(map(time_of, ids)))
        texts = {
            name: [getattr(each, name) for each in verdicts]
            for name in ("model", "decision", "grade", "decided_by")
        }
        texts |= {"reference": list(references), "rules": [";".join(each.rules) or None for each in verdicts]}
        answers = pl.DataFrame(texts, dict.fromkeys(texts, pl.String)).with_columns(
            created_at=pl.Series(seconds // DAY_SECONDS).cast(pl.Int32).cast(pl.Date),
            risk=pl.Series([each.risk for each in verdicts], dtype=pl.Float64),
        )
        records = jsontext.load(f"[{','.join(inputs)}]".encode()) if names is None or names else []
        self._layouts.update(map(tuple, records))
        columns = {
            column.name: column for model in reversed(self.answerers) for column in named_fields(model.fields)
        }
        fields = {
            name: field_cells(records, name, columns.get(name))
            for name in (keys_of(records) if names is None else names)
        }
        return DecisionLog(
            answers, pl.DataFrame(fields), *self._outputs(verdicts), seconds <= self._plan.mature_until
        )

    def _outputs(self, verdicts: list[_Verdict]) -> tuple[Any, Any]:
        predictions = [each.prediction for each in verdicts]
        if not (classes := self.model.classes):
            return np.array(predictions, float)[:, None], np.array(predictions, float)
        by_class = [
            [(each.probabilities or {})[key] for each in verdicts] for key in self.model.explainer.class_keys
        ]
        return np.array(by_class, float).T, np.array(list(map(classes.index, predictions)), np.intp)

    def _check_comparable(self, version: Version) -> None:
        ours, theirs = self.model.target, self.load(version).target
        if (repr(ours.classes), ours.positive_class) != (repr(theirs.classes), theirs.positive_class):
            detail = (
                f"{version} decided in this period, and has other classes or another positive class than "
                f"{self._plan.version}. Set `since` to leave it out."
            )
            raise Invalid("not_comparable", detail, field="since")
