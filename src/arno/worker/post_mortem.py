"""Runs a Python script or module as `python` would, and opens pdb where it raises. For `arno debug`."""

import os
import pdb
import runpy
import sys
import traceback
from bdb import BdbQuit
from types import TracebackType

_OWN = ("<frozen runpy>", os.path.dirname(__file__))


def examine(error: BaseException) -> None:
    """Print an error's traceback, starting at the user's own code, and open pdb where the error was raised."""
    trace: TracebackType | None = error.__traceback__
    while trace and trace.tb_next and trace.tb_frame.f_code.co_filename.startswith(_OWN):
        trace = trace.tb_next
    traceback.print_exception(type(error), error, trace)
    print("This is pdb, where that was raised. Type help for its commands, and q to leave.", file=sys.stderr)
    pdb.post_mortem(trace)


def main(words: list[str]) -> None:
    """Run the script or `-m` module that `words` name. If that raises, open the debugger and then exit with 1.

    For any other option but `-u`, replace this process with plain Python, which opens no debugger.
    """
    if words[:1] == ["-u"]:
        words = words[1:]
    if not words or (words[0].startswith("-") and words[0] != "-m"):  # an option that only Python itself can honour
        os.execv(sys.executable, [sys.executable, *words])
    try:
        if words[0] == "-m":
            sys.argv = words[1:]
            runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = words
            sys.path[0] = os.path.dirname(os.path.abspath(words[0]))
            runpy.run_path(words[0], run_name="__main__")
    except BdbQuit:
        raise SystemExit(1) from None
    except Exception as error:
        examine(error)
        raise SystemExit(1) from None


if __name__ == "__main__":
    main(sys.argv[1:])
