"""Finding the flow that a name stands for: an installed flow, or one in the user's file."""

import os
import shlex
import sys
from pathlib import Path
from typing import Any

from arno.code import absent_libraries, functions
from arno.code.scripts import may_hold_flow
from arno.engine.runs.tracebacks import users_code
from arno.errors import Refused, choices
from arno.system import entry_points

_NO_FLOW = "{file} has no arno.flow, so it was not run. To run it as it is: arno exec -- python {word}"


def installed_flows() -> list[str]:
    """Return the names of the flows that Arno and its plug-ins register. This imports none of them."""
    return list(entry_points.registered(entry_points.FLOWS))


def _is_flow(value: object) -> bool:
    """Whether a value is a function that was decorated with `arno.flow`."""
    return type(value).__name__ == "ArnoFlow"  # by name, since importing the class would import Prefect


def _installed_flow(name: str) -> Any:
    """Load the flow that a package registers under this name. Refuse anything but a flow of that same name."""
    entry = entry_points.registered(entry_points.FLOWS)[name]
    flow = entry_points.load(entry)
    if not _is_flow(flow):
        raise entry_points.unusable(entry, f"{entry.value} is not decorated with arno.flow")
    if flow.name.replace("_", "-") != name.replace("_", "-"):  # Runs and deployments go by the flow's own name.
        raise entry_points.unusable(entry, f"that flow is named {flow.name}, and the two names must be the same")
    return flow


def find_flow(name: str) -> Any:
    """Import and return the flow that a name stands for: an installed one, FILE.py or FILE.py:FLOW.

    For a file, this runs the file's top-level code, and puts the file's folder, its package's root and the working
    folder on `sys.path`. Refuse unless the name leads to exactly one flow.
    """
    text, _, function = name.rpartition(":") if ".py:" in name else (name, "", "")
    if not text.endswith(".py"):
        if name in installed_flows():
            return _installed_flow(name)
        raise Refused(f"{name} is not an installed flow or FILE.py:FLOW. {choices(name, installed_flows())}")
    if not (file := Path(os.path.abspath(text))).is_file():
        raise Refused(f"The file {text} does not exist.")
    # A module of a package is imported as one, so that its relative imports work.
    root, parts = file.parent, [file.stem.replace(".", "_")]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    sys.path[:0] = dict.fromkeys([str(root), str(file.parent), os.getcwd()])
    if not may_hold_flow(file):
        raise Refused(_NO_FLOW.format(file=text, word=shlex.quote(text)))
    absent_libraries.tolerate_in(root, once_declared=True)
    own_arguments = sys.argv
    sys.argv = [text]  # Arno's arguments are not for a script's own parser.
    try:
        with users_code(f"{text} cannot be imported"):
            module = functions.import_file(".".join(parts), file)
    finally:
        sys.argv = own_arguments
    found = {key: value for key, value in vars(module).items() if _is_flow(value)}
    if not function and len(found) == 1:
        return found.popitem()[1]
    if not function and found:
        raise Refused(f"{text} has several flows. Name one, as in {text}:{min(found)}. {choices('', found)}")
    if function not in found:
        raise Refused(f"{text} has no arno.flow named {function!r}. {choices(function, found)}")
    return found[function]
