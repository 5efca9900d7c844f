"""PDF, page by page, through PDFium."""

import functools
import re
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from arno.documents import lines, properties
from arno.documents.document_types import DOUBTFUL, UNREAD, Document, Mark, Reading, Unreadable
from arno.documents.pdf import accents, broken_words, pdf_annotations, pdf_scans, reading_order
from arno.documents.pdf.pdf_scans import PageKind
from arno.documents.scans import image_files, ocr


def read(file: Path, reading: Reading, progress: Callable[[], None]) -> Document:
    """Make a document of a PDF's pages and their annotations, reading scanned pages by OCR.

    The metadata lists the pages that are unread or doubtful. Raise Unreadable if the PDF needs a password or no page
    holds text.
    """
    texts = []
    remarks = []
    noted: dict[str, list[int]] = {}  # the numbers of the pages that are unread, and of those that are doubtful
    with closing(_opened(file)) as pdf:
        pdf.init_forms()
        for number in range(1, len(pdf) + 1):
            with closing(pdf[number - 1]) as page:
                remarks.append(pdf_annotations.read(page))
                text, note = _page(page, reading, progress)
            texts.append(text)
            if note:
                noted.setdefault(note, []).append(number)
            progress()
        metadata = _metadata(pdf)
        marks = _marks(pdf)
    bodies = lines.without_running_heads(lines.mended(broken_words.joined(texts)))
    pages = ["\n\n".join(filter(None, [body, *added])) for body, added in zip(bodies, remarks, strict=True)]
    if not any(pages):
        why = image_files.lacking(reading.ocr_language) if UNREAD in noted else None
        raise Unreadable("empty", why or "No page holds text, or a picture of text that Tesseract can read.")
    return Document(pages=tuple(enumerate(pages, 1)), metadata=metadata | noted, marks=marks)


def outline_of_scan(file: Path) -> Document | None:
    """Return a scanned PDF's metadata and labels, with pages that have no text.

    Return None unless at least half of the pages that show anything are scanned.
    """
    with closing(_opened(file)) as pdf:
        scanned = printed = 0
        for index in range(len(pdf)):
            with closing(pdf[index]) as page:
                text = page.get_textpage().get_text_range()
                if pdf_scans.kind(page, text) in (PageKind.UNWRITTEN, PageKind.STAMPED, PageKind.LAYERED):
                    scanned += 1
                elif text.strip():
                    printed += 1
        if not scanned or scanned < printed:
            return None
        pages = tuple((index + 1, "") for index in range(len(pdf)))
        return Document(pages=pages, metadata=_metadata(pdf), marks=_marks(pdf))


def _opened(file: Path) -> Any:
    """Open a PDF with PDFium, for the caller to close. Raise Unreadable if the file needs a password."""
    import pypdfium2 as pdfium

    try:
        return pdfium.PdfDocument(file)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise Unreadable("encrypted", "It needs a password. Save a copy without one.") from None
        raise


def _page(page: Any, reading: Reading, progress: Callable[[], None]) -> tuple[str, str | None]:
    """Return a page's text, by OCR if need be, and the metadata field that must list the page, if any."""
    text = _text(page)
    kind = pdf_scans.kind(page, text)
    whole = reading.force_ocr or kind is PageKind.UNWRITTEN
    if not whole and kind in (PageKind.PRINTED, PageKind.LAYERED):
        return text, None
    if image_files.lacking(reading.ocr_language):
        return text, UNREAD if whole or kind is PageKind.STAMPED else None
    found: ocr.OcrPage | None
    if whole:
        found = pdf_scans.recognise(page, reading.ocr_language, progress)
    else:
        found = pdf_scans.under_text(page, text, kind, reading.ocr_language, progress)
    if not found:
        return text, None
    return found.text, DOUBTFUL if found.doubtful else None


def _metadata(pdf: Any) -> dict[str, Any]:
    """Return the title and authors that a PDF's properties state. Their dates are the file's, and not the work's."""
    title = _entry(pdf.get_metadata_value, "Title")
    authors = _authors(_entry(pdf.get_metadata_value, "Author"))
    return properties.stated(title, authors)


def _authors(entry: str) -> list[str]:
    """Split a PDF's Author entry into names. A comma parts two full names, but not a surname from the given names."""
    names: list[str] = []
    for part in re.split(r";" if ";" in entry else r",? (?:and|&) (?=\S+ \S)", entry):
        pieces = part.split(",")
        if ";" not in entry and all(len(piece.split()) > 1 for piece in pieces):
            names += pieces
        else:
            names.append(part)
    return [name.strip() for name in names if name.strip().lower() not in ("", "anonymous", "unknown")]


def _marks(pdf: Any) -> tuple[Mark, ...]:
    """Return a mark for each page that has a label, such as its printed number."""
    labels = (_entry(pdf.get_page_label, index).strip() for index in range(len(pdf)))
    return tuple(Mark(number, 0, label) for number, label in enumerate(labels, 1) if label)


def _entry(look_up: Callable[[Any], str], key: str | int) -> str:
    """Return a metadata entry or a page's label, or "" if it cannot be decoded."""
    try:
        return look_up(key).replace("\0", "")
    except UnicodeError:
        return ""


def _character(code: int) -> str:
    """Return the character that a code from PDFium stands for, or a space if the code is beyond Unicode."""
    if code == 2:  # PDFium gives this code for a hyphen at the end of a line.
        return lines.BREAK
    return chr(code) if code <= 0x10FFFF else " "


def _text(page: Any) -> str:
    """Return the text that the page itself holds, in reading order and with accents joined to their letters."""
    import pypdfium2.raw as raw

    characters = page.get_textpage()
    box = raw.FS_RECTF()

    @functools.cache
    def cell(index: int) -> accents.Edges:
        raw.FPDFText_GetLooseCharBox(characters.raw, index, box)
        return box.left, box.bottom, box.right, box.top

    # Characters are fetched one at a time, since the indexes of PDFium's whole text are not those of its boxes.
    codes = (raw.FPDFText_GetUnicode(characters.raw, index) for index in range(characters.count_chars()))
    drawn = "".join(map(_character, codes))
    kept = accents.composed(drawn, cell, characters.get_charbox)
    text = "".join(character for _, character in kept)
    found: list[reading_order.Line] = [[]]
    for match in re.finditer(rf"[^\s{lines.BREAK}]+{lines.BREAK}?|\n", text):
        if match[0] != "\n":
            left, bottom, _, top = cell(kept[match.start()][0])
            word = match[0].encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            right = cell(kept[match.end() - 1][0])[2]
            found[-1].append(reading_order.Box(word, left, bottom, right, top))
        if match[0].endswith(("\n", lines.BREAK)):
            found.append([])
    return reading_order.text([line for line in found if line])
