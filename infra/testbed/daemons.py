"""Servers that are started by name, and ended only by the id that they were started with."""

import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from arno.system import host
from arno.system.waiting import pauses

from .users import as_root


def wait_for(ready: Callable[[], object], what: str, seconds: float = 180) -> None:
    for _ in pauses(seconds, longest=0.2):
        with suppress(OSError, subprocess.SubprocessError):
            if ready():
                return
    raise TimeoutError(f"Timed out waiting for {what}")


class Daemons:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def pid(self, name: str) -> int | None:
        file = self.folder / f"{name}.pid"
        return int(token.partition(":")[0]) if file.exists() and host.is_alive(token := file.read_text()) else None

    @as_root()
    def start(self, name: str, argv: Sequence[object], env: Mapping[str, str], user: str | None = None) -> None:
        if self.pid(name):
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / f"{name}.log").open("ab") as log:
            words, streams = list(map(str, argv)), (subprocess.DEVNULL, log, log)
            process = subprocess.Popen(words, 0, None, *streams, env=env, cwd="/", user=user, start_new_session=True)
        (self.folder / f"{name}.pid").write_text(host.process_token(process.pid) or "0:0")

    def wait_until(self, name: str, ready: Callable[[], object]) -> None:
        """For as long as the server lives, within reason: on a loaded machine its start takes minutes."""
        wait_for(lambda: not self.pid(name) or ready(), f"{name}; see {self.folder}", 900)
        if not self.pid(name):
            raise RuntimeError(f"{name} ended as it started:\n{(self.folder / f'{name}.log').read_text()[-2000:]}")

    @as_root()
    def send(self, name: str, number: int, family: bool = True) -> None:
        """Signal a server, and by default all that descends from it."""
        if pid := self.pid(name):
            for each in [pid, *(host.descendants(pid) if family else [])]:
                with suppress(ProcessLookupError):
                    os.kill(each, number)

    @as_root()
    def stop(self, name: str, how: int = signal.SIGTERM) -> None:
        if not (pid := self.pid(name)):
            return
        tokens = [token for each in [pid, *host.descendants(pid)] if (token := host.process_token(each))]
        self.send(name, signal.SIGCONT)
        self.send(name, how, family=False)
        with suppress(TimeoutError):
            wait_for(lambda: not self.pid(name), name, 5)
        for token in filter(host.is_alive, tokens):
            with suppress(ProcessLookupError):
                os.kill(int(token.partition(":")[0]), signal.SIGKILL)
