"""Slurm, through its own commands, here or over ssh."""

import math
import re
import shlex
import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from arno.backends import shell
from arno.backends.protocol import JobState, Submission
from arno.errors import Refused
from arno.namespace.jobs import Ending
from arno.patience import Away
from arno.placement.load import Load, Room
from arno.placement.topology import Topology, expand
from arno.site import Target

# Any state that is not listed counts as alive, so one that a later Slurm adds cannot end a job.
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
# Slurm accepts these jobs, and would keep them pending for ever.
_HOPELESS = re.compile(r"Partition(Time|Node)Limit|PartitionConfig|Invalid(Account|QOS)|(Assoc|QOS)Max\w+PerJob\w*")
_NO_CONTROLLER = re.compile(r"Unable to contact|timed out|Zero Bytes|Connection re|temporarily|try again|standby", re.I)
_SCRUB = 'for v in ${!SLURM_@} ${!SBATCH_@} ${!SQUEUE_@} ${!SACCT_@}; do [ "$v" = SLURM_CONF ] || unset "$v"; done; '


def script(job: Submission, target: Target) -> str:
    env = job.environment or shell.default_environment(target)
    lines = ["#!/bin/bash", "export SLURM_EXPORT_ENV=ALL"]
    if env.image and target.container == "apptainer":
        binds = [f"--bind={path}" for path in _folders(target)]
        inner = "\n".join(shell.worker_lines(env, job.arguments))
        lines.append(
            "exec "
            + shlex.join(
                ["apptainer", "exec", *(["--nv"] * bool(job.share.gpus)), *binds, env.image, "bash", "-c", inner]
            )
        )
    else:
        lines += shell.worker_lines(env, job.arguments)
    return "\n".join(lines) + "\n"


def _folders(target: Target) -> list[str]:
    return [path for path in (*target.mounts.values(), target.workdir) if path and path.startswith("/")]


def options(job: Submission, target: Target) -> list[str]:
    room, nodes = job.share.each, job.share.nodes
    tasks = -(-job.ranks // nodes) if job.ranks else 1
    flags = ["--parsable", "--no-requeue", f"--job-name={job.name}", f"--nodes={nodes}"]
    flags += [f"--ntasks-per-node={tasks}", f"--cpus-per-task={math.ceil(room.cpus / tasks)}"]
    flags += [
        f"--{key}={value}" for key in ("partition", "account", "qos", "reservation") if (value := getattr(target, key))
    ]
    if room.memory:
        flags.append(f"--mem={math.ceil(room.memory / 2**20)}M")
    if room.gpus:
        flags.append(f"--gres={target.gres}:{room.gpus}")
    # The minutes are an estimate, so the job gets room to overrun it.
    limits = [limit for limit in (job.minutes and math.ceil(job.minutes * 1.5 + 10), target.max_minutes) if limit]
    if limits:
        flags.append(f"--time={min(limits)}")
    if job.resumable and min(limits, default=10) >= 10:  # Slurm may warn 60 s early, which a short job cannot spare
        flags.append(f"--signal=B:USR1@{math.ceil(job.stop_seconds) + 60}")
    env = job.environment or shell.default_environment(target)
    if env.image and target.container == "pyxis":
        flags.append(f"--container-image={env.image}")
        if folders := _folders(target):
            flags.append("--container-mounts=" + ",".join(f"{path}:{path}" for path in folders))
    return flags


def job_state(handle: str, state: str, nodes: str, reason: str = "", code: str = "") -> JobState:
    """From a row of squeue, whose code is a wait status, or of sacct, whose code is `status:signal`."""
    word, given = state.split(" ")[0].rstrip("+"), () if nodes.startswith(("None", "(null)")) else tuple(expand(nodes))
    if word == "PENDING" and _HOPELESS.fullmatch(reason):
        detail = f"Slurm will never start this job ({reason}). Make the site file's limits match the partition's."
        return JobState("ended", handle, ending="unfit", detail=detail)
    if word not in _ENDED:
        return JobState(
            "queued" if word == "PENDING" else "running", handle, detail=reason.replace("None", ""), nodes=given
        )
    status = None
    if match := re.fullmatch(r"(\d+):(\d+)", code):
        status = None if int(match[2]) else int(match[1])
    elif code.isdigit() and not int(code) & 0x7F:
        status = int(code) >> 8
    return JobState("ended", handle, status if _ENDED[word] is None else None, _ENDED[word], word, given)


class SlurmBackend:
    def __init__(self, name: str, target: Target) -> None:
        self.name, self.target, self.shell = name, target, shell.Shell(name, target.ssh)
        self.logs = shell.path(f"{target.workdir or '~/.arno/work'}/logs")
        self.lock = threading.Lock()
        self.watched: dict[str, JobState | None] = {}
        self.asked, self.quiet_since = 0.0, time.monotonic()

    def _ask(self, command: str) -> str:
        done = self.shell.run(_SCRUB + command)
        if done.returncode == 127:
            raise Refused(f"{self.name}: {shell.last_line(done.stderr)}. Set its ssh key to the cluster's login node.")
        if done.returncode:
            raise Away(f"{self.name}: {shell.last_line(done.stderr)}")
        return done.stdout

    def _sinfo(self, fields: str) -> str:
        partition = ["--partition", self.target.partition] if self.target.partition else []
        return self._ask(shlex.join(["sinfo", "--noheader", "--Node", *partition, "--Format", fields]))

    @cached_property
    def _layout(self) -> tuple[Topology, list[str], tuple[int, ...]]:
        version, _, topology = self._ask("sinfo --version && { scontrol show topology || true; }").partition("\n")
        numbers = tuple(map(int, re.findall(r"\d+", version)[:2]))
        return Topology.parse(topology), self._sinfo("NodeList:200").split(), numbers

    def submit(self, job: Submission) -> str:
        flags = options(job, self.target)
        if job.share.nodes > 1:
            flags += self._layout[0].flags(job.share.nodes, *self._layout[1:])
        known = f"squeue --noheader --states=all --name={shlex.quote(job.name)} --format=%i"
        # Looking first makes a second submission of the same name harmless.
        command = (
            f'id=$({known}) || exit; [ -z "$id" ] || {{ echo "$id"; exit; }}; '
            f"(umask 077; mkdir -p {self.logs}) && cd {self.logs} && find . -name '*.out' -mtime +14 -delete; "
            f"sbatch --output=%x.out {shlex.join(flags)}"
        )
        done = self.shell.run(_SCRUB + command, script(job, self.target))
        handle = shell.last_line(done.stdout).partition(";")[0]
        if done.returncode == 0 and handle.isdigit():
            self.quiet_since = time.monotonic()
            return handle
        if done.returncode == 0 or _NO_CONTROLLER.search(done.stderr) or "slurm_load_jobs" in done.stderr:
            raise Away(f"{self.name}: {shell.last_line(done.stderr)}")
        raise Refused(f"{self.name} refused the job: {done.stderr.strip()[-500:]}")

    def poll(self, name: str, handle: str | None) -> JobState:
        with self.lock:
            # One query serves every job, and queries grow rarer while nothing changes.
            pause = min(20.0, 0.2 + (time.monotonic() - self.quiet_since) / 10)
            if self.watched.setdefault(name, None) is None or time.monotonic() - self.asked > pause:
                # Nobody asks again about a job whose result was seen before its end.
                self.watched = {
                    other: state
                    for other, state in self.watched.items()
                    if other == name or not state or state.phase not in ("ended", "absent")
                }
                self._refresh()
            state = self.watched[name] or JobState("unknown")
            if state.phase in ("ended", "absent"):
                del self.watched[name]
        try:
            if state.phase == "absent":
                state = self._forgotten(name, handle)
            if state.phase == "ended" and state.status and state.ending is None:
                tail = self._ask(f"tail -c 2000 {self.logs}/{shlex.quote(name)}.out || true")
                state = replace(state, detail=tail)
            return replace(state, span=self._layout[0].span(state.nodes)) if len(state.nodes) > 1 else state
        except Away as error:
            return JobState("unknown", detail=str(error))

    def _refresh(self) -> None:
        fields = "Name:200|,JobID:30|,State:30|,NodeList:4000|,Reason:100|,exit_code:20"
        query = ["squeue", "--noheader", "--states=all", f"--name={','.join(self.watched)}", f"--Format={fields}"]
        try:
            rows = [[cell.strip() for cell in line.split("|")] for line in self._ask(shlex.join(query)).splitlines()]
            found = {row[0]: job_state(*row[1:]) for row in rows if len(row) == 6}
            states = {name: found.get(name, JobState("absent")) for name in self.watched}
        except Away as error:
            states = dict.fromkeys(self.watched, JobState("unknown", detail=str(error)))
        if states != self.watched:
            self.quiet_since = time.monotonic()
        self.watched, self.asked = dict(states), time.monotonic()

    def _forgotten(self, name: str, handle: str | None) -> JobState:
        """Silence from squeue proves nothing: the controller must say that it has no such job."""
        if not handle:
            return JobState("absent")
        done = self.shell.run(f"scontrol show job {shlex.quote(handle)}")
        reused = done.returncode == 0 and "JobName=" in done.stdout and f"JobName={name}" not in done.stdout
        if "Invalid job id" not in done.stderr + done.stdout and not reused:
            return JobState("unknown", detail="squeue does not list it")
        with suppress(Away, Refused):  # accounting may be off
            query = ["sacct", "-nPX", "-j", handle, "--format=JobName%200,State,NodeList,ExitCode"]
            for row in (line.split("|") for line in self._ask(shlex.join(query)).splitlines()):
                if (
                    len(row) == 4
                    and row[0] == name
                    and (state := job_state(handle, row[1], row[2], "", row[3])).phase == "ended"
                ):
                    return state
        return JobState("absent")

    def cancel(self, name: str, handle: str | None) -> None:
        self._ask(f"scancel --name={shlex.quote(name)}")
        self.quiet_since = time.monotonic()

    def load(self) -> Load:
        try:
            text = self._sinfo(
                "NodeList:200|,StateLong:40|,CPUsState:40|,Memory:20|,AllocMem:20|,Gres:200|,GresUsed:200|,Available:10"
            )
        except Away as error:
            return Load(down=str(error))
        if not text.strip():
            raise Refused(f"{self.name} has no partition named {self.target.partition}. Correct the site file.")
        rooms = {}
        for row in ([cell.strip() for cell in line.split("|")] for line in text.splitlines()):
            if (
                len(row) == 8
                and row[7] == "up"
                and re.fullmatch(r"(idle|mixed|allocated|completing|planned|reserved)[+~#%-]?", row[1])
            ):
                memory = (int(row[3]) - int(row[4])) * 2**20
                rooms[row[0]] = Room(int(row[2].split("/")[1]), memory, _gpus(row[5]) - _gpus(row[6]))
        return Load(tuple(rooms.values()), None if rooms else f"{self.name}: sinfo shows no node in service")


def _gpus(gres: str) -> int:
    return sum(map(int, re.findall(r"gpu(?::[^:,]+)??:(\d+)(?=[(,]|$)", gres)))
