"""Streaming files to the login host, each from where an earlier try has left off."""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from arno.backends.staging.link import Session
from arno.backends.staging.login_side.frames import pieces_of
from arno.backends.staging.parcels import BATCH_BYTES, StagedFile, batches
from arno.namespace.storage import Storage
from arno.system.waiting import Away

_MOST_SPOILT_TRIES = 3
_TURN_SECONDS = 0.5


class Upload:
    def __init__(self, session: Session, storage: Storage, count: Callable[[int], None]) -> None:
        """`count` is called with each number of bytes that has arrived, and may raise an error to end the upload."""
        self.session = session
        self.storage = storage
        self.count = count
        self.changed: set[str] = set()  # the SHA-256 of each file that is not as recorded where it is read from

    def send(self, files: Sequence[StagedFile]) -> None:
        """Return once each file is there, or is noted as `changed`. Raise `Away` if one keeps arriving damaged."""
        waiting = list(files)
        spoilt_tries = 0
        while waiting:
            taken: list[StagedFile] = []
            spoilt: list[StagedFile] = []
            for batch in batches(waiting):
                self._send_batch(batch, taken, spoilt)
            if spoilt:
                spoilt_tries += 1
            if spoilt_tries >= _MOST_SPOILT_TRIES:
                raise Away(f"A file keeps arriving damaged at {self.session.target_name}.")
            if taken:
                self.count(0)  # This lets the caller end the upload while it waits for another sender.
                time.sleep(_TURN_SECONDS)
            waiting = taken + spoilt

    def _send_batch(self, batch: list[StagedFile], taken: list[StagedFile], spoilt: list[StagedFile]) -> None:
        """Send some files. Add to `taken` those that another sender is at, and to `spoilt` those that arrive wrong."""
        starts = self.session.ask("claim", contents=[file.sha256 for file in batch])
        self.count(sum(file.size for file in batch if file.sha256 not in starts))
        taken += [file for file in batch if starts.get(file.sha256, 0) is None]
        own = [file for file in batch if starts.get(file.sha256) is not None]
        self.count(sum(starts[file.sha256] for file in own))
        # Reading a small object takes a round trip, so the small files of a batch are read side by side.
        small = [file for file in own if file.size <= BATCH_BYTES // 4]
        read = dict(zip(small, self.storage.each(lambda file: list(self._read(file, 0)), small), strict=True))
        self.session.begin("receive", files=[file.to_json() for file in own])
        for file in own:
            start = starts[file.sha256]
            pieces = [b"".join(read[file])[start:]] if file in read else self._read(file, start)
            self.session.write_file(self._counted(pieces))
        wrong = set(self.session.answer()) - self.changed
        spoilt += [file for file in own if file.sha256 in wrong]
        self.count(-sum(file.size for file in own if file.sha256 in wrong))

    def _counted(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the pieces of a file, and count each once it has been sent."""
        for piece in pieces:
            yield piece
            self.count(len(piece))

    def _read(self, file: StagedFile, start: int) -> Iterator[bytes]:
        """Yield a file's bytes from `start`. If all of it is read and it is not as recorded, note it as `changed`."""
        digest = hashlib.sha256()
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            for piece in self._pieces(file, start):
                digest.update(piece)
                yield piece
        if not start and digest.hexdigest() != file.sha256:
            self.changed.add(file.sha256)

    def _pieces(self, file: StagedFile, start: int) -> Iterator[bytes]:
        """Yield a file's bytes from `start`, or nothing if the file has another size than was recorded."""
        if isinstance(file.origin, bytes):
            yield file.origin[start:]
        elif not (stat := self.storage.stat(file.origin)) or stat.size != file.size:
            return
        elif self.storage.uri(file.origin).startswith("s3://") and not self.storage.local(file.origin):
            yield from self.storage.object_chunks(file.origin, start, file.size)
        else:
            with self.storage.open(file.origin) as opened:
                if start:
                    opened.seek(start)
                yield from pieces_of(opened)
