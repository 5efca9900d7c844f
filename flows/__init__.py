"""The built-in flows, short enough to copy as recipes."""

from arno.flows.index_flow import index
from arno.flows.research_flow import research
from arno.flows.sweep_flow import sweep

__all__ = ["index", "research", "sweep"]
