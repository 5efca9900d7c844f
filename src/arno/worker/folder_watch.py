"""Checkpointing the folder of a program that knows nothing of Arno."""

import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from arno import host
from arno.namespace import executables
from arno.namespace.layout import Folder
from arno.namespace.storage import Stat, join
from arno.ref import File
from arno.worker.checkpoints import Checkpoints
from arno.worker.settling import Choice, Settling

_ONLY_LOGS = (
    "MAY START AGAIN FROM ZERO: the folder that was restored for it holds only logs and tables. "
    "Check that it saves a checkpoint there, and often enough."
)
_NEVER_STILL = (
    "has saved no checkpoint for minutes, since its folder is never still for two seconds. Its log names the files."
)
_PATIENCE_SECONDS = 300


class FolderWatch:
    def __init__(self, checkpoints: Checkpoints, folder: Path, logs: Sequence[Path]) -> None:
        """`logs` are files or patterns. A folder among them says nothing, as it may hold checkpoints too."""
        self.checkpoints, self.storage, self.job = checkpoints, checkpoints.storage, checkpoints.job
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder = folder.resolve()
        if restored := checkpoints.restore():
            shutil.copytree(restored, folder, dirs_exist_ok=True)
            shutil.rmtree(restored)
        self.saved, self.logs = self._files(), [os.path.realpath(log) for log in logs]
        self.settling = Settling(self.saved, self._is_named_log, self._is_text)
        # Each file that is in the namespace: how it was here, and where its copy is.
        self.sent: dict[str, tuple[Stat, File, str]] = {}
        for file in checkpoints.latest_files if restored else ():
            self.sent[file.path] = self.saved[file.path], file, str(checkpoints.latest)
        if restored and all(map(self.settling.is_log, self.sent)):
            self.job.warn(_ONLY_LOGS)
        self.draft: int | None = None  # the number of a checkpoint whose files changed as they were sent
        self.saved_at, self.still_at = float("-inf"), time.monotonic()
        self.was_saving = False  # when it was told to stop
        self.open: set[str] = set()

    def look(self) -> None:
        self._observe()
        if choice := self.settling.choose():
            self.still_at = time.monotonic()
            if self._is_news(choice):
                self._save(choice)
        elif time.monotonic() - self.still_at > _PATIENCE_SECONDS:
            self.still_at = time.monotonic()
            busy = [name for name in self.settling.seen if self.settling.is_busy(name)]
            print(f"No checkpoint is saved while these keep changing: {', '.join(busy[:20])}", flush=True)
            self.job.warn(_NEVER_STILL)

    def hear_stop(self) -> None:
        self.was_saving |= not all(map(self.settling.is_log, self._being_written()))

    def last_look(self, status: int) -> None:
        """The program has ended, and not with its work done. What it wrote last is believed if it chose to end."""
        self._observe(has_ended=True)
        choice = self.settling.choose(all_is_whole=True)
        assert choice
        told = self.storage.stat(str(self.job.told_to_stop))
        # A shell or a launcher also gives 143 for a program that TERM killed in the middle of a save.
        has_answered = status == 143 and told and any(stat.modified > told.modified for stat in choice.state.values())
        if (status == 0 or has_answered) and not self.was_saving:
            if (choice.state or choice.logs) and choice.state | choice.logs != self.saved:
                self._save(choice)
        elif (settled := self.settling.choose()) and self._is_news(settled):
            self._save(settled)

    def _observe(self, has_ended: bool = False) -> None:
        if not has_ended:  # what a dead program had open stays unfinished
            self.open = self._being_written()
        self.settling.observe(self._files(), self.open, time.monotonic())

    def _files(self) -> dict[str, Stat]:
        return self.storage.walk(str(self.folder))

    def _being_written(self) -> set[str]:
        top = f"{self.folder}/"
        return {path.removeprefix(top) for path in host.open_for_writing(os.getpid()) if path.startswith(top)}

    def _is_named_log(self, name: str) -> bool:
        path = f"{self.folder}/{name}"
        return any(path == log or fnmatchcase(path, log) for log in self.logs)

    def _is_text(self, name: str) -> bool:
        with suppress(OSError), (self.folder / name).open("rb") as file:
            start = file.read(4096)
            return b"\0" not in start and (b"\n" in start or len(start) < 4096)
        return False

    def _is_news(self, choice: Choice) -> bool:
        """Deleting files is not, as a program may delete its old checkpoint before it writes the new."""
        if any(stat != self.saved.get(name) for name, stat in choice.state.items()):
            return True
        changed = [name for name, stat in choice.logs.items() if stat != self.saved.get(name)]
        lost_state = any(name not in choice.state and not self.settling.is_log(name) for name in self.saved)
        is_due = not choice.state or time.monotonic() - self.saved_at >= self.job.spec.checkpoint_seconds
        # A table of finished items may be all the state that a program has.
        return bool(changed) and is_due and not lost_state and not any(map(self.settling.is_busy, changed))

    def _save(self, choice: Choice) -> None:
        number = self.draft = self.draft or self.checkpoints.next_number()
        checkpoint = self.job.attempt.checkpoint(number)
        with suppress(FileNotFoundError):
            files = [self._send(name, stat, checkpoint) for name, stat in choice.state.items()]
            if any(self.storage.stat(str(self.folder / name)) != stat for name, stat in choice.state.items()):
                return  # with no manifest, it is no checkpoint
            for name, stat in choice.logs.items():
                with suppress(FileNotFoundError):
                    files.append(self._send(name, stat, checkpoint, is_log=True))
            names = {file.path for file in files}
            for name in self.sent.keys() - names:
                if self.sent.pop(name)[2] == checkpoint.address:
                    self.storage.remove(join(checkpoint.out, name))
            self.checkpoints.commit(number, sorted(files), executables.among(self.folder, names))
            self.saved, self.saved_at, self.draft = choice.state | choice.logs, time.monotonic(), None

    def _send(self, name: str, stat: Stat, checkpoint: Folder, is_log: bool = False) -> File:
        destination, known = join(checkpoint.out, name), self.sent.pop(name, None)
        if known and known[0] == stat:
            file, holder = known[1:]
            if holder != checkpoint.address:
                self.storage.duplicate(join(Folder(holder).out, name), destination, file.size)
        else:
            origin = self._copy_of_log(name, stat) if is_log else self.folder / name
            size = origin.stat().st_size
            file = File(name, size, self.storage.transfer(str(origin), destination, size))
        self.sent[name] = stat, file, checkpoint.address
        return file

    def _copy_of_log(self, name: str, stat: Stat) -> Path:
        """As far as it had been written, which in a busy text is the end of a line."""
        copy = Path(shutil.copyfile(self.folder / name, self.job.work / "log-being-saved"))
        with copy.open("r+b") as file:
            if self.settling.is_busy(name) and self._is_text(name):
                start = file.seek(max(0, min(stat.size, copy.stat().st_size) - 65536))
                if end := file.read().rfind(b"\n") + 1:
                    file.truncate(start + end)
        return copy
