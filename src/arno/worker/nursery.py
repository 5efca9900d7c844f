"""A warm parent that forks local workers, since importing a model stack takes far longer than a fork.

It reads one request a line, answers with the worker's process token, and ends with the driver. Workers outlive it.
"""

import encodings.cp437  # noqa: F401 - zipfile imports it
import gc
import importlib
import json
import os
import resource  # noqa: F401 - os.wait4 imports it
import signal
import sys
import traceback
import warnings
from contextlib import suppress
from typing import Any, NoReturn

from arno import host
from arno.code import libraries
from arno.engine import flows, inputs, publishing, steps  # noqa: F401 - a step's module imports them
from arno.namespace.access import Access
from arno.namespace.jobs import Installed, Outcome, Spec, Status
from arno.namespace.manifests import Manifest
from arno.worker import body, supervisor, watchful
from arno.worker.job import Job


def main(preload: list[str]) -> None:
    gc.disable()  # imports make little garbage
    answers = open(os.dup(1), "w", buffering=1)  # noqa: SIM115
    os.dup2(2, 1)
    for model in (Access, Spec, Status, Outcome, Installed, Manifest, Job, body.Report):
        model.model_rebuild()
    libraries.providing([])
    host.oom_kills()  # compiles its pattern
    watchful.baseline = libraries.loaded()
    for name in preload:
        with suppress(Exception):  # the step will import it again, and report the failure as its own
            importlib.import_module(name)
    gc.freeze()
    gc.enable()
    warnings.filterwarnings("ignore", "lancedb fork support")  # its runtime starts on first use, which is never here
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    answers.write("ready\n")
    for line in sys.stdin:
        if not (pid := os.fork()):
            os.close(answers.fileno())
            _work(**json.loads(line))
        answers.write(f"{host.process_token(pid) or ''}\n")


def _work(argv: list[str], environment: dict[str, Any], log: str, exit_file: str) -> NoReturn:
    status = 1
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), 2)
        os.dup2(2, 1)
        os.environ.clear()
        os.environ.update(environment)
        if "numpy.random" in sys.modules:  # or every worker would draw the same "random" numbers
            sys.modules["numpy.random"].seed()
        if "torch" in sys.modules:
            sys.modules["torch"].default_generator.seed()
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
