"""Requests to the API server, through the official client and the user's own kubeconfig. Answers are plain JSON."""

import json
import os
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from arno.backends.kubernetes.settings import Kubernetes
from arno.errors import ArnoError, Refused
from arno.system import transport
from arno.system.waiting import Away

Json = dict[str, Any]
_TIMEOUT = (5, 30)


class NoClusterLogin(Refused):
    """The user has no way in to the cluster."""


class ClusterRejected(ArnoError):
    """The API server said no."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Cluster:
    def __init__(self, name: str, settings: Kubernetes) -> None:
        self.name = name
        self.settings = settings

    @cached_property
    def _connection(self) -> tuple[Any, str]:
        """The API client and the namespace to work in, from the user's kubeconfig.

        Raise `NoClusterLogin` if the client library or a usable kubeconfig is missing, and refuse to send credentials
        over an unprotected connection.
        """
        try:
            from kubernetes import client, config
        except ImportError:
            raise NoClusterLogin(
                f"{self.name} needs Kubernetes' client: install Arno with its kubernetes extra."
            ) from None
        file = os.environ.get("KUBECONFIG") or "~/.kube/config"
        wanted = self.settings.context
        options = client.Configuration()
        options.retries = 0
        try:
            contexts, current = config.list_kube_config_contexts(file)
            connection = config.new_client_from_config(file, wanted, client_configuration=options)
        except Exception as error:
            # Any other error's message may quote a token.
            cause = error if isinstance(error, config.ConfigException) else type(error).__name__
            raise NoClusterLogin(f"{self.name} needs a kubeconfig, and {file} will not do: {cause}") from None
        if options.api_key or options.username:
            transport.require_protected(options.host, f"The cluster {self.name}", "your token")
        context = next(each for each in contexts if each["name"] == (wanted or current["name"]))
        return connection, self.settings.namespace or context["context"].get("namespace") or "default"

    @property
    def namespace(self) -> str:
        """The Kubernetes namespace that the site file names, or else that of the kubeconfig's context, or `default`."""
        return self._connection[1]

    def ask(self, api: str, method: str, **arguments: Any) -> Json:
        """Call a method of one of the client's APIs, and return the answer as JSON.

        Raise `Away` if the server fails or does not answer, `NoClusterLogin` if the user is not signed in, and
        `ClusterRejected` for any other refusal.
        """
        connection = self._connection[0]
        from kubernetes import client
        from urllib3.exceptions import HTTPError

        call = getattr(getattr(client, api)(connection), method)
        if "_namespaced_" in method:
            arguments["namespace"] = self.namespace
        try:
            answer = call(**arguments, _preload_content=False, _request_timeout=_TIMEOUT)
            status = answer.status
            body = answer.data
        except client.ApiException as error:
            status = error.status
            body = error.body or error.reason
        except ValidationError as error:  # the client checks a body by itself
            fault = error.errors()[0]
            status = 400
            body = f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
        except (HTTPError, OSError) as error:
            raise Away(f"The API server of {self.name} does not answer: {type(error).__name__}") from None
        if status and status < 300:
            return json.loads(body)
        with suppress(ValueError, KeyError, TypeError):
            body = json.loads(body)["message"]
        # A client whose sign-in plug-in has failed sends no token, and never runs that plug-in again.
        if status == 401 or (status == 403 and '"system:anonymous"' in str(body)):
            vars(self).pop("_connection", None)  # the user may sign in again meanwhile
            raise NoClusterLogin(
                f"{self.name} does not accept the credentials in your kubeconfig. Sign in to it again."
            )
        if not status or status == 429 or status >= 500:
            raise Away(f"The API server of {self.name} failed: {body!s:.300}")
        raise ClusterRejected(status, f"{body!s:.600}")

    def port_of(self, pod: str, port: int) -> Any:
        """Return a socket that the API server joins to a port of a pod. Raise `Away` if it will not."""
        from kubernetes import client, stream

        # The library alters the client while it connects, so this connection gets a client of its own.
        api = client.CoreV1Api(client.ApiClient(self._connection[0].configuration))
        try:
            forward = stream.portforward(
                api.connect_get_namespaced_pod_portforward, pod, self.namespace, ports=str(port)
            )
        except client.ApiException as error:
            raise Away(f"{self.name} does not forward a port of the pod {pod}: {error.reason!s:.200}") from None
        return forward.socket(port)

    def items(self, api: str, method: str, **arguments: Any) -> list[Json] | None:
        """Return the objects of a list, or None if the server rejects the request, as it may for an ordinary user."""
        try:
            return self.ask(api, method, **arguments)["items"]
        except ClusterRejected:
            return None
