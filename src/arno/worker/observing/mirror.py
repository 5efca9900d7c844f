"""The copy of the user's folders that a step runs in, filled at the moment that the step looks at each path.

A program therefore finds the files that it would find without Arno, and cannot change the user's own. A file that
has been seen but not opened is a placeholder, which has the right size and time and takes no room.
"""

import hashlib
import os
import stat
import zlib
from contextlib import suppress
from fnmatch import fnmatchcase

from arno.namespace.observations import ABSENT, FOLDER, Finding, FindingKind, FolderEntry, Lack
from arno.system import host
from arno.system.secret_shapes import has_secret_file_name
from arno.worker.job import Job
from arno.worker.observing import file_states, places
from arno.worker.observing.originals import Lacking, Originals
from arno.worker.observing.outside import STRENGTH
from arno.worker.observing.seccomp import Use

_PLACEHOLDER = stat.S_ISVTX  # Linux gives this bit no meaning on a file, so every watcher of the job can tell by it.
LINKED_FROM_BYTES = 256_000_000
_NEEDS_CONTENTS = frozenset({Use.READ, Use.START, Use.UPDATE, Use.MOVE, Use.APPEND})


def identity_of(path: str) -> str:
    """Return a word that changes when a file is written, replaced or moved."""
    status = os.lstat(path)
    return f"{status.st_ino}-{status.st_ctime_ns}-{zlib.crc32(os.fsencode(os.path.normpath(path)))}"


def placed_by_arno(job: Job) -> set[str]:
    """Return the identities of the files that were put in the mirror. Any other file there is the step's own work."""
    return {line for ledger in job.work.glob("placed-*") for line in ledger.read_text().split()}


class Mirror:
    """Paths here are the user's own. The copy of each lies at the same path beneath `root`."""

    def __init__(self, job: Job, folder: str, originals: Originals, is_command: bool, journal: list[Finding]) -> None:
        self.job = job
        self.journal = journal
        self.root = str(job.mirror)
        self.folder = folder
        self.originals = originals
        self.counts_sent = is_command  # The key of any other step covers the files of its snapshot.
        self.sent = job.unpacked_files()
        self.found: dict[str, Finding] = {}
        self.modules: dict[str, dict[str, list[str]]] = {}  # By folder and module, the names that it has there.
        self.kept_empty: list[str] = []
        # A program that searches the folder with Arno's working files must not find the whole machine in there.
        self.is_entered_from_above = False
        self.is_building = False  # A program has been started that compares the times of files and of folders.
        self._times: dict[str, Finding] = {}  # What the step has been told about sizes and times.
        self._dated: dict[str, FolderEntry] = {}  # The originals of the sent files and their folders.
        self._entries: dict[str, FolderEntry | None] = {}  # What the user has at each path that has been placed.
        self.written: set[str] = set()  # The step has changed these in the copy, and the user's own are as before.
        self._linked: set[str] = set()
        self._listed: set[str] = set()
        self._replaced: set[str] = set()
        self._folders = {"/"}  # These are known to be folders in the copy, and not links.
        self._frame = _with_parents([folder, *map(os.path.dirname, self.sent)])
        if is_command and job.spec.code:  # Arno's own flow is gone by the time that the command starts.
            flow = os.path.join(folder, os.path.basename(str(job.spec.code.main)))
            self.sent.discard(flow)
            self._clear(flow)

    def visit(self, use: Use, path: str) -> str | None:
        """Prepare a path beneath `root` for a use. If a link or `..` leads out of the mirror, return where to.

        Otherwise return None. What the use tells the step is noted as a finding. Raise `Lacking` if the use needs a
        file that the driver has not sent, or data that is more sensitive than the attempt.
        """
        parts = [part for part in path[len(self.root) :].split("/") if part not in ("", ".")]
        current = "/"
        for number, part in enumerate(parts, 1):
            if part == "..":
                current = os.path.dirname(current)
                continue
            current = os.path.join(current, part)
            is_last = number == len(parts)
            if current in self._folders:
                continue
            if not (is_last and use is Use.REPLACE):
                self._place(current)
            is_own_link = current not in self._linked and os.path.islink(self.root + current)
            if is_own_link and not (is_last and use in (Use.REPLACE, Use.REMOVE, Use.CREATE)):
                return os.path.join(os.path.realpath(self.root + current), *parts[number:]).rstrip("/")
            if os.path.isdir(self.root + current):
                self._folders.add(current)
                if not is_last and current not in self._replaced:
                    self._note_presence(current)
            elif not is_last:
                if use is not Use.CREATE:  # A tool such as `mkdir -p` tries the deepest folder first.
                    self._note_presence(os.path.normpath(os.path.join(current, *parts[number:])), is_absent=True)
                return None
        self._use(use, current)
        return None

    def _use(self, use: Use, path: str) -> None:
        """Prepare the copy of a path that has been reached, and note what this use tells the step about it.

        Raise `Lacking` if the path holds data that is more sensitive than the attempt, or that has not been sent.
        """
        if use in (Use.REPLACE, Use.APPEND):
            self.written.add(path)
        if use in (Use.REMOVE, Use.MOVE, Use.REPLACE):
            self._folders.discard(path)
        if use is Use.REPLACE:
            return self._clear(path)
        entry = self._entries.get(path)
        if use in (Use.CREATE, Use.REMOVE):
            if use is Use.REMOVE and os.path.isdir(self.root + path):
                self._show_folder(path)  # Or a folder that is not empty could be removed.
            elif use is Use.REMOVE or not entry:
                self._replaced.add(path)
            return None
        if os.path.isdir(self.root + path) and use in (Use.READ, Use.MOVE):
            return self._list(path) if use is Use.READ else self.fill_tree(path)
        if path in self._replaced:
            return None
        if entry and entry.is_restricted and not entry.is_folder:
            raise Lacking(Lack(sensitivity="restricted"))
        if use is Use.STAT:
            self._note_time(path, entry or self._dated.get(path))
        if path in self.sent:
            return self._note_sent(path, use)
        if not entry or entry.is_folder or use is Use.PROBE:
            return self._note_presence(path)
        if use in _NEEDS_CONTENTS:
            if self.job.spec.sensitivity == "public" and not places.is_code(path):
                raise Lacking(Lack(sensitivity="internal"))  # A source would be internal too.
            return self._fill(path, entry, use)
        return self._note(_metadata(path, entry))

    def _note_time(self, path: str, entry: FolderEntry | None) -> None:
        """Remember the size and the time that the step was first shown for a path.

        Python files are passed over, and so are folders unless a build tool has been started.
        """
        if entry and not path.endswith(".py") and (self.is_building or not entry.is_folder):
            self._times.setdefault(path, _metadata(path, entry))

    def _note(self, finding: Finding) -> None:
        """Keep a finding and add it to the journal, unless the path already has a finding that is as strong."""
        known = self.found.get(finding.name)
        if not known or STRENGTH[known.kind] < STRENGTH[finding.kind]:
            self.found[finding.name] = finding
            self.journal.append(self._relative(finding))

    def _note_presence(self, path: str, is_absent: bool = False) -> None:
        """Record whether the user has a file, a folder or nothing at a path.

        The folders that lead to the step's folder or to a sent file are passed over, as are paths that are kept empty.
        """
        if path in self._frame or self.is_kept_empty(path):
            return
        entry = None if is_absent else self._entries.get(path)
        if not entry:
            state = ABSENT
        elif entry.is_folder:
            state = FOLDER
        else:
            state = "present"
        self._note(Finding("presence", path, state))

    def _note_sent(self, path: str, use: Use) -> None:
        """Note a command's use of a file that was sent with it. Any other step's key already covers such files."""
        known = self.found.get(path)
        if not self.counts_sent or (known and known.kind not in ("presence", "metadata")):
            return
        if use is Use.PROBE:
            return self._note(Finding("presence", path, "present"))
        if use is Use.STAT and path in self._times:
            return self._note(self._times[path])
        with open(self.root + path, "rb") as file:
            self._note(Finding(_kind_of(path, use), path, hashlib.file_digest(file, "sha256").hexdigest()))

    def is_kept_empty(self, path: str) -> bool:
        """Tell whether `keep_empty` has hidden the user's files at this path."""
        return any(fnmatchcase(path, pattern) or path.startswith(f"{pattern}/") for pattern in self.kept_empty)

    def keep_empty(self, pattern: str) -> None:
        """Show none of the user's files at or beneath the paths that match a pattern beneath `root`.

        A pattern that is the step's own folder, or a folder above that, is ignored.
        """
        pattern = os.path.normpath(pattern)[len(self.root) :]
        if not places.is_beneath(self.folder, pattern or "/"):
            self.kept_empty.append(pattern)

    def _place(self, path: str) -> None:
        """Put an empty folder or a placeholder in the copy, if the user has something at this path.

        Do nothing if the path has been placed before. Raise `Lacking` for a path within a restricted folder.
        """
        if path in self._entries:
            return
        holds_this_mirror = path == str(self.job.work.parent)
        if path in self._frame or path in self.sent or holds_this_mirror or os.path.basename(path) == "__pycache__":
            self._entries[path] = None
            return self._give_original_time(path)
        parent = self._entries.get(os.path.dirname(path))
        if parent and parent.is_restricted:
            raise Lacking(Lack(sensitivity="restricted"))
        entry = self.originals.entry(path)
        if entry and self.is_kept_empty(path) and not (entry.is_folder and path in self.kept_empty):
            entry = None
        self._entries[path] = entry
        if not entry:
            return
        folder = os.path.dirname(self.root + path)
        before = os.stat(folder)
        with suppress(FileExistsError):  # Another rank's watcher was first.
            if entry.is_folder:
                os.mkdir(self.root + path)
                os.utime(self.root + path, ns=(entry.modified_ns, entry.modified_ns))
            else:
                descriptor = os.open(self.root + path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
                os.ftruncate(descriptor, entry.size)
                os.close(descriptor)
                self._dress(self.root + path, entry, _PLACEHOLDER)
                self._enter_in_ledger(path)
            os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))

    def _give_original_time(self, path: str) -> None:
        """Date a file that was sent with a command, or its folder, as the user's own is dated. `make` goes by that."""
        is_on_the_way = places.is_beneath(self.folder, path)
        if not self.counts_sent or is_on_the_way or not (path in self.sent or path in self._frame):
            return
        with suppress(Lacking, FileNotFoundError):
            entry = self.originals.entry(path)
            copy = os.stat(self.root + path)
            if not entry or not (entry.is_folder or entry.size == copy.st_size):
                return
            self._dated[path] = entry
            if entry.is_folder or copy.st_mtime_ns <= self.job.unpacked_ns():  # Or another rank has written it.
                os.utime(self.root + path, ns=(entry.modified_ns, entry.modified_ns))
                self._enter_in_ledger(path)

    def _dress(self, copy: str, entry: FolderEntry, mark: int = 0) -> None:
        """Give a copy the time and mode of its original, always writable, and with the extra mode bit `mark`."""
        os.chmod(copy, entry.mode & 0o777 | 0o600 | mark)
        os.utime(copy, ns=(entry.modified_ns, entry.modified_ns))

    def _enter_in_ledger(self, path: str) -> None:
        """Record that Arno put this file in the mirror, for `placed_by_arno`."""
        with open(self.job.work / f"placed-{host.name()}-{os.getpid()}", "a") as ledger:
            ledger.write(identity_of(self.root + path) + "\n")

    def _is_placeholder(self, path: str) -> bool:
        """Tell whether the copy of a path is still a placeholder, which lacks the file's contents."""
        with suppress(FileNotFoundError):
            mode = os.lstat(self.root + path).st_mode
            return stat.S_ISREG(mode) and bool(mode & _PLACEHOLDER)
        return False

    def _clear(self, path: str) -> None:
        """Make way for a file that replaces whatever the user has at this path."""
        if path in self._linked or self._is_placeholder(path):
            os.unlink(self.root + path)
            self._linked.discard(path)
        self._entries.setdefault(path, None)
        self._replaced.add(path)

    def forget(self, path: str) -> None:
        """Drop the copy of a file that the step is about to change by its absolute path, so that it is copied anew.

        A folder is kept, and so is a copy that the step itself has written or replaced.
        """
        is_copied = path in self.sent or path in self._entries
        is_own_work = path in self._replaced or path in self.written
        if is_copied and not is_own_work and not os.path.isdir(self.root + path):
            with suppress(FileNotFoundError):
                os.unlink(self.root + path)
            self.sent.discard(path)
            self._linked.discard(path)
            self._entries.pop(path, None)

    def _fill(self, path: str, entry: FolderEntry, use: Use) -> None:
        """Put a file's contents in the place of its placeholder, and note the finding. Do nothing if it is filled.

        A large file that is only read is linked to. The link is replaced by a copy once a use may change the file.
        """
        will_change = use in (Use.UPDATE, Use.MOVE, Use.APPEND)
        if not self._is_placeholder(path) and not (will_change and path in self._linked):
            return
        place = self.originals.place_here(path)
        stamp = file_states.stamp_of(os.stat(place)) if place else ""
        if place and not will_change and entry.size >= LINKED_FROM_BYTES:
            draft = f"{self.job.work}/link-{host.name()}-{os.getpid()}"
            os.symlink(place, draft)
            os.replace(draft, self.root + path)
            self._linked.add(path)
            digest = ""
        else:
            digest = self._copy(path, entry)
        self._enter_in_ledger(path)
        is_known_by_stamp = has_secret_file_name(os.path.basename(path))
        self._note(Finding(_kind_of(path, use), path, "" if is_known_by_stamp else digest, stamp))

    def _copy(self, path: str, entry: FolderEntry) -> str:
        """Copy the user's file into the mirror, and return the SHA-256 of the contents.

        The placeholder itself is written to, since tools such as `cp` check that they open the file that they saw.
        """
        if path in self._linked:
            self._linked.remove(path)
            os.unlink(self.root + path)
        digest = hashlib.sha256()
        with open(os.open(self.root + path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as copy:
            for piece in self.originals.contents(path):
                digest.update(piece)
                copy.write(piece)
            copy.truncate()
        self._dress(self.root + path, entry)
        return digest.hexdigest()

    def _show_folder(self, path: str) -> list[str]:
        """Place all that the user's folder holds, and return the names.

        Raise `Lacking` if the folder is restricted.
        """
        entry = self._entries.get(path)
        if entry and entry.is_restricted:
            raise Lacking(Lack(sensitivity="restricted"))
        names = self.originals.names(path)
        for name in names:
            self._place(os.path.join(path, name))
        return names

    def _list(self, path: str) -> None:
        """Show a folder's entries in the copy and record the listing as a finding, once for each folder.

        A folder that is kept empty stays empty. So does one outside the step's folder, in a mirror entered from above.
        """
        if self.is_entered_from_above and not places.is_beneath(path, self.folder):
            return
        if path not in self._listed and not self.is_kept_empty(path):
            names = self._show_folder(path)
            self._listed.add(path)
            self._note(Finding("folder", path, file_states.listing_of(names)))

    def fill_tree(self, path: str) -> None:
        """Fill a whole folder, as before it is renamed."""
        self._list(path)
        for name in os.listdir(self.root + path):
            inner = os.path.join(path, name)
            if inner in self._linked or not os.path.islink(self.root + inner):
                self._use(Use.MOVE, inner)

    def placeholders(self) -> list[str]:
        """Return the user's paths whose copies are still placeholders."""
        return [path for path, entry in self._entries.items() if entry and self._is_placeholder(path)]

    def seek_module(self, path: str) -> bool:
        """Place whatever Python could import under the name that ends a path, and return whether there is any."""
        folder, module = os.path.split(os.path.normpath(path)[len(self.root) :])
        if module in self.modules.setdefault(folder, {}) or not os.path.isdir(self.root + folder):
            return bool(self.modules[folder].get(module))
        present = []
        for name in file_states.module_files([module]):
            candidate = os.path.join(folder, name)
            self._place(candidate)
            if self._entries[candidate] or candidate in self.sent or candidate in self._frame:
                present.append(name)
        if self.counts_sent or not any(os.path.join(folder, name) in self.sent for name in present):
            self.modules[folder][module] = present
        return bool(present)

    def _relative(self, finding: Finding) -> Finding:
        """Name a finding from the step's folder, so that a project may be moved."""
        return finding._replace(name=os.path.relpath(finding.name, self.folder))

    def findings(self) -> list[Finding]:
        """Return the findings, with each path named from the step's folder.

        If the step ran a build tool, or asked for the time of a file that it did not read, it may be comparing times.
        Every time that it was shown then counts too.
        """
        found = list(self.found.values())
        if self.is_building or any(finding.kind == "metadata" for finding in found):
            found += [time._replace(kind="time") for path, time in self._times.items() if self.found.get(path) != time]
        return list(map(self._relative, found))

    def sought_modules(self) -> list[Finding]:
        """Return one finding for each folder of the mirror in which Python looked for modules."""
        return list(map(self._relative, module_findings(self.modules)))


def module_findings(modules: dict[str, dict[str, list[str]]]) -> list[Finding]:
    """Return one finding for each folder in which Python looked for modules."""
    findings = []
    for folder, sought in modules.items():
        if sought:
            present = sorted(name for names in sought.values() for name in names)
            findings.append(Finding("modules", os.path.join(folder, ",".join(sorted(sought))), " ".join(present)))
    return findings


def _metadata(path: str, entry: FolderEntry) -> Finding:
    """Return the finding that records the size and the time of modification of a path."""
    return Finding("metadata", path, file_states.metadata_of(entry.size, entry.modified_ns))


def _kind_of(path: str, use: Use) -> FindingKind:
    """Return `code` for a file that is run or that counts as code, and `file` for any other."""
    return "code" if use is Use.START or places.is_code(path) else "file"


def _with_parents(folders: list[str]) -> set[str]:
    """Return the absolute folders together with every folder above them, up to `/`."""
    found = {"/"}
    for folder in folders:
        while folder not in found:
            found.add(folder)
            folder = os.path.dirname(folder)
    return found
