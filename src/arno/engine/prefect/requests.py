"""Starting a deployment's run for someone else, and asking Prefect for its state."""

from collections.abc import Callable
from typing import Any

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.exceptions import ObjectNotFound, PrefectHTTPStatusError

from arno.engine.prefect import server
from arno.engine.runs.page import WITHHELD
from arno.errors import Refused


def start(
    name: str,
    parameters: dict[str, Any],
    key: str,
    vouch: Callable[[str, dict[str, Any]], bool | None],
    outage_seconds: float,
) -> tuple[str, bool]:
    """Ask for a run of a deployment. Return the address of the run's page, and whether anything is serving it.

    `vouch` is given the deployment's id and all the parameters, before the run can begin. If it returns True, it has
    stored the parameters for the run to find, and Prefect is not told their values. A server that does not answer is
    waited for, for up to `outage_seconds`.
    """
    with server.connected(outage_seconds), get_client(sync_client=True) as client:
        try:
            deployment = client.read_deployment_by_name(name)
        except (ObjectNotFound, ValueError):
            raise Refused(f"Prefect has no deployment {name}. On a machine that stays up, run: arno serve") from None
        order: dict[str, Any] = {"parameters": parameters, "idempotency_key": key}
        if vouch(str(deployment.id), deployment.parameters | parameters):
            order |= {"parameters": dict.fromkeys(parameters, WITHHELD), "enforce_parameter_schema": False}
        try:  # The client's own method cannot switch the schema off.
            route: Any = "/deployments/{id}/create_flow_run"
            run = client.request("POST", route, path_params={"id": deployment.id}, json=order).json()
        except PrefectHTTPStatusError as error:
            if error.response.status_code not in (409, 422):
                raise
            raise Refused(f"{name} cannot take these parameters. {error.response.json().get('detail', '')}") from None
        return f"{server.ui_url()}/runs/flow-run/{run['id']}", deployment.status == "READY"


def takes_runs(name: str, outage_seconds: float) -> bool:
    """Tell whether a deployment of this name exists, and can be expected to carry out a run.

    On a shared server, a run waits for `arno serve` to come back. On a user's private server, nobody else would start
    it, so there the deployment must be served now. A server that does not answer is waited for, for up to
    `outage_seconds`.
    """
    with server.connected(outage_seconds), get_client(sync_client=True) as client:
        try:
            deployment = client.read_deployment_by_name(name)
        except (ObjectNotFound, ValueError):
            return False
    return deployment.status == "READY" or bool(server.configured_url())


def state_of(key: str) -> tuple[str, str | None]:
    """Return Prefect's state of a requested run that Arno has not recorded, with the cause if it ended badly."""
    with server.connected(0), get_client(sync_client=True) as client:
        wanted: Any = {"any_": [key]}
        found = client.read_flow_runs(flow_run_filter=FlowRunFilter(idempotency_key=wanted))
    state = found[0].state if found else None
    if not state:
        return "failed", "Prefect has no such run."
    if state.is_final() and not state.is_completed():
        return ("cancelled" if state.is_cancelled() else "failed"), state.message
    return ("done" if state.is_completed() else "scheduled"), None
