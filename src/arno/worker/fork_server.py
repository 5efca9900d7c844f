"""A warm parent that forks local workers, since importing a model stack takes far longer than a fork.

It reads one request a line, answers with the worker's process token, and ends with the driver. Workers outlive it.
"""

import json
import os
import signal
import sys
import traceback
from contextlib import suppress
from typing import Any, NoReturn

from arno.errors import Refused
from arno.site import kinds
from arno.system import host
from arno.worker import preloading, supervisor


def main(modules: list[str]) -> None:
    """Import `modules`, answer `ready`, and then fork one worker for each line of standard input."""
    answers = open(os.dup(1), "w", buffering=1)  # noqa: SIM115
    os.dup2(2, 1)
    with suppress(Refused):  # A worker that came along with a step's own packages has no backends.
        kinds.find("process")  # Each job would otherwise search the installed packages for it.
    preloading.preload(modules)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    answers.write("ready\n")
    for line in sys.stdin:
        if not (pid := os.fork()):
            os.close(answers.fileno())
            _work(**json.loads(line))
        answers.write(f"{host.process_token(pid) or ''}\n")


def _work(argv: list[str], environment: dict[str, Any], log: str, exit_file: str) -> NoReturn:
    """Become a worker in the forked child, and write the exit status to `exit_file` at the end."""
    status = 1
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), 2)
        os.dup2(2, 1)
        os.environ.clear()
        os.environ.update(environment)
        status = supervisor.main(argv)
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError), open(exit_file, "w") as file:
            file.write(str(status))
        os._exit(status)


if __name__ == "__main__":
    main(sys.argv[1:])
    os._exit(0)
