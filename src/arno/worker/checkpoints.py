"""Saving and restoring checkpoints. A checkpoint exists once its manifest does."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from arno.errors import Damaged, Refused
from arno.namespace import layout
from arno.namespace.cache import fetch
from arno.namespace.jobs import CheckpointNote
from arno.namespace.manifests import Manifest, deliver
from arno.namespace.storage import Stat, Storage
from arno.ref import File
from arno.worker.job import Job

KEPT = 3


class Checkpoints:
    def __init__(self, job: Job, storage: Storage) -> None:
        self.job, self.storage = job, storage
        self.latest: str | None = None  # the address of the one that this process last saved or restored

    def save(self, folder: Path) -> None:
        if not folder.is_dir():
            raise Refused(f"ctx.checkpoint takes a folder, and {folder} is not one.")
        number = self._next()
        self._commit(number, deliver(self.storage, folder, self.job.attempt.checkpoint(number).out, follow=True))

    def save_if_still(self, folder: Path, seen: dict[str, Stat]) -> bool:
        """Save a folder that a program may write to at any moment, unless it does so meanwhile."""
        number = self._next()
        checkpoint = self.job.attempt.checkpoint(number)
        with suppress(FileNotFoundError):
            files = deliver(self.storage, folder, checkpoint.out, follow=True)
            if self.storage.walk(str(folder)) == seen:
                self._commit(number, files)
                return True
        with suppress(OSError):  # with no manifest, it is no checkpoint
            self.storage.remove(checkpoint.address)
        return False

    def _next(self) -> int:
        """Any of the job's processes may save, so numbers are taken by making a file."""
        taken = self.job.work / "checkpoint-numbers"
        taken.mkdir(exist_ok=True)
        while True:
            number = len(os.listdir(taken)) + 1
            with suppress(FileExistsError):
                (taken / str(number)).touch(exist_ok=False)
                return number

    def _commit(self, number: int, files: list[File]) -> None:
        attempt = self.job.attempt
        Manifest(files=tuple(files)).save(self.storage, attempt.checkpoint(number).manifest)
        size = sum(file.size for file in files)
        note = CheckpointNote(number=number, address=attempt.checkpoint(number).address, size=size, created=time.time())
        self.job.emit("checkpoint", note.model_dump())
        self.latest = note.address
        numbers = layout.numbered(self.storage.names(attempt.checkpoints))
        whole = [n for n in numbers if n == number or self.storage.stat(attempt.checkpoint(n).manifest)]
        for old in whole[:-KEPT]:
            self.storage.remove(attempt.checkpoint(old).manifest)
            with suppress(OSError):  # no reason to end the step: `arno gc` takes it
                self.storage.remove(attempt.checkpoint(old).address)
            self.job.emit("pruned", old)

    def restore(self) -> Path | None:
        for attempt in self.job.attempt.lineage():
            for number in reversed(layout.numbered(self.storage.names(attempt.checkpoints))):
                checkpoint, folder = attempt.checkpoint(number), self.job.temporary()
                try:
                    fetch(self.storage, checkpoint.out, Manifest.load(self.storage, checkpoint.manifest).files, folder)
                except Damaged as damage:
                    print(f"Passing over a checkpoint that is not whole: {damage}", flush=True)
                    shutil.rmtree(folder)
                    continue
                print(f"Restored checkpoint {number} of attempt {attempt.address.rpartition('/')[2]}", flush=True)
                self.latest = checkpoint.address
                return folder
        return None
