"""The `arno` command. Each command's module is imported only when it is used, so that `--help` is quick."""

import argparse
import atexit
import io
import os
import signal
import sys
from gc import freeze, set_threshold  # not `gc`, which here is the command
from importlib import import_module

from arno.cli import output
from arno.cli.parser import own_words, parse
from arno.engine import interrupts
from arno.errors import ArnoError, Refused


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    set_threshold(50_000)  # most of a short command is imports, which make little garbage
    atexit.register(freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal that is not UTF-8 gets escapes, not a crash
        sys.stdout.reconfigure(errors="backslashreplace")
    with output.reserved(as_json := "--json" in own_words(words)):
        try:
            arguments = parse(words)
            return _carry_out(arguments)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        except (ArnoError, OSError, KeyboardInterrupt) as error:
            output.failure(error)
            if as_json:
                output.document({"error": str(error) or type(error).__name__})
            return 2 if isinstance(error, Refused) else 1
        finally:
            if argv is None:  # all is recorded, and Ctrl-C while Prefect's logs are sent is no reason for a traceback
                signal.signal(signal.SIGINT, signal.SIG_DFL)


def _carry_out(arguments: argparse.Namespace) -> int:
    module, function = arguments.command.split(":")
    command = getattr(import_module(f"arno.cli.{module}"), function)
    if module in ("site", "ui"):  # they work without a site file, and with one that is wrong
        return command(arguments) or 0
    from arno.site import Site

    arguments.site = Site.load(arguments.site_file, arguments.project)
    with arguments.site.in_use(), interrupts.counting():
        return command(arguments) or 0
