"""`arno service list` shows how the project's services and assistants are doing."""

import argparse
from typing import Any

from arno.cli.printing import output
from arno.collection.assistants import rollouts
from arno.engine.workspace import Workspace
from arno.namespace import assistants, services
from arno.namespace.assistants import Rollout
from arno.services import drivers, overview


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="show this service's replicas and figures")


def list_services(arguments: argparse.Namespace) -> None:
    """Print a table of the services and assistants, or the figures and replicas of the one service that is named."""
    workspace = Workspace(arguments.site)
    names = [name for name in assistants.folders(workspace.storage) if arguments.name in (None, name)]
    found_assistants = [rollout for name in sorted(names) if (rollout := rollouts.find(workspace, name))]
    if arguments.name and found_assistants:
        plans = []
    elif arguments.name:
        plans = [services.load_plan(workspace.storage, workspace.keyring, arguments.name)]
    else:
        stored = services.plans(workspace.storage).values()
        plans = [plan for plan in stored if not plan.within_run or drivers.is_wanted(workspace, plan)]
    views = [overview.of(workspace, plan) for plan in plans]
    address = drivers.gateway_address(workspace)
    if arguments.json:
        output.document(
            {
                "url": address and f"{address}/v1",
                "services": views,
                "assistants": [each.to_json() for each in found_assistants],
            },
            is_plain=True,
        )
        return
    if not (views or found_assistants):
        print(f"Project {workspace.site.project} has no service. To start one: arno service start NAME --model MODEL")
        return
    if arguments.name and views:
        _print_one(views[0])
    else:
        output.table(
            ("Service", "State", "Model", "Candidate", "Replicas", "Last change"),
            [*map(_row, views), *map(_row_of_assistant, found_assistants)],
        )
    if address and any(view["condition"] != "stopped" for view in views):
        print(f"\nThe API is at {address}/v1")
    for view in views:
        if view["condition"] == "without a driver":
            output.warning(
                f"{view['name']} has lost its driver. To take it up again: arno service start {view['name']}"
            )


def _row(view: dict[str, Any]) -> list[Any]:
    """Return the cells of one service's row in the table of services."""
    main, *candidates = view["models"]
    candidate = f"{candidates[0]['label']} ({view['share']:g}%)" if candidates else None
    places = [replica["target"] or "waiting" for replica in view["replicas"]]
    return [view["name"], view["condition"], main["label"], candidate, ", ".join(places), view["news"]]


def _row_of_assistant(rollout: Rollout) -> list[Any]:
    candidate = rollout.candidate and f"{rollout.candidate} ({rollout.share:g}%)"
    return [rollout.name, "stopped" if rollout.is_stopped else "assistant", rollout.main, candidate, None, rollout.news]


def _print_one(view: dict[str, Any]) -> None:
    """Print one service's condition, each model's figures for the last day, and the replicas."""
    print(f"{view['name']} is {view['condition']}. {view['news']}")
    if view["trouble"]:
        print(view["trouble"])
    objective = view["objective"]
    print(f"\nIn the last day, against an aim of {_percent(objective['availability'])} answered and 95% begun in time:")
    headers = ("Model", "Role", "Requests", "Answered", f"Begun in {objective['first_token_seconds']:g} s", "Tokens")
    output.table(
        headers,
        (
            (
                each["label"],
                each["role"],
                f"{each['requests']:,}",
                _percent(each["availability"]),
                _percent(each["prompt_share"]),
                f"{each['tokens']:,}",
            )
            for each in view["models"]
        ),
    )
    if view["replicas"]:
        print()
        columns = ("id", "label", "phase", "runtime", "target", "reason")
        rows = ([replica[column] for column in columns] for replica in view["replicas"])
        output.table(("Replica", "Model", "State", "Runtime", "Target", "Why there"), rows)
    if view["run"]:
        print(f"\nFor its logs: arno logs {view['run']}")


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{round(100 * share, 2):g}%"
