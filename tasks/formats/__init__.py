"""Documents from the files that people have. Each library is imported when its format is met."""

from arno.tasks.formats.reader import Reader
from arno.tasks.formats.values import ROW_SUFFIXES, SUFFIXES, UNREAD, Document, Reading, Unreadable, mended_readers

__all__ = ["ROW_SUFFIXES", "SUFFIXES", "UNREAD", "Document", "Reader", "Reading", "Unreadable", "mended_readers"]
