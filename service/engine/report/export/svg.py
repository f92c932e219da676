"""A picture of a tree."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from service.engine.explain.schemas import Language
from service.engine.model import Model
from service.engine.report.display import DisplayTree
from service.engine.report.export.drawing import (
    COLOURS,
    EDGE,
    FAINT,
    INK,
    LINE,
    SIZE,
    page,
    paragraphs,
    text_at,
    width_of,
    wrapped,
)
from service.engine.report.export.markup import block, element, text_of
from service.engine.report.export.points import PointsSheet
from service.engine.report.export.points_svg import draw_points
from service.engine.report.export.text import Captions
from service.engine.tree.conditions import children_of
from service.printable import printable

_MOST_NODES = 20_000
_WIDTH, _ACROSS, _DOWN, _PAD, _BAR = 236, 36, 8, 8, 6
_INNER = _WIDTH - 2 * _PAD
_OTHER_CLASSES = "#b8bec7"
_FILLS = {"approve": "#e9f6ee", "review": "#fff6dc", "decline": "#fde9e2", None: "#f1f4f8"}


class _Box(NamedTuple):
    condition: list[str]
    stats: list[str]
    notes: list[str]
    title: str  # the whole text, for a tooltip


def to_svg(model: Model, max_depth: int | None, language: Language | None) -> str:
    if card := model.predictor.scorecard:
        return draw_points(PointsSheet(model, card, language))
    return _Picture(DisplayTree(model), max_depth, language).draw()


class _Picture:
    def __init__(self, display: DisplayTree, max_depth: int | None, language: Language | None) -> None:
        self._display, self._tree = display, display.tree
        self._nodes = display.nodes(max_depth, _MOST_NODES)
        self._captions = Captions(display, language)
        self._children = {
            node: range(0) if self._tree.depths[node] == max_depth else children_of(self._tree, node)
            for node in self._nodes
        }
        self._boxes = {node: self._box(node) for node in self._nodes}
        self._heights = {
            node: sum(map(len, box[:3])) * LINE + _BAR + 2 * _PAD for node, box in self._boxes.items()
        }
        self._tops = tops(self._nodes, self._children, self._heights, _DOWN)
        # The bad outcome, or else the commonest class, comes first in each bar.
        target, shares = display.model.target, self._tree.output[0]
        order = sorted(range(len(target.classes)), key=lambda at: (at != target.positive_index, -shares[at]))
        self._classes = order[: len(COLOURS)]
        self._values = self._tree.output[:, 0].min(), self._tree.output[:, 0].max()

    def _box(self, node: int) -> _Box:
        captions, ems = self._captions, _INNER / SIZE
        condition = captions.condition(node)
        stats = [f"#{node}", captions.size(node), captions.estimate(node)]
        verdict = ["→ " + ", ".join(words)] if (words := captions.verdict(node)) else []
        is_cut_off = not (self._children[node] or self._tree.is_leaf[node])
        notes = [captions.hidden(node)] if is_cut_off else captions.routes(node)
        return _Box(
            wrapped(condition, ems, 4),
            [line for text in [" · ".join(stats), *verdict] for line in wrapped(text, ems, 2)],
            wrapped("; ".join(notes), ems, 3) if notes else [],
            "\n".join([condition, *stats, *verdict, *notes]),
        )

    def draw(self) -> str:
        depth = max(self._tree.depths[node] for node in self._nodes)
        width = max(int(depth + 1) * (_WIDTH + _ACROSS) - _ACROSS, 2 * _WIDTH)
        heading, top = self._heading(width)
        bottom = max(self._tops[node] + self._heights[node] for node in self._nodes)
        edges = element("g", *(self._edge(node) for node in self._nodes[1:]), fill="none", stroke=EDGE)
        tree = block("g", edges, *map(self._node, self._nodes), transform=f"translate(0 {top})")
        return page(self._captions.heading()[0], width, top + bottom, *heading, tree)

    def _heading(self, width: int) -> tuple[list[str], int]:
        """Draw the heading and the key to the colours, and return them with their height."""
        parts = paragraphs(self._captions.heading(), width)
        x, y = 0, len(parts) * LINE + 4
        for at, colour in zip(self._classes, COLOURS, strict=False):
            (label,) = wrapped(printable(str(self._display.model.classes[at])), _INNER / SIZE, 1)
            needed = math.ceil(width_of(label) * SIZE) + 2 * LINE
            x, y = (0, y + LINE) if x + needed > width else (x, y)
            parts += [
                element("rect", x=x, y=y + 3, width=10, height=10, fill=colour),
                text_at(label, x + 14, y, INK),
            ]
            x += needed
        return parts, y + LINE * bool(self._classes) + _DOWN

    def _left(self, node: int) -> int:
        return int(self._tree.depths[node]) * (_WIDTH + _ACROSS)

    def _edge(self, node: int) -> str:
        """Draw the branch to a node. The more rows take it, the thicker it is."""
        parent, samples = self._tree.parents[node], self._tree.nodes["samples"]
        start, end = (self._tops[each] + self._heights[each] // 2 for each in (parent, node))
        left = self._left(node)
        path = f"M{left - _ACROSS} {start}H{left - _ACROSS // 2}V{end}H{left}"
        return element(
            "path", d=path, stroke_width=f"{1 + 4 * samples[node] / (samples[0] or 1):.1f}", data_edge=node
        )

    def _node(self, node: int) -> str:
        box, height, is_leaf = self._boxes[node], self._heights[node], bool(self._tree.is_leaf[node])
        fill = _FILLS[self._display.decision(node)] if is_leaf else "#fff"
        lines = [(line, INK) for line in box.condition]
        lines += [(line, FAINT) for line in box.stats + box.notes]
        return element(
            "g",
            element("title", text_of(box.title)),
            element("rect", width=_WIDTH, height=height, rx=5, fill=fill, stroke=EDGE),
            *(text_at(line, _PAD, _PAD - 3 + row * LINE, colour) for row, (line, colour) in enumerate(lines)),
            *self._bar(node, height - _PAD - _BAR),
            id=f"node-{node}",
            data_node=node,
            data_parent=int(self._tree.parents[node]) if node else "",
            data_leaf=is_leaf,
            transform=f"translate({self._left(node)} {self._tops[node]})",
        )

    def _bar(self, node: int, y: int) -> list[str]:
        """Draw the classes' probabilities, or where the value lies between the tree's lowest and highest."""
        output, (low, high) = self._tree.output[node], self._values
        shares = output[self._classes] if self._classes else [(output[0] - low) / ((high - low) or 1)]
        colours = COLOURS if self._classes else COLOURS[4:]
        parts, x = [element("rect", x=_PAD, y=y, width=_INNER, height=_BAR, fill=_OTHER_CLASSES)], float(_PAD)
        for share, colour in zip(shares, colours, strict=False):
            if share > 0:
                width = share * _INNER
                parts += [element("rect", x=f"{x:.1f}", y=y, width=f"{width:.1f}", height=_BAR, fill=colour)]
                x += width
        return parts


def tops(
    nodes: Sequence[int], children: Mapping[int, range], heights: Mapping[int, int], gap: int
) -> dict[int, int]:
    """Return each box's top. `nodes` lists parents first. A subtree has its own band, so none overlap."""
    band: dict[int, int] = {}  # a subtree's height
    own: dict[int, int] = {}  # the top of the box, within its band
    first: dict[int, int] = {}  # the top of its first child's band, within its own
    for node in reversed(nodes):
        stacked, middles = 0, []
        for child in children[node]:
            middles.append(stacked + own[child] + heights[child] // 2)
            stacked += band[child] + gap
        top = (middles[0] + middles[-1] - heights[node]) // 2 if middles else 0
        own[node], first[node] = max(top, 0), max(-top, 0)
        band[node] = max(own[node] + heights[node], first[node] + stacked - gap)
    starts = {nodes[0]: 0}
    for node in nodes:
        start = starts[node] + first[node]
        for child in children[node]:
            starts[child], start = start, start + band[child] + gap
    return {node: starts[node] + own[node] for node in nodes}
