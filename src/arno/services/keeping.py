"""The bodies of the runs that keep a service: by itself, or for the duration of another flow."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from arno.engine.runs import active_run
from arno.errors import ArnoError, Cancelled
from arno.services import changes, drivers
from arno.services.controller import Controller, GivenUp
from arno.services.replica_calls import ServiceSteps
from arno.system.threads import start_thread


def keep(name: str, steps: ServiceSteps) -> None:
    """Keep a service until it is stopped, cancelled or given up.

    A signal, as when the machine shuts down, ends the run and leaves the service wanted, to be taken up again.
    """
    controller = Controller(name, steps)
    workspace = controller.workspace

    def keep_a_gateway() -> None:
        with suppress(ArnoError):  # Steps can use the service without one.
            drivers.ensure_gateway(workspace)

    try:
        controller.keep(chore=lambda: start_thread(keep_a_gateway))
    except Cancelled:
        changes.stop(workspace, name, "Its run was cancelled.")
        raise
    except GivenUp as error:
        changes.stop(workspace, name, f"It was given up. See: arno logs {controller.run.id}")
        raise error.cause from None


@contextmanager
def kept_meanwhile(name: str, steps: ServiceSteps) -> Iterator[None]:
    """Keep a service from a thread of the current run while the block runs, and then stop it."""
    run = active_run.require("A service")
    controller = Controller(name, steps)
    is_over = threading.Event()
    ended: Future[None] = Future()

    def keep_in_thread() -> None:
        try:
            controller.keep(is_over.is_set)
        except BaseException as error:
            ended.set_exception(error.cause if isinstance(error, GivenUp) else error)
            changes.stop(run.workspace, name, f"It was given up. See: arno logs {run.id}")
        else:
            ended.set_result(None)

    thread = start_thread(keep_in_thread)
    try:
        yield
    finally:
        is_over.set()
        thread.join()
        changes.stop(run.workspace, name, "Its flow has finished with it.")
        ended.result()
