"""The `arno` command. Each command's module is imported only when it is used, so that `--help` is quick."""

import atexit
import gc
import io
import os
import sys
from importlib import import_module

from arno.cli import output
from arno.cli.parser import parse
from arno.errors import ArnoError, Refused


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    gc.set_threshold(50_000)  # most of a short command is imports, which make little garbage
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal that is not UTF-8 gets escapes, not a crash
        sys.stdout.reconfigure(errors="backslashreplace")
    with output.reserved("--json" in words):
        try:
            arguments = parse(words)
            for variable, value in (("ARNO_SITE", arguments.site), ("ARNO_PROJECT", arguments.project)):
                if value:
                    os.environ[variable] = os.path.abspath(value) if variable == "ARNO_SITE" else value
            module, function = arguments.command.split(":")
            return getattr(import_module(f"arno.cli.{module}"), function)(arguments) or 0
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        except (ArnoError, OSError, KeyboardInterrupt) as error:
            output.failure(error)
            if "--json" in words:
                output.document({"error": str(error) or type(error).__name__})
            return 2 if isinstance(error, Refused) else 1
