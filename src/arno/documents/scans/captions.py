"""What an image says of itself, in XMP, IPTC, EXIF or a PNG's text."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from arno.documents import facts
from arno.documents.decoding import Decoder

# What cameras, scanners and programs write when nobody has written anything.
_BOILERPLATE = re.compile(
    r"""[\w .,-]*digital\ (still\ )?camera\W* | sony\ dsc | (samsung|minolta|konica|kodak)\ (csc|dsc|camera\ pictures)
    | <.*> | \{.*\} | dcim\b.* | \S+\.(jpe?g|png|tiff?|raw|dng)
    | (_?dsc[nf]?|_?img|imag|pict?|pxl|dji|scan)[-_ ]?[\d_-]+
    | p\d{7} | default | untitled([- ]?\d+)? | unknown | none | image | picture | photo | screenshot | user | owner
    | (created|made|processed|edited|generated|scanned|optimized|compressed)\ (with|by|using)
      \ (the\ )?(gimp|vsco|snapseed|camscanner|vuescan|ezgif|jpeg|photoshop|imagemagick|inkscape|adobe)\b.*
    | scanned\ (image|document) | creator:\ gd-jpeg.* | lead\ technologies.* | file\ written\ by.* | imagej=.*
    | exif_jpeg\w* | jpeg | applemark | intel\(r\)\ jpeg.* | cof | dav | hdr\w{0,3} | mde | nor | ptr | rpt | sdr
    | oznor\w* | [\W_0]*""",
    re.I | re.X | re.S,
)
_DC = "{http://purl.org/dc/elements/1.1/}"
_PHOTOSHOP = "{http://ns.adobe.com/photoshop/1.0/}"
_XMP = {
    "title": (f"{_DC}title", f"{_PHOTOSHOP}Headline"),
    "description": (f"{_DC}description",),
    "keywords": (f"{_DC}subject",),
    "creator": (f"{_DC}creator",),
    "date": (f"{_PHOTOSHOP}DateCreated", f"{_DC}date"),
    "taken": ("{http://ns.adobe.com/exif/1.0/}DateTimeOriginal",),
}
_IPTC = {"title": (5, 105), "description": (120,), "keywords": (25,), "creator": (80,), "date": (55,)}
_EXIF = {
    "title": ("XPTitle",),
    "description": ("ImageDescription", "XPSubject", "XPComment", "UserComment"),
    "keywords": ("XPKeywords",),
    "creator": ("Artist", "XPAuthor"),
    "taken": ("DateTimeOriginal",),
    "device": ("Make", "Model", "Software"),
}
_PNG = {
    "title": ("title",),
    "description": ("description", "caption", "comment"),
    "keywords": ("keywords",),
    "creator": ("author",),
    "taken": ("creation time",),
}

Fields = dict[str, list[str]]


class Caption(NamedTuple):
    text: str
    metadata: dict[str, Any]


def read(image: Any, is_page: Callable[[], bool]) -> Caption:
    """Return an image's caption and metadata. Programs copy a caption into several places, so repeats are dropped.

    The day on which the picture was taken is its date, unless `is_page` says that it shows a page, which is older.
    A block of metadata that is damaged is passed over.
    """
    sources: list[Fields] = []
    for source in (_png, _exif, _iptc, _xmp):  # a PNG's XMP may be known only once its text has been read
        # A fault in one block is no reason to lose the picture or the other blocks.
        with suppress(OSError, SyntaxError, ValueError, TypeError, LookupError):
            sources.insert(0, source(image))
    device_words: set[str] = set()
    for fields in sources:
        for value in fields.get("device", ()):
            device_words |= _words(value)

    def values(name: str, separator: str = "\0") -> list[str]:
        """Return a field's values from every source, without boilerplate and without the names of the device."""
        parts: list[str] = []
        for fields in sources:
            for value in fields.get(name, ()):
                parts += re.split(separator, value)
        tidy = (" ".join(part.replace("\0", " ").split()) for part in parts)
        return [value for value in tidy if not _BOILERPLATE.fullmatch(value) and not _words(value) <= device_words]

    titles = values("title")
    keywords = dict.fromkeys(values("keywords", "[;,]"))
    paragraphs = _distinct([*titles, *values("description")])
    if keywords:
        paragraphs.append(", ".join(keywords))
    text = "\n\n".join(paragraphs)
    stated = _dates(values("date"))
    taken = _dates(values("taken"))
    if taken and is_page():
        days = {facts.dated(date).get("date") for date in taken}
        stated = [date for date in stated if facts.dated(date).get("date") not in days]  # Programs copy it there.
        taken = []
    date = next(iter(stated + taken), None)
    title = titles[0] if titles else None
    authors = _distinct(values("creator", ";"))
    return Caption(text, facts.stated(title, date, authors))


def _dates(values: list[str]) -> list[str]:
    """Return those of the values that give a year, with dashes in place of the colons of EXIF's dates."""
    return list(filter(facts.has_year, (re.sub(r"^(\d{4}):(\d\d):", r"\1-\2-", value) for value in values)))


def _words(text: str) -> set[str]:
    """Return the set of a text's words, in lower case."""
    return set(re.findall(r"\w+", text.lower()))


def _distinct(values: Iterable[str]) -> list[str]:
    """Return the values without repeats, in the order in which they first appear."""
    return list(dict.fromkeys(values))


def _decoded(value: bytes | str) -> str:
    """Decode a field that is meant to be Latin-1 and often holds UTF-8. Pillow may have read it as Latin-1."""
    if isinstance(value, str) and max(value, default="") > "\xff":
        return value
    data = value.encode("latin-1") if isinstance(value, str) else value
    return Decoder().text(data.replace(b"\0", b" "), declared="latin-1")


def _xmp(image: Any) -> Fields:
    """Return the values that an image's XMP packet gives for each field, or {} if there is no packet."""
    from lxml import etree

    if not (packet := image.info.get("xmp")):
        return {}
    parser = etree.XMLParser(resolve_entities=False, load_dtd=False, no_network=True)
    root = etree.fromstring((packet.encode() if isinstance(packet, str) else packet).strip(b"\0 \r\n"), parser)

    def values(name: str) -> list[str]:
        found = []
        for description in root.xpath("//*[local-name()='RDF']/*"):
            found.append(description.get(name))
            found += [part.text for element in description.iterfind(name) for part in element.iter("{*}*")]
        return list(filter(None, found))

    return {field: [value for name in names for value in values(name)] for field, names in _XMP.items()}


def _iptc(image: Any) -> Fields:
    """Return the values that an image's IPTC records give for each field."""
    from PIL import IptcImagePlugin

    records = IptcImagePlugin.getiptcinfo(image) or {}

    def values(number: int) -> list[str]:
        found = records.get((2, number)) or []
        return [_decoded(value) for value in (found if isinstance(found, list) else [found]) if value]

    return {field: [value for number in numbers for value in values(number)] for field, numbers in _IPTC.items()}


def _exif(image: Any) -> Fields:
    """Return the texts that an image's EXIF tags give for each field. A missing tag gives an empty text."""
    from PIL import ExifTags

    exif = image.getexif()
    tags = dict(exif) | exif.get_ifd(ExifTags.IFD.Exif)

    def text(name: str) -> str:
        value = tags.get(ExifTags.Base[name], "")
        if name.startswith("XP") and isinstance(value, bytes | tuple):
            return bytes(value).decode("utf-16-le", "replace")
        if name == "UserComment" and isinstance(value, bytes):
            return _user_comment(value)
        return _decoded(value) if isinstance(value, bytes | str) else ""

    return {field: list(map(text, names)) for field, names in _EXIF.items()}


def _user_comment(value: bytes) -> str:
    """Return the text of EXIF's UserComment, or "" if it holds a camera's own data or settings.

    The first eight bytes name the encoding of a real comment.
    """
    encoding = value[:8].rstrip(b"\0")
    data = value[8:]
    if encoding == b"UNICODE":  # in either byte order, whatever the file's
        return data.decode("utf-16-be" if data[::2].count(0) > data[1::2].count(0) else "utf-16-le", "replace")
    text = _decoded(data.rstrip(b"\0")) if encoding == b"ASCII" else ""
    lists_settings = len(re.findall(r"\w[:=] ?[-\d(]", text)) > 2
    return "" if lists_settings else text


def _png(image: Any) -> Fields:
    """Return the values that a PNG's text chunks give for each field."""
    chunks = {key.lower(): value for key, value in getattr(image, "text", {}).items()}
    return {field: [_decoded(chunks[key]) for key in keys if key in chunks] for field, keys in _PNG.items()}
