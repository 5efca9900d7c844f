"""Notices what a step does that its key cannot see."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from arno.code import libraries
from arno.code.programs import UNDECLARED, program_of
from arno.code.project import is_installed
from arno.worker.job import Job

_STARTS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn"}
_LAUNCHERS = {"subprocess", "os", "asyncio", "sh", "plumbum", "pexpect", "invoke", "concurrent", "threading"}

# What Arno itself has loaded before a step starts. A warm parent sets it before it preloads anything.
baseline: set[str] | None = None
started_program = False  # one that is not among its inputs
hashed: set[str] = set()  # where its inputs lie, and its copies of them
started_directly = False  # and not through ctx.run
read_release = False


def begin(job: Job) -> None:
    global baseline
    baseline = baseline or libraries.loaded()
    code = str(job.code)

    def audit(event: str, details: Any) -> None:
        global started_directly
        if event in _STARTS:
            # A library that asks `uname` or `ldconfig` about the machine is not the step's doing.
            frame: FrameType | None = sys._getframe(1)
            while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LAUNCHERS:
                frame = frame.f_back
            if frame is None or frame.f_code.co_filename.startswith(code):
                started_directly = True
                is_plain = event == "subprocess.Popen" and isinstance(details[1], list | tuple)
                starting(job, [os.fsdecode(word) for word in details[1]] if is_plain else [], is_plain and details[2])

    sys.addaudithook(audit)


def starting(job: Job, words: Sequence[str], folder: Any) -> None:
    """A program is about to start, in some folder or else in the present one."""
    global started_program
    program = Path(os.path.abspath(os.path.join(os.fsdecode(folder or "."), program_of(words) if words else "")))
    is_found_there = bool(words) and program.is_file() and (program_of(words) != words[0] or "/" in words[0])
    if is_found_there and not hashed.isdisjoint(map(str, (program, *program.parents))):
        return
    if not started_program and job.spec.version is None and not job.spec.declares_files:
        job.warn(f"will not be reused: {UNDECLARED}")
    started_program = True


def imported() -> set[str]:
    return libraries.loaded() - (baseline or set())


def unkeyed(job: Job) -> str | None:
    """Why this result must not be reused, if so."""
    if read_release:
        return "it looks a release up by itself; call release() in the flow, and pass it the parts"
    if job.spec.version is not None:
        return None
    if started_program and not job.spec.declares_files:
        return UNDECLARED
    for name, module in list(sys.modules.items()):
        if (top := name.partition(".")[0]) in (baseline or ()) or name.startswith("_"):
            continue
        file = getattr(module, "__dict__", {}).get("__file__")
        own = isinstance(file, str) and file.startswith("/") and not is_installed(name, file)
        if own and not str(file).startswith(str(job.work)) and len(libraries.providing([top])) == 1:
            return f"it imports {top} from outside its snapshot"
    return None
