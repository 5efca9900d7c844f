"""The built-in flows, short enough to copy as recipes."""

from arno.flows.research_flow import research

__all__ = ["research"]
