"""hOCR, the HTML in which Tesseract and many libraries keep the text of their scans."""

import re
from typing import Any

from arno.documents.document_types import Document, Mark, Unreadable
from arno.documents.markup import prose
from arno.documents.markup.prose import Role
from arno.documents.scans import ocr_xml

_ROLES = prose.roles(
    block="ocr_carea ocr_par ocrx_block",
    line="ocr_caption ocr_footer ocr_header ocr_line ocr_textfloat ocrx_line",
    word="ocr_word ocrx_word",
)
_ROLES_OF_TAGS = prose.roles(block="p", line="br", skip="del script style")


def pages_of(root: Any) -> list[Any]:
    """Return the elements of an HTML tree that are pages of hOCR. Ordinary HTML has none."""
    return root.xpath("//*[contains(concat(' ', normalize-space(@class), ' '), ' ocr_page ')]")


def read(root: Any) -> Document:
    """Read an hOCR tree. Blank pages are given too, so that the pages can be matched to a scan's."""
    if not (pages := pages_of(root)):
        raise Unreadable("damaged", "It holds no element of the class ocr_page, so it is not hOCR. Export it again.")
    for word in root.xpath("//*[@class='ocrx_word'][*[@class='ocrx_cinfo']]"):
        # Tesseract may give each letter on a line of its own, and after it the letters that it might also be.
        letters = [word.text, *(letter.text for letter in word if not len(letter))]
        word[:] = []
        word.text = "".join(letter.strip() for letter in letters if letter)
    texts = ocr_xml.running_text([prose.text(page, _role) for page in pages])
    labels = (re.search(r"""\blpageno\s+["']?([^;"']+)""", page.get("title", "")) for page in pages)
    marks = tuple(Mark(number, 0, label[1].strip()) for number, label in enumerate(labels, 1) if label)
    return Document(pages=tuple(enumerate(texts, 1)), marks=marks)


def _role(element: Any) -> Role:
    """Return how an element of hOCR counts in the text of its page."""
    roles = (_ROLES[name] for name in element.get("class", "").split() if name in _ROLES)
    return next(roles, _ROLES_OF_TAGS.get(element.tag, Role.INLINE))
