"""Permanent links to passages, and following one into the newest version of its collection."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel, Field

from arno.collection import word_sketches
from arno.collection.permanent_links import digest_of as digest_of
from arno.collection.permanent_links import of_document as of_document
from arno.collection.permanent_links import of_passage as of_passage
from arno.collection.permanent_links import path_of as path_of
from arno.collection.search.hits import Hit, citing
from arno.collection.search.messages import Message
from arno.collection.search.searcher import Searcher
from arno.errors import Withdrawn
from arno.portal.library import Version, is_numbered_row
from arno.portal.refusals import Gone
from arno.portal.visits import Visit

_SHORTEST_DIGEST = 8


class Link(BaseModel):
    """The parameters that name a place in a document."""

    id: str
    source: str = ""  # This is left out if it is the id.
    passage: int = Field(default=0, ge=0, lt=2**31)
    text: str = ""  # the start of the passage's digest
    file: str = ""  # the start of the digest of the passage's file
    at: str = Field(default="", pattern=r"^(\d{1,9}-\d{1,9})?$")  # the start and the end of the cited words
    near: str = Field(default="", max_length=40)  # a sketch of the words around them
    mark: str = ""  # Published links may give the cited words themselves, in place of `at`.

    @property
    def path(self) -> str:
        """The path of the document's file within its source."""
        return self.source or self.id

    @property
    def is_numbered_row(self) -> bool:
        """Whether the document is a row that is known only by its place in a table, which another row may take."""
        return is_numbered_row(self.path, self.id)

    @property
    def cited(self) -> tuple[int, int] | None:
        """The start and the end of the cited words within the passage, or None if the whole passage is cited."""
        start, _, end = self.at.partition("-")
        return (int(start), max(int(start), int(end))) if self.at else None


class Changed(Gone):
    """A link's words are not in the newest version, though its document is."""


class Destination(NamedTuple):
    """The place in the newest version that a link leads to."""

    hit: Hit
    version: Version
    is_corrected: bool = False  # The text around the place is not as it was cited.


def follow(visit: Visit, label: str, link: Link) -> Destination:
    """Return the place in the newest version that a link into the missing version `label` refers to.

    If there is none, raise `Withdrawn`, `Gone` or `Changed`, according to what became of the document.
    """
    was_withdrawn = len(link.file) >= _SHORTEST_DIGEST and visit.service.library.was_withdrawn(link.file)

    def work(version: Version, searcher: Searcher) -> Destination:
        passages = searcher.passages(link.id, link.path) or _after_renaming(link, version, searcher)
        if destination := _among(passages, link, version):
            return destination
        if link.is_numbered_row and len(link.text) >= _SHORTEST_DIGEST:  # Rows may have been put in above it.
            for hit in searcher.passages_with_digest(link.text, link.path)[:1]:
                return Destination(citing(hit, link.cited), version)
        if was_withdrawn:
            raise Withdrawn(Message("This document was withdrawn."))
        if not passages:
            raise Gone(
                Message(
                    "This document is no longer in the collection, whose newest version is {release}.",
                    release=searcher.release,
                )
            )
        raise Changed(f"This document has changed, and {searcher.release} no longer has the passage.")

    return visit.using(label.partition("@")[0], work, afresh=True)


def _after_renaming(link: Link, version: Version, searcher: Searcher) -> Sequence[Hit]:
    """Return the passages of a link's document if its file is in this version under another name, and else none."""
    if len(link.file) < _SHORTEST_DIGEST:
        return []
    new_path = next((path for path, file in version.files.items() if file.sha256.startswith(link.file)), None)
    if not new_path:
        return []
    within = link.id.removeprefix(link.path)  # a row or a member, unless it has an id of its own
    return searcher.passages(link.id if within == link.id else new_path + within, new_path)


def _among(passages: Sequence[Hit], link: Link, version: Version) -> Destination | None:
    """Return the place that a link names among the passages of its document, or None if its words are not there."""
    if not passages:
        return None
    if not link.text:  # The link names a place, and no words.
        return Destination(passages[min(link.passage, len(passages) - 1)], version)
    same_text = [hit for hit in passages if digest_of(hit.text).startswith(link.text)]
    if same_text:
        nearest = min(same_text, key=lambda hit: abs(hit.passage - link.passage))
        return Destination(citing(nearest, link.cited), version)
    found = word_sketches.find(link.near, passages, expected=link.passage)
    if not found:
        return None
    hit, start = found
    length = link.cited[1] - link.cited[0] if link.cited else 0
    return Destination(citing(hit, (start, _end_of_word(hit.text, start + length))), version, is_corrected=True)


def _end_of_word(text: str, offset: int) -> int:
    """Return an offset, moved on to the end of any word that it lies within."""
    while 0 < offset < len(text) and text[offset - 1].isalnum() and text[offset].isalnum():
        offset += 1
    return offset
