"""The user's own files that a command needs: those that it names, and the modules that its scripts import."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import invalidate_caches
from pathlib import Path

from arno.code.programs import is_python
from arno.code.project import Module, Project
from arno.errors import Refused

_LONGEST_SCRIPT = 100_000
_LARGEST_NAMED = 20_000_000


def paths_in(words: Iterable[str]) -> list[Path]:
    """What exists of the words, or of their pieces, as in `--config=a.yaml` or a line for a shell."""
    pieces = (piece for word in words for piece in (word, *re.split(r"""[\s=;,|&<>()"']+""", word)))
    return [Path(piece) for piece in dict.fromkeys(pieces) if piece.strip("./") and os.path.exists(piece)]


def needed(
    project: Project, words: Sequence[str], declared: Iterable[Path], may_be_kept: Callable[[Path], bool]
) -> tuple[list[Path], list[Path]]:
    """The files to send, and any folders to import from that Python would not look in by itself."""
    files = [*declared, *filter(may_be_kept, _own_files(words))]
    for file in files:
        if file.stat().st_size < _LONGEST_SCRIPT and _is_shell_script(file, project.read(file).data):
            lines = project.read(file).data.decode(errors="replace").splitlines()
            named = _own_files(line for line in lines if line[:1] != "#")
            files += [each for each in named if each not in files and may_be_kept(each)]
    here, found, roots = Path.cwd(), set(files), set[Path]()
    for script in (file for file in files if file.suffix == ".py" or b"python" in project.read(file).data[:80]):
        with _importing_from(project, script.parent, here), suppress(Refused):  # it may be for another Python
            modules = project.closure(
                Module(script.stem.replace(".", "_"), script.with_suffix(".py"), project.read(script).data)
            )[1:]
            found.update(module.path for module in modules)
            roots.update(module.root for module in modules if module.root != script.parent)
    if name := module_run_by(words):
        with _importing_from(project, here):
            starts = [module for module, _ in project.along(f"{name}.__main__")]
            modules = [module for start in starts for module in project.closure(start)]
            found.update(module.path for module in modules)
            roots.update(module.root for module in modules if module.root != here)
    return sorted(filter(may_be_kept, found)), sorted(roots)


def module_run_by(words: Sequence[str]) -> str | None:
    """As in `python -m lab.train`."""
    rest = [word for word in words[1:] if word != "-u"]
    return rest[1] if is_python(words[0]) and len(rest) > 1 and rest[0] == "-m" else None


def _own_files(words: Iterable[str]) -> list[Path]:
    """A large file is data, which is fetched if it is read."""
    files = (path for path in paths_in(words) if not path.is_absolute() and path.is_file())
    return [Path(os.path.abspath(path)) for path in files if path.stat().st_size <= _LARGEST_NAMED]


def _is_shell_script(file: Path, data: bytes) -> bool:
    return file.suffix in (".sh", ".bash") or bool(re.match(rb"#!.*\b(ba|da|z)?sh\b", data))


@contextmanager
def _importing_from(project: Project, *folders: Path) -> Iterator[None]:
    before = list(sys.path)
    sys.path[:0] = map(str, folders)
    project.modules.clear()
    invalidate_caches()
    try:
        yield
    finally:
        sys.path[:] = before
