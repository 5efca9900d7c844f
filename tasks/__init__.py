"""The built-in steps. They use only what a researcher's own step can use, and need the `ml` extra to run."""

from arno.models.inference_server import client_for, server_named
from arno.tasks.research.embedding import embed
from arno.tasks.research.evaluation import evaluate
from arno.tasks.research.ingestion import ingest, tools_for_ingest
from arno.tasks.research.packaging import publish
from arno.tasks.research.tuning import finetune
from arno.tasks.service.offering import temporary_service
from arno.tasks.shared.models import pin_model
from arno.tasks.shared.reading_tools import look_for_tools as look_for_tools  # for `arno debug` to find by its id

# The code of these steps is followed through these packages, to find the libraries that it imports.
__arno_packages__ = ("arno.tasks", "arno.collection", "arno.models", "arno.documents")

__all__ = [
    "client_for",
    "embed",
    "evaluate",
    "finetune",
    "ingest",
    "pin_model",
    "publish",
    "server_named",
    "temporary_service",
    "tools_for_ingest",
]
