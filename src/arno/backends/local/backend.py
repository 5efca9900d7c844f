"""The backend for a single machine. Each job is a process here, or over ssh when the flow runs elsewhere."""

import json
import shlex
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from arno.backends import container_scripts, shell
from arno.backends.local.ledger import Ledger
from arno.backends.protocol import Busy, JobId, JobState, Submission
from arno.backends.ssh import LoginNeeded
from arno.code import libraries
from arno.errors import ArnoError, Refused
from arno.placement.load import Load, Room
from arno.site.site_file import Environment, Target
from arno.system.waiting import Away


class ForkServer:
    """The driver's end of `arno.worker.fork_server`."""

    def __init__(self, preload: tuple[str, ...], environment: dict[str, str]) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "arno.worker.fork_server", *preload],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        self.lock = threading.Lock()
        self.ready = False

    def ask(self, request: dict[str, Any] | None) -> str:
        """Have a worker forked, and return its token. With no request, only wait until the server is up."""
        assert self.process.stdin and self.process.stdout
        with self.lock:
            try:
                self.ready = self.ready or bool(self.process.stdout.readline())
                if request is None:
                    return ""
                print(json.dumps(request), file=self.process.stdin, flush=True)
                if answer := self.process.stdout.readline():
                    return answer.strip()
            except BrokenPipeError:
                pass
            except BaseException:  # such as Ctrl-C, after which the next answer would be to the wrong request
                self.process.kill()
                raise
        raise Away("the process that starts local workers has ended")


_fork_servers: dict[tuple[str, ...], tuple[Any, ForkServer]] = {}
_lock = threading.Lock()


def fork_server(preload: tuple[str, ...], environment: dict[str, str] | None = None) -> ForkServer:
    """Return the fork server for a set of preloaded libraries. Start a new one if the libraries may have changed."""
    environment = environment or shell.environment() | {"PYTHONHASHSEED": "0"}
    state = libraries.stamp(), environment.get("PYTHONPATH")
    with _lock:
        known = _fork_servers.get(preload)
        if not known or known[0] != state or known[1].process.poll() is not None:
            if known:
                known[1].process.kill()
            _fork_servers[preload] = known = state, ForkServer(preload, environment)
        return known[1]


class LocalBackend:
    def __init__(self, name: str, target: Target) -> None:
        self.name = name
        self.target = target
        self.shell = shell.Shell(name, target.ssh)
        self.desk: dict[str, Any] = {
            "workdir": target.workdir,
            "cpus": target.cpus,
            "memory": target.memory,
            "gpus": target.gpus,
            "shared_gpu": target.unified_memory,
        }

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger(**self.desk)

    def submit(self, jobs: Sequence[Submission]) -> list[str | ArnoError]:
        try:
            handles = self._call("submit", jobs=list(map(self._request, jobs)))
        except (Away, Refused) as error:
            return [Busy(str(error)) if isinstance(error, LoginNeeded) else error] * len(jobs)
        return [handle or Busy(f"{self.name} has no room now") for handle in handles]

    def _request(self, job: Submission) -> dict[str, Any]:
        """Return what the ledger needs to start a job: a name, resources, and a script or a function that forks.

        If the job can be forked from this Python, start the fork server if need be, and wait until it is ready.
        """
        room = job.share.each
        env = job.environment or shell.default_environment(self.target)
        request = {"name": job.name, "cpus": room.cpus, "memory": room.memory, "gpus": room.gpus}
        if not (self.target.here and not (env.setup or env.image) and env.python == sys.executable):
            unset = [f"unset {name}" for name in sorted(shell.withheld())] if self.target.here else []
            return request | {
                "script": "\n".join(
                    [*unset, *container_scripts.worker_lines(job, self.target, shlex.join(job.arguments))]
                )
            }
        environment = shell.environment() | {"PYTHONHASHSEED": "0"}
        parent = fork_server(job.preload, environment)
        parent.ask(None)  # Wait for the server now, and not under the ledger's lock.

        def fork(variables: dict[str, str], log: Path, exit_file: Path) -> str:
            files = {"log": str(log), "exit_file": str(exit_file)}
            return parent.ask({"argv": job.arguments, "environment": environment | variables} | files)

        return request | {"script": fork}

    def poll(self, jobs: Sequence[JobId]) -> list[JobState]:
        try:
            states = self._call("poll", jobs=jobs)
        except (Away, Refused) as error:
            return [shell.unknown(error)] * len(jobs)
        return [JobState(**state | {"nodes": tuple(state.get("nodes", ()))}) for state in states]

    def cancel(self, jobs: Sequence[JobId]) -> None:
        self._call("cancel", names=[job.name for job in jobs])

    def forget(self, jobs: Sequence[JobId]) -> None:
        """Do nothing, since the ledger drops its entries after a week."""

    def most_jobs(self) -> int:
        return self.target.cpus

    def most_alike(self) -> int:
        return 1

    def poll_pause(self, jobs: int, quiet_seconds: float) -> float:
        return 0 if self.target.here else min(2.0, 0.1 + quiet_seconds / 25)

    def processes(self, jobs: Sequence[JobId]) -> list[str]:
        places = (job.handle.partition("/") for job in jobs if job.handle and self.target.here)
        return [token for machine, _, token in places if machine == socket.gethostname()]

    def load(self) -> Load:
        try:
            return Load(free=(Room(*self._call("load")),))
        except Away as error:
            return shell.unreachable(error)

    def _call(self, method: str, **arguments: Any) -> Any:
        """Call a method of the machine's ledger, directly or over ssh."""
        if self.target.here:
            return getattr(self._ledger, method)(**arguments)
        env = shell.default_environment(self.target)
        # The ledger tracks the host's processes, so it runs outside any image.
        env = Environment() if env.image else env
        # The set-up lines may print, and may not read the request.
        setup = shlex.quote("\n".join(env.setup))
        script = f"eval {setup} </dev/null >&2; {shell.path(env.python)} -P -m arno.backends.local.ledger"
        done = self.shell.run(script, json.dumps([self.desk, method, arguments]))
        if done.returncode:
            raise Refused(f"The default environment of {self.name} cannot run Arno: {shell.last_line(done.stderr)}")
        return json.loads(shell.last_line(done.stdout))
