"""What the API offers: the project's running services, and the site's inference servers."""

import logging
import os
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

from arno.engine.workspace import Workspace
from arno.errors import ArnoError, Refused
from arno.namespace import services, withheld
from arno.namespace.services import ServedModel, ServiceFolder
from arno.namespace.withheld import Withheld
from arno.portal import readers
from arno.portal.gateway.admission import ApiCaller
from arno.portal.gateway.api_errors import ApiError
from arno.services import routes
from arno.services.router import Router
from arno.services.routes import Route
from arno.site.portal_settings import Portal
from arno.site.site_file import Inference
from arno.system import tls, transport
from arno.values import Level

log = logging.getLogger("arno")
_UNKNOWN_CONTEXT = 8192


class ModelChoice(NamedTuple):
    """A model that may answer a request."""

    id: str
    reason: str
    context: int
    is_candidate: bool = False


class Offer(Protocol):
    """What the gateway needs of a service or of an inference server. See `Router` for the other methods."""

    name: str
    level: Level  # The zone of its audit events.
    may_start_cold: bool  # Whether a request should wait for a route to appear.

    def names_for(self, caller: ApiCaller) -> list[str]:
        """Return the names of this offer's models in the API, leaving out any that the caller may not read."""

    def choices(self, caller: ApiCaller, asked: str, path: str, conversation: str) -> list[ModelChoice]:
        """Return the models that may answer a request, the best first. Raise `ApiError` if there is none."""

    def choose(self, model_ids: Sequence[str], tried: Collection[Route]) -> Route | None: ...

    def name_upstream(self, asked: str) -> str:
        """Return the name by which the server behind this offer knows a model."""

    def asking(self, model_id: str) -> AbstractContextManager[None]: ...

    def tally(
        self, model_id: str, has_failed: bool, first_token_seconds: float | None = None, tokens: int = 0
    ) -> None: ...


class ServiceOffer(Router):
    """One of the project's services, with the rules on who may be answered by each of its models."""

    may_start_cold = True

    def __init__(self, workspace: Workspace, folder: ServiceFolder) -> None:
        super().__init__(workspace.storage, folder, workspace.keyring, routes.through_backends(workspace.backend))
        self.name = self.plan.name
        self.level = self.plan.sensitivity
        self.settings: Portal = workspace.site.portal
        self.withheld = Withheld()

    def _may_read(self, caller: ApiCaller, model: ServedModel) -> bool:
        """Tell whether a caller may be answered by a model.

        A restricted one is only for its release's named readers.
        """
        if all(ref.sensitivity != "restricted" for ref in model.refs):
            return self.level != "restricted" or self.settings.clearance == "restricted"
        return caller.is_cleared and readers.may_be_answered_by(self.settings, caller.reader, self.plan, model)

    def _is_withheld(self, model: ServedModel) -> bool:
        return any(self.withheld.covers_address(ref.address) for ref in model.refs)

    def names_for(self, caller: ApiCaller) -> list[str]:
        main = self.plan.main
        is_open = not (self.plan.is_stopped or self.plan.within_run)  # A flow's own service is for its steps alone.
        if not is_open or self._is_withheld(main) or not self._may_read(caller, main):
            return []
        return [self.name, *(f"{self.name}:{adapter}" for adapter in main.adapters)]

    def choices(self, caller: ApiCaller, asked: str, path: str, conversation: str) -> list[ModelChoice]:
        plan = self.plan
        if self._may_read(caller, plan.main) and self._is_withheld(plan.main):
            raise ApiError(410, f"The model of {self.name} was withdrawn.")
        if asked not in self.names_for(caller):
            raise no_such_model(asked)
        if (path == "/v1/embeddings") != (plan.main.kind == "embeddings"):
            raise ApiError(400, f"{self.name} is a model for {plan.main.kind}, so it does not answer at {path}.")
        adapter = asked.partition(":")[2]
        return [
            ModelChoice(model.id, reason, model.context, is_candidate=model is plan.candidate)
            for model, reason in self.models_for(conversation, caller.reader.groups)
            if self._may_read(caller, model)
            and not self._is_withheld(model)
            and (not adapter or adapter in model.adapters)
        ]

    def name_upstream(self, asked: str) -> str:
        return asked


class ServerOffer:
    """One of the site's `[inference.NAME]`, which the portal calls with its own key."""

    may_start_cold = False
    level: Level = "internal"

    def __init__(self, name: str, settings: Inference) -> None:
        key = os.environ.get(settings.key_variable or "", "").strip()
        if settings.key_variable and not key:
            raise Refused(f"its key is not in {settings.key_variable}")
        transport.require_protected(settings.url, "it", "people's prompts")
        self.name = name
        self._model = settings.model
        self._route = Route(
            tls.authorities(),
            f"Bearer {key}" if key else None,
            url=settings.url.removesuffix("/v1"),
            label=settings.revision or settings.model,
            target=name,
            reason="it is a server of the site",
        )

    def names_for(self, caller: ApiCaller) -> list[str]:
        return [self.name]

    def choices(self, caller: ApiCaller, asked: str, path: str, conversation: str) -> list[ModelChoice]:
        if asked != self.name:
            raise no_such_model(asked)
        return [ModelChoice("", "it was asked for", _UNKNOWN_CONTEXT)]

    def choose(self, model_ids: Sequence[str], tried: Collection[Route]) -> Route | None:
        return None if tried else self._route

    def name_upstream(self, asked: str) -> str:
        return self._model

    def asking(self, model_id: str) -> AbstractContextManager[None]:
        return nullcontext()

    def tally(self, model_id: str, has_failed: bool, first_token_seconds: float | None = None, tokens: int = 0) -> None:
        """Do nothing, since an outside server has no objective."""


def no_such_model(asked: str) -> ApiError:
    return ApiError(
        404, f"There is no model named {asked[:120]} that you may use. /v1/models lists those that you may."
    )


class Offers:
    """All that the API offers, by name. `refresh` keeps the services current, and the servers never change."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.services: dict[str, ServiceOffer] = {}
        self.servers: dict[str, ServerOffer] = {}
        self._troubles: dict[str, str] = {}
        for name, settings in workspace.site.inference.items():
            try:
                self.servers[name] = ServerOffer(name, settings)
            except Refused as error:
                if name in workspace.site.portal.services:
                    log.warning("The inference server %s is not offered: %s", name, error)

    def find(self, name: str) -> Offer | None:
        return self.services.get(name) or self.servers.get(name)

    def all(self) -> list[Offer]:
        return [*self.services.values(), *self.servers.values()]

    def refresh(self) -> None:
        """Follow the services' plans and states, and what is being withdrawn. A service's fault spares the others."""
        storage = self._workspace.storage
        folders = services.folders(storage)
        held = withheld.now(storage) if folders else Withheld()
        found = {}
        for name, folder in folders.items():
            offer = self.services.get(name)
            try:
                if not (offer and offer.folder == folder):
                    offer = ServiceOffer(self._workspace, folder) if storage.stat(folder.plan) else None
                if offer:
                    offer.withheld = held
                    offer.refresh()
                self._troubles.pop(name, None)
            except (ArnoError, OSError) as error:
                if self._troubles.get(name) != str(error):
                    log.warning("The service %s cannot be followed: %s", name, error)
                self._troubles[name] = str(error)
            if offer:
                found[name] = offer
        earlier = self.services
        self.services = found
        for name, offer in earlier.items():
            if found.get(name) is not offer:
                offer.close()
