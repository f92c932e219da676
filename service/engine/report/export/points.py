"""A scorecard's printed tables, which the text and the picture share."""

import math
from typing import NamedTuple

from service.engine.data.categories import canonical_text
from service.engine.explain.policy import cutoffs
from service.engine.explain.schemas import Language
from service.engine.model import Model
from service.engine.report.cut_scores import last_score_at, score_range
from service.engine.report.display import bin_text
from service.engine.report.export.words import Words
from service.engine.tree.scorecard import PointsTable, Scorecard
from service.printable import printable


class SheetLine(NamedTuple):
    points: int
    cells: list[str]  # under the sheet's `titles`


class SheetTable(NamedTuple):
    title: str
    lines: list[SheetLine]


class PointsSheet:
    def __init__(self, model: Model, card: Scorecard, language: Language | None) -> None:
        self._model, self._card, self._words = model, card, Words(language)
        self.titles = [self._words.say(title) for title in ("Bin", "Points", "Rows", "Bad rate")]
        self.tables = [self._table(table) for table in card.tables]

    def heading(self) -> list[str]:
        model, card, say = self._model, self._card, self._words.say
        scores, scale = score_range(card), card.scale
        numbers = (canonical_text(number) for number in (scale.base_odds, scale.base_score, scale.pdo))
        lines = [
            say("{}: scorecard, scores from {} to {}", model.target.name, scores[0], scores[-1]),
            say("Score = {} + the points of one bin in each table.", card.base_points),
            *self._words.risk(model),
            say("Risk = 1 / (1 + {} x 2^((score - {}) / {})).", *numbers),
        ]
        review, decline = cutoffs(model.options.policy)
        for decision, cutoff in ("decline", decline), ("review", review if review < decline else math.inf):
            if cutoff < math.inf:
                last = last_score_at(card, cutoff)
                lines.append(say("Cut-off: {} at a score of {} or less.", say(decision), last))
        return lines + self._words.rules(model)

    def _table(self, table: PointsTable) -> SheetTable:
        column, lines = self._model.columns[table.feature], []
        rates = table.rates(self._card.scale.positive)
        for condition, points, rows, rate in zip(
            table.conditions, table.points.tolist(), table.rows, rates, strict=True
        ):
            figures = [f"{points:+}" if points else "0", f"{rows:,.0f}", f"{rate:.1%}" if rows else "-"]
            lines.append(SheetLine(points, [printable(bin_text(condition, column)), *figures]))
        return SheetTable(
            printable(f"{column.label} ({column.name})" if column.label else column.name), lines
        )
