"""A call's arguments, value and last metrics: read from its folder, and in the form that the catalog keeps them.

The catalog keeps no facts of a restricted call, and a withdrawal empties the facts of every run that it reaches.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from arno.catalog.archive import Archive
from arno.encoding import Json, canonical
from arno.errors import Damaged
from arno.labels import spliced
from arno.namespace.history import Attempt, Call, Record
from arno.namespace.jobs import Outcome, Spec, Status
from arno.namespace.layout import AttemptFolder
from arno.values import show_size

LARGEST_MEMBER = 1_000  # bytes of JSON
LARGEST_DICT = 20_000  # bytes of JSON


class Facts(NamedTuple):
    arguments: dict[str, Json] | None = None  # None if they cannot be read
    value: Json = None
    metrics: dict[str, float] = {}
    seconds: float | None = None


def of_record(record: Record, value: Json) -> Facts | None:
    """Return a call's facts from its record, or None if the record has no status or earlier attempts add to them."""
    status = record.outcome.status
    if not status or record.attempt.number > 1:
        return None
    return Facts(
        arguments=_arguments(record.spec),
        value=_small(value),
        metrics=status.metrics,
        seconds=status.beat - status.started,
    )


def read(archive: Archive, call: Call, attempts: Sequence[Attempt]) -> Facts:
    """Read a call's facts from the folders of its attempts, without what is erased or closed to this user."""
    storage = archive.storage
    arguments: dict[str, Json] | None = None
    value: Json = None
    statuses: list[Status | None] = []
    for attempt in attempts:
        folder = AttemptFolder(attempt.address)
        with suppress(Damaged, PermissionError):
            if call.output and call.output.address == attempt.address:
                record = archive.record(call.output)
                # One assignment, so that neither is set if the manifest cannot be read.
                arguments, value = _arguments(record.spec), _small(archive.artifacts.manifest(call.output).value)
                statuses.append(record.outcome.status)
            else:
                if arguments is None:
                    arguments = _arguments(Spec.load(storage, folder.spec))
                outcome = Outcome.find(storage, folder.outcome)
                statuses.append((outcome and outcome.status) or Status.find(storage, folder.status))
    known = [status for status in statuses if status]
    metrics: dict[str, float] = {}
    for status in known:
        metrics = {name: number for name, number in metrics.items() if name not in status.diverged} | status.metrics
    seconds = sum(status.beat - status.started for status in known) if known else None
    return Facts(arguments, value, metrics, seconds)


def row(call: Call, label: str | None, facts: Facts) -> dict[str, Any]:
    """Return a call's row as `arno table` needs it, with the values still encoded."""
    return {
        "run": call.run,
        "step": call.name,
        "label": label,
        "state": call.state,
        "target": call.target,
        "started": round(call.started, 3),
        "seconds": None if facts.seconds is None else round(facts.seconds, 3),
        "position": call.position,
        "sensitivity": call.sensitivity,
        "output": call.output and [call.output.address, call.output.digest],
        "arguments": facts.arguments,
        "value": facts.value,
        "metrics": facts.metrics,
    }


def stored(call: Call, facts: Facts | None, label: str | None = None) -> str | None:
    """Return a call's row as the JSON text that the catalog keeps, or None if the catalog is to keep none."""
    if not facts or call.sensitivity == "restricted" or call.state == "running":
        return None
    return json.dumps(row(call, label or call.title, facts), separators=(",", ":"))


def _arguments(spec: Spec) -> dict[str, Json]:
    """Return a call's arguments by name, with a note of the size in place of each value that is too large."""
    return {name: _small(value) for name, value in spliced(spec.arguments).items()}


def _small(data: Json) -> Json:
    """Return the data, with its size in place of each member that is too large for a table's cell."""
    if not isinstance(data, str | list | dict):
        return data
    size = len(canonical(data))
    if size <= LARGEST_MEMBER:
        return data
    if isinstance(data, dict) and not any(key.startswith("$") for key in data):
        kept = {key: _small(member) for key, member in data.items()}
        if len(canonical(kept)) <= LARGEST_DICT:
            return kept
    return f"({show_size(size)}, left out)"
