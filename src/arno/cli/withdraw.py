"""`arno withdraw`."""

import argparse
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from arno.catalog import projects
from arno.catalog.withdrawal import orders, second_person, subject
from arno.catalog.withdrawal.orders import Order
from arno.cli import output, withdrawn_collections
from arno.engine.workspace import Workspace
from arno.errors import ArnoError, Refused, choices, some
from arno.namespace import layout, withdrawals
from arno.text import printable
from arno.values import counted

_BEYOND = (
    "Arno does not reach the source itself, other machines' caches, copies made with arno get or export, backups, "
    "or the events of a shared Prefect server."
)


@dataclass
class Outcome:
    """In one project."""

    project: str
    ids: list[str] = field(default_factory=list)
    artifacts: list[dict[str, Any]] = field(default_factory=list)
    releases: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    collections: list[dict[str, str | None]] = field(default_factory=list)
    left: list[str] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)


def withdraw(arguments: argparse.Namespace) -> int:
    workspace = Workspace(arguments.site)
    if arguments.what is None:
        if arguments.yes or arguments.lift:
            raise Refused("Name what to withdraw: a file, a folder, a digest or an artifact's URI.")
        return _list(workspace, arguments.json)
    if not arguments.all_projects and not any(map(workspace.listed, ("runs", "sources", "withdrawals"))):
        project = workspace.site.project
        raise Refused(f"Project {project} has no data. {choices(project, projects.names(workspace)[0] - {project})}")
    workspaces, limits = _projects(workspace) if arguments.all_projects else ([workspace], [_only(workspace)])
    if arguments.lift:
        return _lift(workspaces, arguments)
    # A file that is gone is known only by the pins, and those of one project may tell of a copy in another.
    subjects = [subject.named(each, arguments.what) for each in workspaces]
    if len(workspaces) > 1 and (contents := frozenset().union(*map(_contents, subjects))):
        subjects = [subject.named(each, arguments.what, contents) for each in workspaces]
    if not any(subjects):
        raise Refused(
            f"{arguments.what} is empty or does not exist, and no run of project "
            f"{some(each.site.project for each in workspaces)} has read it. "
            "Name a file, a folder, a digest, an artifact's URI or a withdrawal's id."
        )
    plans = [(each, Order(each, named)) for each, named in zip(workspaces, subjects, strict=True) if named]
    if arguments.yes:
        _give([order for _, order in plans], arguments.reason)
    outcomes = [_carry_out(each, order, arguments.reason, arguments.yes) for each, order in plans]
    _print(outcomes, [*limits, _BEYOND], arguments)
    return 1 if arguments.yes and any(outcome.left for outcome in outcomes) else 0


def _contents(named: subject.Subject) -> set[str]:
    return named.contents.union(*(each.barred for each in named.earlier))


def _only(workspace: Workspace) -> str:
    return (
        f"Only project {workspace.site.project} was searched. Other projects may have used the same data: "
        "--all-projects covers each one that you may write."
    )


def _projects(own: Workspace) -> tuple[list[Workspace], list[str]]:
    """The site's projects that this user may write, and what to say of the others."""
    found = projects.find(own, projects.may_write)
    if own not in found.usable and own.site.project not in found.closed and projects.may_write(own):
        found.usable.insert(0, own)  # which has no data yet
    if not found.usable:
        raise Refused("You may write none of the site's projects.")
    limits = [
        f"You may not list {at}, so a project that the catalog lacks may have been missed." for at in found.unlisted
    ]
    if found.closed:
        limits.append(f"You may not write project {', '.join(found.closed)}. Someone who may must withdraw it there.")
    return found.usable, [f"Searched project {', '.join(each.site.project for each in found.usable)}.", *limits]


def _give(orders: list[Order], reason: str) -> None:
    """None, unless each has any approval that it needs."""
    waiting = []
    for order in orders:
        try:
            second_person.require(order, reason)
        except second_person.AwaitsApproval as error:
            waiting.append(str(error))
    if waiting:
        raise second_person.AwaitsApproval("\n".join(waiting))
    for order in orders:
        order.give(reason)


def _carry_out(workspace: Workspace, order: Order, reason: str, erase: bool) -> Outcome:
    outcome, spared = _describe(workspace, order), set[str]()
    for collection in withdrawn_collections.concerned(workspace, order):
        entry = {"was": collection.release.label, "now": None, "obstacle": collection.obstacle}
        outcome.collections.append(entry)
        if erase and not collection.obstacle:
            try:
                entry["now"] = withdrawn_collections.keep_rest(workspace, collection)
            except (ArnoError, OSError) as error:
                spared |= collection.needed
                outcome.left.append(
                    f"The stored passages of {collection.release.label}, as the rest could not be kept: {error}"
                )
    if not erase:
        outcome.left = order.survey.unread
        return outcome
    from arno.engine.prefect import erasing

    outcome.left += order.erase(reason, spared)
    left, elsewhere = erasing.erase(order.found.runs)
    outcome.left += left
    for server in sorted({str(run.prefect_server) for run in elsewhere}):
        outcome.limits.append(
            f"The logs of run {some(run.id for run in elsewhere if run.prefect_server == server)} went to {server}, "
            f"which is not yours. Whoever uses it must run: arno withdraw {order.ids[-1]} --yes"
        )
    if not outcome.left:
        order.complete()
    return outcome


def _describe(workspace: Workspace, order: Order) -> Outcome:
    """What is still there to erase."""
    survey, storage = order.survey, workspace.storage

    def item(address: str) -> dict[str, Any]:
        attempt = survey.attempts.get(address)
        name = "source" if layout.is_source(address) else "code" if layout.is_code(address) else None
        files = survey.holders.get(address, [])
        return {"name": attempt.step if attempt else name, "uri": storage.uri(address), "files": files}

    def is_stored(address: str) -> bool:
        kept = {"gone.json", "attempt.json"}
        return bool(storage.stat(address) if layout.is_code(address) else storage.walk(address).keys() - kept)

    def has_result(run: str) -> bool:
        return not any(result.withdrawn for result in survey.results[run].values())

    stored = []
    for address in sorted(order.found.addresses):
        with suppress(OSError):  # the survey has reported that
            stored += [address] * is_stored(address)
    return Outcome(
        project=workspace.site.project,
        artifacts=list(map(item, stored)),
        releases=[release.label for release in order.found.releases.values() if not release.withdrawn],
        runs=[run.id for run in order.found.runs if has_result(run.id)],
        ids=list(order.ids),
    )


def _print(outcomes: list[Outcome], limits: list[str], arguments: argparse.Namespace) -> None:
    def joined(name: str) -> list[Any]:
        return [each for outcome in outcomes for each in getattr(outcome, name)]

    left, limits = joined("left"), [*joined("limits"), *limits]
    if arguments.json:
        lists = {name: joined(name) for name in ("ids", "artifacts", "releases", "runs", "collections", "left")}
        whole = {"erased": arguments.yes and not left, "limits": limits, "projects": list(map(asdict, outcomes))}
        return output.document(lists | whole)
    for outcome in outcomes:
        _print_project(outcome, arguments.yes)
    if left:
        print(printable("\n  ".join(["This is left:" if arguments.yes else "This could not be searched:", *left])))
    if left and arguments.yes:
        print("The withdrawal is unfinished, and arno verify fails for it. Mend that, and run this command again.")
    print(printable("\n".join(limits)))
    if not arguments.yes and (joined("artifacts") or not joined("ids")):
        print("Nothing has been erased. To erase it for good, add --yes.")


def _print_project(outcome: Outcome, erased: bool) -> None:
    files = sorted({file for item in outcome.artifacts for file in item["files"]})
    steps = Counter(item["name"] for item in outcome.artifacts if item["name"] != "source")
    rows = [
        ("Files with these contents", some(files, 50)),
        ("Results of steps", ", ".join(f"{name} ({count})" for name, count in steps.items())),
        ("Releases", ", ".join(outcome.releases)),
        ("Runs", some(outcome.runs, 20)),
    ]
    print(printable("".join(f"{what}: {which}\n" for what, which in rows if which)), end="")
    what = (
        f"{counted(len(outcome.artifacts), 'artifact')}, {counted(len(outcome.releases), 'release')}, "
        f"and the results and Prefect pages of {counted(len(outcome.runs), 'run')}"
    )
    if not (outcome.artifacts or outcome.releases or outcome.runs or outcome.left):
        kept_out = " Its contents are kept out." if outcome.ids else ""
        print(f"Project {outcome.project} stores nothing of it.{kept_out}")
    elif not erased:
        print(f"In project {outcome.project}, this would erase {what}.")
    else:
        verb = "reaches" if outcome.left else "erased"
        print(f"In project {outcome.project}, withdrawal {outcome.ids[-1]} {verb} {what}.")
    for each in outcome.collections:
        if each["obstacle"]:
            print(printable(f"Nothing of {each['was']} can be kept: {each['obstacle']}."))
        elif each["now"] or not erased:
            print(f"The rest of {each['was']} stays searchable, as {each['now'] or 'a new version'}.")


def _lift(workspaces: list[Workspace], arguments: argparse.Namespace) -> int:
    if not arguments.reason.strip():
        raise Refused("A lift is recorded with its reason: add --reason TEXT.")
    lifted = [name for each in workspaces for name in orders.lift(each, arguments.what, arguments.reason)]
    if not lifted:
        raise Refused(f"Nothing of {arguments.what} is withdrawn. See: arno withdraw")
    if arguments.json:
        output.document({"lifted": lifted})
    else:
        print(printable(f"{arguments.what} may be used again. What {some(lifted)} erased stays erased."))
    return 0


def _list(workspace: Workspace, as_json: bool) -> int:
    standings = withdrawals.everything(workspace.storage, workspace.keyring)
    if as_json:
        fields = {"id", "user", "time", "reason", "contents"}
        rows = [s.order.model_dump(include=fields) | {"state": s.state, "lifts": s.lifts} for s in standings]
        output.document({"withdrawals": rows})
    elif not standings:
        print(f"Project {workspace.site.project} has no withdrawals. To see what one would erase: arno withdraw FILE")
    else:
        output.table(
            ("Withdrawal", "State", "Ordered", "By", "Files", "Reason"),
            [
                (
                    each.order.id,
                    each.state,
                    output.when(each.order.time),
                    each.order.user,
                    len(each.order.contents),
                    each.order.reason + "".join(f" (lifted by {lift.user}: {lift.reason})" for lift in each.lifts),
                )
                for each in standings
            ],
        )
    return 0
