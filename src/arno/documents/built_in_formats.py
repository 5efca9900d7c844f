"""Arno's own file formats, which `pyproject.toml` registers. Each imports its parser when a file is first read."""

from collections.abc import Iterable
from typing import NoReturn

from arno.documents.document_types import FORMATS, JPEG_2000_SUFFIXES, SLIDE_SUFFIXES, Document
from arno.documents.file_formats import FileFormat, FileToRead


def _read_text(file: FileToRead) -> Iterable[Document]:
    """Read a plain text or Markdown file as one document, and Excel's "Unicode text" as a table."""
    from arno.documents.markup import plain
    from arno.documents.tables import grids

    if file.suffix == ".txt" and grids.is_unicode_text(file.path):
        return _read_rows(file)
    return [plain.read(file.text(), file.suffix)]


def _read_scan(file: FileToRead) -> list[Document]:
    """Return the text of a PDF or a picture, from the transcription beside it if it has one."""
    from arno.documents.pdf import pdf_file
    from arno.documents.scans import image_files, transcriptions

    if file.beside and (transcribed := transcriptions.of_scan(file.path, file.suffix, list(file.beside), file.decoder)):
        return [transcribed]
    if file.suffix == ".pdf":
        return [pdf_file.read(file.path, file.reading, file.progress)]
    return [image_files.read(file.path, file.reading, file.progress)]


def _read_docx(file: FileToRead) -> list[Document]:
    from arno.documents.markup import word

    return [word.read(file.path, file.reading)]


def _read_slides(file: FileToRead) -> list[Document]:
    from arno.documents.markup import slides

    return [slides.read(file.path, file.reading, file.remark)]


def _read_open_document(file: FileToRead) -> list[Document]:
    from arno.documents.markup import open_document

    return [open_document.read(file.path, file.reading, file.remark)]


def _read_rich_text(file: FileToRead) -> list[Document]:
    from arno.documents.markup import rich_text

    return [rich_text.read(file.path.read_bytes(), file.decoder, file.remark)]


def _read_ebook(file: FileToRead) -> list[Document]:
    from arno.documents.markup import ebooks

    return [ebooks.read(file.path, file.reading, file.decoder)]


def _read_hocr(file: FileToRead) -> list[Document]:
    from arno.documents.markup import web
    from arno.documents.scans import hocr

    return [hocr.read(web.parse(file.path.read_bytes(), file.decoder))]


def _read_html(file: FileToRead) -> list[Document]:
    from arno.documents.markup import web

    return [web.read(file.path.read_bytes(), file.decoder)]


def _read_xml(file: FileToRead) -> list[Document]:
    """Read an XML file, such as TEI or JATS, as one document."""
    from arno.documents.markup import articles

    return [articles.read(file.path.read_bytes())]


def _read_rows(file: FileToRead) -> Iterable[Document]:
    """Read a table, such as a CSV file or a workbook, as a document for each row."""
    from arno.documents.tables import grids, rows

    return rows.documents(
        lambda: grids.rows(file.path, file.suffix, file.reading, file.progress, file.remark), file.reading
    )


def _read_subtitles(file: FileToRead) -> list[Document]:
    from arno.documents import subtitles

    return [subtitles.read(file.text())]


def _read_recording(file: FileToRead) -> list[Document]:
    """Read a recording's text from the subtitles beside the file. Raise Unreadable if there are none."""
    from arno.documents import recordings

    return [recordings.read(file.path, list(file.beside), file.decoder)]


def _read_container(file: FileToRead) -> NoReturn:
    """Always raise TypeError, since `Reader.read` unpacks an archive or a mail and never parses one whole."""
    raise TypeError("An archive or a mail is not parsed whole. `Reader.read` unpacks it, and reads each member.")


TEXT = FileFormat(FORMATS["text"], _read_text, version=3)
PDF = FileFormat(FORMATS["pdf"], _read_scan, version=3)
IMAGE = FileFormat((*FORMATS["image"], *JPEG_2000_SUFFIXES), _read_scan, version=3)
DOCX = FileFormat(FORMATS["docx"], _read_docx, version=3)
HTML = FileFormat(FORMATS["html"], _read_html, version=3)
XML = FileFormat(FORMATS["xml"], _read_xml, version=3)
CSV = FileFormat(FORMATS["csv"], _read_rows, version=3)
XLSX = FileFormat(FORMATS["xlsx"], _read_rows, version=3)
JSONL = FileFormat(FORMATS["jsonl"], _read_rows, version=3)
PARQUET = FileFormat(FORMATS["parquet"], _read_rows, version=3)
SUBTITLES = FileFormat(FORMATS["subtitles"], _read_subtitles, version=2)
RECORDING = FileFormat(FORMATS["recording"], _read_recording, version=1)
MAIL = FileFormat(FORMATS["mail"], _read_container, version=2)
ZIP = FileFormat(FORMATS["zip"], _read_container, version=1)
SLIDES = FileFormat(SLIDE_SUFFIXES, _read_slides, version=1)
OPEN_DOCUMENT = FileFormat((".odt",), _read_open_document, version=1)
RICH_TEXT = FileFormat((".rtf",), _read_rich_text, version=1)
EBOOK = FileFormat((".epub",), _read_ebook, version=1)
OCR_HTML = FileFormat((".hocr",), _read_hocr, version=1)
