"""Ctrl-C: the first cancels a run, and a later one only stops the wait for its checkpoints."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Interrupts:
    def __init__(self) -> None:
        self.count = 0

    def __call__(self, *_: Any) -> None:
        self.count += 1
        if self.count == 1:
            raise KeyboardInterrupt

    def stopping(self) -> None:
        """The run is being stopped, for whatever reason, and that must not be cut short."""
        self.count = max(self.count, 1)

    def are_repeated(self) -> bool:
        return self.count > 1


@contextmanager
def ignoring_term() -> Iterator[None]:
    """While a run is being stopped. Prefect sends TERM for a cancel that the run may have noticed by itself."""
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
    """It leaves alone a handler that the program has set."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or handler is not signal.default_int_handler:
        is_main = threading.current_thread() is threading.main_thread()
        yield handler if isinstance(handler, Interrupts) and is_main else Interrupts()
        return
    signal.signal(signal.SIGINT, interrupts := Interrupts())
    try:
        yield interrupts
    finally:
        signal.signal(signal.SIGINT, handler)
