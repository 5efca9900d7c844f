"""The text of a scan, taken from a file that lies beside it."""

import re
from pathlib import Path

from arno.documents.decoding import Decoder
from arno.documents.document_types import TRANSCRIPTION, Document, Mark, Unreadable
from arno.documents.markup import prose, web
from arno.documents.pdf import pdf_file
from arno.documents.scans import hocr, image_files, ocr_xml

_ROOT = re.compile(rf"<([\w.-]+:)?({'|'.join(ocr_xml.ROOTS)})\b".encode())


def of_scan(file: Path, suffix: str, candidates: list[tuple[str, Path]], decoder: Decoder) -> Document | None:
    """Return a scan's text from the first of the candidates, each an ending and a path, that is a transcription.

    Return None if the file is not a scan, or if no candidate is a transcription.
    """
    if not candidates:
        return None
    scan = pdf_file.outline_of_scan(file) if suffix == ".pdf" else image_files.outline(file)
    if scan is None:
        return None
    for ending, path in candidates:
        try:
            found = _read(path.read_bytes(), ending, decoder)
        except Unreadable as error:
            detail = f"Its transcription, the {ending} file beside it, cannot be read. {error.detail}"
            raise Unreadable(error.reason, detail) from None
        if found and found.text.strip():
            return _matched(scan, found, ending)
    return None


def _read(data: bytes, ending: str, decoder: Decoder) -> Document | None:
    """Read a transcription as its ending says. Return None for an empty file, and for XML that is no transcription."""
    if not data.strip():
        return None
    if ending.lower().endswith(".xml"):
        return _xml(data, ending)
    return _text(decoder.text(data)) if ending.lower() == ".txt" else hocr.read(web.parse(data, decoder))


def _xml(data: bytes, ending: str) -> Document | None:
    """Read ALTO or PAGE, and return None for any other XML."""
    from lxml import etree

    try:
        root = prose.parse(data)
    except etree.XMLSyntaxError as error:
        if ending.lower() == ".xml" and not _ROOT.search(data[:4000]):
            return None
        raise Unreadable("damaged", f"It is not well-formed XML ({error.msg}). Mend it or remove it.") from None
    return ocr_xml.read(root) if root.tag.rpartition("}")[2] in ocr_xml.ROOTS else None


def _text(text: str) -> Document:
    """Read a transcription in plain text, whose pages are parted by form feeds."""
    return Document(pages=tuple(enumerate(ocr_xml.running_text(text.split("\f")), 1)))


def _matched(scan: Document, transcription: Document, ending: str) -> Document:
    """Give the transcription the scan's metadata, and the scan's page numbers if both have as many pages."""
    metadata = {**scan.metadata, TRANSCRIPTION: ending}
    printed = {mark.page: mark.label for mark in transcription.marks}
    pages = list(transcription.pages)
    while len(pages) > len(scan.pages) and not pages[-1][1]:  # a form feed may follow the last page, too
        pages.pop()
    if len(pages) != len(scan.pages):
        return _unnumbered([(printed.get(number), text) for number, text in pages if text], metadata)
    labels = {at: printed[number] for at, (number, _) in enumerate(pages, 1) if number in printed}
    return Document(
        pages=tuple((at, text) for at, (_, text) in enumerate(pages, 1)),
        metadata=metadata,
        marks=scan.marks or tuple(Mark(at, 0, label) for at, label in labels.items()),
    )


def _unnumbered(pages: list[tuple[str | None, str]], metadata: dict[str, object]) -> Document:
    """Join pages, each a label and a text, into one text with no page numbers.

    The labels are kept only if every page has one, since a page without would be cited by the label of another.
    """
    marks = []
    offset = 0
    for label, text in pages:
        if label:
            marks.append(Mark(None, offset, label))
        offset += len(text) + 2
    whole = "\n\n".join(text for _, text in pages)
    return Document(pages=((None, whole),), metadata=metadata, marks=tuple(marks) if len(marks) == len(pages) else ())
