"""Flows as Prefect deployments, run by this process."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from prefect import get_client, settings
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.events import AutomationCore, EventTrigger, Posture
from prefect.events.actions import SendNotification
from prefect.exceptions import ObjectNotFound, TerminationSignal
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType
from prefect.variables import Variable

from arno.engine.prefect import forms, server, summaries
from arno.engine.prefect.flow import ArnoFlow
from arno.engine.prefect.schedules import Collection
from arno.errors import Refused
from arno.site import Site

# A firing that finds the last one still running is dropped. The next one does its work.
_ONE_AT_A_TIME = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)
# By the end of each notice's subject: the events that send it, and its text.
_NOTICES = {
    "failed": (
        {"prefect.flow-run.Failed", "prefect.flow-run.Crashed"},
        "{{ deployment.name }} ended {{ flow_run.state.name }}: {{ flow_run.state.message }}\n{{ flow_run|ui_url }}",
    ),
    "needs attention": (
        {summaries.NEEDS_ATTENTION},
        "{{ deployment.name }}: {{ event.payload.summary }}\n{{ flow_run|ui_url }}",
    ),
}


class _Runner(Runner):
    async def _cancel_run(self, flow_run: Any, state_msg: str | None = None) -> None:
        """The runner has the last word on a run that is cancelled from its page."""
        kept = "The run was cancelled. Its results and checkpoints are kept. "
        kept += "To continue, start it again with the same parameters."
        await super()._cancel_run(flow_run, state_msg or kept)


def serve(
    site: Site,
    built_in: Sequence[Any],
    own: Sequence[Any],
    index: Any,
    collections: Mapping[str, Collection],
    limit: int,
    reports: Callable[[str | None], AbstractContextManager[str]],
    announce: Callable[[str, str, list[str]], None],
) -> None:
    """Until it is stopped. `index` is the collections' flow.

    `reports` is given the UI's password, and serves them at the address that it gives. `announce` gets the addresses of
    the UI and of the reports, and the deployments' names.
    """
    installed = EntrypointType.MODULE_PATH
    wanted: list[tuple[Any, Any, Any]]
    wanted = [(flow, flow.to_deployment(site.project, entrypoint_type=installed), None) for flow in built_in]
    wanted += [(flow, flow.to_deployment(site.project), None) for flow in own]
    os.environ.update(site.variables)  # Prefect starts each run as a new program, and passes it nothing else
    with (
        server.connected(site.policy.outage_minutes * 60),
        reports(settings.PREFECT_API_AUTH_STRING.value()) as reports_url,
        _linked(site.project, reports_url),
    ):
        for name, collection in collections.items():
            deployment: Any = index.to_deployment(
                f"{site.project} ({name})",  # no other project and name can spell the same
                description=f"Keeps the index {name} up to date.",
                schedule=Cron(collection.cron, timezone=collection.timezone),
                parameters=collection.parameters,
                concurrency_limit=_ONE_AT_A_TIME,
                paused=False,
                entrypoint_type=installed,
            )
            wanted.append((index, deployment, collection.notify and _block(collection.notify)))
        # After a cancel, the runner would say in the run's log, below its summary, that it loads the flow's hooks.
        logging.getLogger("prefect.flow_runs").addFilter(lambda record: record.levelno > logging.INFO)
        runner = _Runner(name=f"arno-{site.project}", query_seconds=2, limit=limit)
        for flow, deployment, block in wanted:
            _notify(str(runner.add_deployment(_with_form(deployment, flow))), deployment.full_name, block)
        announce(server.ui_url(), reports_url, [deployment.full_name for _, deployment, _ in wanted])
        with suppress(KeyboardInterrupt, TerminationSignal):
            asyncio.run(runner.start())


def _with_form(deployment: Any, flow: Any) -> Any:
    schema = deployment._parameter_openapi_schema
    schema.properties = {name: forms.with_plain_box(field) for name, field in schema.properties.items()}
    if isinstance(flow, ArnoFlow):
        schema.properties |= forms.override_fields(len(schema.properties))
    return deployment


@contextmanager
def _linked(project: str, reports_url: str) -> Iterator[None]:
    """Let every run of the project that reports to this server link to its reports, wherever it was started."""
    Variable.set(name := summaries.reports_variable(project), reports_url, overwrite=True)
    try:
        yield
    finally:
        with suppress(Exception), settings.temporary_settings({settings.PREFECT_CLIENT_MAX_RETRIES: 0}):
            if Variable.get(name) == reports_url:
                Variable.unset(name)


def _block(slug: str) -> Any:
    kind, _, name = slug.partition("/")
    try:
        with get_client(sync_client=True) as client:
            return client.read_block_document_by_name(name, kind, include_secrets=False).id
    except ObjectNotFound:
        raise Refused(f"notify names {slug}, and Prefect has no such block. Make it under Blocks in its UI.") from None


def _notify(deployment: str, name: str, block: Any) -> None:
    """The server sends the notice, so that it also goes out for a run whose process was killed."""
    with get_client(sync_client=True) as client:
        for ending, (events, text) in _NOTICES.items():
            for earlier in client.read_automations_by_name(title := f"Arno: {name} {ending}"):
                client.delete_automation(earlier.id)
            if block:
                related: Any = {"prefect.resource.id": f"prefect.deployment.{deployment}"}
                trigger = EventTrigger(expect=events, match_related=related, posture=Posture.Reactive)
                action = SendNotification(block_document_id=block, subject=title, body=text)
                client.create_automation(AutomationCore(name=title, trigger=trigger, actions=[action]))
