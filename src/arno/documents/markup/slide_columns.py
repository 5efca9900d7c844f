"""Keeping each heading with its text on a slide that is laid out in columns."""

from typing import Any, NamedTuple

_LONGEST_HEADING = 80  # characters
_SHORTEST_TEXT = 3  # words; shorter boxes in a grid are the cells of a table, which is read by rows
_MOST_BOXES = 200  # A slide with more is a drawing.


class _Box(NamedTuple):
    """A shape that holds text, with its place on the slide."""

    element: Any
    text: str
    left: int
    top: int
    width: int
    height: int


def join_headings(shapes: Any) -> None:
    """Reorder python-pptx's shapes so that each of several headings side by side is followed by the text below it.

    All other shapes keep the order in which they are drawn, which is the reading order that PowerPoint states.
    """
    from pptx.shapes.group import GroupShape

    boxes = []
    for shape in shapes:
        if isinstance(shape, GroupShape):
            join_headings(shape.shapes)
        elif shape.has_text_frame and (text := shape.text_frame.text.strip()):
            place = (shape.left, shape.top, shape.width, shape.height)  # A placeholder inherits these from its layout.
            if None not in place:
                boxes.append(_Box(shape.element, text, *place))
    if len(boxes) > _MOST_BOXES:
        return
    pairs = [(box, below) for box in boxes if (below := _text_below(box, boxes))]
    for heading, text in sorted(pairs, key=lambda pair: pair[0].top):
        if any(_are_side_by_side(heading, other) for other, _ in pairs):
            heading.element.addnext(text.element)


def _text_below(heading: _Box, boxes: list[_Box]) -> _Box | None:
    """Return the box that `heading` is the heading of: the next one down in its column, if that is near and longer."""
    if len(heading.text) > _LONGEST_HEADING:
        return None
    column = [box for box in boxes if box.top > heading.top + heading.height / 2 and _share_a_column(heading, box)]
    below = min(column, key=lambda box: box.top, default=None)
    if below is None or below.top > heading.top + 3 * heading.height:
        return None
    is_prose = len(below.text) > len(heading.text) and len(below.text.split()) >= _SHORTEST_TEXT
    return below if is_prose else None


def _share_a_column(one: _Box, other: _Box) -> bool:
    """Tell whether two boxes overlap from left to right by at least half of the wider one."""
    overlap = min(one.left + one.width, other.left + other.width) - max(one.left, other.left)
    return 2 * overlap >= max(one.width, other.width)


def _are_side_by_side(one: _Box, other: _Box) -> bool:
    """Tell whether two boxes are at the same height, in different columns."""
    return abs(one.top - other.top) < one.height / 2 and not _share_a_column(one, other)
