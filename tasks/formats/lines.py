"""Printed lines made into running text."""

import re
import unicodedata

BREAK = "\ufffe"  # PDFium's mark for a hyphen at the end of a line


def mended(pages: list[str]) -> list[str]:
    """Join lines and broken words. A hyphen stays if the document's other words suggest that it belongs."""
    pages = [re.sub("[\ufb00-\ufb06]", lambda match: unicodedata.normalize("NFKC", match[0]), page) for page in pages]
    words = {word for page in pages for word in re.findall(rf"[\w{BREAK}-]+", page.lower())}
    prefixes = {word.partition("-")[0] for word in words if "-" in word} | {"self"}

    def whole(match: re.Match[str]) -> str:
        left, right = match[1].lower(), match[2].lower()
        if left + right in words:
            return match[1] + match[2]
        compound = f"{left}-{right}" in words or (len(left) > 3 and left in prefixes and len(right) > 3)
        return match[1] + "-" * (compound or (match[2][0].isupper() and not match[1].isupper())) + match[2]

    def mend(page: str) -> str:
        page = re.sub(rf"\b(\w+){BREAK}(\w+)", whole, page).replace(BREAK, "-")
        page = re.sub(r"\xad\s*|[\x00-\x08\x0e-\x1f]", "", page)
        paragraphs = (" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", page))
        return "\n\n".join(filter(None, paragraphs))

    return [mend(page) for page in pages]
