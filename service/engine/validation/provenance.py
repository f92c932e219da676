"""The sheet that says where a version came from: its data and its lineage."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from service.engine.model.card import Input, ValidationSummary
from service.engine.validation.findings import Findings
from service.engine.validation.sheet import COUNT, PERCENT, Book, Column, Sheet
from service.engine.validation.words import Words

_HELD_OUT = {
    "fraction": "A random share of the rows",
    "time": "Out of time: `{column}` from {start}",
    "dataset": "Another dataset",
    "folds": "{folds}-fold cross-validation",
    "none": "None",
}


def data_sheet(book: Book, found: Findings) -> None:
    sheet, card, words = Sheet(book, "Data", 30, 7), found.card, book.words
    sheet.title("Data and lineage")
    sheet.facts([("Target", card.target), ("Classes", words.join(card.classes))])
    if held := card.validation:
        sheet.facts(
            [
                ("Method of validation", held_out(words, held)),
                ("Training rows", held.training_rows, COUNT),
                ("Validation rows", held.validation_rows, COUNT),
                ("Kept together by", held.group),
                ("Copies kept together", held.copies or None, COUNT),
            ]
        )
    sheet.facts([("The given dataset", given_dataset(words, found))])
    for entry in found.history:
        _lineage(sheet, entry, "Lineage of {}")
    if not found.history:
        sheet.note("A model file holds no lineage. A report from the server has it.")
    sheet.heading("Inputs")
    sheet.table(
        card.inputs,
        Column("Input", lambda own: found.labelled(own.name)),
        Column("Type", lambda own: words.name(own.type)),
        Column(
            "Used", lambda own: words.say("Rules only" if own.rules_only else "Yes" if own.used else "No")
        ),
        Column("Missing", lambda own: None if own.rules_only else own.missing_rate, PERCENT),
        Column("Values in training", lambda own: _values(words, own), is_wide=True),
    )


def held_out(words: Words, held: ValidationSummary) -> str:
    return words.say(_HELD_OUT[held.method], **dict(held))


def given_dataset(words: Words, found: Findings) -> str:
    if found.table is None:
        return words.say("None")
    about = "{} rows: the table that it was trained on" if found.is_own else "{} rows"
    rows = words.say(about if found.has_labels else "{} rows, with no outcomes", f"{found.table.height:,}")
    return words.say("{}: {}", found.dataset, rows) if found.dataset else rows


def _lineage(sheet: Sheet, entry: Mapping[str, Any], heading: str) -> None:
    dataset = entry.get("dataset")
    sheet.heading(heading, entry["model"])
    sheet.facts(
        [
            ("Origin", sheet.words.name(entry["origin"])),
            ("Created", moment(entry["created_at"])),
            ("By", entry.get("created_by")),
            ("Based on", entry.get("based_on")),
            ("Job", entry.get("job")),
            ("Dataset", sheet.words.join(dataset) if isinstance(dataset, list) else dataset),
            ("SHA-256 of the dataset", entry.get("dataset_sha256")),
            ("Validation dataset", entry.get("validation_dataset")),
            ("SHA-256 of the imported file", entry.get("file_sha256")),
        ]
    )
    if source := entry.get("imported_from"):
        _lineage(sheet, source, "Lineage of {}, as the imported file tells it")


def moment(time: datetime | str) -> str:
    parsed = datetime.fromisoformat(time) if isinstance(time, str) else time
    return f"{parsed.astimezone(UTC) if parsed.tzinfo else parsed:%Y-%m-%d %H:%M} UTC"


def _values(words: Words, own: Input) -> str | None:
    if own.levels is None:
        ends = (
            f"{end:.7g}" if isinstance(end, float) and abs(end) < 1e7 else end for end in (own.low, own.high)
        )
        phrase = "{} to {} items in a cell" if own.type == "items" else "{} to {}"
        return None if own.low is None else words.say(phrase, *ends)
    return words.some(own.levels)
