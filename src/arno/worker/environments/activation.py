"""The built environment that this process runs in, if it runs in one, and the variables that belong to it."""

import os
import sys
from functools import cache
from pathlib import Path

from arno.code.variables import SET_BY_SETUP
from arno.values import Value
from arno.worker.environments.bootstrap import WORKER_FOLDER

ABOUT = "about.json"  # This file lies beside an environment's `venv`. Its time says when that was last used.

BUILD_NEWS = "ARNO_BUILD_NEWS"  # A builder leaves a line in this variable, for the log of its job's first attempt.


class AboutEnvironment(Value):
    """What the builder of an environment has left for those who use it."""

    lock: str | None
    inherits: bool  # Whether the libraries of the target's own Python can be imported too.
    program_folders: tuple[str, ...]  # These go before all else in PATH.
    variables: dict[str, str | None]  # None stands for a variable that is to be unset.


def folder_of_this_environment() -> Path:
    """Return the folder that holds this Python's `venv`, which for a built environment holds all the rest too."""
    return Path(sys.prefix).parent


def folder_of_worker() -> Path:
    """Return the folder that holds this copy of Arno, which in a built environment is the worker that came along."""
    return Path(__file__).parents[3]


@cache
def this_environment() -> AboutEnvironment | None:
    """Return what is known of the built environment that this process runs in, or None if it runs in none."""
    if Path(sys.prefix).name != "venv":
        return None
    about = folder_of_this_environment() / ABOUT
    if not (about.match("environments/*/*/*") and about.exists()):
        return None
    return AboutEnvironment.model_validate_json(about.read_bytes())


def is_locked() -> bool:
    """Tell whether this process runs in an environment all of whose libraries come from a lock."""
    about = this_environment()
    return bool(about and not about.inherits)


def activate() -> None:
    """Set the variables of the built environment that this process runs in, if any, and note that it is in use."""
    about = this_environment()
    if not about:
        return
    worker = folder_of_worker()
    os.environ[WORKER_FOLDER] = str(worker)
    os.environ["PATH"] = os.pathsep.join([*about.program_folders, os.environ.get("PATH", os.defpath)])
    for name, value in about.variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    os.environ[SET_BY_SETUP] = " ".join([*os.environ.get(SET_BY_SETUP, "").split(), *about.variables])
    os.utime(folder_of_this_environment() / ABOUT)
    os.utime(worker)
