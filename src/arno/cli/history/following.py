"""`--follow`: watching a live run from any terminal. It only reads, so leaving never stops the run."""

import argparse
import time
from collections.abc import Callable

from arno.catalog import restricted_reads
from arno.catalog.archive import Archive
from arno.errors import ArnoError
from arno.namespace import withheld
from arno.namespace.history import Run
from arno.text import printable

_SHORTEST_PAUSE_SECONDS = 1.0
_PAUSE_FOR_EACH_SECOND_OF_READING = 3  # A run with thousands of calls is looked at less often.

# A look is given the run and whether the run is over, and returns the lines that are new since the last look.
Look = Callable[[Run, bool], list[str]]


def add_flag(parser: argparse.ArgumentParser, text: str) -> None:
    """Add `--follow`, with `text` as its help."""
    parser.add_argument("-f", "--follow", action="store_true", help=f"{text}; Ctrl-C leaves the run going")


def follow(archive: Archive, run: Run, look: Look, what: str) -> Run:
    """Print what each `look` returns until the run has ended or its driver has gone, and return the run as it then is.

    A run may become restricted as it goes. The read of `what`, such as "its logs", is then recorded before anything
    more is printed. Refuse a run that comes to be withdrawn, and raise ArnoError on Ctrl-C.
    """
    index = archive.index
    is_read_recorded = False
    try:
        while True:
            began = time.monotonic()
            is_over = not index.is_alive(run.id)
            run = index.run(run.id)
            lines = look(run, is_over)
            withheld.now(archive.storage).refuse_run(run.id)
            if not is_read_recorded and (run.sensitivity == "restricted" or index.has_restricted_calls(run.id)):
                restricted_reads.record(archive, [run], what)
                is_read_recorded = True
            if lines:
                print(printable("\n".join(lines)), flush=True)
            if is_over:
                return run
            time.sleep(max(_SHORTEST_PAUSE_SECONDS, _PAUSE_FOR_EACH_SECOND_OF_READING * (time.monotonic() - began)))
    except KeyboardInterrupt:
        raise ArnoError(f"You have left run {run.id}, which goes on. To stop it: arno cancel {run.id}") from None


def exit_status(run: Run) -> int:
    """Return the status of a command that has followed a run to its end: 0 if the run is done, and otherwise 1."""
    return 0 if run.state == "done" else 1
