"""Reading what a worker has written of an attempt, and telling from that how it ended."""

import hashlib
import json
import time
from contextlib import suppress
from typing import Any

from arno.backends.protocol import JobState
from arno.engine.scheduler.board import Delivered
from arno.errors import Damaged
from arno.namespace.documents import read_bytes
from arno.namespace.history import Attempt
from arno.namespace.jobs import DISK_FULL, TOO_OLD, Delivery, Outcome, Status
from arno.namespace.layout import AttemptFolder
from arno.namespace.manifests import Manifest
from arno.namespace.storage import Storage

# With these and no sign of life in the namespace, the worker itself could not be started.
_NEVER_STARTED = (1, 2, 126, 127, 255)
_MAX_RELAYED_LINES = 200  # at one look; the rest stay in the log


def last_word(storage: Storage, attempt: Attempt) -> Delivered | Outcome | None:
    """Its result, or the outcome of its failure."""
    folder, deadline = AttemptFolder(attempt.address), time.monotonic() + storage.access.visibility_seconds
    with suppress(Damaged, ValueError):  # a mount may show a file while it is being written
        stored = read_bytes(storage, folder.manifest)
        if stored and attempt.slot is not None:
            delivery = Delivery.parse(json.loads(stored), storage.uri(folder.manifest))
            return Delivered(delivery.outcome, delivery, hashlib.sha256(stored).hexdigest(), deadline)
        if (outcome := Outcome.find(storage, folder.outcome)) and outcome.ending != "done":
            return outcome
        if stored and outcome:  # of a job of format 1
            manifest = Manifest.parse(json.loads(stored), storage.uri(folder.manifest))
            return Delivered(outcome, manifest, hashlib.sha256(stored).hexdigest(), deadline)
    return None


def status_of(storage: Storage, attempt: Attempt) -> Status | None:
    with suppress(Damaged):
        return Status.find(storage, AttemptFolder(attempt.address).status)
    return None


def figures(status: Status | None, outcome: Outcome | None = None) -> dict[str, Any]:
    """What an attempt's entry takes from its worker."""
    status = (outcome and outcome.status) or status
    found: dict[str, Any] = {}
    if status:
        found = {"started": status.started, "peak_memory": status.peak_memory, "checkpoints": status.checkpoints}
    if outcome and outcome.status:
        found |= {"peak_gpu_memory": outcome.peak_gpu_memory, "ended": outcome.status.beat}
    return found


def never_started(storage: Storage, attempt: Attempt, job: JobState) -> bool:
    if job.ending == "barred" or job.status == TOO_OLD:
        return True
    signs = (attempt.job_folder.installed, AttemptFolder(attempt.address).status)
    return job.status in _NEVER_STARTED and not any(map(storage.stat, signs))


def diagnose(attempt: Attempt, job: JobState | None, outcome: Outcome | None, secret: bool) -> dict[str, Any]:
    """The state and the detail of an attempt with no result. `job` is given if its end is the attempt's."""
    if job and job.status == DISK_FULL:
        return {"state": "disk", "detail": None}
    # When the scheduler ends a job, whatever the step then died of is only a symptom.
    ending = (job and job.ending) or (outcome.ending if outcome else "lost")
    # Not every scheduler says that memory is why it did.
    if 0 < attempt.needs.memory < attempt.peak_memory and ending in ("interrupted", "lost"):
        return {"state": "memory", "detail": None}
    last_words = job.detail.strip()[-300:] if job and not secret else ""
    if outcome and outcome.error_type == "Stopping":  # only the scheduler can say why
        return {"state": ending, "detail": (job and job.ending and last_words) or "it was told to stop"}
    return {"state": ending, "detail": outcome.error_type if outcome else last_words or None}


def new_lines(storage: Storage, attempt: Attempt, start: int, outcome: Outcome | None) -> tuple[list[str], int]:
    """Of its log, with how far that has now been read. The traceback at its end is left for the error to show."""
    try:
        data = storage.read(AttemptFolder(attempt.address).log, start)
    except FileNotFoundError:
        return [], start
    data = data if outcome else data[: data.rfind(b"\n") + 1]
    text = data.decode(errors="replace").removesuffix((outcome and (outcome.traceback or f"{outcome.message}\n")) or "")
    lines = [shown[:2000] for line in text.split("\n") if (shown := line.rstrip().rpartition("\r")[2])]
    if (extra := len(lines) - _MAX_RELAYED_LINES) > 0:
        lines[:extra] = [f"({extra} lines are only in the log)"]
    return lines, start + len(data)
