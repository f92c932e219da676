"""The sheets that show the model itself: its inputs' importance, and its tree and rules or its scorecard."""

from itertools import starmap, zip_longest
from typing import Any, NamedTuple

from service.engine.data.categories import canonical_text
from service.engine.data.names import written_name
from service.engine.report.cut_scores import score_range
from service.engine.report.observed import Observed
from service.engine.report.rules import BinRule
from service.engine.tree.scorecard import Scorecard
from service.engine.validation.charts import Chart, Series
from service.engine.validation.figures import HAS_TRAINING_ROWS, unit
from service.engine.validation.findings import Findings
from service.engine.validation.sheet import (
    COUNT,
    NUMBER,
    PERCENT,
    RATIO,
    SIGNED,
    Book,
    Column,
    Sheet,
    listing,
    value_of,
)
from service.engine.validation.words import Words

_MOST_BARS = 15
# Each sample's name, by the path to its figures in a line.
_SAMPLES = {"own": "Training (in-sample)", "own.validation": "Validation", "given.validation": "Dataset"}
_FLAGS = (
    "Shaded: the outcomes outside training differ by more than chance (Differs), or fall on the other side "
    "of the average (Reversed). Under 20 rows are too few to tell (Few rows)."
)


class _Line(NamedTuple):
    """A node or a bin, counted on the model's own rows and on the given dataset."""

    own: Any
    given: Any


def importance_sheet(book: Book, found: Findings) -> None:
    sheet, card = Sheet(book, "Importance", n_narrow=6), found.card
    shares, permuted = card.importances, card.permutation_importances or {}
    alike = {name: group.features for group in card.feature_groups for name in group.features}
    sheet.title("Importance of the inputs")
    if card.scorecard:
        sheet.note("Each input's share of the spread of points in training.")
    else:
        sheet.note("Each input's share of the gain in training.")
    if permuted:
        sheet.note("Permutation importance is the rise in validation error when an input is shuffled.")
    if found.model.predictor.is_ensemble and not card.scorecard:
        sheet.note(
            "This model has {} trees, so no table can show its rules. Importance shows neither the direction "
            "of an effect nor how inputs interact. Each answer gives its own reasons.",
            f"{card.n_trees:,}",
            alert=True,
        )
    if top := [name for name in shares if shares[name]][:_MOST_BARS]:
        series = Series(
            sheet.say("Importance"), list(map(found.labelled, top)), [shares[name] for name in top]
        )
        sheet.charts(Chart("bar", sheet.say("The most important inputs"), [series]))
    sheet.table(
        list(shares),
        Column("Input", found.labelled, is_wide=True),
        Column("Importance", shares.get, PERCENT),
        Column("Permutation importance", permuted.get, "0.0000" if card.classes else "0.00E+00"),
        Column(
            "Nearly repeats",
            lambda name: book.words.join([other for other in alike.get(name, []) if other != name]),
            is_wide=True,
        ),
        is_main=True,
    )


def model_sheets(book: Book, found: Findings) -> None:
    if not found.rules:
        return
    if card := found.model.predictor.scorecard:
        _scorecard(book, found, card, _lines(found))
        return
    _tree(book, found, _lines(found))
    _rules(book, found, _ends(found))


def not_holding_up(words: Words, found: Findings) -> str | None:
    """Count the lines that are shaded on the sheet of the rules, or of the scorecard."""
    if not found.rules or found.card.summary_tree:
        return None
    lines = _lines(found) if found.card.scorecard else _ends(found)
    of_tree = "{} of {} leaves" if found.max_depth is None else "{} of the {} rules that are listed"
    failing = sum(map(_is_flagged, lines))
    return (
        words.say("{} of {} bins" if found.card.scorecard else of_tree, failing, len(lines))
        if failing
        else None
    )


def _lines(found: Findings) -> list[_Line]:
    own, given = ((rules.bins or rules.items) if rules else [] for rules in (found.rules, found.given_rules))
    return list(starmap(_Line, zip_longest(own, given)))


def _ends(found: Findings) -> list[_Line]:
    """Return the listed nodes that have no listed child. They are the leaves, unless the tree is cut."""
    lines = _lines(found)
    parents = {line.own.parent for line in lines}
    return [line for line in lines if line.own.node not in parents]


def _tree(book: Book, found: Findings, lines: list[_Line]) -> None:
    def condition(line: _Line) -> str:
        return line.own.condition if line.own.depth else book.words.say("All rows")

    columns = [Column("Condition", condition), *_answers(book.words, found), *_outcomes(book.words, found)]
    sheet = listing(book, "Summary tree" if found.card.summary_tree else "Tree", lines, columns)
    _notes(sheet, found, lines)
    sheet.table(lines, *columns, alert=_is_flagged, indent=lambda line: line.own.depth, is_main=True)


def _rules(book: Book, found: Findings, leaves: list[_Line]) -> None:
    def rule(line: _Line) -> str:
        return (line.own.rule if line.own.depth else book.words.say("All rows")) + " *" * (not line.own.exact)

    leaves = sorted(leaves, key=lambda line: -(line.own.risk or 0))
    columns = [Column("Rule", rule), *_answers(book.words, found), *_outcomes(book.words, found, lift=True)]
    sheet = listing(book, "Rules", leaves, columns, 80)
    _notes(sheet, found, leaves)
    if not all(line.own.exact for line in leaves):
        sheet.note("A rule with * also takes some rows whose values are unknown.")
    sheet.table(leaves, *columns, alert=_is_flagged, is_main=True)
    largest = {line.own.node for line in sorted(leaves, key=lambda line: -line.own.samples)[: 2 * _MOST_BARS]}
    shown = [line for line in leaves if line.own.node in largest]
    title = "Outcomes by node" if len(shown) == len(leaves) else "Outcomes of the largest nodes"
    sheet.charts(_chart(sheet, found, sheet.say(title), [str(line.own.node) for line in shown], shown))


def _scorecard(book: Book, found: Findings, card: Scorecard, lines: list[_Line]) -> None:
    columns = [
        Column("Bin", "own.rule"),
        Column("Points", "own.points", SIGNED),
        *_outcomes(book.words, found),
    ]
    sheet, scores, scale = listing(book, "Scorecard", lines, columns), score_range(card), card.scale
    sheet.note(
        "A score is {} plus the points of one bin from each table, and runs from {} to {}. "
        "Risk = 1 / (1 + {} x 2^((score - {}) / {})).",
        card.base_points,
        scores[0],
        scores[-1],
        *map(canonical_text, (scale.base_odds, scale.base_score, scale.pdo)),
    )
    _notes(sheet, found, lines)
    sheet.table(
        lines,
        *columns,
        alert=_is_flagged,
        is_main=True,
        group=lambda line: _table_name(found, line.own),
    )


def _table_name(found: Findings, line: BinRule) -> str:
    return found.labelled(line.feature) if line.item is None else written_name(line.feature, line.item)


def _notes(sheet: Sheet, found: Findings, lines: list[_Line]) -> None:
    if summary := found.card.summary_tree:
        sheet.note(
            "Approximate: this tree only imitates the model, with a fidelity (R²) of {}. It gives no answer.",
            f"{summary.fidelity:.3f}",
            alert=True,
        )
    if found.model.rulebook.rules and not (summary or found.card.scorecard):
        sheet.note("A decision here is that of a record which matches none of the policy's rules.")
    if found.max_depth is not None:
        sheet.note(
            "The tree is very large, so nodes below depth {} are left out.", found.max_depth, alert=True
        )
    if found.given_rules and found.given_rules.in_sample:
        sheet.note(HAS_TRAINING_ROWS, alert=True)
    if any(line.own.flags or (line.given and line.given.flags) for line in lines):
        sheet.note(_FLAGS)


def _answers(words: Words, found: Findings) -> list[Column]:
    def decision(line: _Line) -> str | None:
        is_given = line.own.is_leaf and line.own.decision and not found.card.summary_tree
        return words.name(line.own.decision) if is_given else None

    node = Column("Node", "own.node", NUMBER)
    if found.is_risk:
        return [node, Column("Risk", "own.risk", PERCENT), Column("Decision", decision)]
    if found.card.classes:
        return [node, Column("Prediction", lambda line: str(line.own.prediction))]
    return [node, Column("Prediction", "own.prediction", unit(found))]


def _outcome(found: Findings, line: _Line, path: str) -> float | None:
    counted: Observed | None = value_of(line, path)
    if counted is None:
        return None
    if found.is_risk or not counted.class_shares:
        return counted.bad_rate if found.is_risk else counted.mean
    return counted.class_shares[found.card.classes.index(line.own.prediction)]


def _outcome_name(found: Findings) -> str:
    return "Bad rate" if found.is_risk else "Share correct" if found.card.classes else "Mean"


def _outcomes(words: Words, found: Findings, lift: bool = False) -> list[Column]:
    def columns(path: str, name: str) -> list[Column]:
        def flags(line: _Line) -> str | None:
            owner = None if path == "own" else value_of(line, path.partition(".")[0])
            return owner and words.join(list(map(words.name, owner.flags)))

        return [
            Column("Rows", f"{path}.samples", COUNT, over=name),
            Column(_outcome_name(found), lambda line: _outcome(found, line, path), unit(found), over=name),
            *[Column("Lift", f"{path}.lift", RATIO, over=name)] * (lift and path != "own"),
            Column("Check", flags, over=name),
        ]

    return [column for sample in _SAMPLES.items() for column in columns(*sample)]


def _is_flagged(line: _Line) -> bool:
    return bool({*line.own.flags, *(line.given.flags if line.given else ())} - {"few_validation_rows"})


def _chart(sheet: Sheet, found: Findings, title: str, labels: list[str], lines: list[_Line]) -> Chart:
    series = [
        Series(sheet.say(name), labels, [_outcome(found, line, path) for line in lines])
        for path, name in _SAMPLES.items()
    ]
    format = "0%" if found.card.classes else NUMBER
    return Chart("column", title, series, format, sheet.say("Node"), sheet.say(_outcome_name(found)))
