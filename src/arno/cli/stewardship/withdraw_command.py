"""`arno withdraw` erases data and all that was made from it, and keeps that data out from then on.

Without `--yes` it only shows what would go. It also lists withdrawals, and lifts them.
"""

import argparse
import sys
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import Any

from arno.cli.printing import output
from arno.engine.workspace import Workspace
from arno.errors import Refused, some
from arno.governance.withdrawal import lifting, procedure
from arno.governance.withdrawal.outcomes import ProjectOutcome, WithdrawalListener, WithdrawalOutcome
from arno.governance.withdrawal.scope import Breadth
from arno.namespace import withdrawals
from arno.text import printable
from arno.values import counted

_LISTS = ("ids", "artifacts", "releases", "runs", "collections", "targets", "left", "limits")
_MOST_FILES = 50


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "what",
        nargs="?",
        metavar="WHAT",
        help="a file, a folder, a digest, an artifact's URI or a withdrawal's id; with none, list the withdrawals",
    )
    parser.add_argument("--reason", default="", help="recorded and signed")
    parser.add_argument("--yes", action="store_true", help="erase; without it, only show what would go")
    parser.add_argument("--all-projects", action="store_true", help="cover every project, even with --project")
    parser.add_argument("--lift", action="store_true", help="let withdrawn contents in again; it takes a reason")


def withdraw(arguments: argparse.Namespace) -> int:
    """Preview a withdrawal, carry it out with --yes, or lift it with --lift. With nothing named, list withdrawals.

    Return 1 if a withdrawal was carried out and left something unerased, and otherwise 0.
    """
    workspace = Workspace(arguments.site)
    if arguments.what is None:
        if arguments.yes or arguments.lift:
            raise Refused("Name what to withdraw: a file, a folder, a digest or an artifact's URI.")
        _list(workspace, arguments.json)
        return 0
    breadth = _breadth(arguments)
    if arguments.lift:
        _print_lift(lifting.lift(workspace, arguments.what, arguments.reason, breadth), arguments)
        return 0
    if arguments.yes:
        listener = WithdrawalListener(say=_say, warn=output.warning, display=_display)
        outcome = procedure.withdraw(workspace, arguments.what, arguments.reason, breadth, listener)
    else:
        outcome = procedure.preview(workspace, arguments.what, breadth)
    if arguments.json:
        output.document(_as_json(outcome, arguments.yes))
    else:
        _print(outcome, arguments.yes)
    return 1 if arguments.yes and outcome.left else 0


def _breadth(arguments: argparse.Namespace) -> Breadth:
    """Return which projects the withdrawal covers, according to `--all-projects` and `--project`."""
    if arguments.all_projects:
        return "all"
    return "own" if arguments.project else "default"


def _say(text: str) -> None:
    """Print a line of a withdrawal's progress on standard error."""
    print(printable(text), file=sys.stderr)


def _display() -> AbstractContextManager[Any]:
    """Return a context in which the progress of a flow that the withdrawal runs is shown on the terminal."""
    from arno.engine.prefect.terminal import display  # It imports Prefect, which takes seconds.

    return display()


def _as_json(outcome: WithdrawalOutcome, was_carried_out: bool) -> dict[str, Any]:
    """Return what `arno withdraw --json` prints: the lists of all projects joined, and each project's own outcome."""
    lists = {name: [each for project in outcome.projects for each in getattr(project, name)] for name in _LISTS}
    return lists | {
        "ids": list(dict.fromkeys(lists["ids"])),
        "erased": was_carried_out and not outcome.left,
        "shared_files": outcome.shared_files,
        "limits": [*lists["limits"], *outcome.limits],
        "projects": list(map(asdict, outcome.projects)),
    }


def _print(outcome: WithdrawalOutcome, was_carried_out: bool) -> None:
    """Print what a withdrawal erased or would erase in each project, what stays, and what the user should do next."""
    projects = outcome.projects
    shown = [project for project in projects if not project.is_empty] or projects[:1]
    for project in shown:
        _print_project(project, was_carried_out)
        if len(shown) > 1:
            print()
    if outcome.shared_files:
        print(
            printable(f"These files stay, since other folders have them too: {some(outcome.shared_files, _MOST_FILES)}")
        )
        print("To withdraw one of them from every folder, name the file itself.")
    if outcome.left:
        heading = "This is left:" if was_carried_out else "This could not be searched:"
        print(printable("\n  ".join([heading, *outcome.left])))
    if outcome.left and was_carried_out:
        print("The withdrawal is unfinished, and arno verify fails for it. Mend that, and run this command again.")
    for limit in [*(line for project in projects for line in project.limits), *outcome.limits]:
        print(printable(limit))
    has_work = any(project.artifacts or project.targets or not project.ids for project in projects)
    if has_work and not was_carried_out:
        print("Nothing has been erased. To erase it for good, add --yes.")


def _print_project(outcome: ProjectOutcome, was_carried_out: bool) -> None:
    """Print the files, results, releases, runs, targets and collections that a withdrawal reaches in one project."""
    files = sorted({file for item in outcome.artifacts for file in item["files"]})
    steps = Counter(item["name"] for item in outcome.artifacts if item["name"] != "source")
    rows = {
        "Files with these contents": some(files, _MOST_FILES),
        "Results of steps": ", ".join(f"{name} ({count})" for name, count in steps.items()),
        "Releases": ", ".join(outcome.releases),
        "Runs": some(outcome.runs, 20),
        "Targets purged" if was_carried_out else "Targets to purge": ", ".join(outcome.targets),
    }
    for heading, items in rows.items():
        if items:
            print(printable(f"{heading}: {items}"))
    print(_in_a_sentence(outcome, was_carried_out))
    for collection in outcome.collections:
        if collection["obstacle"]:
            print(printable(f"Nothing of {collection['was']} can be kept: {collection['obstacle']}."))
        elif collection["now"] or not was_carried_out:
            print(f"The rest of {collection['was']} stays searchable, as {collection['now'] or 'a new version'}.")


def _in_a_sentence(outcome: ProjectOutcome, was_carried_out: bool) -> str:
    """Return one sentence that counts what a withdrawal erased, or would erase, in one project."""
    if outcome.is_empty:
        kept_out = " Its contents are kept out." if outcome.ids else ""
        return f"Project {outcome.project} stores nothing of it.{kept_out}"
    what = (
        f"{counted(len(outcome.artifacts), 'artifact')}, {counted(len(outcome.releases), 'release')}, "
        f"and the results and Prefect pages of {counted(len(outcome.runs), 'run')}"
    )
    if not was_carried_out:
        return f"In project {outcome.project}, this would erase {what}."
    verb = "reaches" if outcome.left else "erased"
    return f"In project {outcome.project}, withdrawal {outcome.ids[-1]} {verb} {what}."


def _print_lift(lifted: list[str], arguments: argparse.Namespace) -> None:
    """Say that the named data may be used again. `lifted` holds the ids of the withdrawals that were lifted."""
    if arguments.json:
        output.document({"lifted": lifted})
    else:
        print(printable(f"{arguments.what} may be used again. What {some(lifted)} erased stays erased."))


def _list(workspace: Workspace, as_json: bool) -> None:
    """Print the project's withdrawals with the state of each, as a table or as JSON."""
    standings = withdrawals.everything(workspace.storage, workspace.keyring)
    if as_json:
        fields = {"id", "user", "time", "reason", "contents"}
        rows = [
            standing.order.model_dump(include=fields) | {"state": standing.state, "lifts": standing.lifts}
            for standing in standings
        ]
        output.document({"withdrawals": rows})
    elif not standings:
        print(f"Project {workspace.site.project} has no withdrawals. To see what one would erase: arno withdraw FILE")
    else:
        output.table(("Withdrawal", "State", "Ordered", "By", "Files", "Reason"), list(map(_row, standings)))


def _row(standing: withdrawals.Standing) -> tuple[Any, ...]:
    """Return the cells of one withdrawal's row in the table that `arno withdraw` prints."""
    order = standing.order
    lifts = "".join(f" (lifted by {lift.user}: {lift.reason})" for lift in standing.lifts)
    return order.id, standing.state, output.when(order.time), order.user, len(order.contents), order.reason + lifts
