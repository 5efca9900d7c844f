"""Flows as Prefect deployments, run by this process."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from prefect import get_client
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.events import AutomationCore, EventTrigger, Posture
from prefect.events.actions import SendNotification
from prefect.exceptions import ObjectNotFound, TerminationSignal
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from arno.engine.prefect import server
from arno.engine.prefect.schedules import Collection
from arno.errors import Refused
from arno.site import Site

# A firing that finds the last one still running is dropped. The next one does its work.
_ONE_AT_A_TIME = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)
_MESSAGE = "{{ deployment.name }} ended {{ flow_run.state.name }}: {{ flow_run.state.message }}\n{{ flow_run|ui_url }}"


def serve(
    site: Site,
    built_in: Sequence[Any],
    own: Sequence[Any],
    index: Any,
    collections: Mapping[str, Collection],
    limit: int,
    announce: Callable[[str, list[str]], None],
) -> None:
    """Until it is stopped. `index` is the collections' flow, and `announce` gets the UI's address and the names."""
    installed = EntrypointType.MODULE_PATH
    wanted: list[tuple[Any, Any]]
    wanted = [(flow.to_deployment(site.project, entrypoint_type=installed), None) for flow in built_in]
    wanted += [(flow.to_deployment(site.project), None) for flow in own]
    os.environ.update(site.variables)  # Prefect starts each run as a new program, and passes it nothing else
    with server.connected(site.policy.outage_minutes * 60):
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
            wanted.append((deployment, collection.notify and _block(collection.notify)))
        runner = Runner(name=f"arno-{site.project}", query_seconds=2, limit=limit)
        for deployment, block in wanted:
            _notify(str(runner.add_deployment(deployment)), deployment.full_name, block)
        announce(server.ui_url(), [deployment.full_name for deployment, _ in wanted])
        with suppress(KeyboardInterrupt, TerminationSignal):
            asyncio.run(runner.start())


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
        for earlier in client.read_automations_by_name(title := f"Arno: {name} failed"):
            client.delete_automation(earlier.id)
        if block:
            trigger = EventTrigger(
                expect={"prefect.flow-run.Failed", "prefect.flow-run.Crashed"},
                match_related={"prefect.resource.id": f"prefect.deployment.{deployment}"},
                posture=Posture.Reactive,
            )
            action = SendNotification(block_document_id=block, subject=title, body=_MESSAGE)
            client.create_automation(AutomationCore(name=title, trigger=trigger, actions=[action]))
