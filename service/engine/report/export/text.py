"""A tree or a scorecard as lines of text, and a tree's captions, which the picture shares."""

import numpy as np
from rich.cells import cell_len

from service.engine.explain.schemas import Language
from service.engine.model import Model
from service.engine.report.display import DisplayTree
from service.engine.report.export.points import PointsSheet
from service.engine.report.export.words import APPROXIMATE, Words
from service.engine.tree.nodes import FRACTIONAL, STOP
from service.printable import printable

_MOST_NODES = 200_000
_MOST_INDENTS = 40  # Past this a line states its depth, or the text would grow with the depth squared.


def to_text(model: Model, max_depth: int | None, language: Language | None) -> str:
    if card := model.predictor.scorecard:
        return _points_text(PointsSheet(model, card, language))
    display = DisplayTree(model)
    nodes, captions = display.nodes(max_depth, _MOST_NODES), Captions(display, language)
    lines = [*captions.heading(), ""]
    for node in nodes:
        depth = int(display.tree.depths[node])
        indent = "|  " * min(depth, _MOST_INDENTS) + f"({depth}) " * (depth > _MOST_INDENTS)
        stats = ", ".join([captions.size(node), captions.estimate(node)])
        line = f"{indent}#{node} {captions.condition(node)}: {stats}"
        if verdict := captions.verdict(node):
            line += " -> " + ", ".join(verdict)
        is_cut_off = depth == max_depth and not display.tree.is_leaf[node]
        if notes := [captions.hidden(node)] if is_cut_off else captions.routes(node):
            line += f" [{'; '.join(notes)}]"
        lines.append(line)
    return "\n".join(lines) + "\n"


def _points_text(sheet: PointsSheet) -> str:
    """The bin's condition comes last, since it alone can be of any length."""
    rows = [sheet.titles, *(line.cells for table in sheet.tables for line in table.lines)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def aligned(cells: list[str]) -> str:
        condition, *numbers = cells
        padded = (
            " " * (width - cell_len(cell)) + cell for cell, width in zip(numbers, widths[1:], strict=True)
        )
        return "  ".join([*padded, condition])

    lines = sheet.heading()
    for table in sheet.tables:
        lines += ["", table.title, aligned(sheet.titles), *(aligned(line.cells) for line in table.lines)]
    return "\n".join(lines) + "\n"


class Captions:
    def __init__(self, display: DisplayTree, language: Language | None) -> None:
        self._display, self._words = display, Words(language)
        self._say = self._words.say
        self._sizes = np.ones(len(display.tree.nodes), np.int64)
        for node in range(len(self._sizes) - 1, 0, -1):
            self._sizes[display.tree.parents[node]] += self._sizes[node]

    def heading(self) -> list[str]:
        model, fidelity = self._display.model, self._display.fidelity
        leaves = sum(tree.n_leaves for tree in model.predictor.trees)
        lines = [self._say("{}: {}, {} leaves", model.target.name, model.training.algorithm, f"{leaves:,}")]
        lines += self._words.risk(model)
        if fidelity is not None:
            lines.append(self._say(APPROXIMATE, len(model.predictor.trees), f"{fidelity:.3f}"))
        return lines + self._words.rules(model)

    def condition(self, node: int) -> str:
        return printable(self._display.condition(node)) if node else self._say("all rows")

    def size(self, node: int) -> str:
        return "n = " + f"{self._display.tree.nodes['samples'][node]:,.2f}".rstrip("0").rstrip(".")

    def estimate(self, node: int) -> str:
        output, risk = self._display.tree.output[node], self._display.risk(node)
        if risk is not None:
            return self._say("risk {}", f"{risk:.1%}")
        if not self._display.model.target.classes:
            return f"{output[0]:,.0f}" if 1e5 <= abs(output[0]) < 1e15 else f"{output[0]:,.6g}"
        return printable(f"{self._display.prediction(node)} {output[self._display.labels[node]]:.1%}")

    def verdict(self, node: int) -> list[str]:
        """Return a leaf's class and decision, if its estimate is a risk."""
        if not self._display.tree.is_leaf[node] or self._display.risk(node) is None:
            return []
        decision = self._display.decision(node)
        return [printable(str(self._display.prediction(node))), *([self._say(decision)] if decision else [])]

    def hidden(self, node: int) -> str:
        return self._say("{} nodes below are not shown", f"{self._sizes[node] - 1:,}")

    def routes(self, node: int) -> list[str]:
        """Say where the values go that none of the children's conditions name."""
        tree, columns = self._display.tree, self._display.model.columns
        first_child, _, first, n_tests, missing, unseen = tree.nodes[node].item()[:6]
        if not n_tests:
            return []
        surrogates = [columns[feature].name for feature in tree.tests["feature"][first + 1 : first + n_tests]]
        notes = [self._say("if unknown, use {}", ", ".join(surrogates))] if surrogates else []
        routes = {"missing": missing} | ({} if tree.tests["n_ranges"][first] else {"other levels": unseen})
        for route in dict.fromkeys(routes.values()):
            values = ", ".join(self._say(name) for name in routes if routes[name] == route)
            if route in (FRACTIONAL, STOP):
                phrase = "{}: stop here" if route == STOP else "{}: blend the branches"
                notes.append(self._say(phrase, values))
            elif surrogates:
                notes.append(self._say("{}: go to #{}", values, first_child + route))
        return notes
