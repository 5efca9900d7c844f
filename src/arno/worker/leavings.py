"""Making a result of what a program leaves behind: the files that it wrote where it ran, and what it printed."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from arno.namespace import storable, trees
from arno.namespace.layout import PRINTED_FILES
from arno.worker import unkept
from arno.worker.job import Job
from arno.worker.observing.messages import UNSEEN
from arno.worker.observing.mirror import identity_of, placed_by_arno

_LONGEST_LINE = 2**20


class Leavings:
    """Gathers a program's files and output. Make one before the program starts, and call `keep` when it has ended."""

    def __init__(self, job: Job, folder: Path, names: Mapping[str, str]) -> None:
        """`names` gives a lasting name for each path that differs from run to run, for use in what is printed."""
        self.job = job
        self.folder = folder
        self.names = names
        self.before = set(self._files().values())
        self.printed = job.temporary()
        self._streams = [(self.printed / name).open("wb") for name in PRINTED_FILES]

    def _files(self) -> dict[Path, str]:
        """Return the identity of each file in the step's copy of the user's folders."""
        top = f"{UNSEEN}{self.job.mirror}"
        found: dict[Path, str] = {}
        for name, entry in trees.walk(top, enters=lambda name: not name.endswith("/__pycache__"), follow_links=False):
            storable.require_shallow([name])
            if not entry.is_dir():
                found[Path(top, name)] = identity_of(f"{top}/{name}")
        return found

    def hear(self, stream: int, data: bytes) -> None:
        """Keep the next bytes of the program's output or of its errors."""
        self._streams[stream].write(data)

    def keep(self, out: Path, has_succeeded: bool) -> None:
        """Move the files that the program wrote to `out`, along with what it printed if it succeeded.

        What a failed program printed is in its log. A link is replaced by a copy of its file. A pipe, a socket or a
        device is left out, with a warning.
        """
        for stream in self._streams:
            stream.close()
        unchanged = self.before | placed_by_arno(self.job)
        written = [file for file, identity in self._files().items() if identity not in unchanged]
        in_out = [name for name, _ in trees.walk(str(out), follow_links=False)]
        storable.require_shallow(in_out)
        _replace_links([*written, *(out / name for name in in_out)])
        special = [file for file in written if file.exists() and not file.is_file()]
        unkept.announce_special_files(self.job, [os.path.relpath(file, self.folder) for file in special])
        # The working folder's files go first, so that they keep their names if two files have the same name.
        for file in sorted(written, key=lambda file: (not file.is_relative_to(self.folder), file)):
            if file.is_file():
                self._move(file, out)
        if has_succeeded:
            for name in PRINTED_FILES:
                if (self.printed / name).stat().st_size:
                    self._keep_printed(self.printed / name, out / name)

    def _move(self, file: Path, out: Path) -> None:
        """Move a file to `out` under its relative name, or into a `working-folder` there if that name is taken."""
        parts = Path(os.path.relpath(file, self.folder)).parts
        name = Path(*(part for part in parts if part != ".."))
        place = out / name
        if not _is_free(place):
            place = out / ("working-folder" + "-parent" * parts.count("..")) / name
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(f"{UNSEEN}{file}", place)

    def _keep_printed(self, printed: Path, place: Path) -> None:
        """Copy what was printed to `place`, with lasting names instead of the paths that differ from run to run."""
        longest_first = sorted(self.names.items(), key=lambda pair: -len(pair[0]))
        replacements = [(os.fsencode(path), os.fsencode(name)) for path, name in longest_first]
        with printed.open("rb") as lines, place.open("wb") as kept:
            while line := lines.readline(_LONGEST_LINE):
                for path, name in replacements:
                    line = line.replace(path, name)
                kept.write(line)


def _is_free(place: Path) -> bool:
    """Tell whether a file could be put at a path: nothing is there, and no parent of the path is a file."""
    return not place.exists() and not any(folder.is_file() for folder in place.parents)


def _replace_links(paths: list[Path]) -> None:
    """Replace each link among some paths with a copy of its file, since an artifact holds no links.

    A link that leads to no file is deleted, and a line is printed to say so.
    """
    for link in filter(Path.is_symlink, paths):
        target = link.resolve()
        link.unlink()
        if target.is_file():
            shutil.copy(target, link)
        else:
            print(f"{link.name} is not kept, since it is a link that leads to no file.")
