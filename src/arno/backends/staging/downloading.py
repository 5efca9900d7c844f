"""Streaming files from the login host into the namespace, where each appears only whole and checked."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from arno.backends.staging.holdings import Holdings
from arno.backends.staging.link import Session
from arno.backends.staging.parcels import StagedFile, batches
from arno.namespace import executables, trees
from arno.namespace.layout import AttemptFolder
from arno.namespace.storage import Storage
from arno.system import host
from arno.values import Level
from arno.worker import restricted_copies

_ABANDONED_SECONDS = 7 * 86400


class NotAsListed(Exception):
    """Some files have arrived with another SHA-256 than they are listed with."""

    def __init__(self, files: list[StagedFile]) -> None:
        super().__init__()
        self.files = files


@contextmanager
def spooling(scratch: Path, job: str, level: Level) -> Iterator[Path]:
    """Give the folder through which a job's files come back. After an error it stays for a while, to be continued."""
    scratch.mkdir(parents=True, exist_ok=True)
    for old in scratch.glob("*-returning"):
        with suppress(FileNotFoundError):
            if time.time() - max(each.stat().st_mtime for each in (old, *old.iterdir())) > _ABANDONED_SECONDS:
                trees.discard(old)
    folder = scratch / f"{job}-returning"  # A withdrawal finds the folder by the job's name.
    folder.mkdir(mode=0o700, exist_ok=True)
    with host.locked(folder / "lock"), restricted_copies.marked(folder, level):
        yield folder
        trees.discard(folder)


class Download:
    """Fetches files through the folder `spool` on this machine, one large file or a few small ones at a time."""

    def __init__(self, session: Session, storage: Storage, spool: Path, holdings: Holdings) -> None:
        self.session = session
        self.storage = storage
        # An object appears only once it is whole, which a mount of its bucket does not promise.
        self.direct = Storage(storage.access.without_mounts())
        self.spool = spool
        self.holdings = holdings

    def missing(self, attempt: AttemptFolder, files: Sequence[StagedFile]) -> list[StagedFile]:
        """Return those of an attempt's files that must be fetched. Any that the namespace has elsewhere is copied."""
        stored = self._storage_for(attempt.address).walk(attempt.address) if files else {}
        lacking = [file for file in files if file.address.removeprefix(f"{attempt.address}/") not in stored]
        return [file for file in lacking if not self._copy_twin(attempt, file)]

    def fetch(self, files: dict[StagedFile, AttemptFolder], count: Callable[[int], None]) -> None:
        """Bring some files into the folders of their attempts. Equal files travel once."""
        alike = defaultdict(list)
        for file in files:
            alike[file.sha256].append(file)
        for batch in batches(first for first, *_ in alike.values()):
            self._spool(batch, count)
            arrived = [each for file in batch for each in alike[file.sha256]]
            self.storage.each(lambda file: self._store(files[file], file), arrived)
            for file in batch:
                (self.spool / file.sha256).unlink()

    def _spool(self, batch: list[StagedFile], count: Callable[[int], None]) -> None:
        """Complete some files in the spool folder. Raise NotAsListed, having dropped them, if any arrive damaged."""
        paths = [self.spool / file.sha256 for file in batch]
        starts = [path.stat().st_size if path.exists() else 0 for path in paths]
        count(sum(starts))
        self.session.begin("fetch", starts=[(path.name, start) for path, start in zip(paths, starts, strict=True)])
        for path in paths:
            with path.open("ab") as spooled:
                for piece in self.session.read_file():
                    spooled.write(piece)
                    count(len(piece))
        self.session.answer()
        if wrong := [file for file in batch if self.storage.sha256(str(self.spool / file.sha256), 0) != file.sha256]:
            for file in wrong:
                (self.spool / file.sha256).unlink()
            raise NotAsListed(wrong)

    def _store(self, attempt: AttemptFolder, file: StagedFile) -> None:
        storage = self._storage_for(file.address)
        with self._whole_or_not_at_all(attempt, file) as destination:
            storage.transfer(str(self.spool / file.sha256), destination, file.size)

    def _copy_twin(self, attempt: AttemptFolder, file: StagedFile) -> bool:
        """Copy a file within the namespace if its contents are known to be there, as after `ctx.carry`."""
        twin = self.holdings.twin_of(file)
        storage = self._storage_for(file.address)
        if not twin or file.is_executable or bool(self.direct.local(twin)) != bool(self.direct.local(file.address)):
            return False
        with suppress(FileNotFoundError):
            if storage.sha256(twin, file.size) == file.sha256:
                with self._whole_or_not_at_all(attempt, file) as destination:
                    storage.duplicate(twin, destination, file.size)
                return True
        return False

    @contextmanager
    def _whole_or_not_at_all(self, attempt: AttemptFolder, file: StagedFile) -> Iterator[str]:
        """Give the address to write a file to. In a zone that is a folder, that is a draft which is then renamed."""
        if not self.direct.local(file.address):
            yield file.address
            return
        draft = f"{attempt.arriving}/{os.urandom(16).hex()}"
        yield draft
        path = Path(str(self.storage.local(draft)))
        executables.mark(path.parent, [path.name] if file.is_executable else [])
        self.storage.make_folder(file.address.rpartition("/")[0])
        os.replace(path, str(self.storage.local(file.address)))

    def _storage_for(self, address: str) -> Storage:
        return self.storage if self.direct.local(address) else self.direct
