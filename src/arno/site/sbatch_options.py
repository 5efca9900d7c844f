"""The options for `sbatch` that a site or a step adds to Arno's own."""

import re
import shlex
from typing import Annotated, Any

from pydantic import BeforeValidator

_LONG_NAMES = {
    "A": "account",
    "C": "constraint",
    "D": "chdir",
    "G": "gpus",
    "J": "job-name",
    "L": "licenses",
    "M": "clusters",
    "N": "nodes",
    "W": "wait",
    "a": "array",
    "c": "cpus-per-task",
    "d": "dependency",
    "e": "error",
    "n": "ntasks",
    "o": "output",
    "p": "partition",
    "q": "qos",
    "t": "time",
    "w": "nodelist",
    "x": "exclude",
}
_REFUSALS = {
    "Arno finds a job, and its last words, by its output file": ("output", "error", "open-mode", "chdir"),
    "Arno could not follow the job": (
        *("array", "clusters", "cluster-constraint", "parsable", "quiet", "test-only", "wait", "wrap"),
        *("uid", "gid", "help", "usage", "version"),
    ),
    "Arno itself tries again, and asks for the warning that saves a checkpoint": ("requeue", "signal"),
    "the target's `variables` say what a job inherits": ("export", "export-file"),
    "give Needs(minutes=), so that Arno can ask for more when it is too little": ("time",),
    "give Needs(memory=), so that Arno can ask for more when it is too little": ("mem", "mem-per-cpu", "mem-per-gpu"),
    "give Needs(gpus=), and name their type in the target's `gres`": ("gpus", "gpus-per-node", "gpus-per-task"),
    "give Needs(nodes=, cpus=, ranks=), from which the step learns what it has": (
        *("nodes", "ntasks", "ntasks-per-node", "ntasks-per-gpu", "cpus-per-task", "cpus-per-gpu"),
    ),
}


def checked(given: Any) -> Any:
    """Return each option as one word, `--name` or `--name=value`, from a line or a list as `sbatch` takes it.

    Raise `ValueError` for an option that is malformed or may not be set. A value that is neither text nor a list of
    texts is returned unchanged, for pydantic to reject.
    """
    if not isinstance(given, str | list | tuple) or not all(isinstance(word, str) for word in given):
        return given
    options: list[str] = []
    for word in shlex.split(given) if isinstance(given, str) else given:
        if word.startswith("--"):
            options.append(re.sub(r"^([\w-]+) +", r"\1=", word.strip()))
        elif re.match(r"-[A-Za-z]", word):
            if word[1] not in _LONG_NAMES:
                raise ValueError(f"give {word[:2]} by its long name")
            options.append(f"--{_LONG_NAMES[word[1]]}={word[2:].strip()}".removesuffix("="))
        elif options and "=" not in options[-1]:
            options[-1] += f"={word}"
        else:
            raise ValueError(f"{word!r} is not an option; write it as in --constraint=a100")
    for option in options:
        _require_harmless(option)
    return tuple(options)


def _require_harmless(option: str) -> None:
    """Raise `ValueError` if an option is malformed, asks for GPUs, or is one that Arno does not let anyone set."""
    name, _, value = option[2:].partition("=")
    if not re.fullmatch(r"[a-z][a-z0-9-]*", name) or not option.isprintable():
        raise ValueError(f"{option!r} is not an option; write it as in --constraint=a100")
    if "gres".startswith(name) and (name != "gres" or re.search(r"\bgpu\b", value)):
        raise ValueError(f"--{name} cannot ask for GPUs: give Needs(gpus=), and name their type in the target's `gres`")
    for why, names in _REFUSALS.items():
        if any(full.startswith(name) for full in names):  # sbatch takes the start of a name for the whole
            raise ValueError(f"--{name} cannot be set: {why}")


SbatchOptions = Annotated[tuple[str, ...], BeforeValidator(checked)]
