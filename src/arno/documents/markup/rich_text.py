"""RTF: paragraphs and tables, then text boxes, notes, headers, footers and comments, with tracked changes accepted."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from arno.documents import properties
from arno.documents.decoding import Decoder
from arno.documents.document_types import Document, Remark, Unreadable
from arno.documents.markup import symbol_font
from arno.values import counted

_BRACE = re.compile(r"\\.|[{}]", re.S)
# striprtf drops the groups that start with these words, and keeps the text that is deleted or hidden.
_ASIDE = re.compile(r"\{\s*(?:\\\*\s*)?\\(?:footnote|shptxt|annotation|header[flr]?|footer[flr]?)(?![a-z]) ?")
_UNSEEN = re.compile(r"\\(?:deleted|v)(?![a-z])")
# The groups with these words hold names and codes, which a reader never sees, so nothing is lost if they are hidden.
_NOT_PROSE = ("stylesheet", "listtable", "listoverridetable", "fldinst", "bkmkstart", "bkmkend", "xe", "tc")
_TABLE_MARKS = ("cell", "nestcell", "row")
_FIELD_CODE = re.compile(r"\{\s*(?:\\\*\s*)?\\fldinst(?![a-z])")
_SYMBOL_FIELD = re.compile(
    r"\{\\field(?:\s|\\[a-z]+)*\{\s*(?:\\\*\s*)?\\fldinst(?:[\s{}]|\\[a-z]+-?\d*)*"
    r"(?i:SYMBOL)\s+(?:0x(?P<hexadecimal>[0-9a-fA-F]{1,6})|(?P<decimal>\d{1,7}))"
)
_FONT_TABLE = re.compile(r"\{\s*\\fonttbl")
_UNKNOWN_SYMBOL = re.compile(r"[\uf000-\uf0ff]")
_CELL = re.compile(r"(?<!\\)\\(?:nest)?cell(?![a-z]) ?")
_END_OF_CELL = "\ufdd0"  # Unicode keeps this character for a program's inner use.
_CODE_PAGE = re.compile(rb"\\ansicpg(\d+)")


@dataclass(frozen=True)
class _Formatting:
    """What decides whether the text at one place in an RTF file is seen."""

    is_hidden: bool = False
    is_deleted: bool = False
    is_prose: bool = True
    is_fixed: bool = False  # A note or a text box whose anchor is unseen stays unseen, whatever it says of itself.

    @property
    def is_unseen(self) -> bool:
        return self.is_hidden or self.is_deleted

    def after(self, word: str, number: str | None) -> "_Formatting":
        """Return the formatting that is in force after a control word."""
        if word in _NOT_PROSE:
            return replace(self, is_prose=False)
        if self.is_fixed:
            return self
        if word == "v":
            return replace(self, is_hidden=number != "0")
        if word == "deleted":
            return replace(self, is_deleted=number != "0")
        if word == "plain":
            return replace(self, is_hidden=False, is_deleted=False)
        return self


def read(data: bytes, decoder: Decoder, remark: Remark) -> Document:
    """Make a document of an RTF file, with its title and author. Raise Unreadable if the file is not whole RTF.

    Hidden text is left out, and so are symbols that have no known character, as those of Wingdings. Both are named to
    `remark`.
    """
    from striprtf.striprtf import remove_pict_groups

    encoding = _declared_encoding(data)
    if b"\\bin" in data:
        data = remove_pict_groups(data.decode("latin-1")).encode("latin-1")
    source = decoder.text(data.rstrip(b"\0\r\n") if data.startswith(b"{") else data, declared=encoding).lstrip()
    if not source.startswith("{\\rtf"):
        raise Unreadable("damaged", "It does not start as RTF does. Give it the suffix of its kind, or save it as RTF.")
    source = source[: _end_of_group(source, 0)]
    seen = _without(_with_symbols(_without_unseen(source, remark)), _FIELD_CODE)
    asides = "".join(rf"\par{{{seen[opening.end() : end]}" for opening, end in _groups(seen, _ASIDE))
    marked = _CELL.sub(_END_OF_CELL, seen[:-1] + asides + "}")
    known, unknown = _UNKNOWN_SYMBOL.subn(" ", _text(marked, encoding))
    if unknown:
        remark(f"It has {counted(unknown, 'symbol')} with no known character in Unicode, which Arno left out.")
    if re.search(r"[\ue000-\uf8ff]", known):
        remark("It has characters that only its own fonts define. They were kept, and may not show rightly.")
    rows = re.sub(rf"\s*{_END_OF_CELL}", _END_OF_CELL, known).splitlines()
    lines = (" ".join(row.strip().removesuffix(_END_OF_CELL).replace(_END_OF_CELL, " | ").split()) for row in rows)
    text = "\n\n".join(filter(None, lines))

    def stated(name: str) -> str:
        """Return one of the file's properties, or "" if the file does not state it."""
        found = (source[opening.end() : end] for opening, end in _groups(source, re.compile(rf"\{{\\{name}\b ?")))
        return _text("{" + next(found, "}"), encoding)

    return Document(pages=((None, text),), metadata=properties.stated(stated("title"), stated("author").split(";")))


def _declared_encoding(data: bytes) -> str:
    """Return the encoding that an RTF file's header states, or else the one that Windows uses in the West."""
    if page := _CODE_PAGE.search(data):
        return f"cp{page[1].decode()}"
    return "mac-roman" if re.match(rb"\{\\rtf1?\\mac\b", data) else "cp1252"


def _without_unseen(source: str, remark: Remark) -> str:
    """Return the source without the text that is hidden or deleted, and tell `remark` if any was hidden.

    Each of the two properties lasts from its control word until it is switched off, or until its group ends.
    """
    if not _UNSEEN.search(source):
        return source
    groups = [_Formatting()]
    kept = []
    has_hidden_text = False
    for token in symbol_font.TOKEN.finditer(source):
        formatting = groups[-1]
        if token[0] == "{":
            is_unseen_aside = formatting.is_unseen and bool(_ASIDE.match(source, token.start()))
            groups.append(replace(formatting, is_fixed=True) if is_unseen_aside else formatting)
        elif token[0] == "}":
            groups.pop()
        elif formatting.is_unseen and _is_text(token):
            is_lost = not formatting.is_deleted and formatting.is_prose
            has_hidden_text |= is_lost and bool(token[0].strip()) and token["word"] in (None, "u")
            continue
        elif token["word"]:
            groups[-1] = formatting.after(token["word"], token["number"])
        kept.append(token[0])
    if has_hidden_text:
        remark("It has hidden text, which was left out.")
    return "".join(kept)


def _is_text(token: re.Match[str]) -> bool:
    """Tell whether a token other than a brace stands for characters, as opposed to formatting or a table's shape."""
    from striprtf.striprtf import specialchars

    word = token["word"]
    if word:
        return word == "u" or (word in specialchars and word not in _TABLE_MARKS)
    return token[0] != "\\*"


def _with_symbols(source: str) -> str:
    """Return the source with true characters in place of its SYMBOL fields and of its text in the Symbol font."""
    pieces = []
    position = 0
    for field, end in _groups(source, _SYMBOL_FIELD):
        code = int(field["decimal"]) if field["decimal"] else int(field["hexadecimal"], 16)
        pieces += [source[position : field.start()], symbol_font.of_field(code, source[field.start() : end])]
        position = end
    source = "".join(pieces) + source[position:]
    for table, end in _groups(source, _FONT_TABLE):
        return source[:end] + symbol_font.spelled_out(source[end:], source[table.start() : end])
    return source


def _text(source: str, encoding: str) -> str:
    """Return the text in a group of RTF, whose escaped bytes are in `encoding` by default."""
    from striprtf.striprtf import rtf_to_text

    text = rtf_to_text(source, encoding, errors="replace").replace("\xad", "")
    # RTF writes a character beyond the first 65,536 as two halves.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _groups(source: str, opening: re.Pattern[str]) -> Iterator[tuple[re.Match[str], int]]:
    """Yield the start and the end of each group that starts as `opening` does, and lies within no other such group."""
    position = 0
    while found := opening.search(source, position):
        backslashes = len(re.findall(r"\\*$", source[max(0, found.start() - 20) : found.start()])[0])
        if backslashes % 2:  # The brace is part of the text.
            position = found.end()
            continue
        position = _end_of_group(source, found.start())
        yield found, position


def _without(source: str, opening: re.Pattern[str]) -> str:
    """Return the source without the groups that start as `opening` does."""
    kept = []
    position = 0
    for found, end in _groups(source, opening):
        kept.append(source[position : found.start()] + "{}")
        position = end
    return "".join(kept) + source[position:]


def _end_of_group(source: str, start: int) -> int:
    """Return the position after the brace that closes the one at `start`. Raise Unreadable if none does."""
    depth = 0
    for brace in _BRACE.finditer(source, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return brace.end()
    raise Unreadable("damaged", "It ends before its last brace, so it was cut short. Save it again.")
