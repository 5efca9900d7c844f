"""Runs that a serving account carries out for someone else.

Prefect has one password for a whole project, so it cannot say who asked for a run, and it is no place for parameters
that may be restricted. A signed request in the namespace holds both.
"""

import logging
import os
import time
from typing import Any

from arno.encoding import decode, encode, refs_in
from arno.engine.runs.launch_options import Asker
from arno.engine.runs.page import WITHHELD, Page
from arno.engine.workspace import Workspace
from arno.errors import ArnoError, Refused
from arno.namespace import portals
from arno.namespace.signing import peek
from arno.site.site_file import Site


def vouch(
    site: Site, asked_by: Asker, request_id: str, deployment: str, deployment_id: str, parameters: dict[str, Any]
) -> bool:
    """Sign and store this user's request for a run. Return whether it could be stored.

    A failure to store the request gives a warning, but is raised if the parameters are restricted or the site requires
    an audit trail.
    """
    workspace = Workspace(site)
    encoded = {name: encode(value, name) for name, value in parameters.items()}
    is_restricted = encoded.get("sensitivity") == "restricted"
    is_restricted |= any(ref.sensitivity == "restricted" for ref in refs_in(encoded))
    request = portals.RunRequest(
        id=request_id,
        user=workspace.user,
        time=time.time(),
        conversation=asked_by.conversation or os.environ.get("ARNO_CONVERSATION") or None,
        tool=asked_by.tool or os.environ.get("ARNO_TOOL") or None,
        deployment=deployment,
        deployment_id=deployment_id,
        parameters=encoded,
        is_own=True,
    )
    try:
        address = portals.request_at(workspace.storage, request_id, "restricted" if is_restricted else "internal")
        workspace.keyring.save(workspace.storage, address, request)
        workspace.trail.record(request.event)
    except (ArnoError, OSError) as error:
        if site.require_audit or is_restricted:
            raise
        logging.getLogger("arno").warning(
            "Your request cannot be stored, so the run will be like one from Prefect's form, with no name and with "
            "its parameters on its page: %s",
            error,
        )
        return False
    return True


def withheld_parameters(site: Site, page: Page) -> dict[str, Any]:
    """Return the real values of those of a served run's parameters that Prefect was not told."""
    names = [name for name, value in page.parameters.items() if value == WITHHELD]
    if not (names and page.request):
        return {}
    storage = Workspace(site, patient=True).storage
    request = peek(storage, portals.find_request(storage, page.request[0]), portals.RunRequest)
    if (request.id, request.deployment_id) != page.request or not request.parameters.keys() >= set(names):
        raise Refused("The run's parameters are not in the request that it names. Start it again.")
    return {name: decode(request.parameters[name]) for name in names}


def move_request_to_restricted_zone(workspace: Workspace, run_id: str) -> None:
    """Move the request for a run, which holds the run's parameters, from the internal to the restricted zone.

    Do nothing unless there is such a request, and its user signed it in person.
    """
    storage = workspace.storage
    address = portals.request_at(storage, run_id)
    if storage.stat(address) and peek(storage, address, portals.RunRequest).is_own:
        storage.write(portals.request_at(storage, run_id, "restricted"), storage.read(address))
        storage.remove(address)


def asker(workspace: Workspace, page: Page) -> dict[str, Any]:
    """Return the fields of a run's entry that say who asked for the run, taken from the signed request.

    The result is empty if the page names no request, or one that was used before. A request that cannot be verified
    gives a warning, and only the run's id. Anyone who may use Prefect can name a request or edit a waiting run. So a
    request counts only with a trusted signature, only for the parameters that were signed, and only once.
    """
    if not page.request:
        return {}
    request_id = page.request[0]
    if workspace.index.runs_named(request_id):
        return {}
    try:
        address = portals.find_request(workspace.storage, request_id)
        request, key_id = workspace.keyring.load_signed(workspace.storage, address, portals.RunRequest)
        if (request.id, request.deployment_id) != page.request:
            return {}
        if request.parameters != {name: encode(value, name) for name, value in page.parameters.items()}:
            raise ArnoError("its parameters are not those that were asked for.")
    except ArnoError as error:
        page.warn(f"Who started this run cannot be verified: {error}")
        return {"id": request_id}
    how = {"starter_key": key_id, "tool": request.tool} if request.is_own else {"tool": "start_run"}
    return {"id": request.id, "user": request.user, "conversation": request.conversation} | how
