"""The further rows of header that Qualtrics and SurveyMonkey write below the names of an export's columns."""

import re
from typing import Any

_QUALTRICS_ID = "responseid"
_SURVEYMONKEY_ID = "respondentid"
_SURVEYMONKEY_KINDS = ("Response", "Open-Ended Response")


def is_header(cells: list[Any]) -> bool:
    """Tell whether a row names the columns of a survey's export. Such a header may leave many columns unnamed."""
    names = set(map(_squeezed, cells))
    return "startdate" in names and not names.isdisjoint((_QUALTRICS_ID, _SURVEYMONKEY_ID))


def count_header_rows(header: list[Any], below: list[list[Any]]) -> int:
    """Return how many of the rows `below` a header belong to it, since they hold the questions or their codes."""
    for count, cells in enumerate(below[:2], 1):
        if any(re.match(r'\{\s*"ImportId"\s*:', str(cell)) for cell in cells):
            return count
    first = dict(zip(map(_squeezed, header), below[0] if below else (), strict=False))
    if _squeezed(first.get(_QUALTRICS_ID, "")) == _QUALTRICS_ID:
        return 1
    has_kinds = any(cell in _SURVEYMONKEY_KINDS for cell in first.values())
    return 1 if first.get(_SURVEYMONKEY_ID) == "" and (has_kinds or is_header(header)) else 0


def _squeezed(cell: Any) -> str:
    """Return a cell's letters and digits in lower case, so that "Response ID" equals "ResponseId"."""
    return re.sub(r"[\W_]", "", str(cell)).lower()
