"""The built-in flows, short enough to copy as recipes. Each is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from arno.flows.annotate_flow import annotate
    from arno.flows.assistant_flow import assistant
    from arno.flows.index_flow import index
    from arno.flows.research_flow import research
    from arno.flows.service_flow import service
    from arno.flows.sweep_flow import sweep
    from arno.flows.tune_flow import tune

__all__ = ["annotate", "assistant", "index", "research", "service", "sweep", "tune"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'arno.flows' has no attribute {name!r}")
    return getattr(import_module(f"arno.flows.{name}_flow"), name)


def __dir__() -> list[str]:
    return __all__
