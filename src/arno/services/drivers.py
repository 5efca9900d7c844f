"""Seeing to it that a service has a driver, and that this machine has a gateway if the site has none."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from arno.engine.runs import background
from arno.engine.runs.cancel import cancel
from arno.engine.runs.launch_options import Asker, Launch
from arno.engine.workspace import Workspace
from arno.errors import ArnoError
from arno.namespace import portals, services
from arno.namespace.history import Run
from arno.namespace.services import ServicePlan
from arno.namespace.signing import signer_of
from arno.system import host
from arno.system.threads import start_thread
from arno.system.waiting import pauses

log = logging.getLogger("arno")
_FLOW = "arno.flows.service_flow:serving"
_WATCH_SECONDS = 5
_RETRY_SECONDS = 60
_STARTING_SECONDS = 120


def own_file(workspace: Workspace, name: str) -> Path:
    """Return the path of a file that this user's processes on this machine share for the project's services."""
    folder = host.home() / "services" / host.name() / workspace.site.project
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder / name


def run_of(workspace: Workspace, plan: ServicePlan) -> Run | None:
    """Return the run that keeps a service, or that kept it last."""
    state = services.find_state(workspace.storage, services.folder_of(workspace.storage, plan))
    return next(iter(workspace.index.runs_named(state.run)), None) if state else None


def ensure_driver(workspace: Workspace, name: str) -> bool:
    """Start a driver for a service that is wanted and has none, and tell whether one was started.

    A run whose driver was killed is resumed, and finds its replicas again. That is done only with the user's own run,
    since the state holds commands. Another user's is cancelled, and a new run begins from the plan.
    """
    storage = workspace.storage
    with host.locked(own_file(workspace, f"{name}.lock")):
        plan = services.load_plan(storage, workspace.keyring, name)
        run = run_of(workspace, plan)
        if plan.is_stopped or plan.within_run or (run and workspace.index.is_alive(run.id)):
            return False
        folder = services.folder_of(storage, plan)
        if run and run.state == "running" and signer_of(storage, folder.state) == workspace.keyring.key_id:
            background.start_module("arno", ["resume", run.id], workspace.site)
            return True
        if run:
            cancel(workspace, run)
        options = Launch(site=workspace.site, asker=Asker(name=name if plan.sensitivity != "restricted" else None))
        run_id = background.start(_FLOW, {"name": name, "sensitivity": plan.sensitivity}, options)
        for _ in pauses(_STARTING_SECONDS, longest=0.2):
            state = services.find_state(storage, folder)
            if state and state.run == run_id:
                return True
            if not workspace.index.is_alive(run_id):
                break
        raise ArnoError(f"The driver of the service {name} did not start. See: arno show {run_id}")


def await_end(workspace: Workspace, plan: ServicePlan, seconds: float) -> None:
    """Wait for the run of a stopped service to end. Cancel it if its driver is gone, or once `seconds` have passed."""
    if plan.within_run or not (run := run_of(workspace, plan)):
        return
    for _ in pauses(seconds, longest=0.2):
        if not workspace.index.is_alive(run.id):
            break
    cancel(workspace, workspace.index.run(run.id))


def is_wanted(workspace: Workspace, plan: ServicePlan) -> bool:
    """Tell whether a service is meant to be answering now."""
    return not plan.is_stopped and (not plan.within_run or workspace.index.is_alive(plan.within_run))


@contextmanager
def watching(workspace: Workspace, only_own: bool = False) -> Iterator[None]:
    """While the block runs, give a driver to each service that has lost its own, as after a restart of the machine."""
    is_over = threading.Event()

    def watch() -> None:
        pause = 0.0
        while not is_over.wait(pause):
            pause = _WATCH_SECONDS
            plans = {}
            with suppress(ArnoError, OSError):  # The storage may come up later.
                plans = services.plans(workspace.storage)
            for name, plan in plans.items():
                try:
                    run = None if plan.is_stopped else run_of(workspace, plan)
                    if run and (run.user == workspace.user or not only_own) and ensure_driver(workspace, name):
                        log.warning("The service %s had lost its driver, and is taken up again.", name)
                except (ArnoError, OSError) as error:
                    log.warning("The service %s cannot be taken up again: %s", name, error)
                    pause = _RETRY_SECONDS

    start_thread(watch)
    try:
        yield
    finally:
        is_over.set()


def gateway_address(workspace: Workspace) -> str | None:
    """Return the address of the portal through which the project's services are used, if there is one."""
    return workspace.site.portal.url or portals.running(workspace.storage, portals.FOR_SERVICES)


def ensure_gateway(workspace: Workspace) -> str:
    """Return the address of the portal that serves the API.

    If there is none, start one on loopback that ends with the last service.
    """
    with host.locked(own_file(workspace, "gateway.lock")):
        if address := gateway_address(workspace):
            return address
        with own_file(workspace, "gateway.log").open("wb") as printed:
            portal = subprocess.Popen(
                [sys.executable, "-P", "-m", "arno", "portal", "--while-serving"],
                env=background.environment() | workspace.site.variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=printed,
                cwd=os.sep,
                start_new_session=True,
            )
        start_thread(portal.wait)
        for _ in pauses(_STARTING_SECONDS, longest=0.2):
            if address := gateway_address(workspace):
                return address
            if portal.returncode is not None:
                break
        said = own_file(workspace, "gateway.log").read_text(errors="replace")[-2000:]
        raise ArnoError(f"The portal that serves the API did not start.\n{said}".strip())
