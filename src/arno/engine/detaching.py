"""Who asked for a run that a serving account carries out. Prefect has one password for all, and cannot say."""

import logging
import os
import time
from typing import Any

from arno.encoding import encode
from arno.engine.page import Page
from arno.engine.workspace import Workspace
from arno.errors import ArnoError
from arno.namespace import portals
from arno.site import Site


def vouch(site: Site, request_id: str, deployment: str, deployment_id: str, parameters: dict[str, Any]) -> None:
    """Sign this user's request for a run."""
    workspace = Workspace(site)
    try:
        request = portals.Request(
            id=request_id,
            user=workspace.user,
            time=time.time(),
            conversation=os.environ.get("ARNO_CONVERSATION") or None,
            deployment=deployment,
            deployment_id=deployment_id,
            parameters={name: encode(value, name) for name, value in parameters.items()},
            is_own=True,
        )
        workspace.keyring.save(workspace.storage, portals.request_at(workspace.storage, request_id), request)
        workspace.trail.record(request.event)
    except (ArnoError, OSError) as error:
        if site.require_audit:
            raise
        logging.getLogger("arno").warning("The run will not name you, as your request cannot be stored: %s", error)


def asker(workspace: Workspace, page: Page) -> dict[str, Any]:
    """The fields of the run's entry that a request settles.

    Anyone who may use Prefect can name a request or edit a waiting run. So a request counts only with a trusted
    signature, only for the parameters that were signed, and only once.
    """
    if not page.request or workspace.index.runs_named(request_id := page.request[0]):
        return {}
    try:
        address = portals.request_at(workspace.storage, request_id)
        request, key_id = workspace.keyring.load_signed(workspace.storage, address, portals.Request, wait=5)
        if (request.id, request.deployment_id) != page.request:
            return {}
        if request.parameters != {name: encode(value, name) for name, value in page.parameters.items()}:
            raise ArnoError("its parameters are not those that were asked for.")
    except ArnoError as error:
        page.warn(f"Who started this run cannot be verified: {error}")
        return {"id": request_id}
    how = {"starter_key": key_id} if request.is_own else {"tool": "start_run"}
    return {"id": request.id, "user": request.user, "conversation": request.conversation} | how
