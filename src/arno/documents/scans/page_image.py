"""A page of a scan or a PDF as JPEG. It is drawn in a process of its own, which a file may crash or hang."""

import subprocess
import sys
from pathlib import Path

from arno.documents.document_types import Unreadable
from arno.documents.reader import missing
from arno.errors import ArnoError

LONGEST_SIDE = 1600
SECONDS = 30
_LACKS_A_LIBRARY = 69  # the child's exit status when the machine is at fault, and not the file


def draw(file: Path, suffix: str, page: int) -> bytes:
    """Return a page as JPEG. Pages are counted from 1."""
    return _in_a_child(file, suffix, page)


def count_pages(file: Path, suffix: str) -> int:
    """Count the pages of a scan or a PDF in a child process. Raise Unreadable if the file cannot be opened in time."""
    return int(_in_a_child(file, suffix, 0))


def _in_a_child(file: Path, suffix: str, page: int) -> bytes:
    """Run this module in a child process, and return the page as JPEG or, for page 0, the number of pages as text.

    Raise Unreadable if the child fails or takes too long, and ArnoError if a library is missing.
    """
    command = [sys.executable, "-P", "-m", __name__, str(file), suffix, str(page)]
    try:
        done = subprocess.run(command, capture_output=True, timeout=SECONDS)
    except subprocess.TimeoutExpired:
        raise Unreadable("too slow", f"A page took over {SECONDS} s to draw.") from None
    if done.returncode == _LACKS_A_LIBRARY:
        raise ArnoError(done.stdout.decode(errors="replace").strip())
    if done.returncode:
        raise Unreadable("damaged", "It cannot be drawn: the file is damaged, encrypted or not what its name says.")
    return done.stdout


def _main(file: str, suffix: str, page: int) -> None:
    """Write a page to standard output as JPEG or, if `page` is 0, print the number of pages."""
    from PIL import Image, ImageOps

    if suffix == ".pdf":
        import pypdfium2

        pdf = pypdfium2.PdfDocument(file)
        pdf.init_forms()
        if not page:
            print(len(pdf))
            return
        sheet = pdf[page - 1]
        image = sheet.render(scale=LONGEST_SIDE / max(sheet.get_size())).to_pil()
    else:
        Image.MAX_IMAGE_PIXELS = 300_000_000
        image = Image.open(file, formats=["PNG", "JPEG", "JPEG2000", "TIFF"])
        if not page:
            is_paged = image.format == "TIFF"  # The other formats' frames are previews or animation.
            print(getattr(image, "n_frames", 1) if is_paged else 1)
            return
        image.seek(page - 1)
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16"):
            image = image.convert("I").point(lambda value: value / 256)
        image = image.convert("RGBA")
        image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    image.convert("RGB").save(sys.stdout.buffer, "JPEG", quality=82)


if __name__ == "__main__":
    try:
        _main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    except ImportError as error:
        print(missing(error))
        sys.exit(_LACKS_A_LIBRARY)
