"""The built-in steps. They use only what a researcher's own step can use, and need the `ml` extra to run."""

from arno.tasks.embedding import embed
from arno.tasks.evaluation import evaluate
from arno.tasks.inference_server import server_named
from arno.tasks.ingestion import ingest, tools_for_ingest
from arno.tasks.models import pin_model
from arno.tasks.packaging import publish
from arno.tasks.tuning import finetune

__all__ = ["embed", "evaluate", "finetune", "ingest", "pin_model", "publish", "server_named", "tools_for_ingest"]
