"""Checkpointing the folder of a program that knows nothing of Arno."""

import json
import os
import shutil
import time
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from arno.namespace import executables, storable
from arno.namespace.layout import Folder
from arno.namespace.storage import Stat, join
from arno.ref import File
from arno.system import host
from arno.worker.checkpoints import KEPT, Checkpoints
from arno.worker.lockstep import Lockstep
from arno.worker.settling import STILL_SECONDS, ChosenSave, Settling

_ONLY_LOGS = (
    "MAY START AGAIN FROM ZERO: the folder that was restored for it holds only logs and tables. "
    "Check that it saves a checkpoint there, and often enough."
)
_NEVER_STILL = (
    "has saved no checkpoint for minutes, since its folder is never still for two seconds. Its log names the files."
)
_NEVER_WHOLE = (
    "has kept no checkpoint of its last saves, since each began before the one before it had been whole for two "
    "seconds. Its log names the files."
)
_LOG_ELSEWHERE = (
    "continues with a new log file, since its log lies outside the folder that is restored. "
    "The report's curves have the earlier rows."
)
_EMPTY = "has written nothing in its folder of checkpoints for minutes. Check that it is the folder that it saves to."
_PATIENCE_SECONDS = 300


class FolderWatch:
    """Restores a program's folder, and then saves a checkpoint whenever the folder holds a new, whole save."""

    def __init__(self, checkpoints: Checkpoints, folder: Path, logs: Sequence[Path]) -> None:
        """Make `folder`, and copy the newest checkpoint into it if there is one.

        `logs` are the files or patterns that count as logs. A folder among them marks no file as a log, as it may hold
        checkpoints too.
        """
        self.checkpoints = checkpoints
        self.storage = checkpoints.storage
        self.job = checkpoints.job
        folder.mkdir(parents=True, exist_ok=True)
        folder = folder.resolve()
        self.folder = folder
        if restored := checkpoints.restore():
            shutil.copytree(restored, folder, dirs_exist_ok=True)
            shutil.rmtree(restored)
        self.saved = self._files()
        self.logs = [os.path.realpath(log) for log in logs]
        self.settling = Settling(self.saved, self._is_named_log, self._is_text)
        state = {name: stat for name, stat in self.saved.items() if not self.settling.is_log(name)}
        self.has_restored_save = bool(restored and state)  # Logs alone are nothing to resume from.
        self.lockstep = Lockstep(state, checkpoints.restored_history if restored else None)
        self.awaited: list[str] = []  # the files that the program's present save still lacks
        self.turns_awaited = 0
        self.first_checkpoints: list[int] = []  # those that were kept before any file had been written twice
        # For each file that is in the namespace: its stat when it was sent, its entry, and the checkpoint that has it.
        self.sent: dict[str, tuple[Stat, File, str]] = {}
        if restored:
            for file in checkpoints.latest_files:
                self.sent[file.path] = self.saved[file.path], file, str(checkpoints.latest)
        if restored and all(map(self.settling.is_log, self.sent)):
            self.job.warn(_ONLY_LOGS)
        if restored and not all(Path(log).is_relative_to(folder) for log in self.logs):
            self.job.warn(_LOG_ELSEWHERE)
        self.draft: int | None = None  # the number of a checkpoint whose files changed as they were sent
        self.saved_at = float("-inf")
        self.still_at = time.monotonic()
        self.warn_if_empty_at = self.still_at + _PATIENCE_SECONDS
        self.was_saving = False  # whether the program was in the middle of a save when it was told to stop
        self.open: set[str] = set()  # the files that the program has open for writing

    def look(self) -> None:
        """Look at the folder once. Save a checkpoint if one is ready, or warn if none has been for too long."""
        self._observe()
        if choice := self.settling.choose():
            self.still_at = time.monotonic()
            if self._is_whole_save(choice) and self._is_news(choice):
                self._save(choice)
            elif not self.settling.seen and time.monotonic() > self.warn_if_empty_at:
                self.warn_if_empty_at = float("inf")
                self.job.warn(_EMPTY)
        elif self._save_restless():
            self.still_at = time.monotonic()
        elif time.monotonic() - self.still_at > _PATIENCE_SECONDS:
            self.still_at = time.monotonic()
            busy = [name for name in self.settling.seen if self.settling.is_busy(name)]
            print(f"No checkpoint is saved while these keep changing: {', '.join(busy[:20])}", flush=True)
            self.job.warn(_NEVER_STILL)

    def hear_stop(self) -> None:
        """Note whether the program is writing anything but logs at the moment when it is told to stop."""
        self.was_saving |= not all(map(self.settling.is_log, self._being_written()))

    def last_look(self, status: int) -> None:
        """Save what can be saved of a program that has ended, with the exit status `status`, and left work undone.

        The files that the program wrote last are trusted only if it chose to end.
        """
        self._observe(has_ended=True)
        choice = self.settling.choose(all_is_whole=True)
        assert choice
        told = self.storage.stat(str(self.job.told_to_stop))
        # A shell or a launcher also gives 143 for a program that TERM killed in the middle of a save.
        has_answered = told and any(stat.modified > told.modified for stat in choice.state.values())
        if (status == 0 or (status == 143 and has_answered)) and not self.was_saving:
            # A program that only exits at TERM may do so between two files of a save.
            is_whole = self._is_whole_save(choice) or has_answered
            if is_whole and (choice.state or choice.logs) and choice.state | choice.logs != self.saved:
                self._save(choice)
            return
        settled = self.settling.choose()
        if not settled:
            self._save_restless(pause=0)
        elif self._is_whole_save(settled) and self._is_news(settled):
            self._save(settled)

    def _observe(self, has_ended: bool = False) -> None:
        """Tell `settling` which files the folder holds now, and which of them are open for writing.

        With `has_ended`, the files that the program last had open still count as open.
        """
        if not has_ended:  # what a dead program had open stays unfinished
            self.open = self._being_written()
        self.settling.observe(self._files(), self.open, time.monotonic())

    def _files(self) -> dict[str, Stat]:
        """Return the status of each file in the folder, by relative path. Refuse a folder nested too deeply."""
        files = self.storage.walk(str(self.folder))
        storable.require_shallow(files)
        return files

    def _is_whole_save(self, choice: ChosenSave, restless: str | None = None) -> bool:
        """Take in a still state of the folder, and tell whether it is a whole save, not a pause in the middle of one.

        The file `restless` is not waited for. If the first save turns out to have had more files, the checkpoints that
        were made of it are deleted. The user is warned when saves keep being incomplete.
        """
        if not self.lockstep.observe(choice.state):
            return not self.awaited
        logs = self.settling.unnamed_logs
        self.awaited = self.lockstep.awaited(ignored={*logs, restless} if restless else logs)
        self.turns_awaited = self.turns_awaited + 1 if self.awaited else 0
        if any(name in choice.state and name not in self.saved for name in self.awaited):
            self._discard_first_checkpoints()
        if self.turns_awaited == 2 * len(self.lockstep.rewritten) + 2:
            print(f"No checkpoint is saved while these are behind the rest: {', '.join(self.awaited[:20])}", flush=True)
            self.job.warn(_NEVER_WHOLE)
        return not self.awaited

    def _discard_first_checkpoints(self) -> None:
        """Drop what was kept of the first save, which has turned out to have had more files."""
        for number in self.first_checkpoints:
            self.checkpoints.discard(number)
        discarded = {self.job.attempt.checkpoint(number).address for number in self.first_checkpoints}
        self.sent = {name: sent for name, sent in self.sent.items() if sent[2] not in discarded}
        self.first_checkpoints = []

    def _being_written(self) -> set[str]:
        """Return the relative paths of the folder's files that the step's processes have open for writing."""
        top = f"{self.folder}/"
        return {path.removeprefix(top) for path in host.open_for_writing(os.getpid()) if path.startswith(top)}

    def _is_named_log(self, name: str) -> bool:
        """Tell whether a file of the folder matches one of the paths or patterns that were given as logs."""
        path = f"{self.folder}/{name}"
        return any(path == log or fnmatchcase(path, log) for log in self.logs)

    def _is_text(self, name: str) -> bool:
        """Tell whether a file of the folder looks like text in its first 4096 bytes. An unreadable file does not."""
        with suppress(OSError), (self.folder / name).open("rb") as file:
            start = file.read(4096)
            return b"\0" not in start and (b"\n" in start or len(start) < 4096)
        return False

    def _is_news(self, choice: ChosenSave) -> bool:
        """Tell whether the folder has changed enough since the last checkpoint to deserve another.

        Deleting files does not count, as a program may delete its old checkpoint before it writes the new.
        """
        if any(stat != self.saved.get(name) for name, stat in choice.state.items()):
            return True
        changed = [name for name, stat in choice.logs.items() if stat != self.saved.get(name)]
        lost_state = any(name not in choice.state and not self.settling.is_log(name) for name in self.saved)
        is_due = not choice.state or time.monotonic() - self.saved_at >= self.job.spec.checkpoint_seconds
        # A table of finished items may be all the state that a program has.
        return bool(changed) and is_due and not lost_state and not any(map(self.settling.is_busy, changed))

    def _save_restless(self, pause: float = STILL_SECONDS) -> bool:
        """Save a folder in which one file is rewritten too often to be still, and tell whether that file was sent.

        The file is sent only if a copy of it proves whole, and no sooner than `pause` seconds after the last save.
        """
        if time.monotonic() - self.saved_at < pause:
            return False
        found = self.settling.choose_around_a_restless_file()
        if not found:
            return False
        choice, name = found
        if name in self.open or not self._is_whole_save(choice, restless=name):
            return False
        with suppress(FileNotFoundError):
            stat = self.storage.stat(str(self.folder / name))
            copy = self._copy(name)
            if stat and stat == self.storage.stat(str(self.folder / name)) and _is_whole(copy, name):
                self._send(name, stat, copy)
                self._save(choice, also={name: stat})
                return True
        return False

    @property
    def _checkpoint(self) -> Folder:
        """The checkpoint that is being put together. The first use reserves its number."""
        self.draft = self.draft or self.checkpoints.next_number()
        return self.job.attempt.checkpoint(self.draft)

    def _save(self, choice: ChosenSave, also: Mapping[str, Stat] = {}) -> None:
        """Send the chosen files and commit them as a checkpoint, unless the state changes while it is sent.

        `also` has further files of the checkpoint, which have been sent already. If a file of the state vanishes
        meanwhile, no checkpoint is made and nothing is raised.
        """
        with suppress(FileNotFoundError):
            for name, stat in choice.state.items():
                self._send(name, stat, self.folder / name)
            if any(self.storage.stat(str(self.folder / name)) != stat for name, stat in choice.state.items()):
                return  # with no manifest, it is no checkpoint
            for name, stat in choice.logs.items():
                with suppress(FileNotFoundError):
                    self._send_log(name, stat)
            everything = {**choice.state, **choice.logs, **also}
            checkpoint = self._checkpoint
            for name, (_, _, holder) in list(self.sent.items()):
                if name not in everything or holder != checkpoint.address:
                    del self.sent[name]
                if name not in everything and holder == checkpoint.address:
                    self.storage.remove(join(checkpoint.out, name))
            files = sorted(file for _, file, _ in self.sent.values())
            number = self.draft or 0
            history = self.lockstep.history(everything)
            self.checkpoints.commit(number, files, executables.among(self.folder, self.sent), history)
            self.first_checkpoints = [] if self.lockstep.rewritten else [*self.first_checkpoints[-KEPT:], number]
            self.saved = everything
            self.saved_at = time.monotonic()
            self.draft = None

    def _send(self, name: str, stat: Stat, origin: Path) -> None:
        """Put a file in the checkpoint. One that is unchanged since it was sent is duplicated in the namespace."""
        checkpoint = self._checkpoint
        known = self.sent.pop(name, None)
        destination = join(checkpoint.out, name)
        if known and known[0] == stat:
            _, file, holder = known
            if holder != checkpoint.address:
                self.storage.duplicate(join(Folder(holder).out, name), destination, file.size)
        else:
            size = origin.stat().st_size
            file = File(name, size, self.storage.transfer(str(origin), destination, size))
        self.sent[name] = stat, file, checkpoint.address

    def _send_log(self, name: str, stat: Stat) -> None:
        """Send a log as far as it has been written. A text that is still being written is cut at its last line end.

        A file that is only presumed to be a log is not sent if its copy may be torn. Its earlier version is kept, if
        there is one.
        """
        known = self.sent.get(name)
        if known and known[0] == stat:
            self._send(name, stat, self.folder / name)
            return
        copy = self._copy(name)
        if name in self.settling.unnamed_logs and self._may_be_torn(name, stat, copy):
            if known:
                self._send(name, known[0], copy)  # keeps the version that was sent when the file was last whole
            return
        with copy.open("r+b") as file:
            if self.settling.is_busy(name) and self._is_text(name) and not name.endswith(".json"):
                start = file.seek(max(0, min(stat.size, copy.stat().st_size) - 65536))
                if end := file.read().rfind(b"\n") + 1:
                    file.truncate(start + end)
        self._send(name, stat, copy)

    def _may_be_torn(self, name: str, stat: Stat, copy: Path) -> bool:
        """Tell whether the copy of a supposed log may have been made in the middle of a write.

        A file that is always busy may be no log, but state that is written over and over.
        """
        verdict = _is_whole(copy, name)
        has_changed = self.storage.stat(str(self.folder / name)) != stat
        if verdict is None:
            return self.settling.seen[name].was_rewritten and (has_changed or name in self.open or not stat.size)
        return has_changed or not verdict

    def _copy(self, name: str) -> Path:
        """Copy a file of the folder to the job's working folder, over the previous copy, and return the copy's path."""
        return Path(shutil.copyfile(self.folder / name, self.job.work / "file-being-saved"))


def _is_whole(file: Path, name: str) -> bool | None:
    """Tell whether a zip or JSON file is complete, and return None for a format that cannot show this.

    PyTorch and NumPy save zip files, which end with their own index.
    """
    with file.open("rb") as stream:
        if stream.read(4) == b"PK\x03\x04":
            return zipfile.is_zipfile(stream)
    if not name.endswith(".json"):
        return None
    with suppress(ValueError):
        return isinstance(json.loads(file.read_bytes()), dict | list)
    return False
