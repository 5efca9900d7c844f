"""The built-in flows, short enough to copy as recipes."""

from arno.flows.annotate_flow import annotate
from arno.flows.index_flow import index
from arno.flows.research_flow import research
from arno.flows.sweep_flow import sweep
from arno.flows.tune_flow import tune

__all__ = ["annotate", "index", "research", "sweep", "tune"]
