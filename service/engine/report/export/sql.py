"""A model as one SELECT."""

from collections.abc import Sequence

from service.engine.model import Model
from service.engine.report.export.dialects import DIALECTS, Dialect
from service.engine.report.export.formula import Formula
from service.engine.report.export.options import ExportOptions
from service.engine.report.export.sql_syntax import SOURCE, SqlSyntax
from service.engine.report.export.syntax import Name, not_exportable


def to_sql(model: Model, options: ExportOptions) -> str:
    dialect = DIALECTS[options.dialect or "sqlite"]
    syntax = SqlSyntax(dialect)
    formula = Formula(model, syntax)
    nulls = {"risk": dialect.double_type, "decision": dialect.text_type}
    answers = {"prediction": ""} | {name: f"CAST(NULL AS {kind})" for name, kind in nulls.items()}
    answers |= _answers(model, formula, syntax)
    _check_columns(model, [model.columns[feature].name for feature in formula.inputs.names], syntax, dialect)

    # New columns come first, since SQLite takes the first of two with one name, as in a table scored before.
    source = ".".join(map(syntax.quoted, (options.table or "records").split(".")))
    steps = []
    for number, columns in sorted(syntax.steps.items()):
        select = _select([*columns, f"{SOURCE}.*"], source)
        steps.append(f"wt_step{number} AS (\n  {select} {dialect.fence}".rstrip() + "\n)")
        source = f"wt_step{number}"
    kept = [f"{SOURCE}.{syntax.quoted(name)}" for name in options.keep] if options.keep else [f"{SOURCE}.*"]
    columns = [f"{answer} AS {name}" for name, answer in answers.items()] + kept
    if not steps:
        return _select(columns, source) + "\n"
    preamble = "WITH " + ",\n".join(steps) + "\n"
    if dialect.nests_with:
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
    return {"prediction": prediction, "risk": syntax.value(risk), **formula.verdicts(risk)}


def _plain_answers(model: Model, formula: Formula, syntax: SqlSyntax) -> tuple[str, Name | None]:
    """Each leaf's own prediction and risk, as a person would write them."""
    lines, output, positive = (
        formula.trees[0].lines(),
        formula.trees[0].tree.output,
        model.target.positive_index,
    )
    classes = model.classes
    labels = [classes[at] for at in model.predictor.labels(output)] if classes else output[:, 0].tolist()
    prediction = syntax.value(syntax.define("prediction", formula.answered(syntax.tree(lines, labels))))
    if positive is None:
        return prediction, None
    return prediction, syntax.define(
        "risk", formula.answered(syntax.tree(lines, output[:, positive].tolist()))
    )


def _check_columns(model: Model, read: list[str], syntax: SqlSyntax, dialect: Dialect) -> None:
    seen: dict[str | bytes, str] = {}
    for name in read:
        if (other := seen.setdefault(dialect.same_name(name), name)) != name:
            raise not_exportable(f"{dialect.title} takes `{other}` and `{name}` for one column. Rename one.")
    needed = (
        len(model.columns)
        + sum(map(len, syntax.steps.values()))
        + len(("prediction", "risk", "decision", "grade"))
    )
    if needed > dialect.most_columns:
        raise not_exportable(
            f"The query would need {needed:,} columns, and {dialect.title} allows {dialect.most_columns:,}. "
            "Train on fewer inputs."
        )
