"""The backend for a few machines that are reached by ssh, such as a pair of GB10s. Each keeps a ledger of its own."""

import socket
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from arno.backends import shell
from arno.backends.local import host_states
from arno.backends.local.backend import LocalBackend
from arno.backends.local.host_states import JobPlace, joined_name
from arno.backends.local.settings import ProcessTarget
from arno.backends.protocol import Busy, JobId, JobState, Submission
from arno.backends.ssh import LoginNeeded
from arno.errors import ArnoError, Refused
from arno.placement.load import Load, Room, less
from arno.system.waiting import Away
from arno.worker.nodes.membership import Membership

_SPARED_SECONDS = 20  # A host that gave no answer is not asked again for this long, since each try takes seconds.


@dataclass
class Survey:
    """What one host has said of itself before a submission."""

    machine: str
    free: Room
    handles: dict[str, str]  # of the jobs that it has started already, by name


class HostsBackend:
    def __init__(self, name: str, target: ProcessTarget) -> None:
        self.name = name
        self.target = target
        self.hosts = {host: LocalBackend(host, target.of_host(host)) for host in target.hosts}
        self._silent: dict[str, tuple[float, Away]] = {}  # Until when each host is not asked, and its last error.
        self._share_workdir: set[tuple[str, str]] = set()  # The pairs of hosts that are known to share the workdir.

    def _ask(self, method: str, arguments: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
        """Call a method of several hosts' ledgers at once. Return by host the answer, or the ArnoError in its place."""

        def ask(host: str) -> Any:
            until, earlier = self._silent.get(host, (0, None))
            if time.monotonic() < until:
                return earlier
            try:
                return self.hosts[host].call(method, **arguments[host])
            except (Away, Refused) as error:
                if isinstance(error, Away) and not isinstance(error, LoginNeeded):
                    self._silent[host] = time.monotonic() + _SPARED_SECONDS, error
                return error

        with ThreadPoolExecutor(len(self.hosts)) as pool:
            return dict(zip(arguments, pool.map(ask, arguments), strict=True))

    def submit(self, jobs: Sequence[Submission]) -> list[str | ArnoError]:
        names = [name for job in jobs for name in (job.name, joined_name(job.name))]
        answers = self._ask("survey", {host: {"names": names} for host in self.hosts})
        surveys = {
            host: Survey(answer["machine"], Room(*answer["load"]), answer["handles"])
            for host, answer in answers.items()
            if not isinstance(answer, ArnoError)
        }
        faults = [answer for answer in answers.values() if isinstance(answer, ArnoError)]
        return [self._submit(job, surveys, faults) for job in jobs]

    def _submit(self, job: Submission, surveys: dict[str, Survey], faults: list[ArnoError]) -> str | ArnoError:
        """Start one job on the hosts that have the most free cores, and take its share off their surveys."""
        joined = [host for host, survey in surveys.items() if joined_name(job.name) in survey.handles]
        for host, survey in surveys.items():
            if job.name in survey.handles:
                return str(JobPlace((host, *joined), survey.handles[job.name]))
        if joined:  # An earlier submission was cut short.
            self._retract(job, joined)
            return Busy(f"{self.name} has no room now")
        with_room = [host for host, survey in surveys.items() if survey.free.holds(job.share.held)]
        chosen = sorted(with_room, key=lambda host: -surveys[host].free.cpus)[: job.share.nodes]
        if len(chosen) < job.share.nodes:
            refusals = [fault for fault in faults if isinstance(fault, Refused)]
            if refusals and len(self.hosts) - len(refusals) < job.share.nodes:
                return refusals[0]
            return Busy(str(faults[0]) if faults else f"{self.name} has no room now")
        answer = self._start_on_all(job, chosen, surveys) if len(chosen) > 1 else self._start(job, chosen[0])
        if isinstance(answer, ArnoError):
            return answer
        for host in chosen:
            [surveys[host].free] = less(Load((surveys[host].free,)), job.share).free
        return str(JobPlace(tuple(chosen), answer))

    def _start(self, job: Submission, host: str) -> str | ArnoError:
        """Start one worker on a host, and return the handle that the host gives it."""
        return self.hosts[host].submit([job])[0]

    def _start_on_all(self, job: Submission, hosts: list[str], surveys: dict[str, Survey]) -> str | ArnoError:
        """Start a worker on each of some hosts, or else on none, and return the first host's handle.

        The first host comes last, since the step begins only once its worker has found all the others.
        """
        if fault := self._obstacle_to_joining(hosts, surveys):
            return fault
        assert self.target.interface and self.target.workdir
        membership = Membership(nodes=len(hosts), interface=self.target.interface, workdir=self.target.workdir)

        def part(rank: int) -> Submission:
            arguments = (*job.arguments, membership.model_dump_json(), str(rank))
            return replace(job, name=joined_name(job.name) if rank else job.name, arguments=arguments)

        for rank, host in enumerate(hosts[1:], 1):
            if isinstance(answer := self._start(part(rank), host), ArnoError):
                self._retract(job, hosts[1 : rank + 1])
                return Busy(str(answer)) if isinstance(answer, Away) else answer
        answer = self._start(part(0), hosts[0])
        if isinstance(answer, Busy | Refused):  # With no answer, the job may have started.
            self._retract(job, hosts[1:])
        return answer

    def _retract(self, job: Submission, hosts: list[str]) -> None:
        """Take a job's workers off hosts other than its first. One that cannot be reached gives up by itself."""
        self._ask("retract", {host: {"names": [joined_name(job.name)]} for host in hosts})

    def _obstacle_to_joining(self, hosts: list[str], surveys: dict[str, Survey]) -> ArnoError | None:
        """Return why some hosts cannot take a job together, or None if they share the target's working folder."""
        first, *others = hosts
        if len({surveys[host].machine for host in hosts}) < len(hosts):
            return Refused(f"The hosts of {self.name} need different host names, and {', '.join(hosts)} have not.")
        if unchecked := [host for host in others if (first, host) not in self._share_workdir]:
            neighbours = self._ask("neighbours", {first: {}})[first]
            if isinstance(neighbours, ArnoError):
                return Busy(str(neighbours))
            for host in unchecked:
                if surveys[host].machine not in neighbours:
                    return Refused(
                        f"{first} and {host} do not share {self.target.workdir}, which is the workdir of {self.name}. "
                        "Give it a folder that all its hosts mount at the same path."
                    )
                self._share_workdir.add((first, host))
        return None

    def _hosts_of(self, job: JobId) -> list[str]:
        """Return the hosts that a job may be on."""
        named = JobPlace.parse(job.handle).hosts if job.handle else self.hosts
        return [host for host in named if host in self.hosts]

    def poll(self, jobs: Sequence[JobId]) -> list[JobState]:
        wanted: dict[str, list[JobId]] = {}
        for job in jobs:
            for host in self._hosts_of(job):
                wanted.setdefault(host, []).extend(host_states.parts_on(host, job))
        answers = self._ask("poll", {host: {"jobs": parts} for host, parts in wanted.items()})
        states: dict[str, dict[str, JobState]] = {}  # by the name of a part, and then by host
        for host, parts in wanted.items():
            for index, part in enumerate(parts):
                answer = answers[host]
                state = shell.unknown(answer) if isinstance(answer, ArnoError) else JobState(**answer[index])
                states.setdefault(part.name, {})[host] = state
        return [
            host_states.of_job(job, states.get(job.name, {}), states.get(joined_name(job.name), {})) for job in jobs
        ]

    def cancel(self, jobs: Sequence[JobId]) -> None:
        """Send TERM to the jobs' workers on each host that answers, and then raise if one did not."""
        names: dict[str, list[str]] = {}
        for job in jobs:
            for host in self._hosts_of(job):
                names.setdefault(host, []).extend([job.name, joined_name(job.name)])
        for answer in self._ask("cancel", {host: {"names": each} for host, each in names.items()}).values():
            if isinstance(answer, ArnoError):
                raise answer

    def forget(self, jobs: Sequence[JobId]) -> None:
        """End any worker that still waits for its job's first host. The ledgers drop their entries after a week."""
        if spread := [job for job in jobs if len(self._hosts_of(job)) > 1]:
            with suppress(Away, Refused):
                self.cancel(spread)

    def load(self) -> Load:
        answers = list(self._ask("load", {host: {} for host in self.hosts}).values())
        rooms = tuple(Room(*answer) for answer in answers if not isinstance(answer, ArnoError))
        return Load(free=rooms) if rooms else shell.unreachable(answers[0])

    def relay(self, job: JobId, host: str, port: int, connection: socket.socket) -> None:
        for first in self._hosts_of(job)[:1]:
            self.hosts[first].relay(job, host, port, connection)

    def most_jobs(self) -> int:
        return self.target.cpus * len(self.hosts)

    def most_alike(self) -> int:
        return 1

    def poll_pause(self, jobs: int, quiet_seconds: float) -> float:
        return min(2.0, 0.1 + quiet_seconds / 25)

    def processes(self, jobs: Sequence[JobId]) -> list[str]:
        return []
