"""Reading a job's state from what Slurm says of it."""

import re

from arno.backends.protocol import JobState
from arno.backends.slurm import reasons
from arno.backends.slurm.topology import expand
from arno.namespace.jobs import Ending

# A state that is not listed counts as alive, so a state that a later Slurm adds cannot end a job.
_ENDED: dict[str, Ending | None] = {
    "COMPLETED": None,
    "FAILED": None,
    "CANCELLED": "interrupted",
    "PREEMPTED": "interrupted",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "OUT_OF_MEMORY": "memory",
    "NODE_FAIL": "lost",
    "BOOT_FAIL": "lost",
}


def job_state(handle: str, state: str, nodes: str, reason: str = "", code: str = "") -> JobState:
    """Return a job's state from squeue, whose code is a wait status, or sacct, whose code is `status:signal`."""
    word = state.split(" ")[0].rstrip("+")
    given = () if nodes.startswith(("None", "(null)")) else tuple(expand(nodes))
    if word == "PENDING" and (why := reasons.never_starts(reason)):
        return JobState("ended", handle, ending="barred", detail=why)
    if word not in _ENDED:
        return JobState("queued" if word == "PENDING" else "running", handle, detail=reasons.waits(reason), nodes=given)
    status = None
    if match := re.fullmatch(r"(\d+):(\d+)", code):
        status = None if int(match[2]) else int(match[1])
    elif code.isdigit() and not int(code) & 0x7F:
        status = int(code) >> 8
    return JobState("ended", handle, status if _ENDED[word] is None else None, _ENDED[word], word, given)
