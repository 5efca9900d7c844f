"""A desk-side machine: a process here, or over ssh when the flow runs elsewhere."""

import json
import shlex
import subprocess
import sys
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

from arno.backends import shell
from arno.backends.desk import Desk
from arno.backends.protocol import Busy, JobState, Submission
from arno.code import libraries
from arno.errors import Refused
from arno.patience import Away
from arno.placement.load import Load, Room
from arno.site import Target

# Slow to import, and safe to fork once imported. A step's warm parent has the first of these that the step imports.
_PRELOADABLE = ("sentence_transformers", "peft", "transformers", "torch", "lancedb", "sklearn", "pandas", "numpy")


class Nursery:
    """The driver's end of `arno.worker.nursery`."""

    def __init__(self, preload: tuple[str, ...], environment: dict[str, str]) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "arno.worker.nursery", *preload],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        self.lock, self.ready = threading.Lock(), False

    def ask(self, request: dict[str, Any] | None) -> str:
        """A worker's token; with no request, just wait until the nursery is up."""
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


_nurseries: dict[tuple[str, ...], tuple[Any, Nursery]] = {}
_lock = threading.Lock()


def nursery(preload: tuple[str, ...]) -> Nursery:
    """One for each set of preloaded libraries, replaced when what it has loaded may be out of date."""
    environment = shell.environment() | {"PYTHONHASHSEED": "0"}
    state = libraries.stamp(), environment.get("PYTHONPATH")
    with _lock:
        known = _nurseries.get(preload)
        if not known or known[0] != state or known[1].process.poll() is not None:
            if known:
                known[1].process.kill()
            _nurseries[preload] = known = state, Nursery(preload, environment)
        return known[1]


class ProcessBackend:
    def __init__(self, name: str, target: Target) -> None:
        self.name, self.target = name, target
        self.desk: dict[str, Any] = {
            "workdir": target.workdir,
            "cpus": target.cpus,
            "memory": target.memory,
            "gpus": target.gpus,
            "shared_gpu": target.unified_memory,
        }

    @cached_property
    def _ledger(self) -> Desk:
        return Desk(**self.desk)

    def submit(self, job: Submission) -> str:
        room, env = job.share.each, job.environment or shell.default_environment(self.target)
        unset = [f"unset {name}" for name in sorted(shell.withheld())] if self.target.here else []
        script = "\n".join([*unset, *shell.worker_lines(env, job.arguments)])
        arguments = {"name": job.name, "cpus": room.cpus, "memory": room.memory, "gpus": room.gpus, "script": script}
        if self.target.here and not env.setup and env.python == sys.executable:
            real_gpu = room.gpus and not self.target.nominal_gpus  # a library may touch CUDA as it is imported
            parent = nursery(tuple(name for name in _PRELOADABLE if name in job.imports and not real_gpu)[:1])
            parent.ask(None)

            def fork(variables: dict[str, str], log: Path, exit_file: Path) -> str:
                environment = shell.environment() | {"PYTHONHASHSEED": "0"} | variables
                request = {"argv": job.arguments, "environment": environment}
                return parent.ask(request | {"log": str(log), "exit_file": str(exit_file)})

            arguments["spawn"] = fork
        if handle := self._call("submit", **arguments):
            return handle
        raise Busy(f"{self.name} has no room now")

    def poll(self, name: str, handle: str | None) -> JobState:
        try:
            state = self._call("poll", name=name, handle=handle)
        except (Away, Refused) as error:
            return JobState("unknown", detail=str(error))
        return JobState(**state | {"nodes": tuple(state.get("nodes", ()))})

    def cancel(self, name: str, handle: str | None) -> None:
        self._call("cancel", name=name)

    def load(self) -> Load:
        try:
            return Load(free=(Room(*self._call("load")),))
        except Away as error:
            return Load(down=str(error))

    def _call(self, method: str, **arguments: Any) -> Any:
        if self.target.here:
            return getattr(self._ledger, method)(**arguments)
        env = shell.default_environment(self.target)
        # The set-up lines may print, and may not read the request.
        setup = shlex.quote("\n".join(env.setup))
        script = f"eval {setup} </dev/null >&2; {shell.path(env.python)} -P -m arno.backends.desk"
        done = shell.Shell(self.name, self.target.ssh).run(script, json.dumps([self.desk, method, arguments]))
        if done.returncode:
            raise Refused(f"The default environment of {self.name} cannot run Arno: {shell.last_line(done.stderr)}")
        return json.loads(shell.last_line(done.stdout))
