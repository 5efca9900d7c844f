"""A backend submits, polls, cancels and reports load. It never retries a step."""

from importlib import import_module

from arno.backends.protocol import Backend
from arno.site import Target

_CLASSES = {"process": "ProcessBackend", "ray": "RayBackend", "slurm": "SlurmBackend"}


def connect(name: str, target: Target) -> Backend:
    return getattr(import_module(f"arno.backends.{target.kind}"), _CLASSES[target.kind])(name, target)
