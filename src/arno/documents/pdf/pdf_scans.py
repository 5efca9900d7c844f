"""The pages of a PDF that are pictures: telling them from the rest, and reading them."""

import ctypes
import math
import re
from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from typing import Any

from arno.documents.scans import ocr, pictures

_DPI = 300
_MOST_PIXELS = 40_000_000
_FEW = 200  # characters: so few may be a stamp wherever they stand, and even if they are hidden
_LONGEST_STAMP = 1500  # characters, outside the margins
_MARGIN = 0.2  # of the page, above and below; half as much at the sides


class PageKind(Enum):
    PRINTED = auto()  # born digital, or blank
    UNWRITTEN = auto()  # something is drawn, and none of it is text
    STAMPED = auto()  # a picture with a few words, or with text only in its margins
    LAYERED = auto()  # a picture with hidden text
    OVERPRINTED = auto()  # a picture with text across it: a background, or a scan with a notice in the middle


def kind(page: Any, text: str) -> PageKind:
    """Tell what kind of page this is, given the `text` that the page itself holds."""
    if not text.strip():
        # Letters may be drawn as outlines, too.
        return PageKind.PRINTED if next(page.get_objects(), None) is None else PageKind.UNWRITTEN
    if not _is_picture(page):
        return PageKind.PRINTED
    if len(text) <= _FEW:
        return PageKind.STAMPED
    hidden, central, marginal = _characters(page)
    if hidden > _FEW / 2:
        return PageKind.LAYERED
    if marginal >= central:
        return PageKind.STAMPED
    return PageKind.OVERPRINTED if len(text) <= _LONGEST_STAMP else PageKind.PRINTED


def recognise(page: Any, language: str, progress: Callable[[], None]) -> ocr.OcrPage:
    """Read by OCR all that the page shows."""
    return _tesseract(page, language, progress).upright(_rendered(page))


def under_text(
    page: Any, text: str, found: PageKind, language: str, progress: Callable[[], None]
) -> ocr.OcrPage | None:
    """Read by OCR a page that has both text and a picture. Return None if the picture adds nothing to the text."""
    tesseract = _tesseract(page, language, progress)
    whole = None
    if len(text) <= _FEW:
        whole = tesseract.once(_rendered(page))
        hidden, _, _ = _characters(page)
        layered = hidden > 0
        if layered and whole.reads_well and len(whole.text) < 2 * len(text):
            return None
        if len(whole.text) <= len(text):
            whole = None
        elif _beyond(whole, text).reads_well:
            return whole
    image = _rendered_without_text(page)
    paper = pictures.is_paper(image)
    if found is PageKind.OVERPRINTED and (not paper or _is_letterhead(image)):
        return None
    picture = tesseract.upright(image)
    added = _beyond(picture, text)
    enough = 1 if whole else 2  # words: one alone is more often a logo or a watermark
    legible = (added.is_prose and (paper or whole)) or (len(added.sure_words) >= enough and not added.doubtful)
    if not legible or len(added.words) < len(picture.words) / 2:
        return None
    if found is PageKind.OVERPRINTED and not added.is_prose:
        return None
    if whole and not picture.turned:
        return whole
    return replace(picture, text=f"{picture.text}\n\n{text}")


def _beyond(page: ocr.OcrPage, text: str) -> ocr.OcrPage:
    """Return a page with only those of the recognised words that are not in `text`."""
    known = set(re.findall(r"\w+", text.lower()))
    new = (word for word in page.words if not known.issuperset(re.findall(r"\w+", word.text.lower())))
    return ocr.OcrPage(words=tuple(new))


def _is_letterhead(image: Any) -> bool:
    """Tell whether the picture is blank between its top and bottom margins."""
    margin = round(image.height * _MARGIN / 2)
    return pictures.is_blank(image.crop((0, margin, image.width, image.height - margin)))


def _is_picture(page: Any) -> bool:
    """Tell whether the page's images add up to more than half of its area."""
    import pypdfium2.raw as raw

    return sum(map(_area, page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))) > math.prod(page.get_size()) / 2


def _area(drawn: Any) -> float:
    """Return the area that an object takes on the page.

    Programs that stamp a page often wrap the page in a form, which has its own scale.
    """
    left, bottom, right, top = drawn.get_bounds()
    area = (right - left) * (top - bottom)
    while (drawn := drawn.container) is not None:
        matrix = drawn.get_matrix()
        area *= abs(matrix.a * matrix.d - matrix.b * matrix.c)
    return area


def _characters(page: Any) -> tuple[int, int, int]:
    """Count the characters that are hidden, those that show in the middle of the page, and those in its margins."""
    import pypdfium2.raw as raw

    drawn: set[int] = set()
    covered: set[int] = set()
    for each in page.get_objects([raw.FPDF_PAGEOBJ_TEXT, raw.FPDF_PAGEOBJ_IMAGE]):
        if each.type == raw.FPDF_PAGEOBJ_TEXT:
            drawn.add(ctypes.addressof(each.raw.contents))
        elif _area(each) > math.prod(page.get_size()) / 2:
            covered |= drawn
    left, bottom, right, top = page.get_bbox()
    characters = page.get_textpage()
    hidden = central = marginal = 0
    for index in range(characters.count_chars()):
        if not (owner := raw.FPDFText_GetTextObject(characters, index)):
            continue
        x, y, _, _ = characters.get_charbox(index)
        across = (x - left) / (right - left or 1)
        up = (y - bottom) / (top - bottom or 1)
        invisible = raw.FPDFTextObj_GetTextRenderMode(owner) == raw.FPDF_TEXTRENDERMODE_INVISIBLE
        if invisible or ctypes.addressof(owner.contents) in covered:
            hidden += 1
        elif _MARGIN / 2 < across < 1 - _MARGIN / 2 and _MARGIN < up < 1 - _MARGIN:
            central += 1
        else:
            marginal += 1
    return hidden, central, marginal


def _scale(page: Any) -> float:
    """Return the pixels per point at which to draw the page: the usual resolution, or less for a very large page."""
    return min(_DPI / 72, math.sqrt(_MOST_PIXELS / math.prod(page.get_size())))


def _tesseract(page: Any, language: str, progress: Callable[[], None]) -> ocr.Tesseract:
    """Return a Tesseract that is set to the resolution at which this page is rendered, but at least 70 dpi."""
    return ocr.Tesseract(language, progress, dpi=max(70, round(72 * _scale(page))))


def _rendered(page: Any, annotated: bool = True) -> Any:
    """Draw a PDF's page as a greyscale PIL image, without form fields, and with annotations if `annotated`."""
    bitmap = page.render(scale=_scale(page), grayscale=True, may_draw_forms=False, draw_annots=annotated)
    return bitmap.to_pil().copy()


def _rendered_without_text(page: Any) -> Any:
    """Draw the page without its text. A stamp would hide the words under it, and be upright where the scan is not."""
    import pypdfium2.raw as raw

    for each in page.get_objects([raw.FPDF_PAGEOBJ_TEXT]):
        raw.FPDFPageObj_SetIsActive(each, False)
    return _rendered(page, annotated=False)
