"""The optional tools that some files are read with, and whether a target has them.

A file is set aside, or read in part, where its tool is missing. Such a result holds only until the tool is installed.
"""

from collections.abc import Iterable, Mapping
from importlib import import_module

from arno import ArnoError, Needs, Ref, step
from arno.documents import file_formats
from arno.documents.document_types import CONTAINER_SUFFIXES, RECORDING_SUFFIXES, SCAN_SUFFIXES
from arno.documents.scans import image_files

TESSERACT = "Tesseract"
PYAV = "PyAV"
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
    """Tell whether a tool works on this machine: Tesseract with the language `ocr_language`, or otherwise PyAV."""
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
    """Look for the tools where a step would read these files, and return the output of `look_for_tools`.

    The call has that step's name, needs and files, so that placement and `--on` choose the same target for both.
    """
    return look_for_tools.with_options(name=reading_step, label="installed tools", needs=needs)(files, ocr_language)


def require_readers(versions: Mapping[str, int], added_suffixes: Mapping[str, str]) -> None:
    """Raise unless this machine has the same readers as the flow's machine, since a result's key names the readers."""
    here = file_formats.reader_versions()
    if versions != here or added_suffixes != file_formats.added_suffixes():
        differing = sorted(name for name in {*versions, *here} if versions.get(name) != here.get(name))
        raise ArnoError(
            f"The Arno here has other versions of the readers than the flow's ({', '.join(differing) or 'suffixes'}). "
            "Install the same Arno and the same plug-ins in both."
        )


@step(id="arno.tasks.reading_tools.check_readers", version=1, reuse=False)
def check_readers(files: Ref, versions: dict[str, int], added_suffixes: dict[str, str]) -> None:
    """Fail if the target has other readers than the flow. `files` only decides which target that is."""
    require_readers(versions, added_suffixes)


def require_plug_ins_on_target(reading_step: str, needs: Needs, files: Ref) -> None:
    """Make sure that the target where a step would read these files has the readers that plug-ins have added here."""
    check = check_readers.with_options(name=reading_step, label="installed readers", needs=needs)
    check(files, file_formats.reader_versions(), file_formats.added_suffixes())
