"""`arno approve` lists the requests that wait for an approval, or answers one."""

import argparse
import json
from contextlib import suppress
from typing import Any

from arno.catalog.archive import Archive
from arno.catalog.withdrawal.orders import Order
from arno.catalog.withdrawal.subject import WithdrawalSubject
from arno.cli.printing import output
from arno.errors import ArnoError, some
from arno.governance import answering
from arno.governance.answering import Case
from arno.namespace.approvals import Petition
from arno.ref import Ref
from arno.text import printable
from arno.values import counted, show_size


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", metavar="ID", help="the request to approve; with none, list them")
    parser.add_argument("--reason", default="", help="recorded with the answer")
    parser.add_argument("--refuse", action="store_true", help="refuse it instead")
    parser.add_argument("--show", action="store_true", help="show the request and its answer")
    parser.add_argument("--all", action="store_true", help="list the requests that were answered too")


def approve(arguments: argparse.Namespace) -> None:
    """Grant, refuse or show the named request for an approval, or list the requests if none is named."""
    archive = Archive(arguments.site)
    archive.require_member()
    if not arguments.id:
        _list(archive, arguments)
        return
    case = answering.case_named(archive, arguments.id)
    if not arguments.show:
        case = answering.answer(archive, case, granted=not arguments.refuse, reason=arguments.reason)
    if arguments.json:
        output.document(_as_json(case))
    else:
        _print(archive, case, in_full=arguments.show)


def _list(archive: Archive, arguments: argparse.Namespace) -> None:
    """Print the requests that wait for an approval, or with --all every request."""
    cases = answering.cases(archive)
    waiting = [case for case in cases if case.state == "waiting"]
    shown = cases if arguments.all else waiting
    if arguments.json:
        output.document({"requests": [_as_json(case) for case in shown]})
        return
    for case in shown:
        _print(archive, case)
    print("To answer: arno approve ID --reason TEXT [--refuse]" if waiting else "No request is waiting.")


def _as_json(case: Case) -> dict[str, Any]:
    """Return the fields of a request for an approval, with its id, state, answer and approvers."""
    outcome = {"id": case.id, "state": case.state, "answer": case.decision, "approved_by": case.approved_by}
    return dict(case.petition) | outcome


def _print(archive: Archive, case: Case, in_full: bool = False) -> None:
    """Print who asks for what and why, and any answer. Add the data's contents if the request waits or `in_full`."""
    petition = case.petition
    is_waiting = case.state == "waiting"
    wish = "withdraw data" if petition.action == "withdraw" else f"{petition.action} as {petition.to}"
    lines = [f"{case.id}  {case.state}: {petition.requester} asks to {wish}"]
    if petition.reason:
        lines.append(f"  because: {petition.reason}")
    for name, ref in petition.subjects.items():
        lines.append(f"  {name}: {ref.digest[:12]}")
        with suppress(ArnoError):  # The data may have been withdrawn.
            lines[-1] += f" {ref.uri}"
            if is_waiting or in_full:
                lines += _contents(archive, ref)
    if is_waiting and petition.action == "withdraw":
        lines += _reach(archive, petition)
    if is_waiting and petition.approvers_needed > 1:
        so_far = f"So far it has that of {case.approved_by[0]}." if case.approved_by else "It has none yet."
        lines.append(f"  It takes two approvals, since nobody has signed for its run. {so_far}")
    if decision := case.decision:
        lines.append(f"  {decision.approver}, {output.when(decision.created)}: {decision.reason}")
    print(printable("\n".join(lines)))


def _contents(archive: Archive, ref: Ref) -> list[str]:
    """Return lines that describe what a Ref would take out of its zone: the count and size of files, and any value.

    The value is shown because the approver cannot see it in the folder.
    """
    files = archive.artifacts.files(ref)
    lines = [f"    {counted(len(files), 'file')}, {show_size(sum(file.size for file in files))}"]
    value = None if ref.subpath else archive.artifacts.manifest(ref).value
    if value is not None:
        lines.append(f"    and the value {json.dumps(value, ensure_ascii=False)}")
    return lines


def _reach(archive: Archive, petition: Petition) -> list[str]:
    """Return lines that say what a withdrawal would erase, from a new survey and not from the requester's word."""
    order = Order(archive, WithdrawalSubject("", set(petition.contents), set(petition.artifacts)))
    files = sorted({file for files in order.survey.holders.values() for file in files})
    releases = [release.label for release in order.found.releases.values() if not release.withdrawn]
    found = {"files": some(files, 50), "releases": some(releases, 50), "runs": some(run.id for run in order.found.runs)}
    lines = [f"  {name}: {which}" for name, which in found.items() if which]
    return [*lines, f"  in all: {counted(len(order.found.addresses), 'artifact')}"]
