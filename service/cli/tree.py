"""A tree in the terminal: a row a node, joined by lines, with its statistics in columns."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from service.cli.terminal import coloured, percent, say, say_table, text
from service.client.results import Rule

_HEADINGS = ["Node", "Rows", "Risk", "Held-out bad", "Prediction", "Decision"]
_LEAST_WIDTH = 12


def show_tree(rules: list[Rule]) -> None:
    """Print a tree from its rules, which must come depth first."""
    parents = {rule.parent for rule in rules}
    cut_off = {rule.node for rule in rules if not rule.is_leaf and rule.node not in parents}
    cells = [_cells(rule) for rule in rules]
    room = Console().width - sum(map(_width, _HEADINGS, zip(*cells, strict=True)))
    rows = [
        (node, _branch(rule, *guides, rule.node in cut_off, room), *others)
        for rule, guides, (node, *others) in zip(rules, _guides(rules), cells, strict=True)
    ]
    say_table(["Node", "Rule", *_HEADINGS[1:]], rows, numbers=_HEADINGS[:4])
    if cut_off:
        say(text("… has more nodes below it. --depth shows them.", "dim"))


def _cells(rule: Rule) -> list[Text]:
    return [
        text(rule.node, "dim"),
        text(f"{rule.samples:,.0f}"),
        text(percent(rule.risk)),
        text(percent(rule.validation.bad_rate if rule.validation else None)),
        text(_prediction(rule) if rule.is_leaf or rule.risk is None else None),
        coloured(rule.decision if rule.is_leaf else None),
    ]


def _width(heading: str, cells: Sequence[Text]) -> int:
    """Return a column's width with the gap beside it, or 0 for an empty one, which is not shown."""
    return max(len(heading), *(cell.cell_len for cell in cells)) + 2 if any(cells) else 0


def _guides(rules: list[Rule]) -> Iterator[tuple[str, str]]:
    """Yield the line art that stands before each node's first line, and before its further lines."""
    last_child = {rule.parent: rule.node for rule in rules}
    trunks: list[str] = []
    for rule in rules:
        fork, trunk = ("└─ ", "   ") if last_child[rule.parent] == rule.node else ("├─ ", "│  ")
        trunks[rule.depth :] = [trunk if rule.depth else ""]
        yield "".join(trunks[:-1]) + (fork if rule.depth else ""), "".join(trunks)


def _branch(rule: Rule, first: str, further: str, is_cut_off: bool, room: int) -> Text:
    condition = text((rule.condition if rule.depth else "all rows") + " …" * is_cut_off)
    lines = condition.wrap(Console(), max(room - len(first), _LEAST_WIDTH))
    return Text("\n").join(
        Text.assemble((further if at else first, "dim"), line) for at, line in enumerate(lines)
    )


def _prediction(rule: Rule) -> object:
    return f"{rule.prediction:,.8g}" if isinstance(rule.prediction, float) else rule.prediction
