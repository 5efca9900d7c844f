"""Doing Arno's own work on many files in a thread that the observer does not slow down."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
_threads: dict[int, ThreadPoolExecutor] = {}  # By process, since a forked child has lost its parent's thread.


def start() -> None:
    """Start the thread. The filter is installed afterwards, and so never covers it."""
    _threads[os.getpid()] = ThreadPoolExecutor(1)
    _threads[os.getpid()].submit(int)


def run(action: Callable[[], T]) -> T:
    """Run an action in the unobserved thread, and return its result.

    A caller other than the main thread runs the action itself, so that it waits for nobody. The same goes for a process
    that has not called `start`.
    """
    thread = _threads.get(os.getpid())
    if not thread or threading.current_thread() is not threading.main_thread():
        return action()
    return thread.submit(action).result()
