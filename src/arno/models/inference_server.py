"""The client of one of the site's inference servers, and the check of that server's clearance."""

import os
import random
import time
from collections.abc import Iterable
from typing import Any

from arno import ArnoError, Ref, Refused, Site
from arno.engine.keys import locations
from arno.errors import choices
from arno.namespace.services import ServedModel, ServicePlan
from arno.services import lookup
from arno.system import tls, transport
from arno.values import highest, within

PATIENCE_SECONDS = 600.0
# These settings say how a server is reached and what may be sent there. They change no answer, so no key holds them.
_OF_ITS_LOCATION = ("url", "key_variable", "batch", "concurrency", "clearance")
_OF_A_SERVICE = (*_OF_ITS_LOCATION, "folder")
_PASSING = (408, 429, 502, 503, 504)  # After one of these statuses, the same request may yet succeed.
_NOT_THE_INPUT = (401, 403, 404, 405, 407, 501)  # These statuses blame the key or the route.


def server_named(name: str | None, *data: Ref) -> dict[str, Any] | None:
    """Return the settings of a service or of one of the site's servers, to pass to a step.

    Refuse if it is not cleared for the data. The step's key holds the server's name, `model`, `revision` and
    `input_type`, and not where the server is. One adapter of a service is named as `SERVICE:ADAPTER`.
    """
    if not name:
        return None
    servers = Site.load().inference
    service, _, adapter = name.partition(":")
    if name in servers:
        server = locations.marked(servers[name].model_dump() | {"name": name}, _OF_ITS_LOCATION)
    elif service in lookup.names():
        plan = lookup.running_plan(service)
        if adapter and adapter not in plan.main.adapters:
            raise Refused(f"The service {service} has no adapter {adapter}. {choices(adapter, plan.main.adapters)}")
        server = of_service(plan, plan.main, adapter)
    else:
        known = [*servers, *lookup.names()]
        raise Refused(f"The site has no inference server named {name}, and no service. {choices(name, known)}")
    require_clearance(server, data)
    return server


def of_service(plan: ServicePlan, model: ServedModel, adapter: str | None = None) -> dict[str, Any]:
    """Return the settings with which a step calls one model of a service."""
    return locations.marked(lookup.settings_of(plan, model, adapter), _OF_A_SERVICE)


def client_for(server: dict[str, Any]) -> Any:
    """Return an `httpx.Client` for the server that `server_named` gave. Use it within a step, in a `with` block.

    ```python
    with client_for(server) as client:
        answer = client.post("chat/completions", json={"model": server["model"], "messages": messages})
    ```
    """
    return InferenceServer(server).client()


def require_clearance(server: dict[str, Any], data: Iterable[Ref]) -> None:
    """Refuse unless a server is cleared for the data, and any restricted text or key would travel protected."""
    level = highest(["public", *(ref.sensitivity for ref in data)])
    if "folder" in server:  # A service is reached by TLS, with no key.
        if not within(level, server["clearance"]):
            raise Refused(
                f"The service {server['name']} takes {server['clearance']} data, and this is {level}. "
                f"Start one with --sensitivity {level}, which keeps it on cleared targets."
            )
        return
    if not within(level, server["clearance"]):
        raise Refused(
            f"The inference server {server['name']} is cleared for {server['clearance']} data, and this is {level}. "
            "Do without it, or have the site clear it."
        )
    title = f"The inference server {server['name']}"
    if level == "restricted":
        transport.require_protected(server["url"], title, "the restricted text")
    if server["key_variable"]:
        transport.require_protected(server["url"], title, "its key")


class Rejected(Exception):
    """The server will not take this input."""


class InferenceServer:
    """A client of one server. `settings` are those of the site's `[inference.NAME]`, with the server's name."""

    def __init__(self, settings: dict[str, Any]) -> None:
        """Read the server's key from the environment, and refuse if the variable that the settings name is empty."""
        self.settings = settings
        self.title = f"The inference server {settings['name']}"
        variable = settings["key_variable"] or ""
        self.key = os.environ.get(variable, "").strip()
        if variable and not self.key:
            raise Refused(f"{self.title} needs a key in {variable}, where the step runs.")

    def client(self) -> Any:
        """Return a new HTTP client that sends the server's key, if there is one. The caller closes the client."""
        import httpx

        if "folder" in self.settings:
            from arno.services.step_client import ServiceTransport

            to_replicas = ServiceTransport(self.settings["folder"], self.settings["revision"])
            return httpx.Client(base_url=self.settings["url"], timeout=900, transport=to_replicas, trust_env=False)
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=None)
        url = self.settings["url"]
        return httpx.Client(base_url=url, headers=headers, timeout=300, verify=tls.authorities(), limits=limits)

    def post(self, client: Any, route: str, body: dict[str, Any]) -> Any:
        """Send `body`, with the model's name added, to one of the server's routes, and return the successful response.

        After a passing fault the request is repeated for up to `PATIENCE_SECONDS`, and then `ArnoError` is raised.
        Raise `Rejected` if the server will not take this input, and `Refused` if the key, the route or the certificate
        is at fault.
        """
        import httpx

        deadline = time.monotonic() + PATIENCE_SECONDS
        pause = 0.25
        errors = 0
        while True:
            try:
                answer = client.post(f"{self.settings['url']}/{route}", json={"model": self.settings["model"], **body})
            except httpx.TransportError as error:
                if tls.is_untrusted(error):
                    raise Refused(
                        f"{self.title} has a certificate that is not trusted ({error}). "
                        "Install its authority on the machine that runs the step, or name it in SSL_CERT_FILE."
                    ) from None
                cause = type(error).__name__
                retry_after = ""
            else:
                if answer.is_success:
                    return answer
                said = (answer.text.replace(self.key, "[key]") if self.key else answer.text).strip()[:300]
                cause = f"status {answer.status_code}: {said}"
                retry_after = answer.headers.get("Retry-After", "")
                if answer.status_code not in _PASSING:
                    errors += 1
                if answer.status_code in _NOT_THE_INPUT:
                    raise Refused(f"{self.title} refused with {cause}")
                # A 500 may be a passing fault, or the server's way to say no, so it gets one more try.
                errors_allowed = 1 if answer.status_code == 500 else 0
                if errors > errors_allowed:
                    raise Rejected(f"{self.title} refused with {cause}")
            wait = int(retry_after) if retry_after.isdecimal() else random.uniform(pause / 2, pause)
            if time.monotonic() + wait > deadline:
                raise ArnoError(f"{self.title} does not answer ({cause}). Finished shards are kept.")
            time.sleep(wait)
            pause = min(30, 2 * pause)
