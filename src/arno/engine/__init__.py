"""The driver's side of a run: steps, flows, and the scheduler. docs/architecture.md follows a call through it."""

import os

# Before anything here imports Prefect, whose client reports usage otherwise.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
