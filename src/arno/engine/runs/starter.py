"""A detached driver's tie to the process that started it. `background.py` has that process's side."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Every command imports this module, and most need nothing of a launch.
    from arno.engine.runs.launch_options import Launch

PIPE_VARIABLE = "ARNO_STARTER_PIPE"
_MOST_LOG_BYTES = 1_000_000
_STDIN = 0
_STDERR = 2


def end_of(descriptor: int) -> bytes:
    """Return the last megabyte of an open file."""
    size = os.fstat(descriptor).st_size
    return os.pread(descriptor, _MOST_LOG_BYTES, max(0, size - _MOST_LOG_BYTES))


class Starter:
    """The process that started this detached driver, and that waits to learn the run's id."""

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe

    def awaits(self, options: "Launch") -> None:
        """Have the run that `options` starts report its id to the starter, and store what this process prints."""
        options.display.started = self._tell
        options.display.printed = lambda: end_of(_STDERR)

    def _tell(self, run_id: str) -> None:
        """Send the run's id and the length of what was printed so far, and let go of the starter's standard input."""
        if self._pipe < 0:  # Prefect is retrying the flow, and the starter has long had its answer.
            return
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), _STDIN)
        with suppress(BrokenPipeError):  # The run goes on even if its starter has gone.
            os.write(self._pipe, f"{run_id} {os.fstat(_STDERR).st_size}\n".encode())
        os.close(self._pipe)
        self._pipe = -1


def take_starter() -> Starter | None:
    """Return the starter of this process if this is a detached driver, and else None. Only the first call finds it."""
    if not (pipe := os.environ.pop(PIPE_VARIABLE, None)):
        return None
    os.set_inheritable(int(pipe), False)
    return Starter(int(pipe))
