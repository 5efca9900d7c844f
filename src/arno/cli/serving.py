"""`serve`: flows as Prefect deployments, run by this process."""

import argparse
import asyncio
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import get_client
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.events import AutomationCore, EventTrigger, Posture
from prefect.events.actions import SendNotification
from prefect.exceptions import ObjectNotFound, TerminationSignal
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from arno import flows
from arno.cli import output, running, schedules
from arno.engine import server
from arno.errors import Refused
from arno.flows.rerun_flow import rerun
from arno.site import Site

# A firing that finds the last one still running is dropped. The next one does its work.
_ONE_AT_A_TIME = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)
_MESSAGE = "{{ deployment.name }} ended {{ flow_run.state.name }}: {{ flow_run.state.message }}\n{{ flow_run|ui_url }}"


def serve(arguments: argparse.Namespace) -> None:
    site, installed = Site.load(), EntrypointType.MODULE_PATH
    if arguments.limit < 1:
        raise Refused("--limit must be at least 1.")
    collections = schedules.load(Path(arguments.file), flows.index.fn) if arguments.file else {}
    built_in: list[Any] = [flows.research, flows.index, flows.sweep, rerun]
    wanted: list[tuple[Any, Any]]
    wanted = [(flow.to_deployment(site.project, entrypoint_type=installed), None) for flow in built_in]
    wanted += [(running.find_flow(name).to_deployment(site.project), None) for name in arguments.flow]
    with server.connected(site.policy.outage_minutes * 60):
        for name, collection in collections.items():
            deployment: Any = flows.index.to_deployment(
                f"{site.project} ({name})",  # no other project and name can spell the same
                description=f"Keeps the index {name} up to date.",
                schedule=Cron(collection.cron, timezone=collection.timezone),
                parameters=collection.parameters,
                concurrency_limit=_ONE_AT_A_TIME,
                paused=False,
                entrypoint_type=installed,
            )
            wanted.append((deployment, collection.notify and _block(collection.notify)))
        runner = Runner(name=f"arno-{site.project}", query_seconds=2, limit=arguments.limit)
        for deployment, block in wanted:
            _notify(str(runner.add_deployment(deployment)), deployment.full_name, block)
        names = [deployment.full_name for deployment, _ in wanted]
        if arguments.json:
            output.document({"url": server.ui_url(), "deployments": names})
        print(f"Serving {', '.join(names)}\nStart them at {server.ui_url()}, under Deployments", file=sys.stderr)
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
