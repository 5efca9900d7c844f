"""Documents from the files that people have. Each library is imported when its format is met."""

from arno.documents.document_types import (
    DOUBTFUL,
    LEFT_OUT,
    NOTES,
    ROW_SUFFIXES,
    SUFFIXES,
    TRANSCRIPTION,
    UNREAD,
    Document,
    Mark,
    Reading,
    Unreadable,
)
from arno.documents.file_formats import FileFormat, FileToRead
from arno.documents.reader import Reader

__all__ = [
    "DOUBTFUL",
    "LEFT_OUT",
    "NOTES",
    "ROW_SUFFIXES",
    "SUFFIXES",
    "TRANSCRIPTION",
    "UNREAD",
    "Document",
    "FileFormat",
    "FileToRead",
    "Mark",
    "Reader",
    "Reading",
    "Unreadable",
]
