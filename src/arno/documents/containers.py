"""The documents of an archive or a mail. Each member is read as a file is, so a bad one costs only itself."""

import itertools
import posixpath
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

from arno.documents import beside, members, spool
from arno.documents.document_types import CONTAINER_SUFFIXES, LEFT_OUT, TRANSCRIPTION, Document, Reading, Unreadable
from arno.documents.members import MOST_LEVELS, Allowance, Member
from arno.errors import some

Read = Callable[[Path, str, Sequence[tuple[str, Path]]], Iterator[Document]]
Unpack = Callable[[Path, str, Path, Allowance], tuple[Iterable[Document], list[Member], list[str]]]


def read(file: Path, suffix: str, reading: Reading, scratch: Path, unpack: Unpack, read: Read) -> Iterator[Document]:
    """Return the documents of an archive or a mail, or raise Unreadable if there are none.

    The first document's metadata lists the members that could not be read.
    Its remarks are those on all the members.
    """
    out = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
    try:
        contents = _Contents(reading, scratch, unpack, read, out)
        contents.add_container(file, suffix, name=None, level=1)
        left_out = [f"{name}: {error.detail}" for name, error in contents.faults]
        if not out.tell():
            reasons = {error.reason for _, error in contents.faults}
            detail = f"None of its members can be read. {some(left_out, 5)}" if left_out else "It holds no text."
            raise Unreadable(reasons.pop() if len(reasons) == 1 else "empty", detail)
    except BaseException:
        out.close()
        raise
    out.seek(0)
    documents = spool.read(out)
    first = replace(next(documents), remarks=tuple(contents.remarks))
    if left_out:
        first = replace(first, metadata={**first.metadata, LEFT_OUT: left_out})
    return itertools.chain([first], documents)


class _Contents:
    """The contents of one archive or mail, whose documents are written to a spool however deep they lie."""

    def __init__(self, reading: Reading, scratch: Path, unpack: Unpack, read: Read, out: IO[bytes]) -> None:
        self._reading = reading
        self._scratch = scratch
        self._unpack = unpack
        self._read = read
        self._out = out
        self._allowance = Allowance(reading.max_unpacked_bytes)
        self._uses = Counter[str]()
        self.faults: list[tuple[str, Unreadable]] = []
        self.remarks: list[str] = []

    def add_container(self, file: Path, suffix: str, name: str | None, level: int) -> None:
        """Write a container's own text and its members' documents. The outermost has `level` 1, and no `name`."""
        if level > MOST_LEVELS:
            raise Unreadable("too large", f"Archives and mails are read only {MOST_LEVELS} deep. Unpack it.")
        with tempfile.TemporaryDirectory(dir=self._scratch, prefix="members-") as temporary:
            folder = Path(temporary)
            own_documents, listed, remarks = self._unpack(file, suffix, folder, self._allowance)
            self._write(own_documents, name)
            self._note(remarks, name)
            names = [self._distinct(posixpath.join(name or "", member.name)) for member in listed]
            faults = {name: member.fault for name, member in zip(names, listed, strict=True) if member.fault}
            self.faults += [(name, Unreadable(*fault)) for name, fault in faults.items()]
            files = {name: members.place(folder, n) for n, name in enumerate(names) if name not in faults}
            self._add_members(files, level)

    def _add_members(self, files: dict[str, Path], level: int) -> None:
        """Read each member, except those that gave the text of a scan or a recording.

        A member that cannot be read is added to `faults`, and the others are still read.
        """
        near = beside.candidates(files)
        transcriptions: set[str] = set()
        # Scans and recordings come first, since only reading one shows which file is its transcription.
        for name in sorted(files, key=lambda name: name not in near):
            if name in transcriptions:
                continue
            suffix = members.suffix(name)
            candidates = near.get(name, [])
            try:
                if suffix in CONTAINER_SUFFIXES:
                    self.add_container(files[name], suffix, name, level + 1)
                    continue
                documents = self._read(files[name], suffix, [(ending, files[path]) for ending, path in candidates])
                first = next(documents)
                self._write(itertools.chain([first], documents), name)
            except Unreadable as error:
                self.faults.append((name, error))
            else:
                self._note(first.remarks, name)
                used = [path for ending, path in candidates if ending == first.metadata.get(TRANSCRIPTION)]
                transcriptions.update(used[:1])

    def _note(self, remarks: Iterable[str], name: str | None) -> None:
        """Keep the remarks on the member `name`, or on the outermost container if there is no name."""
        self.remarks += [f"{name}: {remark}" if name else remark for remark in remarks]

    def _write(self, documents: Iterable[Document], name: str | None) -> None:
        """Append the documents of the member `name` to the spool: all of them or, if one is unreadable, none."""
        start = self._out.tell()
        try:
            spool.write((replace(document, member=name) for document in documents), self._out, self._reading)
        except Unreadable:
            self._out.truncate(self._out.seek(start))
            raise

    def _distinct(self, name: str) -> str:
        """Return `name`, with a number added if an earlier member has that name, as in `notes (2).txt`."""
        stem, suffix = posixpath.splitext(name)
        free = name
        while self._uses[free]:
            self._uses[name] += 1
            free = f"{stem} ({self._uses[name]}){suffix}"
        self._uses[free] = 1
        return free
