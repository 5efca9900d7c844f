"""Slurm, through its own commands, here or over ssh."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from arno.backends import shell
from arno.backends.protocol import Busy, JobId, JobState, Submission
from arno.errors import ArnoError, Refused
from arno.namespace.jobs import REPORTED, Ending
from arno.placement.load import Load, Room
from arno.placement.topology import Topology, expand
from arno.site import Target
from arno.waiting import Away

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
_TOO_MANY = re.compile(r"(Max|Grp)SubmitJob")  # these limits clear as jobs end
_MOST_JOBS = 1000
_SCRUB = 'for v in ${!SLURM_@} ${!SBATCH_@} ${!SQUEUE_@} ${!SACCT_@}; do [ "$v" = SLURM_CONF ] || unset "$v"; done; '


def _array_of(name: str) -> tuple[str, int | None]:
    """The name that Slurm knows a job by, and its index if it is a task of an array."""
    match = re.fullmatch(r"(.*-[0-9a-f]+)_(\d+)", name)
    return (match[1], int(match[2])) if match else (name, None)


def script(job: Submission, target: Target) -> str:
    """For a task of an array it is that of all the tasks, whose arguments differ only in the job's name."""
    base, index = _array_of(job.name)
    name = shlex.quote(base) + ("" if index is None else '_"$SLURM_ARRAY_TASK_ID"')
    arguments = " ".join(name.join(map(shlex.quote, word.split(job.name))) for word in job.arguments)
    env = job.environment or shell.default_environment(target)
    lines = ["#!/bin/bash", "export SLURM_EXPORT_ENV=ALL"]
    if env.image and target.container == "apptainer":
        binds = [f"--bind={path}" for path in _folders(target)]
        inner = "\n".join(shell.worker_lines(env, arguments))
        lines.append(
            "exec "
            + shlex.join(
                ["apptainer", "exec", *(["--nv"] * bool(job.share.gpus)), *binds, env.image, "bash", "-c", inner]
            )
        )
    else:
        lines += shell.worker_lines(env, arguments)
    return "\n".join(lines) + "\n"


def _folders(target: Target) -> list[str]:
    return [path for path in (*target.mounts.values(), target.workdir) if path and path.startswith("/")]


def options(job: Submission, target: Target) -> list[str]:
    room, nodes = job.share.each, job.share.nodes
    tasks = -(-job.ranks // nodes) if job.ranks else 1
    flags = ["--parsable", "--no-requeue", f"--job-name={_array_of(job.name)[0]}", f"--nodes={nodes}"]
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
        self.array_size: int | None = None  # the most that one submission may hold, once a limit has refused more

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

    def most_jobs(self) -> int:
        return _MOST_JOBS

    def most_alike(self) -> int:
        with suppress(Away):
            return self._largest_array
        return 1

    @cached_property
    def _largest_array(self) -> int:
        """A task's index is below MaxArraySize, which is 0 where arrays are off."""
        config = self._ask("scontrol show config")
        limits = re.findall(r"(?m)^MaxArraySize *= *(\d+)|\bmax_array_tasks=(\d+)", config)
        return max(1, min([_MOST_JOBS, *(int(size or tasks) for size, tasks in limits)]))

    def poll_pause(self, jobs: int, quiet_seconds: float) -> float:
        return min(20.0, 0.2 + min(5, 0.05 * (jobs - 1)) + quiet_seconds / 10)

    def processes(self, jobs: Sequence[JobId]) -> list[str]:
        return []

    def submit(self, jobs: Sequence[Submission]) -> list[str | ArnoError]:
        arrays = defaultdict(list)
        for job in jobs:
            arrays[_array_of(job.name)[0]].append(job)
        answers: dict[str, str | ArnoError] = {}
        for alike in arrays.values():
            try:
                answers |= self._submit(alike[: self.array_size])
            except (Away, Busy, Refused) as error:
                answers |= dict.fromkeys((job.name for job in alike[: self.array_size]), error)
        later = Busy(f"{self.name} takes no more jobs now")
        return [answers.get(job.name, later) for job in jobs]

    def _submit(self, jobs: list[Submission]) -> dict[str, str | ArnoError]:
        """One job, or some tasks of one array. Looking first makes a second submission of a name harmless."""
        job, (base, index) = jobs[0], _array_of(jobs[0].name)
        flags = options(job, self.target)
        if job.share.nodes > 1:
            flags += self._layout[0].flags(job.share.nodes, *self._layout[1:])
        known: dict[str, str | ArnoError] = {}
        if index is None:
            query = f"squeue --noheader --states=all --name={shlex.quote(base)} --format=%i"
            guard = f'id=$({query}) || exit; [ -z "$id" ] || {{ echo "$id"; exit; }}; '
            flags.append("--output=%x.out")
        else:
            known = {name: str(state.handle) for name, state in self._queue([base]).items()}
            if not (jobs := [each for each in jobs if each.name not in known]):
                return known
            guard, indices = "", ",".join(str(_array_of(each.name)[1]) for each in jobs)
            flags += [f"--array={indices}", "--output=%x_%a.out"]
        folder = f"(umask 077; mkdir -p {self.logs}) && cd {self.logs} && find . -name '*.out' -mtime +14 -delete; "
        done = self.shell.run(f"{_SCRUB}{guard}{folder}sbatch {shlex.join(flags)}", script(job, self.target))
        handle = shell.last_line(done.stdout).partition(";")[0]
        if done.returncode == 0 and handle.isdigit():
            return known | {each.name: handle + each.name.removeprefix(base) for each in jobs}
        if _TOO_MANY.search(done.stderr):
            self.array_size = max(1, len(jobs) // 2)
            return known
        if done.returncode == 0 or _NO_CONTROLLER.search(done.stderr) or "slurm_load_jobs" in done.stderr:
            raise Away(f"{self.name}: {shell.last_line(done.stderr)}")
        raise Refused(f"{self.name} refused the job: {done.stderr.strip()[-500:]}")

    def poll(self, jobs: Sequence[JobId]) -> list[JobState]:
        try:
            listed = self._queue(_array_of(job.name)[0] for job in jobs)
        except Away as error:
            return [JobState("unknown", detail=str(error))] * len(jobs)
        return [self._completed(job, listed.get(job.name)) for job in jobs]

    def _queue(self, names: Iterable[str]) -> dict[str, JobState]:
        """By the name that Arno gave each job."""
        fields = "Name:200|,JobArrayID:40|,State:30|,NodeList:4000|,Reason:100|,exit_code:20"
        listed = ",".join(dict.fromkeys(names))
        query = ["squeue", "--noheader", "--array", "--states=all", f"--name={listed}", f"--Format={fields}"]
        rows = [[cell.strip() for cell in line.split("|")] for line in self._ask(shlex.join(query)).splitlines()]
        return {row[0] + "".join(row[1].partition("_")[1:]): job_state(*row[1:]) for row in rows if len(row) == 6}

    def _completed(self, job: JobId, state: JobState | None) -> JobState:
        """With what squeue does not say."""
        try:
            state = state or self._forgotten(*job)
            if state.phase == "ended" and state.status not in (None, 0, REPORTED) and state.ending is None:
                tail = self._ask(f"tail -c 2000 {self.logs}/{shlex.quote(job.name)}.out || true")
                state = replace(state, detail=tail)
            return replace(state, span=self._layout[0].span(state.nodes)) if len(state.nodes) > 1 else state
        except Away as error:
            return JobState("unknown", detail=str(error))

    def _forgotten(self, name: str, handle: str | None) -> JobState:
        """Silence from squeue proves nothing: the controller must say that it has no such job."""
        if not handle:
            return JobState("absent")
        name, index = _array_of(name)
        done = self.shell.run(f"scontrol show job {shlex.quote(handle)}")
        reused = done.returncode == 0 and "JobName=" in done.stdout and f"JobName={name}" not in done.stdout
        # A task that is cancelled while it waits leaves no record of its own, though its array has one.
        dropped = index is not None and (
            "not found" in done.stderr + done.stdout or "JobState=CANCELLED" in done.stdout
        )
        if "Invalid job id" not in done.stderr + done.stdout and not reused and not dropped:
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

    def cancel(self, jobs: Sequence[JobId]) -> None:
        """By their present ids, since Slurm may have given a recorded one to another job."""
        listed = self._queue(_array_of(job.name)[0] for job in jobs)
        states = (listed[job.name] for job in jobs if job.name in listed)
        if handles := [str(state.handle) for state in states if state.phase != "ended" or state.ending == "unfit"]:
            self._ask(shlex.join(["scancel", "--quiet", *handles]))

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
