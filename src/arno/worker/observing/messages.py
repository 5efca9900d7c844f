"""What a step's own processes tell their observer. Each message is answered before its sender goes on."""

import json
import os
import shutil
from pathlib import Path

from arno.worker.observing.python_hooks import sitecustomize
from arno.worker.observing.python_hooks.sitecustomize import MESSAGE, tell

__all__ = ["MESSAGE"]

UNSEEN = "/././"  # The observer passes over a path that starts so.
_HOOKS = os.path.dirname(sitecustomize.__file__)
_STANDING_FILE = "messages.json"
_is_watching_python = False
_standing: list[tuple[str, str]] = []  # The messages that a watcher which starts later must hear as well.


def is_observed() -> bool:
    """Tell whether an observer is listening to this process, by sending a greeting."""
    return tell("hello")


def watch_python() -> None:
    """Have this Python, and any that it starts, tell which variables it reads and which modules it looks for."""
    global _is_watching_python
    if not _is_watching_python:
        _is_watching_python = True
        sitecustomize.watch()
    os.environ["PYTHONPATH"] = with_hooks(os.environ.get("PYTHONPATH", ""))


def with_hooks(python_path: str) -> str:
    """Return a value of PYTHONPATH with the folder of hooks first, if this Python is being watched."""
    if not _is_watching_python:
        return python_path
    others = [entry for entry in python_path.split(os.pathsep) if entry and entry != _HOOKS]
    return os.pathsep.join([_HOOKS, *others])


def own_program(name: str) -> str:
    """Return the path of a program that Arno starts for itself, spelt so that it does not count as the step's.

    If the program is not on PATH, return `name` unchanged.
    """
    for folder in os.get_exec_path():
        if found := shutil.which(f"{UNSEEN}{os.path.abspath(folder)}/{name}"):
            return found
    return name


def input_lies_at(path: str | os.PathLike[str]) -> None:
    """Say that a file or a folder is one of the step's inputs, which its key covers."""
    _tell_for_good("input", os.fspath(path))


def starts_empty(pattern: str | os.PathLike[str]) -> None:
    """Tell the observer to hide the user's own files at `pattern`, where a program keeps checkpoints or logs.

    The program must not find those of a trial that was made by hand.
    """
    _tell_for_good("empty", os.fspath(pattern))


def _tell_for_good(subject: str, text: str) -> None:
    """Tell the observer, and remember the message for any observer that starts later."""
    _standing.append((subject, text))
    tell(subject, text)


def repeat_standing() -> None:
    """Tell an observer that has just begun what was said before."""
    for subject, text in _standing:
        tell(subject, text)


def standing_in(work: Path) -> list[tuple[str, str]]:
    """Return the standing messages that `launching` has saved in a job's work folder."""
    file = work / _STANDING_FILE
    return json.loads(file.read_bytes()) if file.exists() else []


def launching(work: Path, watchers: int) -> None:
    """Tell the observer that the step now starts `watchers` processes on other nodes, each with its own watcher.

    The standing messages are saved in the job's folder `work`, for those watchers to read.
    """
    (work / _STANDING_FILE).write_text(json.dumps(_standing))
    tell("launching", str(watchers))


def launch_ended() -> None:
    """Tell the observer that the launch of a program's ranks is over."""
    tell("launched")


def pass_findings_on(is_durable: bool) -> bool:
    """Have the observer pass on what it has seen so far, and return whether the step may go on.

    With `is_durable`, as before a checkpoint, the findings are also stored. A step that is not observed may always go
    on.
    """
    return tell("save" if is_durable else "flush") or not is_observed()


def step_returned() -> None:
    """Tell the observer that the step's function has returned."""
    tell("returned")
