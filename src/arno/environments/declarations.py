"""What a step's `packages` say: requirements, and the files that list them. Nothing here asks an index."""

import hashlib
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from packaging.requirements import InvalidRequirement, Requirement

from arno.encoding import Json, fingerprint
from arno.errors import Refused
from arno.namespace.packages import Lock

_FILE_SUFFIXES = (".txt", ".in", ".toml", ".lock", ".yml", ".yaml", ".py")
_ARCHIVE = re.compile(r"[^\s\"'@]+\.(?:whl|tar\.gz|zip)\b")
_INCLUDE = re.compile(r"(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)")
_SCRIPT_HEADER = re.compile(r"(?m)^# /// script\s*\n((?:^#(?: .*)?\r?\n)+?)^# ///\s*$")


@dataclass
class Declaration:
    """The packages that a step asks for, before they are resolved."""

    folder: Path  # Relative paths start here.
    requirements: list[str] = field(default_factory=list)  # These are lines as a requirements.txt has them.
    files: list[Path] = field(default_factory=list)  # The lists, projects and scripts that uv reads itself.
    constraint_files: list[Path] = field(default_factory=list)  # These limit versions, and ask for no package.
    lock_file: Path | None = None  # A uv.lock or a pylock.toml, which leaves nothing to resolve.
    conda: list[str] = field(default_factory=list)
    conda_channels: list[str] = field(default_factory=list)
    requires_python: str = ""
    is_overlay: bool = False  # Whether the requirements are all that is wanted, over the target's own libraries.
    contents: list[Json] = field(default_factory=list)  # What the files say, without comments.

    @property
    def digest(self) -> str:
        """A hash that changes when the declaration does, and not when it is moved or its comments are edited."""
        parts = [sorted(self.requirements), sorted(self.conda), self.conda_channels, self.is_overlay, self.contents]
        return fingerprint("declaration", parts)


def names_a_file(entry: str) -> bool:
    """Tell whether an entry of `packages` names a file that lists packages, as opposed to one requirement."""
    return entry.endswith(_FILE_SUFFIXES) and "://" not in entry


def of_versions(versions: Mapping[str, str]) -> Declaration:
    """Return the declaration of exactly these versions of some libraries, to be laid over a target's own."""
    pins = [f"{name}=={version}" for name, version in versions.items()]
    return Declaration(Path.cwd(), requirements=pins, is_overlay=True)


def of_names(lock: Lock) -> Declaration:
    """Return the declaration of any version of each package in a lock. One that no index has is left out."""
    from_index = [package for package in lock.packages if not package.is_built]
    requirements = [" ; ".join(filter(None, [package.name, package.marker])) for package in from_index]
    on_each_machine = [{package.name for package in packages} for packages in lock.conda.values()]
    conda = sorted(set.intersection(*on_each_machine)) if on_each_machine else []
    return Declaration(Path.cwd(), requirements=requirements, conda=conda, conda_channels=list(lock.conda_channels))


def read(entries: Sequence[str], folder: Path) -> Declaration:
    """Return the declaration that the entries of a step's `packages` make. Files are named from `folder`."""
    declaration = Declaration(folder)
    for entry in entries:
        # Some packages are named like files, as is `discord.py`.
        if names_a_file(entry) and not (entry.endswith(".py") and not (folder / entry).exists()):
            _add_file(declaration, Path(os.path.abspath(folder / os.path.expanduser(entry))))
        else:
            _add_requirement(declaration, entry.strip())
    if declaration.lock_file and (declaration.requirements or declaration.files or declaration.constraint_files):
        raise Refused(f"{declaration.lock_file.name} says all that is installed, so name no other Python packages.")
    return declaration


def script_header(script: Path) -> dict[str, Any] | None:
    """Return the table in a script's PEP 723 header, or None if the script has no such header."""
    match = _SCRIPT_HEADER.search(script.read_text(encoding="utf-8-sig", errors="replace"))
    return _toml(re.sub(r"(?m)^# ?", "", match[1]), f"The header of {script.name}") if match else None


def _add_requirement(declaration: Declaration, text: str) -> None:
    """Add one requirement, or the path or the address of one package. Refuse anything else."""
    if "://" not in text and not _ARCHIVE.fullmatch(text):
        try:
            Requirement(text)
        except InvalidRequirement:
            raise Refused(
                f"{text!r} is not a package, as in 'pandas==2.2.3', and not a file that lists packages, as in "
                "'requirements.txt'. Give each package as an entry of its own."
            ) from None
    if "\n" in text or text.startswith("-"):
        raise Refused(f"{text!r} is not one package. Options belong in a requirements.txt.")
    declaration.requirements.append(text)
    _add_archives(declaration, text, declaration.folder)


def _add_file(declaration: Declaration, file: Path) -> None:
    """Add a file that lists packages. Its name says which kind it is."""
    if file.suffix == ".py":
        _add_project(declaration, file, _header_of(file))
    elif file.suffix in (".yml", ".yaml"):
        _add_conda_file(declaration, file)
    elif file.name == "pyproject.toml":
        whole = _toml(_text_of(file), str(file))
        _add_project(declaration, file, whole.get("project", {}) | {"tool": whole.get("tool", {})})
    elif file.name == "uv.lock" or re.fullmatch(r"pylock(\..+)?\.toml", file.name):
        if declaration.lock_file:
            raise Refused(f"{declaration.lock_file.name} and {file.name} are both locks. Name one.")
        declaration.lock_file = file
        declaration.contents.append(repr(_toml(_text_of(file), str(file))))
    elif file.suffix in (".txt", ".in"):
        declaration.files.append(file)
        _add_lines(declaration, _text_of(file).splitlines(), file.parent, {file})
    else:
        raise Refused(
            f"Arno cannot read packages from {file.name}. It reads a requirements.txt, a pyproject.toml, a uv.lock, "
            "a pylock.toml, an environment.yml, or a script with a PEP 723 header."
        )


def _header_of(script: Path) -> dict[str, Any]:
    """Return the table in a script's PEP 723 header, and refuse a script that has none."""
    header = script_header(script)
    if header is None:
        raise Refused(f"{script.name} has no header that starts with `# /// script`, so it names no packages.")
    return header


def _add_project(declaration: Declaration, file: Path, table: dict[str, Any]) -> None:
    """Add the dependencies of a project or a script. `table` holds its keys, with those for tools under `tool`."""
    are_dynamic = "dependencies" in table.get("dynamic", ())
    if are_dynamic or ("poetry" in table.get("tool", {}) and "dependencies" not in table):
        raise Refused(f"{file.name} does not list its packages under project.dependencies. Name a requirements.txt.")
    declaration.files.append(file)
    declaration.requires_python = ",".join(filter(None, [declaration.requires_python, table.get("requires-python")]))
    relevant = repr([table.get("dependencies"), table.get("requires-python"), table.get("tool", {}).get("uv")])
    declaration.contents.append(relevant)
    _add_archives(declaration, relevant, file.parent)


def _add_lines(declaration: Declaration, lines: Sequence[str], folder: Path, seen: set[Path]) -> None:
    """Count the lines of a requirements.txt, and of each file that they include, among a declaration's contents."""
    for whole_line in lines:
        line = re.sub(r"(^|\s)#.*", "", whole_line).strip()
        if not line:
            continue
        declaration.contents.append(line)
        _add_archives(declaration, line, folder)
        included = _INCLUDE.fullmatch(line)
        if included and "://" not in included[1] and (file := (folder / included[1]).resolve()) not in seen:
            _add_lines(declaration, _text_of(file).splitlines(), file.parent, seen | {file})


def _add_constraints(declaration: Declaration, file: Path) -> None:
    """Add a file that limits the versions of the packages that something else asks for."""
    declaration.constraint_files.append(file)
    limits = Declaration(file.parent)
    _add_lines(limits, _text_of(file).splitlines(), file.parent, {file})
    declaration.contents.append({"constraints": limits.contents})


def _add_archives(declaration: Declaration, text: str, folder: Path) -> None:
    """Count the contents of each local wheel or archive that a text names, so that a new build of it is noticed."""
    for name in _ARCHIVE.findall(text):
        file = folder / name.removeprefix("file://")
        if file.is_file():
            declaration.contents.append(hashlib.sha256(file.read_bytes()).hexdigest())


def _add_conda_file(declaration: Declaration, file: Path) -> None:
    """Add the channels, the conda packages and the `pip` section of an environment.yml."""
    try:
        whole = yaml.safe_load(_text_of(file))
    except yaml.YAMLError as error:
        raise Refused(f"{file} is not YAML: {error}") from None
    if not isinstance(whole, dict) or not isinstance(whole.get("dependencies"), list):
        raise Refused(f"{file} has no list of dependencies, so it is not an environment.yml.")
    if whole.get("variables"):
        raise Refused(f"{file} sets variables, which Arno does not do. Set them in the step, or with --env.")
    declaration.conda_channels += [str(name) for name in whole.get("channels") or () if name != "nodefaults"]
    for entry in whole["dependencies"]:
        if isinstance(entry, str):
            declaration.conda.append(entry)
        elif isinstance(entry, dict) and list(entry) == ["pip"]:
            lines = [_from_folder(str(line), file.parent) for line in entry["pip"] or ()]
            declaration.requirements += [line for line in lines if not _INCLUDE.fullmatch(line)]
            for line in lines:
                if included := _INCLUDE.fullmatch(line):
                    add = _add_constraints if line.startswith(("-c", "--constraint")) else _add_file
                    add(declaration, file.parent / included[1].removeprefix("file:"))
                _add_archives(declaration, line, file.parent)
        else:
            raise Refused(f"In {file}, {entry!r} is not a conda package and not a `pip` section.")


def _from_folder(line: str, folder: Path) -> str:
    """Return a line of a `pip` section with its path made absolute, if the line is the path of an archive."""
    return str(folder / line) if _ARCHIVE.fullmatch(line) and "://" not in line else line


def _text_of(file: Path) -> str:
    """Return a file's text. PowerShell's `pip freeze > FILE` writes UTF-16."""
    try:
        data = file.read_bytes()
        return data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except OSError as error:
        raise Refused(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise Refused(f"{file} is not text in UTF-8.") from None


def _toml(text: str, what: str) -> dict[str, Any]:
    """Return the table that a text holds, or refuse the text, calling it `what`."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise Refused(f"{what} is not TOML: {error}") from None
