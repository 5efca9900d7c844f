"""Saving a table or a report in a file that the user has named."""

import os

from arno.catalog import restricted_reads
from arno.cli.printing import output
from arno.namespace.storage import Storage


def save_copy(storage: Storage, file: str, content: bytes, is_restricted: bool) -> None:
    """Write a file. A restricted one is private, and the project knows it as restricted by its place and contents."""
    if is_restricted:
        restricted_reads.mark_copy(storage, file)
    output.save(file, content, is_private=is_restricted)
    if is_restricted and os.path.isfile(file):  # A pipe or a terminal cannot be read back.
        restricted_reads.mark_copied_contents(storage, file)
