"""The title and the authors in a file's properties, without those that a template or a program put there."""

import re
from collections.abc import Iterable
from typing import Any

from arno.documents import facts

_TITLE_OF_A_TEMPLATE = re.compile(
    r"(?i)(presentation|presentazione|title|titolo|untitled|senza (titolo|nome)|documento?|slide|diapositiva) ?\d{0,2}"
    r"|(untitled|word) document|untitled presentation|(document|presentation) title|titolo presentazione"
    r"|(microsoft |pptxgenjs |powerpoint[ -])+pr[eéä]sentation|pr[eé]senta\w+ (standard )?(d[eio] )?powerpoint"
)
_AUTHOR_OF_A_TEMPLATE = re.compile(
    r"(?i)python-(pptx|docx)|pptxgenjs|apache poi|author|autore|unknown|owner|admin|administrator"
    r"|((microsoft office|windows) )?user|utente( di microsoft office| windows)?"
)


def stated(title: str | None, authors: Iterable[str]) -> dict[str, Any]:
    """Return the metadata for the properties of an office file or a PDF, leaving out what no person wrote."""
    if _TITLE_OF_A_TEMPLATE.fullmatch((title or "").strip()):
        title = None
    return facts.stated(title, None, (name for name in authors if not _AUTHOR_OF_A_TEMPLATE.fullmatch(name.strip())))
