"""Pictures of text, through Tesseract."""

import functools
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from arno.documents import lines
from arno.documents.values import Document, Reading, Unreadable

_SIGNATURES = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"II*\0", b"MM\0*")


def read(file: Path, reading: Reading, progress: Callable[[], None]) -> Document:
    language = reading.ocr_language
    with file.open("rb", buffering=0) as image:
        # Tesseract takes whatever is not an image for a list of files and addresses to fetch.
        if len(start := image.read(16)) < 16 or not start.startswith(_SIGNATURES):
            raise Unreadable("damaged", "It is not a PNG, JPEG or TIFF image. Save it as one.")
        if why := lacking(language):
            raise Unreadable("empty", why)
        image.seek(0)
        pages = recognise(image, language, progress)
    if not any(pages):
        raise Unreadable("empty", f"Tesseract found no text in it, reading it as {language}.")
    return Document(pages=tuple(enumerate(pages, 1)))


@functools.cache
def lacking(language: str) -> str | None:
    """Why scans cannot be read in this language, if they cannot."""
    if not shutil.which("tesseract"):
        return "It is a scan with no text, and Tesseract is not installed. Install it to read scans."
    listed = subprocess.run(["tesseract", "--list-langs"], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    known = listed.stdout.splitlines()[1:]
    if absent := [code for code in language.split("+") if code not in known]:
        return (
            f"It is a scan with no text, and Tesseract lacks the language {', '.join(absent)}. "
            f"Install that, or set ocr_language to one of: {', '.join(code for code in known if code != 'osd')}."
        )
    return None


def unread(files: int) -> str:
    return f"{files} PDF(s) have scanned pages that were not read. Install Tesseract, with the language of the scans."


def recognise(image: IO[bytes], language: str, progress: Callable[[], None], dpi: int | None = None) -> list[str]:
    """The text of each page of an image."""
    command = ["tesseract", "stdin", "stdout", "-l", language, *(["--dpi", str(dpi)] if dpi else [])]
    with tempfile.TemporaryFile() as out:
        failed = False
        with subprocess.Popen(command, stdin=image, stdout=out, stderr=subprocess.PIPE) as process:
            for line in process.stderr or ():
                if line.startswith(b"Page "):
                    progress()
                failed |= bool(re.match(rb"Error in (pixRead|tiff|fopenTiff)", line))  # it exits with 0 on a bad TIFF
        if process.returncode or failed:
            raise Unreadable("damaged", "Tesseract cannot read the image. Save or scan it again.")
        out.seek(0)
        pages = out.read().decode(errors="replace").split("\f")
    return lines.mended([re.sub(r"(?<=[^\W\d])-\n(?=[^\W\d])", lines.BREAK, page) for page in pages])
