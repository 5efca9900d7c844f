"""Ctrl-C: the first cancels a run, and a later one only stops the wait for its checkpoints."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Interrupts:
    """A handler of SIGINT that counts the presses of Ctrl-C, and raises `KeyboardInterrupt` only for the first."""

    def __init__(self) -> None:
        self.count = 0

    def __call__(self, *_: Any) -> None:
        self.count += 1
        if self.count == 1:
            raise KeyboardInterrupt

    def stopping(self) -> None:
        """Note that the run is being stopped, for whatever reason, so that no Ctrl-C cuts that short."""
        self.count = max(self.count, 1)

    def are_repeated(self) -> bool:
        """Tell whether Ctrl-C has been pressed more than once."""
        return self.count > 1


@contextmanager
def ignoring_term() -> Iterator[None]:
    """Ignore TERM while a run is being stopped. Prefect sends it for a cancel that the run may have noticed already.

    Outside the main thread this does nothing.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)


@contextmanager
def counting() -> Iterator[Interrupts]:
    """Count the presses of Ctrl-C, and yield the counter. A handler that the program has set is left alone."""
    handler = signal.getsignal(signal.SIGINT)
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or handler is not signal.default_int_handler:
        yield handler if isinstance(handler, Interrupts) and is_main else Interrupts()
        return
    interrupts = Interrupts()
    signal.signal(signal.SIGINT, interrupts)
    try:
        yield interrupts
    finally:
        signal.signal(signal.SIGINT, handler)
