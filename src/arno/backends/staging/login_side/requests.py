"""Answering the driver. A request is a line of JSON, and so is its answer. The bytes of files follow some of them."""

from __future__ import annotations

import json
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

from arno.backends.staging.login_side.clearing import clear, erase, holdings, open_jobs, release, stop
from arno.backends.staging.login_side.emptying import Listed, doubt, look, offer, returned
from arno.backends.staging.login_side.filling import arrange, expect, lacking
from arno.backends.staging.login_side.frames import pieces_of, read_pieces, write_pieces
from arno.backends.staging.login_side.staging_folder import StagingFolder

# A connection can break without this end being told. A process that has claimed files then ends by itself.
_SILENCE_SECONDS = 300


class Server:
    def __init__(self, top: str, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self.top = top
        self.incoming = incoming
        self.outgoing = outgoing
        self.claims: dict[str, IO[bytes]] = {}

    def serve(self) -> None:
        """Answer requests until the driver hangs up, or until one of them fails."""
        os.umask(0o077)
        plain = (
            expect,
            lacking,
            arrange,
            look,
            offer,
            doubt,
            returned,
            open_jobs,
            stop,
            release,
            clear,
            erase,
            holdings,
        )
        handlers: dict[str, Callable[..., Any]] = {each.__name__: each for each in plain}
        handlers.update(claim=self.claim, receive=self.receive, fetch=self.fetch)
        while line := self._next_request():
            name, arguments = json.loads(line)
            try:
                self._say({"answer": handlers[name](StagingFolder(self.top), **arguments)})
            except OSError as error:
                if name != "fetch":  # The driver would take the words for a file's bytes.
                    self._say({"errno": error.errno, "error": error.strerror or str(error)})  # No file is named.
                return

    def claim(self, folder: StagingFolder, contents: list[str]) -> dict[str, int | None]:
        """Return how many bytes have arrived of each file that is still missing, or None if it is arriving now."""
        starts: dict[str, int | None] = {}
        for sha256 in contents:
            if not folder.contents.find(sha256):
                file = folder.contents.claim(sha256)
                starts[sha256] = file.tell() if file else None
                if file:
                    self.claims[sha256] = file
        return starts

    def receive(self, folder: StagingFolder, files: list[Listed]) -> list[str]:
        """Take in the rest of each of some claimed files, and return the SHA-256 of each that is not whole then."""
        wrong = []
        for _, _, sha256, is_executable in files:
            if not folder.contents.complete(sha256, is_executable, self.claims.pop(sha256), self._pieces()):
                wrong.append(sha256)
        return wrong

    def fetch(self, folder: StagingFolder, starts: list[tuple[str, int]]) -> None:
        """Send each of some files from an offset on. Of a file that is missing, nothing is sent."""
        for sha256, start in starts:
            write_pieces(self.outgoing, _rest_of(folder, sha256, start))

    def _next_request(self) -> bytes:
        """Read the driver's next request. The wait is limited only while this process holds a claim on a file."""
        return self._read_or_exit(self.incoming.readline) if self.claims else self.incoming.readline()

    def _pieces(self) -> Iterator[bytes]:
        """Yield the pieces of the next file that the driver sends."""
        pieces = read_pieces(self.incoming)
        return iter(lambda: self._read_or_exit(lambda: next(pieces, b"")), b"")

    def _read_or_exit(self, read: Callable[[], bytes]) -> bytes:
        """Read from the driver, and end this process if nothing comes for too long."""
        signal.alarm(_SILENCE_SECONDS)
        data = read()
        signal.alarm(0)
        return data

    def _say(self, answer: dict[str, Any]) -> None:
        self.outgoing.write(json.dumps(answer).encode() + b"\n")
        self.outgoing.flush()


def _rest_of(folder: StagingFolder, sha256: str, start: int) -> Iterator[bytes]:
    if path := folder.contents.find(sha256):
        with suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(start)
            yield from pieces_of(file)
