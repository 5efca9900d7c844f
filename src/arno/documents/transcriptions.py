"""The text of a scan, taken from a file that lies beside it."""

from pathlib import Path

from arno.documents.values import Document


def of_scan(file: Path, suffix: str, candidates: list[tuple[str, Path]]) -> Document | None:
    return None
