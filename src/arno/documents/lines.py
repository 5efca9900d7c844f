"""Printed lines made into running text."""

import re
import unicodedata
from collections import Counter

BREAK = "\ufffe"  # PDFium's mark for a hyphen at the end of a line


def broken(text: str) -> str:
    """Return the text with BREAK in place of each hyphen and line ending that come within a word."""
    return re.sub(r"(?<=[^\W\d])-\n(?=[^\W\d])", BREAK, text)


def mended(pages: list[str]) -> list[str]:
    """Join lines and broken words. A hyphen stays if the document's other words suggest that it belongs."""
    pages = [re.sub("[\ufb00-\ufb06]", lambda match: unicodedata.normalize("NFKC", match[0]), page) for page in pages]
    words = {word for page in pages for word in re.findall(rf"[\w{BREAK}-]+", page.lower())}
    prefixes = {word.partition("-")[0] for word in words if "-" in word} | {"self"}
    pieces = {piece for word in words for piece in word.split("-")} | {"to", "of", "the", "and", "by"}

    def whole(match: re.Match[str]) -> str:
        """Return the two halves of a broken word joined, with a hyphen if one belongs between them."""
        left = match[1].lower()
        right = match[2].lower()
        last = left.rpartition("-")[2]  # the two pieces that touch the break
        first = right.partition("-")[0]
        belongs = last + first not in words and (
            f"{left}-{right}" in words
            or (len(last) > 3 and last in prefixes and len(first) > 3)
            or ("-" in left + right and {last, first} <= pieces)
            or (match[2][0].isupper() and not match[1].isupper())
            or first[:1].isdigit()
        )
        hyphen = "-" if belongs else ""
        return match[1] + hyphen + match[2]

    def mend(page: str) -> str:
        page = re.sub(rf"(?<![\w-])([\w-]+){BREAK}([\w-]+)", whole, page).replace(BREAK, "-")
        page = re.sub(r"\xad\s*|[\x00-\x08\x0e-\x1f]", "", page)
        paragraphs = (" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", page))
        return "\n\n".join(filter(None, paragraphs))

    return [mend(page) for page in pages]


def without_running_heads(pages: list[str]) -> list[str]:
    """Drop the repeats of a short first or last paragraph that, numbers aside, is on a third of the pages."""

    def ends(page: str) -> dict[int, str]:
        """Return a long page's first and last paragraphs, if they are short, by position and with numbers as 0."""
        paragraphs = page.split("\n\n")
        short = [at for at in (0, len(paragraphs) - 1) if len(paragraphs[at]) < 200 and len(page) > 600]
        return {at: re.sub(r"\d+", "0", paragraphs[at]) for at in short}

    counts = Counter(end for page in pages for end in set(ends(page).values()))
    kept = []
    seen = {"0"}  # so that a bare page number is dropped even the first time
    for page in pages:
        running = {at: end for at, end in ends(page).items() if counts[end] >= max(3, len(pages) / 3)}
        kept.append("\n\n".join(part for at, part in enumerate(page.split("\n\n")) if running.get(at) not in seen))
        seen.update(running.values())
    return kept
