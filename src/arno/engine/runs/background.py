"""Starting a run in a driver that goes on by itself, with no terminal and no server of Arno's.

The driver is a new process in a session of its own. It tells its starter the run's id through a pipe. What it prints
goes to a file that has no name, and from there to the run's own zone, since it may quote restricted data.
"""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from typing import IO, Any

from arno.encoding import Json
from arno.engine.runs.launch_options import Asker, Launch, Overrides
from arno.engine.runs.starter import PIPE_VARIABLE, end_of
from arno.engine.runs.starts import encoded_parameters
from arno.errors import ArnoError, Refused
from arno.site.site_file import Site
from arno.system.threads import start_thread
from arno.values import Value

REFUSED_STATUS = 2


class DriverOrder(Value):
    """What `start` tells a new driver to run."""

    flow: str
    parameters: dict[str, Json]
    overrides: Overrides
    asker: Asker
    upgrades_packages: bool
    note: str | None
    notify: str | None


def start(flow: str, parameters: Mapping[str, Any], options: Launch | None = None) -> str:
    """Start a flow in a driver that outlives this process, and return the run's id once the catalog has the run.

    `flow` is the name of an installed flow, FILE.py:FLOW, or MODULE:FLOW for one of Arno's own. The driver takes the
    site, the overrides, the asker, the note, `notify` and `upgrades_packages` from `options`. If the driver ends before
    it has a run, as it does for a parameter of the wrong type, raise its error here.
    """
    options = options or Launch()
    encoded = encoded_parameters(dict(parameters))
    if unstorable := parameters.keys() - encoded.keys():
        raise Refused(f"The parameter {min(unstorable)} is not JSON, so it cannot be sent to a detached driver.")
    order = DriverOrder(
        flow=flow,
        parameters=encoded,
        overrides=options.overrides,
        asker=options.asker,
        upgrades_packages=options.upgrades_packages,
        note=options.note,
        notify=options.notify,
    )
    with tempfile.TemporaryFile() as file:
        file.write(order.model_dump_json().encode())
        file.seek(0)
        return start_module("arno.engine.runs.background_main", [], options.site or Site.load(), stdin=file)


def environment() -> dict[str, str]:
    """Return this process's variables, without those by which Prefect tells it that it carries out a certain run."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PREFECT__")}


def start_module(module: str, words: Sequence[str], site: Site, stdin: IO[bytes] | None = None) -> str:
    """Run a Python module as a detached driver, and return the id of the run that the module starts.

    The module must call `take_starter`. It reads `stdin`, or else this process's standard input. What it prints before
    it has a run is passed on to standard error. Ctrl-C before then stops the driver too.
    """
    reading, writing = os.pipe()
    with open(reading) as pipe, tempfile.TemporaryFile("a+b") as printed:
        try:
            driver = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", module, *words],
                env=environment() | site.variables | {PIPE_VARIABLE: str(writing)},
                stdin=stdin,
                stdout=printed,
                stderr=printed,
                pass_fds=[writing],
                start_new_session=True,
            )
        finally:
            os.close(writing)
        try:
            run_id, _, length = pipe.readline().partition(" ")
        except KeyboardInterrupt:
            driver.send_signal(signal.SIGINT)
            raise
        if not run_id:
            status = driver.wait()
            raise _error_of(status, end_of(printed.fileno()).decode(errors="replace"))
        start_thread(driver.wait)  # A starter that lives on would otherwise keep the ended driver as a zombie.
        sys.stderr.write(os.pread(printed.fileno(), int(length), 0).decode(errors="replace"))
    return run_id


def _error_of(status: int, printed: str) -> ArnoError:
    """Return the error of a driver that ended with no run, and pass on what the driver printed before that error."""
    earlier, is_explained, message = f"\n{printed}".rpartition("\narno: ")
    if not is_explained:
        return ArnoError(f"The driver ended with status {status} before it had started a run.\n{printed}".rstrip())
    if earlier.strip():
        print(earlier.strip(), file=sys.stderr)
    return (Refused if status == REFUSED_STATUS else ArnoError)(message.strip())
