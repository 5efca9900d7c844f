"""PDF, page by page, through PDFium."""

import math
import re
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from arno.documents import facts, layout, lines, scans
from arno.documents.values import UNREAD, Document, Reading, Unreadable

_DPI = 300
_MOST_PIXELS = 40_000_000
_STAMP = 200  # characters: a scan may carry a line or two of real text, such as a library's mark


def read(file: Path, reading: Reading, progress: Callable[[], None]) -> Document:
    language = reading.ocr_language
    import pypdfium2 as pdfium

    try:
        pdf = pdfium.PdfDocument(file)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise Unreadable("encrypted", "It needs a password. Save a copy without one.") from None
        raise
    with closing(pdf):
        texts, unread = [], []
        for number in range(len(pdf)):
            with closing(pdf[number]) as page:
                text = _text(page)
                if (scan := _is_scan(page, text)) and scans.lacking(language):
                    unread.append(number + 1)
                elif scan:
                    text = max(text, _recognise(page, language), key=len)
            texts.append(text)
            progress()
        made = re.match(r"(?:D:)?(\d{4})(\d\d)?(\d\d)?", _entry(pdf, "CreationDate"))
        metadata = facts.stated(_entry(pdf, "Title"), made and "-".join(filter(None, made.groups())))
    if not any(pages := lines.without_running_heads(lines.mended(texts))):
        why = scans.lacking(language) if unread else None
        raise Unreadable("empty", why or "No page holds text, or a picture of text that Tesseract can read.")
    return Document(pages=tuple(enumerate(pages, 1)), metadata=metadata | ({UNREAD: unread} if unread else {}))


def _entry(pdf: Any, key: str) -> str:
    try:
        return pdf.get_metadata_value(key).replace("\0", "")
    except UnicodeError:
        return ""


def _text(page: Any) -> str:
    import pypdfium2.raw as raw

    characters, box = page.get_textpage(), raw.FS_RECTF()

    def edges(index: int) -> tuple[float, float, float, float]:
        raw.FPDFText_GetLooseCharBox(characters.raw, index, box)
        return box.left, box.bottom, box.right, box.top

    # One at a time, since the places in PDFium's whole text are not those of its boxes.
    codes = (raw.FPDFText_GetUnicode(characters.raw, index) for index in range(characters.count_chars()))
    text = "".join(lines.BREAK if code == 2 else chr(code) if code <= 0x10FFFF else " " for code in codes)
    found: list[layout.Line] = [[]]
    for match in re.finditer(rf"[^\s{lines.BREAK}]+{lines.BREAK}?|\n", text):
        if match[0] != "\n":
            left, bottom, _, top = edges(match.start())
            word = match[0].encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            found[-1].append(layout.Box(word, left, bottom, edges(match.end() - 1)[2], top))
        if match[0].endswith(("\n", lines.BREAK)):
            found.append([])
    return layout.text([line for line in found if line])


def _is_scan(page: Any, text: str) -> bool:
    import pypdfium2.raw as raw

    if not text.strip():
        return next(page.get_objects(), None) is not None  # letters may be drawn as outlines, too
    if len(text) > _STAMP:
        return False
    boxes = (image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    return sum((right - left) * (top - bottom) for left, bottom, right, top in boxes) > math.prod(page.get_size()) / 2


def _recognise(page: Any, language: str) -> str:
    scale = min(_DPI / 72, math.sqrt(_MOST_PIXELS / math.prod(page.get_size())))
    bitmap = page.render(scale=scale, grayscale=True)
    pixels = memoryview(bitmap.buffer).cast("B")
    with tempfile.TemporaryFile() as image:
        image.write(b"P5 %d %d 255\n" % (bitmap.width, bitmap.height))
        image.writelines(pixels[row * bitmap.stride :][: bitmap.width] for row in range(bitmap.height))
        image.flush()
        image.seek(0)
        return scans.recognise(image, language, lambda: None, max(70, round(72 * scale)))[0]
