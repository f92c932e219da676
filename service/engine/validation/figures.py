"""What several sheets share: the metrics' names and formats, and notes on which rows were measured."""

from service.engine.model.card import Measured
from service.engine.report.evaluate import Evaluation
from service.engine.validation.findings import Findings
from service.engine.validation.sheet import COUNT, FINE, NUMBER, PERCENT, Column, Sheet
from service.engine.validation.words import Words

IN_SAMPLE = (
    "In-sample figures are shaded. They come from rows that the model learned from, and so flatter it."
)
HAS_TRAINING_ROWS = "The given dataset has training rows, so its figures are in-sample."
NEEDS_DATASET = "This needs a dataset. Make the report again with one."
NEEDS_LABELS = "This needs a dataset with outcomes. Make the report again with one."
NEEDS_TWO_CLASSES = "This is only for a target with two classes."
WITHOUT_RULES = "Rules read {}, which the dataset lacks. So these figures are of the cut-offs alone."

METRICS = {
    "bad_rate": ("Bad rate", PERCENT),
    "mean_risk": ("Mean risk", PERCENT),
    "auc": ("AUC", FINE),
    "ks": ("KS", FINE),
    "gini": ("Gini", FINE),
    "brier": ("Brier score", FINE),
    "log_loss": ("Log loss", FINE),
    "accuracy": ("Accuracy", PERCENT),
    "rmse": ("RMSE", None),
    "mae": ("MAE", None),
    "r2": ("R²", FINE),
}


def sample_name(words: Words, metrics: Measured) -> str:
    return words.sample(words.name(metrics["measured_on"]), metrics["in_sample"])


def unit(found: Findings) -> str:
    """Return the number format of an outcome: a share, or the target with about four digits."""
    if found.card.classes:
        return PERCENT
    error = found.card.metrics.get("rmse", 0) if found.card.metrics else 0
    return NUMBER if error < 0.01 else "#,##0.000" if error < 10 else "#,##0.0" if error < 1000 else COUNT


def headline(found: Findings) -> tuple[str, ...]:
    """Name the few metrics for a table that has no room for all."""
    if found.is_risk:
        return "bad_rate", "mean_risk", "auc", "ks"
    return ("accuracy", "log_loss") if found.card.classes else ("rmse", "mae", "r2")


def metric_columns(found: Findings, *names: str) -> list[Column]:
    chosen = [(name, *METRICS[name]) for name in names or METRICS]
    return [Column(title, f"metrics.{name}", format or unit(found)) for name, title, format in chosen]


def interval_columns(path: str, format: str = PERCENT, over: str = "Its 95% interval") -> list[Column]:
    return [Column("From", f"{path}.low", format, over=over), Column("To", f"{path}.high", format, over=over)]


def samples_table(sheet: Sheet, found: Findings, *metrics: str) -> None:
    sheet.table(
        found.samples,
        Column("Sample", lambda own: sample_name(sheet.words, own.metrics), is_wide=True),
        Column("Rows", "metrics.rows", COUNT),
        *metric_columns(found, *metrics),
        alert=lambda own: own.metrics["in_sample"],
    )
    if not found.samples:
        sheet.note(NEEDS_LABELS, alert=True)
    elif any(own.metrics["in_sample"] for own in found.samples):
        sheet.note(IN_SAMPLE)
    for figures in (own.metrics for own in found.samples if "sample_rows" in own.metrics):
        name, rows = sample_name(sheet.words, figures), f"{figures['sample_rows']:,}"
        sheet.note("{}: the figures are estimated from a sample of {} of its rows.", name, rows)


def measured_on(sheet: Sheet, evaluation: Evaluation) -> None:
    """Say which rows the figures below are of."""
    metrics, unlabelled = evaluation.metrics, evaluation.unlabelled_rows
    name, rows = sample_name(sheet.words, metrics), f"{metrics['rows']:,}"
    if not metrics["rows"]:
        sheet.note(
            "Measured on: {}, {} rows with no outcome.", name, f"{unlabelled:,}", alert=evaluation.in_sample
        )
    elif unlabelled:
        phrase = (
            "Measured on: {}, {} rows. Another {} have no outcome, and count only in shares of decisions."
        )
        sheet.note(phrase, name, rows, f"{unlabelled:,}", alert=evaluation.in_sample)
    else:
        sheet.note("Measured on: {}, {} rows.", name, rows, alert=evaluation.in_sample)
    if metrics["measured_on"] == "cross_validation":
        sheet.note("In cross-validation each row is answered by a model that was trained without it.")
