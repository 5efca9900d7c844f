"""The copy of a command's files that `arno exec` runs from."""

import glob
import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from arno.cli import output
from arno.code import commands
from arno.code.programs import is_python
from arno.code.project import Project
from arno.engine.workspace import Workspace
from arno.errors import Refused, some
from arno.namespace.sensitivity import of_place

FLOW = "_arno_exec.py"
PROGRAMS = "_arno_exec.sha256"


@dataclass(frozen=True)
class Copy:
    original: Path  # the folder that its top stands for
    flow: Path
    files: list[str]  # to declare, from the flow's folder
    roots: list[str]


def make(
    workspace: Workspace,
    commands_run: Sequence[Sequence[str]],
    declared: Sequence[str],
    written: Sequence[str],
    to: Path,
) -> Copy:
    """`commands_run` has the words at each point, and `written` the command's checkpoints and logs."""
    project, here, first = Project(), Path.cwd(), commands_run[0]
    words = list(dict.fromkeys([*first, *(word for each in commands_run for word in each)]))
    try:
        named = project.declared(here, declared, "of the command", left_out=_left_from_before(written))
        files, roots = commands.needed(project, [*first, *words], named)
        contents = {file: project.read(file) for file in files}
    except Refused as error:
        message = str(error).replace("Step of the command declares the file", "--files names")
        raise Refused(message.replace("through source() instead of files=", "with --input")) from None
    for file in files:
        if of_place(str(file), workspace.site, workspace.access) == "restricted":
            raise Refused(
                f"{os.path.relpath(file)} lies in a restricted place, and a command's own files are kept as internal. "
                "Pass it with --input."
            )
    top = Path(os.path.commonpath([here, *(file.parent for file in files)]))
    (folder := to / here.relative_to(top)).mkdir(parents=True, exist_ok=True)
    for file, content in contents.items():
        (copy := to / file.relative_to(top)).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content.data)
        copy.chmod(0o755 if content.executable else 0o644)
    names = sorted({_first_part(os.path.relpath(file)) for file in files})
    if digests := _installed_programs({each[0] for each in commands_run}):
        (folder / PROGRAMS).write_text(digests)
        names.append(PROGRAMS)
    flows = find_spec("arno.flows")  # which is not imported, as that would define every built-in flow
    assert flows and flows.origin
    shutil.copyfile(Path(flows.origin).with_name("exec_flow.py"), folder / FLOW)
    return Copy(top, folder / FLOW, names, [os.path.relpath(root) for root in roots])


def warn_of_the_unsent(words: Sequence[str], sent: Sequence[str], own: Sequence[str]) -> None:
    """`own` are the folders that the command is known to write."""
    paths = [path for path in commands.paths_in(words[1:]) if str(path) not in map(os.path.normpath, own)]
    folders = [str(p) for p in paths if p.is_dir() and not p.is_absolute() and _first_part(str(p)) not in sent]
    if folders:
        output.warning(f"The folder {some(folders)} is not sent. If the command reads it, use --input or --files.")
    if outside := [str(path) for path in paths if path.is_absolute() and (path.is_file() or path.is_dir())]:
        output.warning(f"Arno cannot tell when {some(outside)} changes. If the command reads it, use --input.")


def _left_from_before(written: Sequence[str]) -> list[Path]:
    """Every point would continue from a checkpoint that was made here by hand."""
    matches = (match for text in written if text for match in glob.glob(re.sub(r"\{(?!out\})[\w-]+\}", "*", text)))
    return [path for match in matches if not Path.cwd().is_relative_to(path := Path(os.path.abspath(match)))]


def _first_part(path: str) -> str:
    """Of a file below the working folder. One that lies above it is named whole, as its folder holds the flow."""
    return path if path.startswith("..") else path.partition("/")[0]


def _installed_programs(names: set[str]) -> str:
    """The digest of each that this machine has, so that a new build is not taken for the old."""
    lines = []
    for name in sorted(names):
        if is_python(name) and "/" not in name:  # its version is compared with the libraries'
            lines.append(f"{name}\n")
        elif path := shutil.which(name):
            with open(path, "rb") as program:
                lines.append(f"{hashlib.file_digest(program, 'sha256').hexdigest()}  {name}\n")
    return "".join(lines)
