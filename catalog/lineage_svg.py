"""A lineage graph as a self-contained SVG, with sources at the top."""

import re
from collections import defaultdict
from html import escape

from arno.catalog.lineage import Graph, Node

_WIDTH = 196  # of a box
_HEIGHT = 44  # of a box
_GAP = 18  # between two boxes of a row
_LANE = 16  # the room for a line that passes through a row
_DOWN = 80  # from the top of one row to the top of the next
_FILLS = {"source": "#e8f0e3", "step": "#e4edf8", "declassified": "#fbeed5", "release": "#efe4f6"}
_ILLEGIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def legible(text: str) -> str:
    """Return the text with a replacement character in place of each character that is unsafe to show.

    XML has no way to hold a control character, and a character that turns the direction of text can disguise it.
    """
    return _ILLEGIBLE.sub("\ufffd", text)


def _caption(node: Node) -> str:
    """Return the line under a node's name: the target, the short digest, the sensitivity and any unusual state."""
    facts = [
        node.details.get("target"),
        (node.digest or "")[:8],
        node.sensitivity,
        None if node.state == "kept" else node.state,
    ]
    return " · ".join(filter(None, facts))


def _levels(graph: Graph, across: int | None) -> dict[str, int]:
    """Return the row of each node: the first row below all its inputs that holds fewer than `across` boxes."""
    levels: dict[str, int] = {}
    filled: defaultdict[int, int] = defaultdict(int)
    for node in graph.nodes:
        level = 1 + max((levels[origin] for origin in node.inputs), default=-1)
        while filled[level] == across:
            level += 1
        levels[node.id] = level
        filled[level] += 1
    return levels


def _columns(graph: Graph, levels: dict[str, int]) -> dict[tuple[str, int], float]:
    """Return the x of each box in its row, and of the box's line in each row that the line skips, by id and row."""
    rows: defaultdict[int, dict[str, tuple[str, ...]]] = defaultdict(dict)
    for node in graph.nodes:
        rows[levels[node.id]][node.id] = node.inputs
        for origin in node.inputs:
            for level in range(levels[origin] + 1, levels[node.id]):
                rows[level][origin] = (origin,)
    columns: dict[tuple[str, int], float] = {}
    for level, row in sorted(rows.items()):
        # A row is ordered by the mean x of what leads to each member, so that few lines cross.
        pull = {
            name: sum(columns[origin, level - 1] for origin in above) / max(1, len(above))
            for name, above in row.items()
        }
        widths = {name: _WIDTH + _GAP if levels[name] == level else _LANE for name in row}
        left = -sum(widths.values()) / 2
        for name in sorted(row, key=pull.__getitem__):
            columns[name, level] = left + widths[name] / 2
            left += widths[name]
    return columns


def _bend(start: float, end: float, level: int) -> str:
    """Return the SVG path of a curve from x = `start` under the row above to x = `end` at the top of row `level`."""
    top = (level - 1) * _DOWN + _HEIGHT
    bottom = level * _DOWN
    return f"M{start:g},{top} C{start:g},{top + 20} {end:g},{bottom - 26} {end:g},{bottom}"


def _box(node: Node, x: float, level: int) -> str:
    """Return the SVG of a node's box, with the name and the caption, centred on `x` in row `level`."""
    name = re.sub(r"@[0-9a-f]{40}$", "", node.name)  # a model's revision is left to the tooltip
    if len(name) > 24:
        name = f"…{name[-23:]}"
    squeeze = f' textLength="{_WIDTH - 10}" lengthAdjust="spacingAndGlyphs"' if len(_caption(node)) > 34 else ""
    return (
        f'<g transform="translate({x:g},{level * _DOWN})"><title>{escape(legible(node.name))}</title>'
        f'<rect x="{-_WIDTH / 2}" width="{_WIDTH}" height="{_HEIGHT}" rx="6" '
        f'fill="{_FILLS[node.kind] if node.state == "kept" else "#eee"}" stroke="#789"/>'
        f'<text y="19" font-size="13">{escape(legible(name))}</text>'
        f'<text y="35" font-size="10.5" fill="#556"{squeeze}>{escape(legible(_caption(node)))}</text></g>'
    )


def svg(graph: Graph, across: int | None = None) -> str:
    """Return the graph drawn as SVG, with at most `across` boxes in a row."""
    levels = _levels(graph, across)
    columns = _columns(graph, levels)
    lines = [
        f'<path d="{_bend(columns[name, level - 1], x, level)} v{_HEIGHT}"/>'
        for (name, level), x in columns.items()
        if level != levels[name]
    ]
    for node in graph.nodes:
        level = levels[node.id]
        starts = sorted(columns[origin, level - 1] for origin in node.inputs)
        x = columns[node.id, level]
        for number, start in enumerate(starts):
            end = x + (number - (len(starts) - 1) / 2) * min(28, (_WIDTH - 20) / len(starts))
            lines.append(f'<path d="{_bend(start, end, level)}" marker-end="url(#tip)"/>')
    boxes = [_box(node, columns[node.id, levels[node.id]], levels[node.id]) for node in graph.nodes]
    edges = (abs(x) + (_WIDTH / 2 if level == levels[name] else 0) for (name, level), x in columns.items())
    half = max(edges, default=0) + 8
    height = max(levels.values(), default=0) * _DOWN + _HEIGHT + 16
    size = f'width="{2 * half:g}" height="{height}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="{-half:g} -8 {2 * half:g} {height}" '
        'font-family="sans-serif" text-anchor="middle">'
        '<marker id="tip" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" markerHeight="7" orient="auto">'
        f'<path d="M0,0L8,4L0,8z" fill="#789"/></marker><rect x="{-half:g}" y="-8" {size} fill="white"/>'
        f'<g fill="none" stroke="#9ab">{"".join(lines)}</g>{"".join(boxes)}</svg>\n'
    )
