"""Research pipelines across a desk, a Ray pool and Slurm, with lineage."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from arno.catalog.client import Catalog
    from arno.engine.flows import flow
    from arno.engine.inputs import listing, release, source
    from arno.engine.publishing import declassify, publish
    from arno.engine.steps import step
    from arno.errors import ArnoError, Refused, StepFailed
    from arno.needs import Needs
    from arno.ref import Ref
    from arno.site import Site
    from arno.tasks.searching import search
    from arno.worker.context import Context

# Names load on first use: a worker has no Prefect, and `arno --help` has no time for it.
_HOMES = {
    "ArnoError": "errors",
    "Catalog": "catalog.client",
    "Context": "worker.context",
    "Needs": "needs",
    "Ref": "ref",
    "Refused": "errors",
    "Site": "site",
    "StepFailed": "errors",
    "declassify": "engine.publishing",
    "flow": "engine.flows",
    "listing": "engine.inputs",
    "publish": "engine.publishing",
    "release": "engine.inputs",
    "search": "tasks.searching",
    "source": "engine.inputs",
    "step": "engine.steps",
}

__all__ = [
    "ArnoError",
    "Catalog",
    "Context",
    "Needs",
    "Ref",
    "Refused",
    "Site",
    "StepFailed",
    "declassify",
    "flow",
    "listing",
    "publish",
    "release",
    "search",
    "source",
    "step",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'arno' has no attribute {name!r}")
    return getattr(import_module(f"arno.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
