"""What an agent can do about new work. A tool's docstring is the description that a model sees."""

import re
import secrets
import time
from typing import Annotated, Any, Literal

from pydantic import Field

from arno.encoding import encode
from arno.engine.scheduler.placing import decide
from arno.errors import Refused, choices
from arno.namespace import portals
from arno.namespace.signing import peek
from arno.needs import Needs
from arno.placement import policy
from arno.portal import readers
from arno.portal.refusals import Forbidden
from arno.portal.visits import Visit


def place(
    visit: Visit,
    cpus: Annotated[int, Field(description="Cores on each node.")] = 1,
    memory: Annotated[str, Field(description="Memory on each node, as 16GB.")] = "",
    gpus: Annotated[int, Field(description="GPUs in all.")] = 0,
    gpu_memory: Annotated[str, Field(description="Memory on each GPU, as 40GB.")] = "",
    nodes: Annotated[int, Field(description="The least number of nodes.")] = 1,
    minutes: Annotated[float | None, Field(description="How long the work is expected to take.")] = None,
    interconnect: Annotated[bool, Field(description="It needs NVLink or a fast fabric.")] = False,
    interactive: Annotated[bool, Field(description="A person is waiting for it.")] = False,
    sensitivity: Annotated[Literal["public", "internal", "restricted"], Field(description="Of its data.")] = "internal",
) -> dict[str, Any]:
    """Say on which of the campus's machines work with these needs would run, and why. Nothing is started."""
    if not (visit.sees_runs or _startable(visit)):
        visit.require_runs()
    sizes: dict[str, Any] = {"memory": memory or 0, "gpu_memory": gpu_memory or 0, "minutes": minutes}
    needs = Needs(cpus=cpus, gpus=gpus, nodes=nodes, interconnect=interconnect, interactive=interactive, **sizes)
    request = policy.PlacementRequest(needs, sensitivity, "default")
    return decide(visit.service.workspace, request).model_dump(mode="json")


def _startable(visit: Visit) -> dict[str, tuple[str, ...]]:
    """Return the deployments that the reader may start, each with the parameters that the site lists for it."""
    settings = visit.service.settings
    listed = settings.deployments.items()
    return {name: each.parameters for name, each in listed if readers.may_start(settings, visit.reader, name)}


def list_deployments(visit: Visit) -> dict[str, Any]:
    """List the flows that you may start, each with the parameters that you may set."""
    return {"deployments": [{"name": name, "parameters": allowed} for name, allowed in _startable(visit).items()]}


def start_run(
    visit: Visit,
    deployment: Annotated[str, Field(description="A name from list_deployments.")],
    parameters: Annotated[dict[str, Any], Field(description="Values for the parameters that it lists.")] = {},  # noqa: B006
) -> dict[str, Any]:
    """Start a flow in the user's name, only when they have asked for it. Follow the id that it gives with get_run."""
    startable = _startable(visit)
    if deployment not in startable:
        raise Forbidden(f"The site does not let you start {deployment[:120]}. {choices(deployment, startable)}")
    if others := parameters.keys() - set(startable[deployment]):
        raise Forbidden(f"The site does not let you set {min(others)[:120]}. {choices('', startable[deployment])}")
    if len(str(parameters)) > 100_000:
        raise Refused("The parameters are over 100 kB.")
    from arno.engine.prefect import requests

    workspace = visit.service.workspace
    request_id = secrets.token_hex(6)

    def vouch(deployment_id: str, all_parameters: dict[str, Any]) -> None:
        """Store a signed request that says which reader asked for the run, and with which parameters."""
        request = portals.RunRequest(
            id=request_id,
            user=visit.reader.name,
            time=time.time(),
            conversation=visit.conversation and visit.conversation[:200],
            deployment=deployment,
            deployment_id=deployment_id,
            parameters={name: encode(value, name) for name, value in all_parameters.items()},
        )
        workspace.keyring.save(workspace.storage, portals.request_at(workspace.storage, request_id), request)

    # Someone is waiting for the page, so an outage of Prefect is reported at once.
    _, is_served = requests.start(deployment, parameters, portals.REQUEST_KEY + request_id, vouch, outage_seconds=0)
    visit.run = request_id
    visit.detail = deployment
    note = {} if is_served else {"note": "Nothing is serving this deployment now, so the run will wait."}
    return {"id": request_id, "state": "scheduled", "url": f"{visit.base}/runs/{request_id}"} | note


def request_of(visit: Visit, run_id: str) -> portals.RunRequest | None:
    """Return the stored request to start the run `run_id`, or None if there is no such request."""
    storage = visit.service.workspace.storage
    if not re.fullmatch(r"[0-9a-f]{12}", run_id):
        return None
    address = portals.request_at(storage, run_id)
    if not storage.stat(address):
        return None
    return peek(storage, address, portals.RunRequest)


def before_its_start(visit: Visit, request: portals.RunRequest) -> dict[str, Any]:
    """Return what `get_run` says of a run that was requested, and has not started yet."""
    from arno.engine.prefect import requests

    visit.run = request.id
    state, error = requests.state_of(portals.REQUEST_KEY + request.id)
    found = {"id": request.id, "flow": request.deployment, "user": request.user, "started": request.time}
    return found | {"ended": None, "state": state, "error": error, "calls": {}}
