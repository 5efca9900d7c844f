"""The `arno` command."""

import argparse
import atexit
import gc
import io
import os
import signal
import sys

from arno.cli.commands import Command
from arno.cli.parser import own_words, parse
from arno.cli.printing import output
from arno.engine.runs import interrupts
from arno.engine.runs.starter import take_starter
from arno.errors import ArnoError, Refused


def main(argv: list[str] | None = None) -> int:
    """Carry out a command line, by default this process's own, and return the exit status.

    An `ArnoError`, an `OSError` or Ctrl-C is printed and not raised. The status is then 2 for a refusal, and otherwise
    1. A closed output pipe gives 0.
    """
    words = sys.argv[1:] if argv is None else argv
    gc.set_threshold(50_000)  # most of a short command is imports, which make little garbage
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal that is not UTF-8 gets escapes, not a crash
        sys.stdout.reconfigure(errors="backslashreplace")
    as_json = "--json" in own_words(words)
    with output.reserved(as_json):
        try:
            arguments = parse(words)
            return _carry_out(arguments)
        except BrokenPipeError:  # The reader has gone, as `head` does, so the rest of the output is discarded.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        except (ArnoError, OSError, KeyboardInterrupt) as error:
            output.failure(error)
            if as_json:
                output.document({"error": str(error) or type(error).__name__})
            return 2 if isinstance(error, Refused) else 1
        finally:
            # Everything is recorded by now, so Ctrl-C while Prefect's logs are sent should give no traceback.
            if argv is None:
                signal.signal(signal.SIGINT, signal.SIG_DFL)


def _carry_out(arguments: argparse.Namespace) -> int:
    """Load the site if the command needs one, call the command's function, and return the exit status."""
    command: Command = arguments.command
    if not command.needs_site:
        return command.function(arguments) or 0
    from arno.site.site_file import Site

    arguments.starter = take_starter()
    arguments.site = Site.load(arguments.site_file, arguments.project)
    with arguments.site.in_use(), interrupts.counting():
        return command.function(arguments) or 0
