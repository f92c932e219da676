"""A model as one SELECT. Each defined value is a column, added in the first step that has all it needs."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from service.engine.data.column import Column
from service.engine.model import Model
from service.engine.options import Label
from service.engine.report.export.dialects import DIALECTS, Dialect
from service.engine.report.export.formula import Formula
from service.engine.report.export.syntax import (
    ALWAYS,
    NEVER,
    Line,
    Name,
    Predicate,
    Syntax,
    Test,
    not_exportable,
)
from service.engine.report.export.verdicts import verdicts

SOURCE = "t"

_DEFINED = re.compile(r"wt(\d{1,9})_")
_FUNCTIONS = {"exp": "EXP", "pow": "POWER"}
_ANSWER_COLUMNS = 6  # prediction, risk, decision, grade, decided_by and score
_LONG = 10_000  # characters of an expression
_BATCH = 50  # of terms that are joined, which counts toward a database's limit of depth or of arguments


class SqlSyntax(Syntax):
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._step_of: dict[int, int] = {}
        self.steps: defaultdict[int, list[str]] = defaultdict(list)
        self.holds = cache(self._holds)
        self._string, self._double = cache(dialect.string), cache(dialect.double)

    def quoted(self, name: str) -> str:
        quote = self.dialect.quote
        if "\0" in name or not name or ("${" in name and not self.dialect.nests_with):
            raise not_exportable(f"{self.dialect.title} cannot have the name {name!r}. Rename it.")
        return quote + name.replace(quote, quote * 2) + quote

    def define(self, label: str, expression: str, is_text: bool = False) -> Name:
        number = len(self._step_of) + 1
        step = 1 + max(
            (self._step_of.get(int(used), 0) for used in set(_DEFINED.findall(expression))), default=0
        )
        self._step_of[number] = step
        name = Name(f"wt{number}_" + re.sub(r"[\W\U00010000-\U0010ffff]", "", label)[:16])
        if len(expression) > _LONG:
            expression = self.dialect.long.format(expression)
        self.steps[step].append(f"{expression} AS {self.value(name)}")
        return name

    def reuse(self, expression: str) -> str:
        return expression

    def value(self, value: Label | Name | None) -> str:
        if isinstance(value, Name):
            return value.text if value.text.isascii() else self.quoted(value.text)
        if isinstance(value, str):
            if "\0" in value:
                raise not_exportable(f"SQL text cannot hold the NUL character in {value!r}.")
            return self._string(value)
        if isinstance(value, float):
            return self._double(value) if math.isfinite(value) else "-" * (value < 0) + self.dialect.infinity
        return "NULL" if value is None else str(value).upper()

    def call(self, function: str, *arguments: str) -> str:
        if function in _FUNCTIONS:
            return f"{_FUNCTIONS[function]}({', '.join(arguments)})"
        if len(arguments) == 1:
            return arguments[0]
        if function == "max":
            if len(arguments) > _BATCH:
                return self.call("max", *(self.call("max", *batch) for batch in _batches(arguments)))
            return f"{self.dialect.greatest}({', '.join(arguments)})"
        # Only a product's first factor is ever a product, so it needs no brackets, which would pile up.
        joined = f"\n    {function} " if function == "+" and len(arguments) > 2 else f" {function} "
        return joined.join(arguments) if function == "*" else f"({joined.join(arguments)})"

    def choose(self, choices: Sequence[tuple[Predicate, str]], otherwise: str) -> str:
        whens = [f"WHEN {self.holds(when)} THEN {then} " for when, then in choices if when != NEVER]
        return f"CASE {''.join(whens)}ELSE {otherwise} END" if whens else otherwise

    def tree(self, lines: Sequence[Line], answers: Sequence[Label]) -> str:
        if not lines[0].opens:
            return self.value(answers[lines[0].node])
        if (deepest := max(line.level for line in lines)) > self.dialect.most_levels:
            raise not_exportable(
                f"This tree is so large that its CASE nests {deepest} deep, and {self.dialect.title} can be "
                f"relied on for {self.dialect.most_levels}. Train a smaller tree, or use another `dialect`."
            )
        written, is_first = ["CASE"], True
        for level, when, node, opens in lines[1:]:
            indent, answer = "  " * (level + 2), "CASE" if opens else self.value(answers[node])
            if when != ALWAYS:
                written.append(f"{indent}WHEN {self.holds(when)} THEN {answer}")
            else:
                written.append(f"{indent}{'WHEN TRUE THEN' if is_first else 'ELSE'} {answer} END")
            is_first = opens
        return "\n".join(written)

    def _holds(self, predicate: Predicate) -> str:
        if isinstance(predicate, Test):
            subject, operand = self.value(predicate.subject), predicate.operand
            if not isinstance(operand, tuple):
                return f"{subject} {predicate.operator} {self._compared(operand)}"
            listed = f" ({', '.join(map(self._compared, operand))})" if operand else ""
            return f"{subject} {predicate.operator.upper()}{listed}"
        if not predicate.parts:
            return "TRUE" if predicate == ALWAYS else "FALSE"
        parts = [
            self.holds(part) if isinstance(part, Test) else f"({self.holds(part)})"
            for part in predicate.parts
        ]
        join = f" {predicate.by.upper()} ".join
        while len(parts) > _BATCH:
            parts = [f"({join(batch)})" for batch in _batches(parts)]
        return join(parts)

    def _compared(self, value: float | str | Name) -> str:
        """Write a comparison's operand. A whole number needs no type beside a double."""
        is_whole = isinstance(value, float) and value % 1 == 0 and abs(value) < 2**31
        return self.value(int(value) if is_whole and isinstance(value, float) else value)

    def number(self, column: Column) -> Name:
        template = self.dialect.days if column.type == "date" else self.dialect.number
        return self.define(column.name, template.format(f"{SOURCE}.{self.quoted(column.name)}"))

    def is_infinite(self, number: Name) -> Predicate:
        return Test(number, "in", (-math.inf, math.inf)) if self.dialect.infinity else NEVER

    def text(self, column: Column) -> Name:
        trimmed = self.dialect.text.format(f"{SOURCE}.{self.quoted(column.name)}")
        return self.define(column.name, f"NULLIF({trimmed}, '')")

    def translate(self, text: Name, characters: dict[str, str]) -> str:
        expression, template = self.value(text), self.dialect.translate
        if template:
            return template.format(
                expression, *(self.value("".join(side)) for side in (characters, characters.values()))
            )
        for old, new in characters.items():
            expression = self.replace(expression, old, new)
        return expression

    def replace(self, text: str, old: str, new: str) -> str:
        if text.startswith("REPLACE(" * _BATCH):
            text = self.value(self.define("text", text))
        return f"REPLACE({text}, {self.value(old)}, {self.value(new)})"

    def lower(self, text: str) -> str:
        return f"LOWER({text})"

    def without_end(self, text: str, characters: str) -> str:
        return self.dialect.without_end.format(text, characters)

    def without_zeros(self, text: Name) -> str:
        name = self.value(text)
        shortened = self.without_end(self.without_end(name, "0"), ".")
        return f"CASE WHEN {name} LIKE '%.%0' AND {name} NOT LIKE '%.%.%' THEN {shortened} ELSE {name} END"


def _batches(parts: Sequence[str]) -> list[Sequence[str]]:
    return [parts[start : start + _BATCH] for start in range(0, len(parts), _BATCH)]


def to_sql(model: Model, dialect: str | None, table: str | None, keep: list[str] | None) -> str:
    syntax = SqlSyntax(DIALECTS[dialect or "sqlite"])
    formula = Formula(model, syntax)
    nulls = {"risk": syntax.dialect.double_type, "decision": syntax.dialect.text_type}
    answers = {"prediction": ""} | {name: f"CAST(NULL AS {kind})" for name, kind in nulls.items()}
    answers |= _answers(model, formula, syntax)
    _check_columns(model, [model.fields[feature].name for feature in formula.inputs.names], syntax)

    # New columns come first, since SQLite takes the first of two with one name, as in a table scored before.
    source = ".".join(map(syntax.quoted, (table or "records").split(".")))
    steps = []
    for number, columns in sorted(syntax.steps.items()):
        select = _select([*columns, f"{SOURCE}.*"], source)
        steps.append(f"wt_step{number} AS (\n  {select} {syntax.dialect.fence}".rstrip() + "\n)")
        source = f"wt_step{number}"
    kept = [f"{SOURCE}.{syntax.quoted(name)}" for name in keep] if keep else [f"{SOURCE}.*"]
    columns = [f"{answer} AS {name}" for name, answer in answers.items()] + kept
    if not steps:
        return _select(columns, source) + "\n"
    preamble = "WITH " + ",\n".join(steps) + "\n"
    if syntax.dialect.nests_with:
        return _select(columns, f"(\n{preamble}SELECT * FROM {source}\n)") + "\n"
    return preamble + _select(columns, source) + "\n"


def _select(columns: Sequence[str], source: str) -> str:
    return "SELECT\n    " + ",\n    ".join(columns) + f"\n  FROM {source} {SOURCE}"


def _answers(model: Model, formula: Formula, syntax: SqlSyntax) -> dict[str, str]:
    positive = model.target.positive_index
    if formula.is_plain:
        prediction, risk = _plain_answers(model, formula, syntax)
    else:
        outputs = formula.outputs()
        prediction, risk = formula.prediction(outputs), None if positive is None else outputs[positive]
    if risk is None:
        return {"prediction": prediction}
    answers = {"prediction": prediction, "risk": syntax.value(risk), **verdicts(model, formula, syntax, risk)}
    return answers | ({"score": syntax.value(formula.points)} if model.predictor.scorecard else {})


def _plain_answers(model: Model, formula: Formula, syntax: SqlSyntax) -> tuple[str, Name | None]:
    """Write the prediction and the risk each as one CASE over the leaves, as a person would."""
    lines, output = formula.trees[0].lines(), formula.trees[0].tree.output
    classes, positive = model.classes, model.target.positive_index

    def define(label: str, answers: Sequence[Label]) -> Name:
        return syntax.define(label, formula.answered(syntax.tree(lines, answers)))

    labels = [classes[at] for at in model.predictor.labels(output)] if classes else output[:, 0].tolist()
    prediction = syntax.value(define("prediction", labels))
    return prediction, None if positive is None else define("risk", output[:, positive].tolist())


def _check_columns(model: Model, read: list[str], syntax: SqlSyntax) -> None:
    dialect, seen = syntax.dialect, dict[str | bytes, str]()
    for name in read:
        if (other := seen.setdefault(dialect.same_name(name), name)) != name:
            raise not_exportable(f"{dialect.title} takes `{other}` and `{name}` for one column. Rename one.")
    needed = len(model.fields) + sum(map(len, syntax.steps.values())) + _ANSWER_COLUMNS
    if needed > dialect.most_columns:
        raise not_exportable(
            f"The query would need {needed:,} columns, and {dialect.title} allows {dialect.most_columns:,}. "
            "Train on fewer inputs."
        )
