"""This module reads the contents of figures and Office files, without the notes on when and how they were saved."""

import re
import struct
import zlib

_PDF_NOTES = re.compile(
    rb"/(?:CreationDate|ModDate|Creator|Producer) ?\((?:[^()\\]|\\.|\([^()]*\))*\)"
    rb"|/ID ?\[\s*<[0-9A-Fa-f]*>\s*<[0-9A-Fa-f]*>\s*\]"
    rb"|<(xmp:(?:Create|Modify|Metadata)Date|xmpMM:(?:Document|Instance)ID)>[^<]*</\1>"
    # The places of the objects move when one of those notes changes its length.
    rb"|(?<=[\r\n])\d{10} \d{5} n|startxref\s+\d+"
)
_SVG_NOTES = re.compile(r"<dc:date>[^<]*</dc:date>|<dc:title>Matplotlib v[^<]*</dc:title>")
_SVG_RANDOM_ID = re.compile(r'(?:(?<=\bid=")|(?<=href="#)|(?<=url\(#))(?:[pmh]|(?:Im_)?image|C\w+_)[0-9a-f]{10}\b')
_PNG_NOTES = {b"Creation Time", b"Software", b"date:create", b"date:modify", b"date:timestamp"}
_OFFICE_NOTES = re.compile(rb"<(dcterms:created|dcterms:modified|meta:creation-date|dc:date)\b[^>]*>[^<]*</\1>")
OFFICE_PROPERTIES = ("docProps/core.xml", "meta.xml")


def pdf_contents(data: bytes) -> bytes:
    """Return a PDF's bytes without the dates, the ids, the producer's name and the offsets of the objects."""
    return _PDF_NOTES.sub(b"", data)


def svg_contents(text: str) -> str:
    """Return an SVG without its notes, and with the random ids that Matplotlib gives numbered in their order."""
    numbers: dict[str, int] = {}

    def numbered(match: re.Match[str]) -> str:
        return f"id{numbers.setdefault(match[0], len(numbers))}"

    return _SVG_RANDOM_ID.sub(numbered, _SVG_NOTES.sub("", text))


def png_contents(data: bytes) -> list[bytes]:
    """Return a PNG's chunks without its notes, and then its pixels, decompressed since their compression may vary."""
    chunks = []
    pixels = []
    place = 8
    while place < len(data):
        length, kind = struct.unpack_from(">I4s", data, place)
        body = data[place + 8 : place + 8 + length]
        place += length + 12
        is_note = kind == b"tIME" or (kind in (b"tEXt", b"zTXt", b"iTXt") and body.partition(b"\0")[0] in _PNG_NOTES)
        if kind == b"IDAT":
            pixels.append(body)
        elif not is_note:
            chunks.append(kind + body)
    return [*chunks, zlib.decompress(b"".join(pixels))]


def office_properties(data: bytes) -> bytes:
    """Return the XML of an Office file's properties without the dates of creation and modification."""
    return _OFFICE_NOTES.sub(b"", data)
