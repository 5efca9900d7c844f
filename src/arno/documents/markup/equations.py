"""The equations of Word and PowerPoint, whose signs are stored as structure and not as text."""

from typing import Any

_MATH = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"


def spell_out(tree: Any) -> None:
    """Write the signs of a tree's equations, such as the bar of a fraction, into the tree as text."""
    for tag, mark in (("den", "/"), ("sup", "^"), ("sub", "_")):
        for part in tree.iter(_MATH + tag):
            part.text = mark if "".join(part.itertext()) else None
    for total in tree.iter(_MATH + "nary"):
        total.text = _sign(total, "naryPr", "chr", "∫")
    for brackets in tree.iter(_MATH + "d"):
        brackets.text = _sign(brackets, "dPr", "begChr", "(")
        brackets.tail = _sign(brackets, "dPr", "endChr", ")")


def _sign(element: Any, properties: str, name: str, usual: str) -> str:
    """Return the character that an equation's element states in its properties, or `usual` if it states none."""
    stated = element.find(f"{_MATH}{properties}/{_MATH}{name}")
    return usual if stated is None else stated.get(_MATH + "val", usual)
