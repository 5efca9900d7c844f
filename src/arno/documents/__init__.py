"""Documents from the files that people have. Each library is imported when its format is met."""

from arno.documents.reader import Reader
from arno.documents.values import ROW_SUFFIXES, SUFFIXES, UNREAD, Document, Reading, Unreadable, mended_readers

__all__ = ["ROW_SUFFIXES", "SUFFIXES", "UNREAD", "Document", "Reader", "Reading", "Unreadable", "mended_readers"]
