"""What a step has used outside its own folder and its inputs."""

import os
import stat

from arno.namespace.observations import ABSENT, Finding, FindingKind
from arno.worker.observing import file_states, places
from arno.worker.observing.seccomp import Use

WRITES = frozenset({Use.UPDATE, Use.MOVE, Use.APPEND, Use.REPLACE, Use.CREATE, Use.REMOVE})
# A stronger finding about a path tells all that a weaker one does.
STRENGTH = {"presence": 0, "metadata": 1, "folder": 2, "file": 2, "code": 2, "written": 2, "program": 3}
_NEEDED = {Use.PROBE: 0, Use.STAT: 1, Use.READ: 2, Use.UPDATE: 2, Use.MOVE: 2, Use.START: 3}


class OutsideFiles:
    """Notes the state in which the step first found each path. Files are hashed later, when it has ended."""

    def __init__(self, counts_written: bool, journal: list[Finding]) -> None:
        self.journal = journal
        self.counts_written = counts_written
        self.found: dict[str, Finding] = {}
        self.written: set[str] = set()
        self.created: set[str] = set()
        self.appeared: str | None = None  # A file that was absent at first, and was then read.
        self.pipe: str | None = None  # A named pipe of someone else's that was read.

    def note(self, use: Use, path: str, is_data: bool = False) -> Finding | None:
        """Note one use of a path, and return the finding if it is a new one.

        With `is_data`, the file counts as data even if its path looks like code.
        """
        finding = self._look(use, path, is_data) if use in _NEEDED and path not in self.written else None
        if use in WRITES:
            if use is Use.CREATE and os.path.lexists(path):
                return None
            self.written.add(path)
            if use in (Use.CREATE, Use.REPLACE):
                self.created.add(path)
        return finding

    def _look(self, use: Use, path: str, is_data: bool) -> Finding | None:
        """Record and return a finding about the path, unless this use tells the step nothing new that matters."""
        known = self.found.get(path)
        was_absent = known is not None and known.state == ABSENT
        if known and not was_absent and STRENGTH[known.kind] >= _NEEDED[use]:
            return None
        finding = self._finding(use, path, file_states.look_at(path), is_data)
        if finding.state == ABSENT and (known or places.is_code(path)):
            return None  # Loaders try many places for a library, and only the one that they take matters.
        if finding.kind == "presence" and places.is_installed(path):
            return None
        if was_absent and STRENGTH[finding.kind] > 1 and not self._is_in_created_folder(path):
            self.appeared = path
        self.found[path] = finding  # A file that the step only waited for counts as it was seen last.
        self.journal.append(finding)
        return finding

    def _finding(self, use: Use, path: str, status: os.stat_result | str, is_data: bool) -> Finding:
        """Return the finding for one use of a path, with a stamp and no digest yet if the file's contents count.

        If the step reads a named pipe, remember the path in `self.pipe`.
        """
        if isinstance(status, str) or use is Use.PROBE:
            return Finding("presence", path, file_states.presence_of(status))
        if stat.S_ISDIR(status.st_mode) and use is Use.READ and os.access(path, os.R_OK):
            return Finding("folder", path, file_states.listing_of(file_states.names_in(path)))
        if not stat.S_ISREG(status.st_mode):
            if stat.S_ISFIFO(status.st_mode) and use is Use.READ:
                self.pipe = path
            return Finding("presence", path, file_states.presence_of(status))
        if use is Use.STAT:
            return Finding("metadata", path, file_states.metadata_of(status.st_size, status.st_mtime_ns))
        kind: FindingKind = "code" if not is_data and places.is_code(path) else "file"
        if use is Use.START and status.st_mode & 0o111:
            kind = "program"
        return Finding(kind, path, "", file_states.stamp_of(status))

    def _is_in_created_folder(self, path: str, only_vanished: bool = False) -> bool:
        """Tell whether the step made a folder above the path. With `only_vanished`, that folder must be gone again."""
        while self.created and (path := path.rpartition("/")[0]):
            if path in self.created and not (only_vanished and os.path.lexists(path)):
                return True
        return False

    def findings(self) -> list[Finding]:
        """Return the findings as they stand, without the step's temporary files."""
        found = {
            path: finding
            for path, finding in self.found.items()
            if not self._is_in_created_folder(path, only_vanished=True)
        }
        for path in self.written:
            known = found.get(path)
            if known and STRENGTH[known.kind] > 1:
                continue  # It read the file first. If it then changed it, that shows when the file is hashed.
            status = file_states.look_at(path)
            is_file = not isinstance(status, str) and stat.S_ISREG(status.st_mode)
            if is_file and (known or self.counts_written):
                found[path] = Finding("written", path, "")
            elif known:
                found[path] = Finding("presence", path, file_states.presence_of(status))
        return list(found.values())
