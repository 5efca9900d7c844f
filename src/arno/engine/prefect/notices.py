"""The notices that go to a collection's `notify`. Prefect's server sends them, so they need no process of Arno's."""

from datetime import timedelta
from typing import Any

from prefect.events import AutomationCore, EventTrigger, Posture
from prefect.events.actions import SendNotification
from prefect.exceptions import ObjectNotFound

from arno.engine.prefect import summaries
from arno.errors import Refused

_COMPLETED = {"prefect.flow-run.Completed"}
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


def block_named(client: Any, slug: str) -> Any:
    """Return the id of the Prefect block that is named as `type/name`, or refuse if there is none."""
    kind, _, name = slug.partition("/")
    try:
        return client.read_block_document_by_name(name, kind, include_secrets=False).id
    except ObjectNotFound:
        raise Refused(f"notify names {slug}, and Prefect has no such block. Make it under Blocks in its UI.") from None


def arrange(client: Any, deployment: str, name: str, block: Any, overdue: timedelta | None) -> None:
    """Create or update the automations that send a deployment's notices to `block`. With no block, delete them."""
    related: Any = {"prefect.resource.id": f"prefect.deployment.{deployment}"}
    wanted: dict[str, tuple[EventTrigger, str] | None] = dict.fromkeys([*_NOTICES, "is overdue"])
    if block:
        for ending, (events, text) in _NOTICES.items():
            wanted[ending] = EventTrigger(expect=events, match_related=related, posture=Posture.Reactive), text
    if block and overdue:
        silence = EventTrigger(
            after=_COMPLETED, expect=_COMPLETED, match_related=related, posture=Posture.Proactive, within=overdue
        )
        hours = f"{overdue.total_seconds() / 3600:.3g} hours"
        wanted["is overdue"] = silence, f"{name} has not been brought up to date for {hours}. Is arno serve running?"
    for ending, notice in wanted.items():
        title = f"Arno: {name} {ending}"
        action = notice and SendNotification(block_document_id=block, subject=title, body=notice[1])
        is_there = False
        for earlier in client.read_automations_by_name(title):
            # An unchanged automation is kept, since one that is made again forgets how long it has waited.
            if notice and not is_there and _same(earlier.trigger, notice[0]) and earlier.actions == [action]:
                is_there = True
            else:
                client.delete_automation(earlier.id)
        if notice and action and not is_there:
            client.create_automation(AutomationCore(name=title, trigger=notice[0], actions=[action]))


def _same(stored: Any, wanted: EventTrigger) -> bool:
    """Tell whether a stored trigger has the value of every field that the wanted trigger sets."""
    return all(getattr(stored, name, None) == getattr(wanted, name) for name in wanted.model_fields_set)
