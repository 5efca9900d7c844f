"""The user's own files that a command needs: those that it names, and the modules that its scripts import."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import invalidate_caches
from pathlib import Path

from arno.code.program_names import is_python
from arno.code.user_code import Module, UserCode
from arno.errors import Refused

_LONGEST_SCRIPT = 100_000
_LARGEST_NAMED = 20_000_000


def paths_in(words: Iterable[str]) -> list[Path]:
    """Return the existing paths that some words name, whole or in a piece, as in `--config=a.yaml` or a shell line."""
    pieces = (piece for word in words for piece in (word, *re.split(r"""[\s=;,|&<>()"']+""", word)))
    return [Path(piece) for piece in dict.fromkeys(pieces) if piece.strip("./") and os.path.exists(piece)]


def needed(
    project: UserCode, words: Sequence[str], declared: Iterable[Path], may_be_kept: Callable[[Path], bool]
) -> tuple[list[Path], list[Path]]:
    """Return the files to send with a command, and the folders to import from that Python would not look in itself.

    `words` is the command line, and `declared` holds the files that the user has named. Only the files that
    `may_be_kept` accepts are returned.
    """
    files = [*declared, *filter(may_be_kept, _own_files(words))]
    for file in files:  # The list grows meanwhile, so a script that another script names is searched too.
        if file.stat().st_size < _LONGEST_SCRIPT and _is_shell_script(file, project.read(file).data):
            lines = project.read(file).data.decode(errors="replace").splitlines()
            named = _own_files(line for line in lines if line[:1] != "#")
            files += [each for each in named if each not in files and may_be_kept(each)]
    here = Path.cwd()
    found = set(files)
    roots: set[Path] = set()
    python_scripts = (file for file in files if file.suffix == ".py" or b"python" in project.read(file).data[:80])
    for script in python_scripts:
        # A script that cannot be parsed here may be meant for another Python.
        with _importing_from(project, script.parent, here), suppress(Refused):
            as_module = Module(script.stem.replace(".", "_"), script.with_suffix(".py"), project.read(script).data)
            modules = project.closure(as_module)[1:]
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
    """Return the module that a command such as `python -m lab.train` runs, or None for any other command."""
    rest = [word for word in words[1:] if word != "-u"]
    return rest[1] if is_python(words[0]) and len(rest) > 1 and rest[0] == "-m" else None


def _own_files(words: Iterable[str]) -> list[Path]:
    """Return the small files that some words name by relative paths.

    A large file is taken to be data, which is fetched only if the command reads it.
    """
    files = (path for path in paths_in(words) if not path.is_absolute() and path.is_file())
    return [Path(os.path.abspath(path)) for path in files if path.stat().st_size <= _LARGEST_NAMED]


def _is_shell_script(file: Path, data: bytes) -> bool:
    """Whether a file ends in .sh or .bash, or starts with a `#!` line that names sh, bash, dash or zsh."""
    return file.suffix in (".sh", ".bash") or bool(re.match(rb"#!.*\b(ba|da|z)?sh\b", data))


@contextmanager
def _importing_from(project: UserCode, *folders: Path) -> Iterator[None]:
    """Put some folders first on `sys.path` for a while, and make the project look for its modules afresh."""
    before = list(sys.path)
    sys.path[:0] = map(str, folders)
    project.modules.clear()
    invalidate_caches()
    try:
        yield
    finally:
        sys.path[:] = before
