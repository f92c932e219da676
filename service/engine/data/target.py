"""What a model predicts, and how its task, classes and positive class are inferred from a table."""

import json
import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from pydantic import Field

from service.engine.data.categories import are_numbers, canonical_text, count_levels
from service.engine.data.checks import NO_OPTIONS, check_classes, declared_task
from service.engine.data.column import Column
from service.engine.data.frames import Cells, Table, take
from service.engine.data.notice import Notice, listed, quoted
from service.engine.data.parsing import distinct_cells, infer_column, parse, refuse_unreadable
from service.engine.files.numbers import Mark
from service.engine.jit import Array
from service.engine.options import Label, Options, Task, TrainOptions
from service.engine.sampling import systematic_sample
from service.errors import Invalid

MOST_NUMBERED_CLASSES = 10
_FEWEST_TO_MEASURE = 10

_BAD = (
    r"\b(?:bad|default|delinq|dlq|charged? ?off|writ(?:e|ten) ?off|overdue|past ?due|arrears|fraud|dpd|fpd)"
    r"|\b(?:late|npl)\b|坏|壞|违约|違約|逾期|欺诈|欺詐|不良|呆账|核销"
)
_GOOD = r"\b(?:good|paid|repaid|settled|performing|creditworthy)\b|^current$|好|正常|结清|还清"
_NOT = r"\b(?:not?|non|never|un) (?:fully |in )?|[未无無非不]|[没沒]有?"
_WORD = re.compile(f"({_NOT})??(?:({_BAD})|{_GOOD})")
_WHETHER = re.compile("是否|有[无無]|有[没沒]有")
_YES = {"1": "0", "true": "false", "yes": "no", "y": "n", "t": "f", "是": "否"}


class Target(Options):
    name: str
    task: Task
    classes: list[Label] = Field(default_factory=list)  # numbers by value, text by code point
    positive_class: Label | None = None  # set exactly when there are two classes
    case_sensitive: bool = False
    decimal: Mark = "."

    @property
    def positive_index(self) -> int | None:
        return None if self.positive_class is None else self.classes.index(self.positive_class)

    @cached_property
    def column(self) -> Column:
        """Return the target as a `Column`, so that labels are parsed as any input's values are."""
        return Column(
            name=self.name,
            type="categorical" if self.task == "classification" else "numeric",
            levels=[canonical_text(label) or "" for label in self.classes],
            case_sensitive=self.case_sensitive,
            decimal=self.decimal,
        )

    def index(self, label: Label, field: str | None = None) -> int:
        """Return the position of the class that an option names, in any of the ways to write it."""
        code = parse(label, self.column) if self.classes else -1
        if not code >= 0:
            known = f"Its classes are {listed(self.classes)}" if self.classes else "It is a number to predict"
            detail = f"{quoted(label)} is not a class of `{self.name}`. {known}."
            raise Invalid("unknown_class", detail, field=field)
        return int(code)


def infer_target(table: Table, options: TrainOptions, rows: Array) -> tuple[Target, list[Notice]]:
    """Infer the task and the classes from these rows. `with_positive_class` completes the target."""
    name, asked = options.target, options.columns.get(options.target, NO_OPTIONS)
    cells = take(table[name], rows)
    task = declared_task(options)
    if task != "classification":
        parsed = infer_column(cells, "numeric" if task else None)
        if parsed.type == "date":
            detail = f'`{name}` holds dates. To predict them as classes, set "task": "classification".'
            raise Invalid("invalid_target", detail, field="target")
        if parsed.values is not None:
            refuse_unreadable(
                Column(name=name, type="numeric"), cells, parsed.values, rows, declared=bool(task)
            )
            if (task or _task_of_values(parsed.values)) == "regression":
                return Target(name=name, task="regression", decimal=parsed.decimal), []
    return classes_of(name, cells, asked.case_sensitive)


def task_of_numbers(n_distinct: int, distinct: Iterable[Any]) -> Task:
    """Infer the task of a numeric target: a few whole numbers are classes."""
    are_classes = n_distinct <= MOST_NUMBERED_CLASSES and not any(number % 1 for number in distinct)
    return "classification" if are_classes else "regression"


def _task_of_values(values: Array) -> Task:
    """Look at a sample first, which spares most regressions a pass over every row."""
    for part in (values[systematic_sample(len(values), 256)], values):
        distinct, codes = distinct_cells(part)
        seen = np.array(distinct, np.float64)[np.flatnonzero(np.bincount(codes))]
        seen = seen[~np.isnan(seen)]
        if task_of_numbers(len(seen), seen) == "regression":
            return "regression"
    return "classification"


def classes_of(name: str, cells: Cells, case_sensitive: bool) -> tuple[Target, list[Notice]]:
    distinct, codes = distinct_cells(cells)
    counts = np.bincount(codes, minlength=len(distinct)).tolist()
    levels, notices = count_levels(name, distinct, counts, case_sensitive)
    classes: list[Label] = list(levels)
    # A file's numbers stay text only if some cells are markers. Text that is all numbers was sent as text.
    is_text = isinstance(cells, pl.Series) and cells.dtype in (pl.String, pl.Date)
    if not is_text or (are_numbers(levels) and not set(distinct) <= {*levels, None}):
        classes = [json.loads(level) for level in levels if level not in ("inf", "-inf")]
    return Target(name=name, task="classification", classes=classes, case_sensitive=case_sensitive), notices


def with_positive_class(target: Target, options: TrainOptions, y: Array) -> tuple[Target, list[Notice]]:
    if len(target.classes) == 1:
        raise one_class(target.name, target.classes[0])
    check_classes(options, len(target.classes))
    if len(target.classes) != 2:
        return target, []
    if options.positive_class is not None:
        stated = target.classes[target.index(options.positive_class, "positive_class")]
        return target.model_copy(update={"positive_class": stated}), []
    assumed, notice = assumed_positive(target, y)
    return target.model_copy(update={"positive_class": assumed}), [notice]


def one_class(name: str, label: Label) -> Invalid:
    detail = f"`{name}` has only one class in the training rows, {quoted(label)}. It needs two or more."
    return Invalid("one_class", detail, field="target")


def rare_classes(target: Target, measured: Array) -> list[Notice]:
    """Warn of classes with too few rows in `measured`, the labels that the metrics will come from."""
    counts = np.bincount(measured.astype(np.intp), minlength=len(target.classes))
    rare = [label for label, count in zip(target.classes, counts, strict=True) if count < _FEWEST_TO_MEASURE]
    if not rare:
        return []
    detail = (
        f"Fewer than {_FEWEST_TO_MEASURE} of the rows that measure this model have the class {listed(rare)}, "
        "so its metrics are unreliable. Add rows, or merge classes."
    )
    facts = {"classes": rare[:8], "fewest": _FEWEST_TO_MEASURE}
    return [Notice(code="rare_class", feature=target.name, detail=detail, facts=facts)]


def assumed_positive(target: Target, y: Array) -> tuple[Label, Notice]:
    """Guess which of two classes is the bad outcome: by their names, the target's name, or rarity."""
    first, second = (canonical_text(label) or "" for label in target.classes)
    yes = 1 if _YES.get(second.lower()) == first.lower() else -1 * (_YES.get(first.lower()) == second.lower())
    if lean := _badness(second) - _badness(first):
        why = "which reads as the bad outcome"
    elif lean := yes * _badness(target.name):
        why = f"since the column is named `{target.name}`"
    else:
        lean, why = 1 if y.sum() * 2 <= len(y) else -1, "the rarer class"
    label = target.classes[lean > 0]
    detail = f"`risk` is the probability of {quoted(label)}, {why}. Set `positive_class` to choose."
    facts = {"label": label}
    return label, Notice(code="positive_class_assumed", feature=target.name, detail=detail, facts=facts)


def _badness(text: str) -> int:
    """Return 1 for `default` or `not paid`, -1 for `repaid` or `未逾期`, and 0 for `good_bad` or `status`."""
    words = _WHETHER.sub("", re.sub(r"[\W_\d]+|(?<=[a-z])(?=[A-Z])", " ", text).lower())
    words = re.sub(r"\b(non|un)(?=default|delinq|fraud|paid|perform)", r"\1 ", words)
    signs = {1 if bool(bad) != bool(negation) else -1 for negation, bad in _WORD.findall(words)}
    return sum(signs)
