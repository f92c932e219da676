"""A tree as indented lines, one a node."""

from service.engine.model import Model
from service.engine.report.export.captions import Captions
from service.engine.report.export.options import ExportOptions
from service.engine.report.shown import Shown

_MOST_NODES = 200_000
_MOST_INDENTS = 40  # Past this a line states its depth, or the text would grow with the depth squared.


def to_text(model: Model, options: ExportOptions) -> str:
    shown = Shown(model)
    nodes, captions = shown.nodes(options.max_depth, _MOST_NODES), Captions(shown, options.language)
    lines = [*captions.heading(), ""]
    for node in nodes:
        depth = int(shown.tree.depths[node])
        indent = "|  " * min(depth, _MOST_INDENTS) + f"({depth}) " * (depth > _MOST_INDENTS)
        figures = ", ".join([captions.size(node), captions.estimate(node)])
        line = f"{indent}#{node} {captions.condition(node)}: {figures}"
        if verdict := captions.verdict(node):
            line += " -> " + ", ".join(verdict)
        is_cut_off = depth == options.max_depth and not shown.tree.is_leaf[node]
        if notes := [captions.hidden(node)] if is_cut_off else captions.routes(node):
            line += f" [{'; '.join(notes)}]"
        lines.append(line)
    return "\n".join(lines) + "\n"
