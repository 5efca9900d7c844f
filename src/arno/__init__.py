"""Research pipelines across a desk, a Ray pool and Slurm, with lineage."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from arno import resolver
from arno.version import __version__ as __version__

if TYPE_CHECKING:
    from arno.catalog.client import Catalog
    from arno.collection.answers.answer_types import Answer, Citation
    from arno.collection.answers.asking import ask
    from arno.collection.search.hits import Hit, Hits
    from arno.collection.search.searcher import Searcher, search
    from arno.engine.flow import flow
    from arno.engine.inputs import listing, recorded_source, release, source
    from arno.engine.publishing import declassify, publish, require_publishable, summarize
    from arno.engine.step import Step, step
    from arno.errors import ArnoError, Refused, StepFailed, Superseded
    from arno.needs import Needs
    from arno.ref import File, Ref
    from arno.site.site_file import Site
    from arno.worker.context import Context

# Names load on first use: a worker has no Prefect, and `arno --help` has no time for it.
_HOMES = {
    "Answer": "collection.answers.answer_types",
    "ArnoError": "errors",
    "Catalog": "catalog.client",
    "Citation": "collection.answers.answer_types",
    "Context": "worker.context",
    "File": "ref",
    "Hit": "collection.search.hits",
    "Hits": "collection.search.hits",
    "Needs": "needs",
    "Ref": "ref",
    "Refused": "errors",
    "Searcher": "collection.search.searcher",
    "Site": "site.site_file",
    "Step": "engine.step",
    "StepFailed": "errors",
    "Superseded": "errors",
    "ask": "collection.answers.asking",
    "declassify": "engine.publishing",
    "flow": "engine.flow",
    "listing": "engine.inputs",
    "publish": "engine.publishing",
    "recorded_source": "engine.inputs",
    "release": "engine.inputs",
    "require_publishable": "engine.publishing",
    "search": "collection.search.searcher",
    "source": "engine.inputs",
    "step": "engine.step",
    "summarize": "engine.publishing",
}

__all__ = [
    "Answer",
    "ArnoError",
    "Catalog",
    "Citation",
    "Context",
    "File",
    "Hit",
    "Hits",
    "Needs",
    "Ref",
    "Refused",
    "Searcher",
    "Site",
    "Step",
    "StepFailed",
    "Superseded",
    "ask",
    "declassify",
    "flow",
    "listing",
    "publish",
    "recorded_source",
    "release",
    "require_publishable",
    "search",
    "source",
    "step",
    "summarize",
]


def _artifacts_of_the_site() -> Any:
    """Return the site's artifacts, through which a Ref is read when nothing else is set to resolve Refs."""
    from arno.namespace import artifacts

    return artifacts.of_site()


def _require_readable(ref: "Ref") -> None:
    """Raise an error if a Ref is withheld or was erased. The engine is imported only when this is first called."""
    from arno.engine import readable

    readable.require_readable(ref)


resolver.fallback = _artifacts_of_the_site
resolver.require_readable = _require_readable


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'arno' has no attribute {name!r}")
    return getattr(import_module(f"arno.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
