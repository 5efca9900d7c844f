"""The testbed's servers are started by name, and ended only by the process id that they were started with."""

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
    """Call `ready` until it returns something true, and raise a TimeoutError that names `what` after `seconds`.

    An OSError or a failed subprocess counts as not being ready yet.
    """
    for _ in pauses(seconds, longest=0.2):
        with suppress(OSError, subprocess.SubprocessError):
            if ready():
                return
    raise TimeoutError(f"Timed out waiting for {what}")


class Daemons:
    """This manages named servers, and keeps the process id and the log of each in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def pid(self, name: str) -> int | None:
        """Return the process id of the server `name`, or None if the server is not running."""
        file = self.folder / f"{name}.pid"
        if not file.exists():
            return None
        token = file.read_text()
        return int(token.partition(":")[0]) if host.is_alive(token) else None

    @as_root()
    def start(self, name: str, argv: Sequence[object], env: Mapping[str, str], user: str | None = None) -> None:
        """Start `argv` as the server `name`, in a session of its own, unless that server is already running."""
        if self.pid(name):
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(
                list(map(str, argv)),
                bufsize=0,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
                cwd="/",
                user=user,
                start_new_session=True,
            )
        (self.folder / f"{name}.pid").write_text(host.process_token(process.pid) or "0:0")

    def wait_until(self, name: str, ready: Callable[[], object]) -> None:
        """Wait until `ready` returns something true, and raise RuntimeError if the server `name` has ended.

        The wait times out only after fifteen minutes, since on a loaded machine a start takes minutes.
        """
        wait_for(lambda: not self.pid(name) or ready(), f"{name}; see {self.folder}", 900)
        if not self.pid(name):
            log = (self.folder / f"{name}.log").read_text()
            raise RuntimeError(f"{name} ended as it started:\n{log[-2000:]}")

    @as_root()
    def send(self, name: str, number: int, family: bool = True) -> None:
        """Send the signal `number` to a server if it is running, and with `family` to all its descendants too."""
        if pid := self.pid(name):
            descendants = host.descendants(pid) if family else []
            for each in [pid, *descendants]:
                with suppress(ProcessLookupError):
                    os.kill(each, number)

    @as_root()
    def stop(self, name: str, how: int = signal.SIGTERM) -> None:
        """Send a server the signal `how`, give it five seconds to end, and then kill it and its descendants."""
        if not (pid := self.pid(name)):
            return
        family = [pid, *host.descendants(pid)]
        tokens = [token for token in map(host.process_token, family) if token]
        self.send(name, signal.SIGCONT)
        self.send(name, how, family=False)
        with suppress(TimeoutError):
            wait_for(lambda: not self.pid(name), name, 5)
        for token in filter(host.is_alive, tokens):
            with suppress(ProcessLookupError):
                os.kill(int(token.partition(":")[0]), signal.SIGKILL)
