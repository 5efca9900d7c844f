"""Finding a service by its name, for a flow that passes it to a step."""

from typing import Any

from arno.namespace import artifacts, services
from arno.namespace.services import ServedModel, ServicePlan
from arno.namespace.signing import Keyring


def names() -> list[str]:
    """Return the names of the project's services, whether they run or not."""
    return list(services.folders(artifacts.current().storage))


def running_plan(name: str) -> ServicePlan:
    """Return the plan of a service, and refuse if it has none or is stopped."""
    storage = artifacts.current().storage
    return services.require_running(services.load_plan(storage, Keyring(storage.access.trusted_keys), name))


def settings_of(plan: ServicePlan, model: ServedModel, adapter: str | None = None) -> dict[str, Any]:
    """Return what a step needs in order to call one model of a service, in the form of an inference server's settings.

    The weights are among them, so that what the step makes has the model in its lineage and the model's sensitivity.
    """
    return {
        "name": plan.name,
        "model": f"{plan.name}:{adapter}" if adapter else plan.name,
        "revision": model.revision,
        "weights": model.refs,
        "folder": services.folder_of(artifacts.current().storage, plan).address,
        "url": "http://service/v1",  # The client replaces the host with a replica's.
        "clearance": plan.sensitivity,
        "key_variable": None,
        "batch": 64,
        "concurrency": model.slots,
    }
