"""The backend for a Ray cluster, which it reaches through the Jobs API. The driver needs no Ray of its own."""

import os
import shlex
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import httpx

from arno.backends import container_scripts, shell
from arno.backends.protocol import JobId, JobState, Submission
from arno.backends.ray.settings import RayTarget
from arno.errors import ArnoError, Refused
from arno.placement.load import Load, Room
from arno.system import tls, transport
from arno.system.waiting import Away

T = TypeVar("T")
_MOST_JOBS = 64  # each job has a process on the head node, even while it waits


def _token() -> str | None:
    """Return the cluster's token, from the places where Ray's own client looks."""
    if os.environ.get("RAY_AUTH_MODE") == "disabled":
        return None
    file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
    return os.environ.get("RAY_AUTH_TOKEN") or (file.read_text().strip() if file.is_file() else None)


class RayBackend:
    def __init__(self, name: str, target: RayTarget) -> None:
        self.name = name
        self.target = target
        headers = {"Authorization": f"Bearer {token}"} if (token := _token()) else {}
        address = str(target.address)
        timeout = httpx.Timeout(30, connect=5)
        if token:
            transport.require_protected(address, f"The target {name}", "Ray's token")
        trusted = address.startswith("https:") and tls.authorities()
        self.http = httpx.Client(base_url=address, headers=headers, timeout=timeout, verify=trusted or True)

    def _request(self, method: str, path: str, body: Any = None) -> Any:
        """Return the answer of the Jobs API, or None if there is no such job.

        Raise Refused if Ray refuses the token or finds the request bad, and `Away` for any other failure.
        """
        try:
            response = self.http.request(method, path, json=body)
        except httpx.TransportError as error:
            raise Away(f"{self.target.address} does not answer: {error or type(error).__name__}") from None
        if response.status_code in (401, 403):
            raise Refused(f"{self.name} refused the token. Set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH to the cluster's.")
        if response.status_code == 404 and "does not exist" in response.text:
            return None
        if response.is_error:
            failure = Refused if response.status_code == 400 else Away
            raise failure(f"{self.name} answered {response.status_code}: {shell.last_line(response.text)[:300]}")
        return response.json()

    def _each(self, function: Callable[[Any], T], jobs: Sequence[Any]) -> list[T]:
        """Call a function for each job, side by side.

        The API takes one job in each request, and its list of jobs is the cluster's whole history.
        """
        with ThreadPoolExecutor(8) as pool:
            return list((pool.map if len(jobs) > 1 else map)(function, jobs))

    def submit(self, jobs: Sequence[Submission]) -> list[str | ArnoError]:
        def answer(job: Submission) -> str | ArnoError:
            try:
                return self._submit(job)
            except (Away, Refused) as error:
                return error

        return self._each(answer, jobs)

    def poll(self, jobs: Sequence[JobId]) -> list[JobState]:
        return self._each(self._state, [job.name for job in jobs])

    def cancel(self, jobs: Sequence[JobId]) -> None:
        self._each(lambda job: self._request("POST", f"/api/jobs/{job.name}/stop"), jobs)

    def forget(self, jobs: Sequence[JobId]) -> None:
        """Do nothing, since Ray keeps the history of jobs for its dashboard."""

    def most_jobs(self) -> int:
        return _MOST_JOBS

    def most_alike(self) -> int:
        return 1

    def poll_pause(self, jobs: int, quiet_seconds: float) -> float:
        return min(5.0, 0.05 * jobs + quiet_seconds / 25)

    def processes(self, jobs: Sequence[JobId]) -> list[str]:
        return []

    def _submit(self, job: Submission) -> str:
        """Submit one job and return its name, which is the handle. An outage is no error if Ray has the job anyway."""
        lines = container_scripts.worker_lines(job, self.target, shlex.join(job.arguments))
        room = job.share.each
        body = {
            "submission_id": job.name,
            "entrypoint": "exec " + shlex.join(["bash", "-c", "\n".join(lines)]),
            "entrypoint_num_cpus": room.cpus,
            "entrypoint_num_gpus": room.gpus or None,
            "entrypoint_memory": room.memory or None,
            # Ray would allow 3 s between TERM and KILL, too little to save a checkpoint.
            "runtime_env": {"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(int(job.stop_seconds) + 5)}},
        }
        try:
            self._request("POST", "/api/jobs/", body)
        except Away:
            if not self._request("GET", f"/api/jobs/{job.name}"):
                raise
        return job.name

    def _state(self, name: str) -> JobState:
        """Ask Ray for the state of the named job. The state is "unknown" if the cluster does not answer."""
        try:
            if not (info := self._request("GET", f"/api/jobs/{name}")):
                return JobState("absent")
        except Away as error:
            return JobState("unknown", detail=str(error))
        nodes = (node[:12],) if (node := info.get("driver_node_id")) else ()
        status = info.get("driver_exit_code")
        message = info.get("message") or ""
        match info["status"]:
            case "PENDING":
                return JobState("queued", name, detail="resources")
            case "SUCCEEDED":
                return JobState("ended", name, 0, nodes=nodes)
            case "STOPPED":
                return JobState("ended", name, ending="interrupted", nodes=nodes)
            case "FAILED" if status is not None and status > 0:
                return JobState("ended", name, status, detail=message[-2000:], nodes=nodes)
            case "FAILED":
                ending = "memory" if "running low on memory" in message else "lost"
                return JobState("ended", name, ending=ending, detail=message.partition("\n")[0][:300], nodes=nodes)  # type: ignore[arg-type]
        return JobState("running", name, nodes=nodes)

    def load(self) -> Load:
        try:
            status = self._request("GET", "/api/cluster_status")["data"]["clusterStatus"]
        except Away as error:
            return Load(down=str(error))
        usage = ((status or {}).get("loadMetricsReport") or {}).get("usageByNode")
        if not usage:  # The cluster answers but gives no figures, so Ray's own queue decides.
            return Load((Room(self.target.cpus, self.target.memory, self.target.gpus),) * self.target.nodes)
        free = ({name: total - used for name, (used, total) in node.items()} for node in usage.values())
        return Load(tuple(Room(node.get("CPU", 0), node.get("memory", 0), node.get("GPU", 0)) for node in free))
