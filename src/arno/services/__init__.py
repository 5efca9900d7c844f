"""Keeping a model served, and calling it. A service is a run that does not end, and a replica is one of its calls.

`controller.py` is that run's loop, and `scaling.py` and `objectives.py` make its decisions. `changes.py` has what
people do to a service. `router.py` chooses a replica for a request, for the portal's gateway and for steps alike.
"""

from arno.namespace.services import Objective, ServedModel, ServicePlan

__all__ = ["API_PATHS", "MOST_REQUEST_BYTES", "Objective", "ServedModel", "ServicePlan"]

API_PATHS = ("/v1/chat/completions", "/v1/embeddings", "/v1/responses", "/v1/messages")
MOST_REQUEST_BYTES = 20_000_000
