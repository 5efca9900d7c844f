"""The driver's side of a run: steps, flows, and the scheduler. docs/architecture.md follows a call through it."""

import os

# These must be set before anything here imports Prefect, whose client would otherwise report its usage.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
