"""The sheet of all that made a version: its options, edits by hand, revisions and update."""

from collections.abc import Iterator, Mapping
from typing import Any

from service.engine.data.categories import canonical_text
from service.engine.data.names import written_name
from service.engine.model.card import ModelChange
from service.engine.validation.findings import Findings
from service.engine.validation.sheet import COUNT, NUMBER, PERCENT, Book, Column, Sheet
from service.engine.validation.words import Words

SETTINGS = {
    "target": "Target",
    "algorithm": "Algorithm",
    "task": "Task",
    "positive_class": "Bad outcome",
    "exclude_labels": "Outcomes left out",
    "features": "Inputs",
    "ignore": "Columns left out",
    "weight": "Weight column",
    "validation": "Method of validation",
    "criterion": "Measure of a split",
    "max_depth": "Maximum depth",
    "min_samples_split": "Fewest rows to split",
    "min_samples_leaf": "Fewest rows in a leaf or bin",
    "min_impurity_decrease": "Least gain of a split",
    "max_leaf_nodes": "Most leaves",
    "max_features": "Inputs tried at a split",
    "max_bins": "Most bins",
    "missing": "Handling of missing values",
    "pruning": "Pruning",
    "ccp_alpha": "Cost of a leaf",
    "confidence": "Confidence in pruning",
    "shrinkage": "Shrinkage",
    "class_weight": "Weights of classes",
    "costs": "Costs of errors",
    "n_estimators": "Trees",
    "learning_rate": "Learning rate",
    "subsample": "Share of rows for a tree",
    "l2_regularization": "L2 regularisation",
    "early_stopping": "Early stopping",
    "teacher": "Teacher model",
    "base_score": "Base score",
    "base_odds": "Good cases to one bad, at that score",
    "pdo": "Points to double the odds",
    "random_state": "Random seed",
}
_CHANGES = {
    "keep": "Weight left to the earlier rows",
    "regrown": "Regrown (leaves)",
    "split": "Split (leaves)",
    "pruned": "Dropped (leaves)",
    "rate": "Estimate moved",
    "effect": "Effect of an input moved",
    "added": "Trees or a table added",
    "held": "Risk not lowered, for want of outcomes",
    "levels": "New levels learned",
    "range": "Range widened",
}


def settings_sheet(book: Book, found: Findings) -> None:
    sheet, words, options, card = (
        Sheet(book, "Settings", n_narrow=8),
        book.words,
        found.model.options,
        found.card,
    )
    asked, tuned = options.model_dump(mode="json"), card.tuning.chosen if card.tuning else {}
    given = options.model_dump(exclude_defaults=True).keys() | options.params.given.keys()
    settled = {name: value for name, value in asked.items() if name not in ("columns", "params", "policy")}
    settled |= {"task": card.task, "positive_class": card.positive_class} | card.params | tuned
    sheet.title("Settings")
    sheet.table(
        list(settled),
        Column("Setting", lambda name: words.say(SETTINGS[name]) if name in SETTINGS else name),
        Column("Option", str, is_wide=True),
        Column("Value", lambda name: _shown(words, settled[name]), is_wide=True),
        Column(
            "Set by",
            lambda name: words.say("Tuning" if name in tuned else "User" if name in given else "Automatic"),
        ),
    )
    if card.tuning and card.tuning.left_out:
        sheet.note("Tuning could not tell these inputs from noise: {}", words.join(card.tuning.left_out))
    columns = {
        name: own.model_dump(mode="json", exclude_defaults=True) for name, own in options.columns.items()
    }
    if rows := [(name, *setting) for name, own in columns.items() for setting in _flattened(own)]:
        sheet.heading("Settings of columns")
        _settings(sheet, "Column", rows)
    _revisions(sheet, found)
    if card.update:
        _update(sheet, found)


def _settings(sheet: Sheet, owner: str, rows: list[tuple[str, str, Any]]) -> None:
    sheet.table(
        rows,
        Column(owner, lambda row: row[0]),
        Column("Option", lambda row: row[1], is_wide=True),
        Column("Value", lambda row: _shown(sheet.words, row[2]), is_wide=True),
    )


def _flattened(value: Any, *path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and any(isinstance(item, Mapping) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping) or (path and not value):
        yield ".".join(path), value
        return
    for name, part in value.items():
        yield from _flattened(part, *path, str(name))


def _shown(words: Words, value: Any) -> str:
    if isinstance(value, Mapping):
        value = [f"{name} = {_shown(words, part)}" for name, part in _flattened(value) if part is not None]
    if isinstance(value, list):
        return (
            words.join(
                [f"[{_shown(words, own)}]" if isinstance(own, list) else _shown(words, own) for own in value]
            )
            or "-"
        )
    return value if isinstance(value, str) else canonical_text(value) or "-"


def _revisions(sheet: Sheet, found: Findings) -> None:
    """List what each revision changed, oldest first."""
    revisions = [(entry["model"], entry.get("revision") or {}) for entry in found.lineages()][::-1]
    edits = [(name, edit) for name, revision in revisions for edit in revision.get("edits") or []]
    if edits or any(notice.code == "edited" for notice in found.card.warnings):
        sheet.heading("Edits by hand")
        sheet.table(
            edits,
            Column("Version", lambda pair: pair[0]),
            Column("Edit", lambda pair: _edit(sheet.words, pair[1]), is_wide=True),
        )
        sheet.note(
            "Nodes and bins are numbered as in the version that was edited."
            if edits
            else "This model was edited by hand. The edits are in the lineage of the version that made them."
        )
    rows = [(name, *setting) for name, own in revisions for setting in _flattened({**own, "edits": None})]
    if rows := [row for row in rows if row[1] != "edits"]:
        sheet.heading("Revisions")
        _settings(sheet, "Version", rows)


def _edit(words: Words, edit: Mapping[str, Any]) -> str:
    if edit.get("node") is not None:
        phrase = "Node {node}: drop its split" if edit.get("prune") else "Node {node}: cut at {threshold}"
    elif edit.get("merge") is not None:
        phrase = "Bin {bin} of `{feature}`: merge bin {merge} into it"
    elif edit.get("levels"):
        phrase = "Bin {bin} of `{feature}`: move {levels} into it"
    else:
        phrase = "Bin {bin} of `{feature}`: end it at {threshold}"
    try:
        named = {**edit, "levels": words.join(edit.get("levels") or [])}
        if edit.get("item") is not None:
            named["feature"] = written_name(str(edit["feature"]), str(edit["item"]))
        return words.say(phrase, **named)
    except KeyError:  # An imported file can say anything of itself.
        return _shown(words, edit)


def _update(sheet: Sheet, found: Findings) -> None:
    words, update = sheet.words, found.card.update
    assert update
    sheet.heading("Update from new rows")
    sheet.facts(
        [
            ("Updates since training", update.number),
            ("New rows learned from", update.rows, COUNT),
            ("New rows with no outcome", update.unlabelled_rows, COUNT),
            ("Weight left to the earlier rows", update.keep, PERCENT),
            ("New rows whose answer changed", update.flipped, PERCENT),
        ]
    )

    def subject(change: ModelChange) -> str | None:
        return change.rule or change.feature

    sheet.heading("What the update changed")
    sheet.table(
        found.card.changes or [],
        Column("Change", lambda change: words.say(_CHANGES.get(change.kind, change.kind))),
        Column("Node", "node", NUMBER),
        Column("Before", lambda change: _rounded(change.before), NUMBER),
        Column("After", lambda change: _rounded(change.after), NUMBER),
        Column("New rows", "rows", COUNT),
        # A change's sentence is in English, and its fields tell the same.
        Column("Input or rule", subject, is_wide=True)
        if words.is_chinese
        else Column("Why", "detail", is_wide=True),
    )


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)
