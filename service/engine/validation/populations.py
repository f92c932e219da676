"""The sheets that look at the rows: each input against the outcome, and against the training rows."""

from service.engine.data.names import written_name
from service.engine.report.drift import Drift, Shift
from service.engine.report.exploring import Screening
from service.engine.validation.charts import Chart, Series
from service.engine.validation.figures import (
    HAS_TRAINING_ROWS,
    NEEDS_DATASET,
    NEEDS_LABELS,
    NEEDS_TWO_CLASSES,
)
from service.engine.validation.findings import Findings
from service.engine.validation.sheet import (
    COUNT,
    FINE,
    NUMBER,
    PERCENT,
    RATIO,
    Book,
    Column,
    Sheet,
    listing,
    values_of,
)

_MOST_BARS = 15
_MOST_BINNED = 100  # inputs whose bins are listed
_MOST_SHIFTS = 4  # inputs whose shift is drawn


def screening_sheets(book: Book, found: Findings) -> None:
    sheet, screening, words = Sheet(book, "Screening", 28), found.screening, book.words
    sheet.title("Screening of the inputs")
    if screening is None:
        one_outcome = "The dataset cannot be screened. It needs enough rows of both outcomes."
        sheet.missing(
            NEEDS_TWO_CLASSES if not found.is_risk else one_outcome if found.has_labels else NEEDS_LABELS
        )
        return
    sheet.note(
        "Each input alone, in bins that were chosen on {} rows. Figures on those rows are in-sample.",
        f"{screening.rows:,}",
    )
    top, own = screening.features[:_MOST_BARS], _binned_on(found)
    names = [found.labelled(feature.name) for feature in top]
    samples = {own: "iv", "Validation": "validation.iv"}
    series = [Series(sheet.say(name), names, values_of(top, path)) for name, path in samples.items()]
    sheet.charts(Chart("column", sheet.say("The highest information values (IV)"), series, NUMBER))
    sheet.table(
        screening.with_items(),
        Column("Input", lambda feature: found.labelled(feature.name), is_wide=True),
        *(
            Column(name.upper(), path + name, FINE, over=over)
            for path, over in (("", own), ("validation.", "Validation"))
            for name in ("iv", "ks", "auc")
        ),
        Column("Missing", "missing_rate", PERCENT),
        Column("PSI", "psi", FINE),
        Column("Nearly repeats", lambda feature: words.join(feature.similar), is_wide=True),
        alert=lambda feature: feature.flags,
        is_main=True,
    )
    if any(feature.items for feature in screening.features):
        sheet.note("Of a column of items, only the strongest that are beyond luck are listed.")
    if any(feature.flags for feature in screening.features):
        sheet.note("A shaded input has a warning on the first sheet.")
    _bins(book, found, screening)


def _binned_on(found: Findings) -> str:
    return "Training (in-sample)" if found.is_own else "Dataset"


def _bins(book: Book, found: Findings, screening: Screening) -> None:
    features, own = screening.with_items()[:_MOST_BINNED], _binned_on(found)
    bins = [dict(part) | {"name": feature.name} for feature in features for part in feature.bins]
    columns = [
        Column("Bin", "condition"),
        Column("Rows", "rows", COUNT, over=own),
        Column("Share", "hit_rate", PERCENT, over=own),
        Column("Bad rate", "bad_rate", PERCENT, over=own),
        Column("Lift", "lift", RATIO, over=own),
        Column("WOE", "woe", FINE, over=own),
        Column("Rows", "validation.rows", COUNT, over="Validation"),
        Column("Bad rate", "validation.bad_rate", PERCENT, over="Validation"),
    ]
    sheet = listing(book, "Screening bins", bins, columns)
    sheet.note(
        "WOE is ln(share of the good / share of the bad), so higher is safer. The model has its own cuts."
    )
    if len(features) < len(screening.with_items()):
        sheet.note("Only the {} strongest inputs are listed.", len(features))
    sheet.table(bins, *columns, group=lambda part: found.labelled(part["name"]), is_main=True)


def stability_sheet(book: Book, found: Findings) -> None:
    sheet, drift = Sheet(book, "Stability", n_narrow=9), found.drift
    sheet.title("Stability")
    if drift is None or drift.status == "no_data":
        all_learned = "The model learned from every row of this dataset. This needs another."
        sheet.missing(all_learned if found.is_own else NEEDS_DATASET)
        return
    name = book.words.name("validation" if found.is_own else "dataset")
    sheet.note("Compared with training: {}, {} rows.", name, f"{drift.rows:,}")
    if found.is_split_at_random:
        sheet.note("These rows were held out at random, so they say nothing of change over time.", alert=True)
    if found.repeats_training_rows:
        sheet.note(HAS_TRAINING_ROWS, alert=True)
    if drift.unreadable_rows:
        sheet.note("{} unreadable rows are left out.", f"{drift.unreadable_rows:,}")
    sheet.note("The population stability index (PSI) is stable under 0.1, and a major shift from 0.25.")
    _shifts(sheet, found, drift, name)


def _shifts(sheet: Sheet, found: Findings, drift: Drift, sample: str) -> None:
    def chart(title: str, shift: Shift) -> Chart:
        labels = [sheet.words.bin(part.label) for part in shift.bins]
        shares = {sheet.say("At training"): "training", sample: "current"}
        return Chart(
            "column", title, [Series(name, labels, values_of(shift.bins, at)) for name, at in shares.items()]
        )

    answers = {"The model's output": drift.score, "The tree's leaves": drift.leaves}
    rows = [dict(shift) | {"label": sheet.say(name)} for name, shift in answers.items() if shift]
    for shift in drift.inputs:
        rows.append(dict(shift) | {"label": found.labelled(shift.name)})
        moved = shift.items.largest if shift.items else []
        rows += [dict(own) | {"label": written_name(shift.name, own.item)} for own in moved]
    if drift.score:
        sheet.charts(chart(sheet.say("The model's output"), drift.score))
    sheet.table(
        rows,
        Column("Input", "label", is_wide=True),
        Column("PSI", "psi", FINE),
        Column("Verdict", lambda row: sheet.words.name(row["verdict"]), is_wide=True),
        Column("Used", "used"),
        Column("Missing in training", "training_missing_rate", PERCENT),
        Column("Missing now", "missing_rate", PERCENT),
        Column("Unseen levels", "unseen_rate", PERCENT),
        alert=lambda row: is_shifted(row["verdict"]),
        is_main=True,
    )
    for name, items in ((shift.name, shift.items) for shift in drift.inputs if shift.items):
        sheet.note(
            "The model tests {} items of `{}`, and {} of them shifted. A cell had {} of those that it tests "
            "in training, and has {} now. The column's chart is of the number of all items in a cell.",
            f"{items.tested:,}",
            name,
            f"{items.shifted:,}",
            f"{items.training_mean:.3g}",
            f"{items.mean:.3g}",
        )
    shifted = [shift for shift in drift.inputs if is_shifted(shift.verdict)][:_MOST_SHIFTS]
    for at in range(0, len(shifted), 2):
        sheet.charts(*(chart(found.labelled(shift.name), shift) for shift in shifted[at : at + 2]))


def is_shifted(verdict: str) -> bool:
    return verdict in ("moderate", "major")
