"""Image files: scans of pages, and photographs."""

import functools
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from arno.documents import lines
from arno.documents.document_types import DOUBTFUL, UNREAD, Document, Reading, Unreadable
from arno.documents.pdf import broken_words
from arno.documents.scans import captions, ocr, pictures

_SIGNATURES = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51")
_ORIENTATION = 0x0112  # EXIF's tag


def read(file: Path, reading: Reading, progress: Callable[[], None]) -> Document:
    """Read an image's caption, and its pages by OCR. Without Tesseract, only the caption is read."""
    with _opened(file) as image:
        caption = captions.read(image, is_page=lambda: pictures.is_paper(next(_frames(image))))
        if why := lacking(reading.ocr_language):
            if not caption.text:
                raise Unreadable("empty", why)
            unread = [number for number, frame in enumerate(_frames(image), 1) if pictures.is_paper(frame)]
            return Document(
                pages=((1, caption.text),), metadata=caption.metadata | ({UNREAD: unread} if unread else {})
            )
        tesseract = ocr.Tesseract(reading.ocr_language, progress)
        pages = list(_recognised(file, image, tesseract, captioned=bool(caption.text)))
    texts = lines.mended(broken_words.joined([page.text for page in pages]))
    texts[0] = "\n\n".join(filter(None, (caption.text, texts[0])))
    if not any(texts):
        raise Unreadable(
            "empty", f"It has no caption, and Tesseract found no text in it, reading it as {reading.ocr_language}."
        )
    doubtful = [number for number, page in enumerate(pages, 1) if page.doubtful]
    metadata = caption.metadata | ({DOUBTFUL: doubtful} if doubtful else {})
    return Document(pages=tuple(enumerate(texts, 1)), metadata=metadata)


def outline(file: Path) -> Document:
    """Return the metadata of a scan that has a transcription, with pages that have no text."""
    with _opened(file) as image:
        metadata = captions.read(image, is_page=lambda: True).metadata
        return Document(pages=tuple((at + 1, "") for at in range(_count(image))), metadata=metadata)


def _opened(file: Path) -> Any:
    """Open a PNG, JPEG, JPEG 2000 or TIFF file with PIL, and raise Unreadable for anything else.

    This lifts PIL's limit on the number of pixels for the whole process.
    """
    from PIL import Image, UnidentifiedImageError

    # Tesseract takes whatever is not an image for a list of files and addresses to fetch.
    with file.open("rb") as data:
        start = data.read(16)
        if len(start) < 16 or not start.startswith(_SIGNATURES):
            raise Unreadable("damaged", "It is not a PNG, JPEG, JPEG 2000 or TIFF image. Save it as one.")
    Image.MAX_IMAGE_PIXELS = None  # maps are larger, and this process has a limit on its memory
    try:
        return Image.open(file, formats=("PNG", "JPEG", "JPEG2000", "TIFF"))
    except UnidentifiedImageError:
        raise Unreadable("damaged", "The image cannot be decoded. Save or scan it again.") from None


def _count(image: Any) -> int:
    """Return the number of pages in an image."""
    return image.n_frames if image.format == "TIFF" else 1  # the other formats' frames are previews or animation


def _frames(image: Any) -> Iterator[Any]:
    """Yield each page in grey, turned as a viewer shows it."""
    from PIL import ImageOps

    for at in range(_count(image)):
        image.seek(at)
        yield pictures.grey(ImageOps.exif_transpose(image))


def _recognised(file: Path, image: Any, tesseract: ocr.Tesseract, captioned: bool) -> Iterator[ocr.OcrPage]:
    """Yield Tesseract's best reading of each page of an image."""
    first: dict[int, ocr.OcrPage] = {}
    # Tesseract does best with the file's own colours and resolution, but it heeds the orientation only of a TIFF.
    # Many builds of it cannot open JPEG 2000.
    is_upright = image.format == "TIFF" or image.getexif().get(_ORIENTATION) not in range(2, 9)
    if is_upright and image.format != "JPEG2000":
        with file.open("rb", buffering=0) as data:
            first = dict(enumerate(tesseract.pages(data)))
    for at, frame in enumerate(_frames(image)):
        page = tesseract.upright(frame, first.get(at))
        yield _without_noise(page) if captioned or not pictures.is_paper(frame) else page
        tesseract.progress()


def _without_noise(page: ocr.OcrPage) -> ocr.OcrPage:
    """Keep only a photograph's clear words, as on a sign, unless it holds prose or is read with confidence.

    Tesseract finds letters in leaves and brickwork.
    """
    if page.is_prose or (page.sure_words and not page.doubtful):
        return page
    return ocr.OcrPage(" ".join(page.sure_words))


@functools.cache
def lacking(language: str) -> str | None:
    """Return the reason why scans cannot be read in this language, or None if they can."""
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
    """Return the warning that this many PDFs have scanned pages that were not read."""
    return f"{files} PDF(s) have scanned pages that were not read. Install Tesseract, with the language of the scans."
