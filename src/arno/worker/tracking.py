"""Notices what a step does that its key cannot see."""

import sys
from types import FrameType
from typing import Any

from arno.code import libraries
from arno.code.project import is_installed
from arno.worker.job import Job

_STARTS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn"}
_LAUNCHERS = {"subprocess", "os", "asyncio", "sh", "plumbum", "pexpect", "invoke", "concurrent", "threading"}

# What Arno itself has loaded before a step starts. A warm parent sets it before it preloads anything.
baseline: set[str] | None = None
started_program = False
started_directly = False  # and not through ctx.run
read_release = False


def begin(job: Job) -> None:
    global baseline
    baseline = baseline or libraries.loaded()
    code = str(job.code)

    def audit(event: str, _: Any) -> None:
        global started_program, started_directly
        if event in _STARTS:
            # A library that asks `uname` or `ldconfig` about the machine is not the step's doing.
            frame: FrameType | None = sys._getframe(1)
            while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LAUNCHERS:
                frame = frame.f_back
            if frame is None or frame.f_code.co_filename.startswith(code):
                started_program = started_directly = True

    sys.addaudithook(audit)


def imported() -> set[str]:
    return libraries.loaded() - (baseline or set())


def unkeyed(job: Job) -> str | None:
    """Why this result must not be reused, if so."""
    if read_release:
        return "it looks a release up by itself; call release() in the flow, and pass it the parts"
    if job.spec.version is not None:
        return None
    if started_program and not job.spec.declares_files:
        return "it starts a program but declares no files"
    for name, module in list(sys.modules.items()):
        if (top := name.partition(".")[0]) in (baseline or ()) or name.startswith("_"):
            continue
        file = getattr(module, "__dict__", {}).get("__file__")
        own = isinstance(file, str) and file.startswith("/") and not is_installed(name, file)
        if own and not str(file).startswith(str(job.work)) and len(libraries.providing([top])) == 1:
            return f"it imports {top} from outside its snapshot"
    return None
