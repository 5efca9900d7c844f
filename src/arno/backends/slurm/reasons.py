"""Slurm's reasons for holding or refusing a job: which of them never clear, and what each means in plain words.

The names are those of Slurm's `src/common/job_state_reason.c`. A reason that is not known here is taken to clear.
"""

import re

_RESOURCES = {
    "cpuminutes": "core minutes",
    "cpu": "cores",
    "mem": "memory",
    "node": "nodes",
    "gres": "GPUs",
    "wall": "time",
    "lic": "licences",
    "bb": "burst buffer",
    "billing": "billing units",
    "energy": "energy",
    "": "of a resource",
}
_OWNERS = {"QOS": "QOS", "Assoc": "account"}
_TIME = "Set the target's max_minutes to that limit"
_NEVER = {
    "PartitionTimeLimit|Requested time limit is invalid": f"it asks for more time than the partition allows. {_TIME}",
    "PartitionNodeLimit|Node count specification invalid": "the partition does not allow that number of nodes",
    "PartitionConfig|Requested partition configuration not available": (
        "the partition does not take that account or QOS, or a job of that size"
    ),
    "Requested node configuration is not available|More processors requested": "no node has all that it asks for",
    "BadConstraints|Invalid feature specification": "no node meets its constraints",
    "MaxMemPerLimit|Memory specification can not be satisfied": "it asks for more memory than a node may give",
    "Invalid generic resource": "the cluster has no such GPUs. Check the target's gres",
    "Invalid license specification": "the cluster does not have those licences",
    "InvalidAccount|Invalid account or account/partition": (
        "you may not use that account there. Check the target's account"
    ),
    "InvalidQOS|Invalid qos specification": "you may not use that QOS there. Check the target's qos",
    "QOSNotAllowed|Job's.QOS.not.permitted": "the partition does not take that QOS. Check the target's qos",
    "AccountNotAllowed|Job's.account.not.permitted": (
        "the partition does not take that account. Check the target's account"
    ),
    "ReservationDeleted|Reservation .* was deleted": "its reservation was deleted",
    "ReservationInvalid|Requested reservation is invalid|Access denied to requested reservation": (
        "its reservation cannot be used"
    ),
    "DependencyNeverSatisfied": "the job that it depends on can no longer end as it must",
    "JobHoldMaxRequeue|launch.failed.requeued.held": "it could not be launched, and is held",
}
_WAITS = {
    r"(QOS|Assoc)Grp(Wall|\w+(?<!Run)Minutes)": "the allocation is used up, until it is renewed",
    r"(QOS|Assoc)?(Max|Grp)Jobs": "as many jobs are running as are allowed",
    r"(QOS|Assoc)Grp|Max\w+PerAccount": "the group is using all that it may",
    r"QOSMax\w+PerUser": "your other jobs are using all that you may",
    "JobHeld": "it is held, until someone releases it",
    "Partition(Down|Inactive)": "the partition is closed",
    "ReqNodeNotAvail": "its nodes are down or reserved",
}
_SUBMIT_LIMIT = re.compile(r"\w*(Max|Grp)SubmitJob\w*")
_SHARE_OF_USER = re.compile(r"QOSMax(?!Jobs|Submit)(\w+)PerUser\w*")


def _resource(name: str) -> str:
    """Return plain words for a resource as Slurm names it in a limit, such as "GPUs" for "GRES"."""
    return next(words for start, words in _RESOURCES.items() if name.lower().startswith(start))


def _barred(words: str, reason: str) -> str:
    """Return the message for a job that Slurm will never start.

    The first sentence of `words` is the problem, and any others are advice. `reason` is Slurm's own name for it.
    """
    problem, _, advice = words.partition(". ")
    message = f"Slurm will never start this job: {problem} ({reason})."
    return f"{message} {advice}." if advice else message


def never_starts(said: str) -> str | None:
    """Return why a job will never start, from the reason of a pending job or from the refusal of `sbatch`."""
    if limit := re.search(r"(QOS|Assoc)Max(\w+?)Per(Job|Node)\w*", said):
        resource = _resource(limit[2])
        each = "a job" if limit[3] == "Job" else "on one node"
        words = f"it asks for more {resource} than the {_OWNERS[limit[1]]} allows {each}"
        return _barred(f"{words}. {_TIME}" if resource == "time" else words, limit[0])
    if limit := re.search(r"QOSMin(\w+)", said):
        words = f"the QOS takes only jobs that ask for more {_resource(limit[1])}"
        return _barred(f"{words}. Raise the step's needs, or use another QOS", limit[0])
    found = ((re.search(pattern, said), words) for pattern, words in _NEVER.items())
    return next((_barred(words, match[0]) for match, words in found if match), None)


def exceeds_users_share(said: str) -> str | None:
    """Return why a job will never start, if it exceeds the share of one user.

    The answer holds only if Slurm said this while no other job of the user's was running.
    """
    if limit := _SHARE_OF_USER.search(said):
        return _barred(f"it alone asks for more {_resource(limit[1])} than the QOS allows one user", limit[0])
    return None


def submit_limit(said: str) -> str | None:
    """Return the name of the limit on queued jobs that Slurm cites. Such a limit clears as jobs end."""
    return limit[0] if (limit := _SUBMIT_LIMIT.search(said)) else None


def waits(reason: str) -> str:
    """Return Slurm's reason for a job to wait, with its meaning in words if that is known."""
    words = next((words for pattern, words in _WAITS.items() if re.match(pattern, reason)), None)
    return f"{reason}: {words}" if words else reason.replace("None", "")
