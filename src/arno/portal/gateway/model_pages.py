"""The pages of models: those that a person may use with their keys, and how one service is doing."""

import threading
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import RedirectResponse, Response

from arno.collection.search.messages import Message
from arno.errors import Refused
from arno.portal import forms, rendering
from arno.portal.forms import PostedForm
from arno.portal.gateway import admission, assistant_models
from arno.portal.gateway.admission import ApiCaller
from arno.portal.gateway.api import Gateway
from arno.portal.refusals import Forbidden, NotFound, NotSignedIn
from arno.portal.visits import Visit
from arno.services import keys, overview
from arno.site.portal_settings import ANYONE, SIGNED_IN


def routes(visit_of: Callable[[Any, str], Visit], gateway: Gateway) -> APIRouter:
    """Return the router of the page that lists a reader's models and keys, and of each service's page."""
    router = APIRouter(include_in_schema=False)
    workspace = gateway.shared.workspace
    making_a_key = threading.Lock()

    def usable(visit: Visit) -> list[dict[str, Any]]:
        """Return the models that the reader may use, each with the reader's limits and use today."""
        if not visit.reader.is_known:
            raise NotSignedIn(Message("Sign in to use the models."))
        gateway.state.refresh(unless_within=1)
        caller = ApiCaller(visit.reader)
        assistants = [
            {"name": name, "is_assistant": True} for name in assistant_models.names_for(visit.service, caller)
        ]
        return assistants + [
            {
                "name": name,
                "is_assistant": False,
                "service": offer.name if offer.name in gateway.state.offers.services else None,
                "limits": admission.limits_of(visit.service.settings, caller, offer.name),
                "spent": gateway.state.quotas.spent(offer.name, visit.reader.name),
            }
            for offer, name in gateway.usable(caller)
        ]

    def own_keys(visit: Visit) -> list[keys.ServiceKey]:
        """Return the reader's keys. One of the site's tokens shows none."""
        return [] if visit.reader.has_site_token else keys.listed(workspace, visit.reader.name)

    def models_page(request: Request, visit: Visit, new_key: str | None = None) -> Response:
        values: dict[str, Any] = {
            "models": usable(visit),
            "keys": own_keys(visit),
            "may_have_keys": not visit.reader.has_site_token,
            "new_key": new_key,
            "api": f"{visit.base}/v1",
        }
        return rendering.page(request, visit.reader, "models", form_token=forms.token_of(request), **values)

    @router.get("/models")
    def models(request: Request) -> Response:
        visit = visit_of(request, "page")
        with visit.recorded("list_models"):
            return models_page(request, visit)

    @router.post("/models")
    def change_keys(request: Request, form: PostedForm) -> Response:
        visit = visit_of(request, "page")
        reader = visit.reader
        with visit.recorded("change_keys"), making_a_key:
            if not reader.is_known:
                raise NotSignedIn(Message("Sign in to use the models."))
            if reader.has_site_token:  # A key could be in anyone's name, and would outlive the token.
                raise Forbidden(Message("Only a person who has signed in can make or revoke keys."))
            if "revoke" in form:
                for key in (key for key in own_keys(visit) if key.id == form["revoke"]):
                    keys.revoke(workspace, key, reader.name)
                return RedirectResponse(f"{request.app.state.prefix}/models", 303)
            if not usable(visit):
                raise Forbidden(Message("The site does not let your groups use any model."))
            if len(own_keys(visit)) >= keys.MOST_KEYS:
                raise Refused(Message("You have {most} keys. Revoke one first.", most=keys.MOST_KEYS))
            secret, _ = keys.issue(workspace, reader.name, reader.groups - {ANYONE, SIGNED_IN}, issuer=reader.name)
            return models_page(request, visit, new_key=secret)

    @router.get("/models/{name}")
    def service(request: Request, name: str) -> Response:
        visit = visit_of(request, "page")
        with visit.recorded("get_service"):
            may_use = any(model.get("service") == name for model in usable(visit))
            offer = gateway.state.offers.services.get(name)
            if not (offer and (may_use or (visit.sees_runs and offer.level != "restricted"))):
                raise NotFound(f"There is no service named {name[:120]} that you may use.")
            visit.level = offer.level
            visit.detail = f"service {name}"
            return rendering.page(request, visit.reader, "service", service=overview.of(workspace, offer.plan))

    return router
