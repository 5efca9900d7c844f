"""`arno service stop` and `arno service rollback`."""

import argparse

from arno.cli.printing import output
from arno.collection.assistants import rollouts
from arno.engine.workspace import Workspace
from arno.namespace.assistants import Rollout
from arno.services import changes, drivers

_DRAINING_SECONDS = 120


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the service, or an assistant")


def stop(arguments: argparse.Namespace) -> None:
    """Stop a service, and wait until its replicas have answered their open requests and ended."""
    workspace = Workspace(arguments.site)
    if rollout := rollouts.find(workspace, arguments.name):
        return print_rollout(arguments, rollouts.stop(workspace, rollout))
    plan = changes.stop(workspace, arguments.name)
    drivers.await_end(workspace, plan, _DRAINING_SECONDS)
    if arguments.json:
        output.document({"service": plan.name, "state": "stopped"})
    else:
        print(f"The service {plan.name} is stopped. To start it again as it was: arno service start {plan.name}")


def rollback(arguments: argparse.Namespace) -> None:
    """Drop a service's candidate, or else go back to the model that it had before."""
    workspace = Workspace(arguments.site)
    if rollout := rollouts.find(workspace, arguments.name):
        return print_rollout(arguments, rollouts.roll_back(workspace, rollout))
    had_candidate = changes.load_running(workspace, arguments.name).candidate
    plan = changes.roll_back(workspace, arguments.name)
    drivers.ensure_driver(workspace, plan.name)
    if arguments.json:
        output.document({"service": plan.name, "model": plan.main.label})
    elif had_candidate or not plan.previous:
        print(plan.news)
    else:
        print(f"{plan.news} {plan.previous.label} goes on answering until {plan.main.label} has a replica.")


def print_rollout(arguments: argparse.Namespace, rollout: Rollout) -> None:
    """Print what has just been done to an assistant."""
    if arguments.json:
        output.document({"assistant": rollout.name, "release": rollout.main, "is_stopped": rollout.is_stopped})
    else:
        print(rollout.news)
