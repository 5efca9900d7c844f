"""Threads that work for a run in the background."""

import threading
from collections.abc import Callable
from contextvars import copy_context


def start_thread(work: Callable[[], object]) -> threading.Thread:
    """Start `work` in a thread that the process does not wait for at its end, and return the thread.

    The thread gets the caller's context variables. Without them, a line that it logged would not find the run's Prefect
    server, and Prefect would start another.
    """
    thread = threading.Thread(target=copy_context().run, args=[work], daemon=True)
    thread.start()
    return thread
