"""A lineage graph as a self-contained SVG, with sources at the top."""

import re
from html import escape

from arno.catalog.lineage import Graph, Node

_WIDTH, _HEIGHT, _ACROSS, _DOWN = 210, 46, 240, 92
_FILLS = {"source": "#e8f0e3", "step": "#e4edf8", "declassified": "#fbeed5", "release": "#efe4f6"}


def _caption(node: Node) -> str:
    facts = [
        node.details.get("target"),
        (node.digest or "")[:8],
        node.sensitivity,
        None if node.state == "kept" else node.state,
    ]
    return " · ".join(filter(None, facts))


def svg(graph: Graph) -> str:
    depth: dict[str, int] = {}
    rows: dict[int, list[Node]] = {}
    for node in graph.nodes:
        depth[node.id] = 1 + max((depth[origin] for origin in node.inputs), default=-1)
        rows.setdefault(depth[node.id], []).append(node)
    # Each row is set a little to one side, so that a line that skips rows is not hidden behind them.
    width = max(map(len, rows.values()), default=1) * _ACROSS + _ACROSS
    centres = {
        node.id: (width / 2 + (column - (len(row) - 1) / 2) * _ACROSS + (level % 3 - 1) * 100, level * _DOWN + 36)
        for level, row in rows.items()
        for column, node in enumerate(row)
    }
    lines, boxes = [], []
    for node in graph.nodes:
        x, y = centres[node.id]
        for from_x, from_y in map(centres.__getitem__, node.inputs):
            top, bottom = from_y + _HEIGHT / 2, y - _HEIGHT / 2
            end = x + max(-70, min(70, (from_x - x) / 4))
            lines.append(
                f'<path d="M{from_x},{top} C{from_x},{top + 36} {end},{bottom - 36} {end},{bottom}" '
                'marker-end="url(#tip)"/>'
            )
        name = re.sub(r"@[0-9a-f]{40}$", "", node.name)  # a model's revision is left to the tooltip
        name = name if len(name) <= 24 else f"…{name[-23:]}"
        boxes.append(
            f'<g transform="translate({x},{y})"><title>{escape(_legible(node.name))}</title>'
            f'<rect x="{-_WIDTH / 2}" y="{-_HEIGHT / 2}" width="{_WIDTH}" height="{_HEIGHT}" rx="6" '
            f'fill="{_FILLS[node.kind] if node.state == "kept" else "#eee"}" stroke="#789"/>'
            f'<text y="-3" font-size="13">{escape(_legible(name))}</text>'
            f'<text y="14" font-size="10.5" fill="#556">{escape(_caption(node))}</text></g>'
        )
    size = f'width="{width}" height="{(height := len(rows) * _DOWN - 20)}" viewBox="0 0 {width} {height}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" text-anchor="middle">'
        '<marker id="tip" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" markerHeight="7" orient="auto">'
        '<path d="M0,0L8,4L0,8z" fill="#789"/></marker><rect width="100%" height="100%" fill="white"/>'
        f'<g fill="none" stroke="#9ab">{"".join(lines)}</g>{"".join(boxes)}</svg>\n'
    )


def _legible(text: str) -> str:
    """XML has no way to hold a control character."""
    return "".join(character if character.isprintable() else " " for character in text)
