"""This module has a notebook's cells, and an IPython shell that runs them."""

import sys
import textwrap

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from support.lab import PRELUDE


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    """Return a function that starts IPython afresh in this process, and runs the prelude and the cells given.

    That function returns another, which runs more cells in the same shell and returns the shell's variables.
    """
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # IPython replaces this module.

    def start(*cells):
        shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}), ipython_dir=str(tmp_path))

        def run(*cells):
            for cell in cells:
                shell.run_cell(textwrap.dedent(cell), store_history=True).raise_error()
            return shell.user_ns

        run(PRELUDE, *cells)
        return run

    return start


CELLS = [
    "K = 2",
    "class Sizes:\n    width = 3",
    "def helper(n): return n * K * Sizes.width",
    "@step\ndef work(n): return helper(n)",
]
