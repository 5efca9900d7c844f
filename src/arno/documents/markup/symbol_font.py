"""The Symbol font in RTF, which draws Greek letters and mathematical signs at the codes of other characters."""

import functools
import re
import unicodedata
from contextlib import closing

PRIVATE = range(0xF000, 0xF100)  # Windows gives the codes of a font of symbols these places in Unicode.
UNKNOWN = chr(PRIVATE.start)  # stands for a symbol that has no known character
# PDF's table has signs for these three, where a reader searches for the letters.
_LETTERS = {
    "\N{INCREMENT}": "\N{GREEK CAPITAL LETTER DELTA}",
    "\N{OHM SIGN}": "\N{GREEK CAPITAL LETTER OMEGA}",
    "\N{MICRO SIGN}": "\N{GREEK SMALL LETTER MU}",
}
_NAME = re.compile(r"(?i)symbol( ?mt)?|standard symbols (l|ps)")
_FONT = re.compile(r"\\f(\d+)((?:\s*\\[a-z]+-?\d*|\s*\{[^{}]*\})*)\s*([^\\{};]*)")
TOKEN = re.compile(r"\\(?P<word>[a-zA-Z]+)(?P<number>-?\d+)? ?|\\'(?P<byte>[0-9a-fA-F]{2})|\\.|[{}]|[^\\{}]+", re.S)
_FONT_OF_A_FIELD = re.compile(r'\\\\f\s*"?([\w ]+)')
_PDF_OF_ONE_CHARACTER = (
    b"%%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
    b"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 99 99]/Contents 4 0 R"
    b"/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Symbol>>>>>>>>endobj\n"
    b"4 0 obj<</Length 29>>stream\nBT /F 9 Tf 9 9 Td <%02x> Tj ET\n\nendstream endobj\ntrailer<</Root 1 0 R>>"
)


@functools.cache
def character(code: int) -> str:
    """Return the character that the Symbol font draws for a code, or UNKNOWN if Unicode has none.

    Symbol is one of PDF's standard fonts, so PDFium has its table, and gives it as the text of a page.
    """
    import pypdfium2

    if code <= ord(" "):
        return " "
    with closing(pypdfium2.PdfDocument(_PDF_OF_ONE_CHARACTER % code)) as pdf:
        found = pdf[0].get_textpage().get_text_range().strip()
    # For a code that the font lacks, PDFium gives the code itself.
    is_lacking = code > 0x7E and found == chr(code) and found.isalpha() and found != "\N{MICRO SIGN}"
    if len(found) != 1 or is_lacking or unicodedata.category(found).startswith("C"):
        return UNKNOWN
    return _LETTERS.get(found, found)


def of_field(code: int, field: str) -> str:
    """Return the RTF for the character that a SYMBOL field shows, given its code and the field's whole source."""
    font = named[1].strip() if (named := _FONT_OF_A_FIELD.search(field)) else ""
    if code in PRIVATE:
        code -= PRIVATE.start
    if code > 0xFF:
        return rf"{{\uc0\u{code} }}" if code <= 0x10FFFF else UNKNOWN
    if _NAME.fullmatch(font):
        return rf"{{\uc0\u{ord(character(code))} }}"
    return UNKNOWN if "dings" in font.lower() else rf"{{\'{code:02x}}}"


def spelled_out(body: str, font_table: str) -> str:
    """Return RTF in which the text that is set in the Symbol font has the characters that the font draws."""
    fonts = {
        number: r"\fcharset2" in re.findall(r"\\fcharset\d+", settings)
        for number, settings, name in _FONT.findall(font_table)
        if _NAME.fullmatch(name.strip())
    }  # The value tells whether the font's plain bytes stand for symbols too.
    if not fonts:
        return body
    in_force = [""]  # the font of each open group

    def rewritten(token: re.Match[str]) -> str:
        if token[0] == "{":
            in_force.append(in_force[-1])
        elif token[0] == "}":
            in_force[:] = in_force[:-1] or [""]
        elif token["word"] in ("f", "plain"):
            in_force[-1] = token["number"] or ""
        elif token["word"] == "u" and in_force[-1] in fonts:
            if (code := int(token["number"] or 0) % 0x10000) in PRIVATE:
                return rf"\u{ord(character(code - PRIVATE.start))} "
        elif fonts.get(in_force[-1]) and token["byte"]:
            # RTF ignores a line end, which here keeps the character apart from a control word before it.
            return "\n" + re.sub(r"[{}\\]", r"\\\g<0>", character(int(token["byte"], 16)))
        elif fonts.get(in_force[-1]) and not token[0].startswith("\\"):
            return re.sub(r"[!-~]", lambda plain: character(ord(plain[0])), token[0])
        return token[0]

    return TOKEN.sub(rewritten, body)
