"""Running Tesseract, and turning a page until it reads."""

import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, NamedTuple

from arno.documents import lines
from arno.documents.document_types import Unreadable
from arno.documents.scans import pictures

TRUSTED = 70  # of 100; print that is read well scores about 90, and print that is upside down about 35
_SURE = 80
_SURE_OF_TURN = 5  # on the scale of Tesseract's detection of orientation
_HARMLESS_SKEW = 2  # degrees


class Word(NamedTuple):
    text: str
    confidence: float
    tall: bool

    @property
    def is_long(self) -> bool:
        """Whether the word has at least four letters or digits, or a character of a script such as Chinese.

        Specks and textures are read as marks and scraps of a few letters, but real Chinese words are short too.
        """
        return sum(4 if letter >= "\u3040" else 1 for letter in self.text if letter.isalnum()) >= 4


@dataclass(frozen=True)
class OcrPage:
    """What Tesseract read on one page, and how far that reading can be trusted."""

    text: str = ""  # in lines, as printed
    words: tuple[Word, ...] = ()
    turned: bool = False

    @property
    def confidence(self) -> float:
        """Tesseract's mean confidence in the page's characters, out of 100."""
        length = sum(len(word.text) for word in self.words)
        return sum(len(word.text) * word.confidence for word in self.words) / (length or 1)

    @property
    def doubtful(self) -> bool:
        """Whether words were found, but with too little confidence for the page to be trusted."""
        return bool(self.words) and self.confidence < TRUSTED

    @property
    def sure_words(self) -> list[str]:
        """The long words that Tesseract read with high confidence."""
        return [word.text for word in self.words if word.is_long and word.confidence >= _SURE]

    @property
    def sideways(self) -> bool:
        """Whether most words run down the page. Tesseract reads such lines, but not in their order."""
        tall = [word.tall for word in self.words if len(word.text) >= 4]
        return sum(tall) > len(tall) / 2

    @property
    def reads_well(self) -> bool:
        """Whether the page has a long word that was read with confidence, and is neither doubtful nor sideways."""
        return bool(self.sure_words) and not self.doubtful and not self.sideways

    @property
    def is_prose(self) -> bool:
        """Whether the page has enough long words to be writing, however badly they were read."""
        long = sum(word.is_long for word in self.words)
        return long >= max(6, 0.4 * len(self.words))


@dataclass(frozen=True)
class Tesseract:
    """The program Tesseract, set to one language and resolution. It calls `progress` as it reads pages."""

    language: str
    progress: Callable[[], None]
    dpi: int | None = None

    def pages(self, image: IO[bytes]) -> list[OcrPage]:
        """Read each page of an image file once, as it lies."""
        with tempfile.TemporaryDirectory() as folder:
            outputs = ["-c", "tessedit_create_txt=1", "-c", "tessedit_create_tsv=1"]
            command = ["tesseract", "stdin", f"{folder}/out", "-l", self.language, *self._resolution, *outputs]
            failed = False
            with subprocess.Popen(command, stdin=image, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
                for line in process.stderr or ():
                    if line.startswith(b"Page "):
                        self.progress()
                    # Tesseract exits with 0 on a bad TIFF.
                    failed |= bool(re.match(rb"Error in (pixRead|tiff|fopenTiff)", line))
            if process.returncode or failed:
                raise Unreadable("damaged", "Tesseract cannot read the image. Save or scan it again.")
            text, table = (Path(folder, name).read_bytes().decode(errors="replace") for name in ("out.txt", "out.tsv"))
        words = _words(table)
        return [OcrPage(lines.broken(page), tuple(words.get(at, ()))) for at, page in enumerate(text.split("\f"), 1)]

    def once(self, image: Any) -> OcrPage:
        """Read a picture once, as it lies."""
        if pictures.is_blank(image):
            return OcrPage()
        with _saved(image) as file:
            return self.pages(file)[0]

    def upright(self, image: Any, first: OcrPage | None = None) -> OcrPage:
        """Return the best reading of a grey picture, levelling and turning the picture if need be.

        `first` is the reading of the picture as it lies, if that has already been made.
        """
        first = first or self.once(image)
        best = first
        if pictures.is_blank(image):
            return first
        skew = pictures.skew(image)
        if abs(skew) > _HARMLESS_SKEW:
            image = _levelled(image, skew)
            best = _better(first, self.once(image))
        if best.reads_well:
            return best
        for turn in self._turns(image, best):
            best = _better(best, self.once(image.rotate(turn, expand=True)))
            if best.reads_well:
                break
        return best

    def _turns(self, image: Any, page: OcrPage) -> list[int]:
        """Return the turns that are worth trying, in degrees anticlockwise, with the likeliest first.

        Tesseract is asked only about a page with several lines of print, since it cannot tell from fewer.
        """
        turns = [90, 270, 180] if page.sideways or not page.words else [180, 90, 270]
        if len(page.words) < 30:
            return turns
        with _saved(image) as file:
            command = ["tesseract", "stdin", "stdout", "--psm", "0", *self._resolution]
            said = subprocess.run(command, stdin=file, capture_output=True).stdout
        found = re.search(rb"Orientation in degrees: (\d+).*Orientation confidence: ([\d.]+)", said, re.S)
        if not found:
            return turns
        degrees = int(found[1])
        if degrees == 0 and float(found[2]) >= _SURE_OF_TURN:
            return []
        return sorted(turns, key=lambda turn: turn != degrees)

    @property
    def _resolution(self) -> list[str]:
        """The arguments that tell Tesseract the image's resolution, or none if the resolution is unknown."""
        return ["--dpi", str(self.dpi)] if self.dpi else []


def _better(kept: OcrPage, turned: OcrPage) -> OcrPage:
    """Return the turned reading only if it is clearly better, since chance alone moves the scores of a poor page."""
    before, after = (sum(map(len, page.sure_words)) for page in (kept, turned))
    if turned.sideways:
        wins = False
    elif kept.sideways and turned.reads_well:
        wins = after > 0.7 * before
    elif turned.reads_well and turned.confidence >= kept.confidence:
        wins = after > before
    elif turned.is_prose and turned.confidence > kept.confidence + 15:
        wins = after >= before
    else:
        wins = after > 1.1 * before and turned.confidence > min(kept.confidence + 5, TRUSTED)
    return replace(turned, turned=True) if wins else kept


def _levelled(image: Any, angle: int) -> Any:
    """Return an image turned anticlockwise by `angle` degrees, with the new corners filled in its median shade."""
    from PIL import Image, ImageStat

    return image.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor=ImageStat.Stat(image).median[0])


def _words(table: str) -> dict[int, list[Word]]:
    """Return the words in Tesseract's TSV output, by page number."""
    words: dict[int, list[Word]] = {}
    for row in table.split("\n"):
        if row.startswith("5\t"):  # the level of words
            _, page, *_, width, height, confidence, text = row.split("\t", 11)
            if text.strip():
                word = Word(text, confidence=float(confidence), tall=int(height) > int(width))
                words.setdefault(int(page), []).append(word)
    return words


@contextmanager
def _saved(image: Any) -> Iterator[IO[bytes]]:
    """Give a temporary file that holds the picture, ready to be Tesseract's input."""
    with tempfile.TemporaryFile() as file:
        image.save(file, "PPM")
        file.flush()
        file.seek(0)
        yield file
