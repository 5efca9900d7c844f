"""Repeating one recorded call on this machine, in this terminal, with nothing recorded."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from arno.backends import shell
from arno.backends.built_environment import built_on
from arno.catalog.archive import Archive
from arno.code import snapshots
from arno.encoding import Json
from arno.environments.preparing import Environments
from arno.environments.target_notes import own_platform
from arno.errors import Refused
from arno.namespace import packages, tombstones, withheld
from arno.namespace.history import Attempt, Call
from arno.namespace.jobs import Snapshot, Spec
from arno.namespace.layout import AttemptFolder
from arno.site.site_file import Environment, Site, Target
from arno.system import host
from arno.values import within
from arno.worker.debugged_call import VALUE
from arno.worker.job import Job


def desk_for(site: Site, call: Call) -> Target | None:
    """Return a target that is this machine and is cleared for a call, or None if no target is this machine.

    Refuse if this machine is not cleared for the call. A machine that is no target counts as cleared for internal data.
    """
    desks = [target for target in site.targets.values() if target.here]
    cleared = [desk for desk in desks if within(call.sensitivity, desk.clearance)]
    if not cleared and (desks or call.sensitivity == "restricted"):
        raise Refused(
            f"The call is {call.sensitivity}, and this machine is not cleared for {call.sensitivity} data. "
            "Debug it on a machine that is."
        )
    return next(iter(cleared), None)


@contextmanager
def prepared(archive: Archive, attempt: Attempt, desk: Target | None, from_checkpoint: bool) -> Iterator[Job]:
    """Yield a job that repeats an attempt on this machine, with the recorded code, in a temporary folder.

    With `from_checkpoint`, the job restores the attempt's checkpoint. Refuse a call that is withheld or was withdrawn.
    """
    withheld.now(archive.storage).refuse_address(attempt.address, "The call")
    if (tombstone := tombstones.find(archive.storage, attempt.address)) and tombstone.kind == "withdrawn":
        raise Refused("The call was withdrawn, so it cannot be repeated.")
    spec = Spec.load(archive.storage, AttemptFolder(attempt.address).spec)
    gpus = min(spec.allocation.gpus, len(host.gpu_sizes()))
    cores = len(os.sched_getaffinity(0))
    allocation = spec.allocation.model_copy(
        update={
            "target": "this machine",
            "kind": "process",
            "worker_side": None,
            "nodes": 1,
            "cpus": min(spec.allocation.cpus, cores),
            "gpus": gpus,
            "gpus_per_node": gpus,
            "nominal_gpus": False,
            "unified_memory": bool(desk and desk.unified_memory),
        }
    )
    scratch = host.work_folder(desk.workdir if desk else None) / "scratch"
    scratch.mkdir(parents=True, exist_ok=True)
    # Named for the attempt's job, so that a withdrawal finds what a debugger that was killed has left.
    with tempfile.TemporaryDirectory(prefix=f"{attempt.job}-", dir=scratch) as work:
        job = Job(
            access=archive.access,
            spec=spec.model_copy(update={"address": f"{work}/attempts/1", "allocation": allocation}),
            work=Path(work),
            is_debugged=True,
            restores_from=attempt.address if from_checkpoint else None,
        )
        job.laid_out().unpack()
        yield job


def use_present_code(archive: Archive, run: str, job: Job) -> list[str]:
    """Replace each file of the job's code with the user's present one, and return the folders to import from.

    Do nothing for a built-in step. Refuse if none of the files is on this machine.
    """
    start = archive.start(run, clearance="restricted")
    code = job.spec.code
    if not code:  # a built-in step is always the installed one
        return []
    top = _top_of(archive, code, start.code, start.code_folder)
    recorded = [file.relative_to(job.code) for file in job.code.rglob("*") if file.is_file()]
    if not top or not (present := [name for name in recorded if (top / name).is_file()]):
        raise Refused(
            f"The code of this call is not in {top or 'any folder'} on this machine. It may be a notebook's. "
            "Leave out --present-code to use the recorded code."
        )
    for name in present:
        shutil.copy(top / name, job.code / name)
    return [os.path.normpath(top / root) for root in code.roots]


def _top_of(archive: Archive, step: Snapshot, flow: Snapshot | None, flow_top: str | None) -> Path | None:
    """Return the folder at which a step's snapshot starts, which may be further down than its flow's."""
    if not flow or not flow_top:
        return None
    with snapshots.open_checked(archive.storage, flow) as outer, snapshots.open_checked(archive.storage, step) as inner:
        known = set(outer.namelist())
        names = inner.namelist()
    tops = sorted((name.removesuffix(names[0]) for name in known if f"/{name}".endswith(f"/{names[0]}")), key=len)
    return next((Path(flow_top, top) for top in tops if known.issuperset(top + name for name in names)), None)


def environment_for(job: Job, desk: Target | None) -> Environment | None:
    """Return this machine's environment of the name that the job uses, or None if there is none."""
    if job.spec.env == "default":
        return shell.default_environment(desk) if desk else None
    return desk.envs.get(job.spec.env) if desk else None


def with_packages(archive: Archive, job: Job, desk: Target | None, env: Environment) -> Environment:
    """Return an environment that has the packages of a job's lock, if it has one, built from this Python."""
    if not job.spec.lock:
        return env
    here = desk or Target(kind="process", cpus=1, memory=0)
    lock = packages.load_lock(archive.storage, job.spec.lock)
    environments = Environments(archive.site, archive.storage, archive.keyring)
    plan = environments.plan_on(lock, here, own_platform(), partial(print, file=sys.stderr))
    return built_on(Environment(python=sys.executable, setup=env.setup), plan)


def carry_out(job: Job, env: Environment, more_roots: list[str]) -> tuple[bool, Json]:
    """Run the call under the debugger. Return whether the step returned, and the value that it returned."""
    variables = shell.environment()
    if more_roots:
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [*more_roots, variables.get("PYTHONPATH")]))
    script = shell.worker_lines(env, shlex.quote(str(job.file)), "arno.worker.debugged_call")
    with subprocess.Popen(["bash", "-c", "\n".join(script)], env=variables) as process:
        before = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the debugger's
        try:
            process.wait()
        finally:
            signal.signal(signal.SIGINT, before)
    value = job.work / VALUE
    return (True, json.loads(value.read_bytes())) if value.exists() and not process.returncode else (False, None)
