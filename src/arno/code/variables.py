"""Which environment variables the user's own code names, and which of those can change a result."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath

from arno.code.syntax import parse_source
from arno.system.secret_shapes import looks_secret

LARGEST_SCANNED = 1_000_000
SET_BY_SETUP = "ARNO_SET_UP"  # A job's script lists here the variables that the environment's setup has set.
# The C library reads these on behalf of any program, so they count without being named.
OF_EVERY_PROGRAM = frozenset({"TZ", "LC_ALL", "LC_COLLATE", "LC_NUMERIC"})
# The rules that are built into `make` use these, also where no Makefile names them.
OF_BUILT_IN_RULES = ("CC", "CXX", "FC", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "FFLAGS", "LDFLAGS", "LDLIBS", "MAKEFLAGS")

# These describe one job, one process or one login, or are Arno's own, so they never count and are never sent.
_OF_THE_JOB = re.compile(
    r"(ARNO|PREFECT|SLURM\w*|SBATCH|SRUN|RAY|PMIX?|OMPI|HYDRA_PMI|PET|TORCHELASTIC|KUBERNETES|SSH|XDG|DBUS|BASH)_.*"
    r"|(LOCAL|GROUP|ROLE)_(RANK|WORLD_SIZE)|WORLD_SIZE|MASTER_(ADDR|PORT)|(CUDA|NVIDIA)_VISIBLE_DEVICES"
    r"|(OMP|MKL|OPENBLAS)_NUM_THREADS|PYTHON(HASHSEED|UNBUFFERED|DONTWRITEBYTECODE|PATH)"
    r"|_|PATH|(OLD)?PWD|TMP|TEMP|TMPDIR|HOSTNAME|SHELL|SHLVL|TERM|COLUMNS|LINES|DISPLAY"
)
# These count, but each machine has its own value, so they are compared there and never sent.
_OF_THE_MACHINE = re.compile(
    r"HOME|USER|LOGNAME|SCRATCH|WORK|LD_LIBRARY_PATH|VIRTUAL_ENV|CONDA_\w+|CUDA_(HOME|PATH)|HF_HOME|LOADEDMODULES"
)
_REFERENCE = re.compile(
    rb"""(?:\$\{oc\.env:|\$ENV\{|\$\{?|\$\((?=[A-Z_]\w*[):])|process\.env\.|(?:getenv|environ|environ\.get|ENV)\s*[(\[]\s*["'])"""
    rb"""([A-Za-z_]\w*)""",
)
_IN_BINARY = re.compile(rb"(?<=\0)[A-Z][A-Z0-9_]+(?=\0)")
_PREFIX = re.compile(r"[A-Z][A-Z0-9_]+_")
_SCRIPTS_AND_SETTINGS = re.compile(
    r"\.(py|(ba|z)?sh|r|jl|m|pl|rb|js|lua|do|c|cpp|f90|mk|ya?ml|toml|ini|cfg|conf)", re.I
)


def can_count(name: str, value: str | None) -> bool:
    """Tell whether a variable can be part of what a result depends on. A secret never is."""
    return not _OF_THE_JOB.fullmatch(name) and not looks_secret(name, value or "")


def belongs_to_machine(name: str) -> bool:
    """Tell whether an environment variable describes the machine or the account, as HOME and CONDA_PREFIX do."""
    return bool(_OF_THE_MACHINE.fullmatch(name))


def sendable(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that a step gets on every target if its code names them."""
    return {
        name: value
        for name, value in environment.items()
        if can_count(name, value) and not belongs_to_machine(name) and value.encode(errors="replace").decode() == value
    }


def may_name_variables(path: PurePath, start: bytes) -> bool:
    """Tell whether a file with these first bytes is a program or a file of settings, as opposed to data."""
    is_named_so = _SCRIPTS_AND_SETTINGS.fullmatch(path.suffix) or path.name.lower() in ("makefile", "gnumakefile")
    return bool(is_named_so) or start.startswith((b"#!", b"\x7fELF"))


def referred_to(data: bytes) -> set[str]:
    """Return the names that a script, a file of settings or a compiled program treats as variables."""
    pattern = _IN_BINARY if data.startswith(b"\x7fELF") else _REFERENCE
    return {name.decode() for name in pattern.findall(data)}


def named_in_texts(texts: Iterable[str], known: Collection[str]) -> set[str]:
    """Return the `known` variables that some strings name: whole, as `$NAME`, or by a prefix such as `APP_`."""
    names = set()
    for text in texts:
        if text in known:
            names.add(text)
        elif _PREFIX.fullmatch(text):
            names.update(name for name in known if name.startswith(text))
        elif len(text) < LARGEST_SCANNED:
            names.update(name for name in referred_to(text.encode(errors="replace")) if name in known)
    return names


def named_in_file(path: PurePath, data: bytes, known: Collection[str]) -> set[str]:
    """Return the `known` variables that one of the user's files names.

    A file that is data, or has over `LARGEST_SCANNED` bytes, names none.
    """
    if len(data) > LARGEST_SCANNED or not may_name_variables(path, data):
        return set()
    if path.suffix == ".py":
        with suppress(SyntaxError, ValueError):  # A script for another Python is read as plain text.
            return named_in_texts(strings_in(parse_source(data)), known)
    capitals = {word.decode() for word in re.findall(rb"\b[A-Z][A-Z0-9_]+\b", data)}
    return {name for name in capitals | referred_to(data) if name in known}


def strings_in(node: ast.AST) -> Iterator[str]:
    """Yield every string literal in a syntax tree."""
    for child in ast.walk(node):
        if isinstance(child, ast.Constant) and isinstance(child.value, str):
            yield child.value
