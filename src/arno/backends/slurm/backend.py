"""Submitting, following and cancelling jobs on Slurm."""

import math
import re
import shlex
import socket
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from arno.backends import shell
from arno.backends.protocol import Barred, Busy, JobId, JobState, Submission
from arno.backends.slurm import nodes, reasons, sbatch
from arno.backends.slurm.qos import Figures
from arno.backends.slurm.queue import Queue, name_of
from arno.backends.slurm.settings import SlurmTarget
from arno.backends.slurm.slurm_commands import Commands, rows
from arno.backends.slurm.states import job_state
from arno.backends.slurm.submit_limit import SubmitLimit
from arno.backends.slurm.topology import Topology
from arno.backends.ssh import LoginNeeded
from arno.errors import ArnoError, Refused
from arno.namespace.jobs import REPORTED
from arno.placement.load import Load
from arno.system.waiting import Away

_NO_CONTROLLER = re.compile(r"Unable to contact|timed out|Zero Bytes|Connection re|temporarily|try again|standby", re.I)
_MOST_JOBS = 1000


class SlurmBackend:
    def __init__(self, name: str, target: SlurmTarget) -> None:
        self.name = name
        self.target = target
        self.commands = Commands(name, target.ssh)
        self.queue = Queue(self.commands, target.poll_seconds)
        self.limit = SubmitLimit()
        self.logs = shell.path(f"{target.workdir or '~/.arno/work'}/logs")
        self.last_load = Load()
        self.loaded = -math.inf
        self.figures = Figures(self.commands)
        self.flags: dict[str, list[str]] = {}  # the options of each job or array that this process has submitted

    def relay(self, job: JobId, host: str, port: int, connection: socket.socket) -> None:
        self.commands.shell.relay(host, port, connection)

    def _sinfo(self, fields: str) -> str:
        """Return what `sinfo` prints of these fields for each node, within the target's partition if one is set."""
        partition = ["--partition", self.target.partition] if self.target.partition else []
        return self.commands.ask(shlex.join(["sinfo", "--noheader", "--Node", *partition, "--Format", fields]))

    @cached_property
    def _layout(self) -> tuple[Topology, list[str], tuple[int, ...]]:
        """The cluster's topology, the names of the partition's nodes, and Slurm's version."""
        answer = self.commands.ask("sinfo --version && { scontrol show topology || true; }")
        version, _, topology = answer.partition("\n")
        numbers = tuple(map(int, re.findall(r"\d+", version)[:2]))
        return Topology.parse(topology), self._sinfo("NodeList:200").split(), numbers

    def forget(self, jobs: Sequence[JobId]) -> None:
        """Do nothing, since Slurm forgets old jobs by itself."""

    def most_jobs(self) -> int:
        return _MOST_JOBS

    def most_alike(self) -> int:
        with suppress(Away):
            return self._largest_array
        return 1

    @cached_property
    def _largest_array(self) -> int:
        """The most tasks that one array may have.

        A task's index must be below Slurm's MaxArraySize, which is 0 if arrays are off.
        """
        config = self.commands.ask("scontrol show config")
        limits = re.findall(r"(?m)^MaxArraySize *= *(\d+)|\bmax_array_tasks=(\d+)", config)
        return max(1, min([_MOST_JOBS, *(int(size or tasks) for size, tasks in limits)]))

    def poll_pause(self, jobs: int, quiet_seconds: float) -> float:
        return self.queue.seconds_to_next + min(15.0, min(5, 0.05 * (jobs - 1)) + quiet_seconds / 10)

    def processes(self, jobs: Sequence[JobId]) -> list[str]:
        return []

    def submit(self, jobs: Sequence[Submission]) -> list[str | ArnoError]:
        try:
            self.queue.refresh()  # so that a second submission of a name is harmless
        except Away as error:
            return [Busy(str(error))] * len(jobs)
        except Refused as error:
            return [error] * len(jobs)
        answers: dict[str, str | ArnoError] = {}
        arrays = defaultdict(list)
        for job in jobs:
            if known := self.queue.jobs.get(job.name):
                answers[job.name] = str(known.handle)
            else:
                arrays[sbatch.array_of(job.name)[0]].append(job)
        for alike in arrays.values():
            while alike and (room := self.limit.room(self.queue.queued, time.monotonic())):
                try:
                    answers |= self._submit(alike[: int(min(room, len(alike)))])
                except (Away, Barred, Refused) as error:
                    answer = Busy(str(error)) if isinstance(error, LoginNeeded) else error
                    answers |= dict.fromkeys((job.name for job in alike), answer)
                alike = [job for job in alike if job.name not in answers]
        later = Busy(f"you have as many jobs on {self.name} as Slurm allows ({self.limit.name})")
        return [answers.get(job.name, later) for job in jobs]

    def _submit(self, jobs: list[Submission]) -> dict[str, str]:
        """Submit one job, or some tasks of one array, and return their handles by name.

        The result is empty if Slurm's limit on queued jobs turns them away. Raise `Barred` if a limit rules the job
        out, `Away` if Slurm gives no clear answer, and Refused for any other refusal. This also deletes the jobs' logs
        that are over 14 days old.
        """
        job = jobs[0]
        base, index = sbatch.array_of(job.name)
        flags = sbatch.options(job, self.target)
        if job.share.nodes > 1:
            topology, node_names, version = self._layout
            flags[:0] = topology.flags(job.share.nodes, node_names, version)
        if index is not None:
            flags.append("--array=" + ",".join(str(sbatch.array_of(each.name)[1]) for each in jobs))
        unneeded_keys = set.intersection(*(set(each.unneeded_keys) for each in jobs))
        own_secrets = [] if self.target.ssh else sbatch.not_inherited(self.target)
        unset = [f"--unset={name}" for name in sorted({*own_secrets, *unneeded_keys})]
        enter_logs = f"(umask 077; mkdir -p {self.logs}) && cd {self.logs} && find . -name '*.out' -mtime +14 -delete; "
        command = shlex.join(["env", *unset, "sbatch", *flags])
        done = self.commands.run(enter_logs + command, sbatch.script(job, self.target))
        handle = shell.last_line(done.stdout).partition(";")[0]
        said = done.stderr.strip()[-500:]
        if done.returncode == 0 and handle.isdigit():
            handles = {each.name: handle + each.name.removeprefix(base) for each in jobs}
            for name, own in handles.items():
                self.queue.add(name, own)
            self.limit.accepted(len(jobs))
            self.flags[base] = flags
            return handles
        if limit := reasons.submit_limit(said):
            self.limit.refused(limit, self.queue.queued, len(jobs), time.monotonic())
            return {}
        if why := reasons.never_starts(said) or reasons.exceeds_users_share(said):
            raise Barred(why + self.figures.of(flags))
        if done.returncode == 0 or _NO_CONTROLLER.search(said):
            raise Away(f"{self.name}: {shell.last_line(said)}")
        raise Refused(f"{self.name} refused the job: {said}")

    def poll(self, jobs: Sequence[JobId]) -> list[JobState]:
        try:
            is_fresh = self.queue.refresh()
        except Away as error:
            return [shell.unknown(error)] * len(jobs)
        listed = [self.queue.jobs.get(job.name) for job in jobs]
        return [
            self._in_full(job, state) if state or is_fresh else JobState("unknown", detail="not yet asked for")
            for job, state in zip(jobs, listed, strict=True)
        ]

    def _in_full(self, job: JobId, state: JobState | None) -> JobState:
        """Return a job's state with what squeue leaves out: the limit that bars it, its last output or its span.

        A `state` of None means that squeue does not list the job, which is then asked about by its handle. If Slurm
        does not answer, the phase is `unknown`.
        """
        try:
            state = state or self._unlisted(*job)
            if state.ending == "barred":
                flags = self.flags.get(sbatch.array_of(job.name)[0], ())
                return replace(state, detail=state.detail + self.figures.of(flags))
            if state.phase == "ended" and state.status not in (None, 0, REPORTED) and state.ending is None:
                tail = self.commands.ask(f"tail -c 2000 {self.logs}/{shlex.quote(job.name)}.out || true")
                state = replace(state, detail=tail)
            return replace(state, span=self._layout[0].span(state.nodes)) if len(state.nodes) > 1 else state
        except Away as error:
            return shell.unknown(error)

    def _unlisted(self, name: str, handle: str | None) -> JobState:
        """Ask the controller about a job that squeue does not list, as it may not for a colleague's job."""
        if not handle:
            return JobState("absent")
        done = self.commands.run(f"scontrol --all show job {shlex.quote(handle)}")
        facts = dict(re.findall(r"(\w+)=(\S*)", done.stdout)) | dict(re.findall(r"(StdOut)=(.*)", done.stdout))
        is_shown = {"JobState", "StdOut"} <= facts.keys()
        if is_shown and name_of(handle, facts["StdOut"], facts["JobName"]) == name:
            return job_state(handle, facts["JobState"], facts["NodeList"], facts["Reason"], facts["ExitCode"])
        # A task that is cancelled while it waits leaves no record of its own, though its array has one.
        if not is_shown and not re.search("Invalid job id|not found", done.stderr + done.stdout):
            return JobState("unknown", detail="squeue does not list it")
        with suppress(Away, Refused):  # accounting may be off
            query = ["sacct", "-nPX", "-j", handle, "--format=State,NodeList,ExitCode,WorkDir%1000,JobName%200"]
            for state, where, code, folder, job_name in rows(self.commands.ask(shlex.join(query)), 5):
                is_renamed = not job_name.startswith("arno-") and folder.endswith("/logs")
                found = job_state(handle, state, where, "", code)
                if found.phase == "ended" and (job_name == sbatch.array_of(name)[0] or is_renamed):
                    return found
        return JobState("absent")

    def cancel(self, jobs: Sequence[JobId]) -> None:
        """Cancel jobs by their present ids, since Slurm may have given a recorded one to another job."""
        self.queue.refresh(now=bool(self.queue.failure) or any(job.name not in self.queue.jobs for job in jobs))
        states = (self.queue.jobs[job.name] for job in jobs if job.name in self.queue.jobs)
        if handles := [str(state.handle) for state in states if state.phase != "ended" or state.ending == "barred"]:
            self.commands.ask(shlex.join(["scancel", "--quiet", *handles]))

    def load(self) -> Load:
        """Return the free room on each node, asking Slurm at most once in the target's `poll_seconds`."""
        if time.monotonic() - self.loaded >= self.target.poll_seconds:
            self.last_load = self._load()
            self.loaded = time.monotonic()
        return self.last_load

    def _load(self) -> Load:
        """Ask `sinfo` for the free room on each node, or say why there is none. Refuse an unknown partition."""
        try:
            text = self._sinfo(nodes.LOAD_FIELDS)
        except Away as error:
            return shell.unreachable(error)
        if not text.strip():
            raise Refused(f"{self.name} has no partition named {self.target.partition}. Correct the site file.")
        rooms = nodes.free_rooms(text)
        return Load(rooms, None if rooms else f"{self.name}: sinfo shows no node in service")
