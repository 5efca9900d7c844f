"""The optional tools that some files are read with, and whether a target has them.

A file is set aside, or read in part, where its tool is missing. Such a result holds only until the tool is installed.
"""

from collections.abc import Iterable
from importlib import import_module

from arno import Needs, Ref, step
from arno.documents.scans import image_files
from arno.documents.values import CONTAINER_SUFFIXES, RECORDING_SUFFIXES, SCAN_SUFFIXES

TESSERACT, PYAV = "Tesseract", "PyAV"
_SUFFIXES = {TESSERACT: (*SCAN_SUFFIXES, *CONTAINER_SUFFIXES), PYAV: RECORDING_SUFFIXES}
# What the readers say of a file that they set aside for want of a tool. Stored collections hold these words.
_COMPLAINTS = {TESSERACT: ("Tesseract is not installed", "Tesseract lacks the language"), PYAV: ("need PyAV",)}


def used_for(paths: Iterable[str]) -> list[str]:
    """Return the tools that may be used to read files with these names."""
    names = [path.lower() for path in paths]
    return [tool for tool, suffixes in _SUFFIXES.items() if any(name.endswith(suffixes) for name in names)]


def missing_here(paths: Iterable[str], ocr_language: str) -> list[str]:
    """Return the tools for these files that this machine lacks. Tesseract counts only with the language."""
    return [tool for tool in used_for(paths) if not _is_installed(tool, ocr_language)]


def blamed_in(detail: str) -> list[str]:
    """Return the missing tools that a reader gave as the cause, when it set a file aside."""
    return [tool for tool, complaints in _COMPLAINTS.items() if any(words in detail for words in complaints)]


def _is_installed(tool: str, ocr_language: str) -> bool:
    if tool == TESSERACT:
        return not image_files.lacking(ocr_language)
    try:
        import_module("av")
    except ImportError:
        return False
    return True


@step(id="arno.tasks.reading_tools.look_for_tools", version=1, reuse=False)
def look_for_tools(files: Ref, ocr_language: str) -> dict[str, list[str]]:
    """Say which of the tools for these files are missing on the target. No file is opened."""
    return {"missing": missing_here((file.path for file in files.files()), ocr_language)}


def ask_target(reading_step: str, needs: Needs, files: Ref, ocr_language: str) -> Ref:
    """Look for the tools where a step would read these files.

    The call has that step's name, needs and files, so that placement and `--on` choose the same target for both.
    """
    return look_for_tools.with_options(name=reading_step, label="installed tools", needs=needs)(files, ocr_language)
