"""`arno approve`."""

import argparse
import json
import time
from contextlib import suppress
from typing import Any

from arno.catalog.archive import Archive
from arno.catalog.withdrawal.orders import Order
from arno.catalog.withdrawal.subject import Subject
from arno.cli.printing import output
from arno.errors import ArnoError, Refused, some
from arno.namespace import approvals
from arno.namespace.approvals import Approval, Petition
from arno.namespace.layout import level_of
from arno.namespace.signing import peek
from arno.ref import Ref
from arno.text import printable
from arno.values import counted, show_size


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", metavar="ID", help="the request to approve; with none, list them")
    parser.add_argument("--reason", default="", help="recorded with the answer")
    parser.add_argument("--refuse", action="store_true", help="refuse it instead")
    parser.add_argument("--show", action="store_true", help="show the request and its answer")
    parser.add_argument("--all", action="store_true", help="list the requests that were answered too")


def _view(archive: Archive, folder: str) -> dict[str, Any]:
    storage, keyring = archive.storage, archive.keyring
    petition = peek(storage, approvals.petition_at(folder), Petition)
    answer, so_far = None, []
    with suppress(ArnoError):  # an answer that does not count leaves the request waiting
        so_far = approvals.answers(storage, keyring, archive.site, folder, petition)
        answer = approvals.answer(storage, keyring, archive.site, folder, petition)
    state = "waiting" if not answer else "granted" if answer.granted else "refused"
    approved_by = [each.approver for each in so_far if each.granted]
    return dict(petition) | {"id": petition.id[:12], "state": state, "answer": answer, "approved_by": approved_by}


def _reach(archive: Archive, view: dict[str, Any]) -> list[str]:
    """What a withdrawal would erase, as this user finds it and not as the requester says."""
    order = Order(archive, Subject("", set(view["contents"]), set(view["artifacts"])))
    files = sorted({file for files in order.survey.holders.values() for file in files})
    releases = [release.label for release in order.found.releases.values() if not release.withdrawn]
    found = {"files": some(files, 50), "releases": some(releases, 50), "runs": some(run.id for run in order.found.runs)}
    lines = [f"  {name}: {which}" for name, which in found.items() if which]
    return [*lines, f"  in all: {counted(len(order.found.addresses), 'artifact')}"]


def _contents(archive: Archive, ref: Ref) -> list[str]:
    """A value leaves the zone too, and is not in the folder."""
    files, value = archive.artifacts.files(ref), None if ref.subpath else archive.artifacts.manifest(ref).value
    lines = [f"    {counted(len(files), 'file')}, {show_size(sum(file.size for file in files))}"]
    return lines + [f"    and the value {json.dumps(value, ensure_ascii=False)}"] * (value is not None)


def _print(archive: Archive, view: dict[str, Any], in_full: bool = False) -> None:
    wish = "withdraw data" if view["action"] == "withdraw" else f"{view['action']} as {view['to']}"
    lines = [f"{view['id']}  {view['state']}: {view['requester']} asks to {wish}"]
    lines += [f"  because: {view['reason']}"] * bool(view["reason"])
    for name, ref in view["subjects"].items():
        lines.append(f"  {name}: {ref.digest[:12]}")
        with suppress(ArnoError):  # it may have been withdrawn
            lines[-1] += f" {ref.uri}"
            lines += _contents(archive, ref) if view["state"] == "waiting" or in_full else []
    if view["action"] == "withdraw" and view["state"] == "waiting":
        lines += _reach(archive, view)
    if view["state"] == "waiting" and view["approvers_needed"] > 1:
        so_far = f"So far it has that of {view['approved_by'][0]}." if view["approved_by"] else "It has none yet."
        lines.append(f"  It takes two approvals, since nobody has signed for its run. {so_far}")
    if answer := view["answer"]:
        lines.append(f"  {answer.approver}, {output.when(answer.created)}: {answer.reason}")
    print(printable("\n".join(lines)))


def approve(arguments: argparse.Namespace) -> None:
    (archive := Archive(arguments.site)).require_member()
    folders = [
        address.rpartition("/")[0] for address in archive.listed("approvals") if address.endswith("/petition.json")
    ]
    if not arguments.id:
        views = sorted((_view(archive, folder) for folder in folders), key=lambda view: view["created"])
        waiting = [view for view in views if view["state"] == "waiting"]
        if arguments.json:
            return output.document({"requests": views if arguments.all else waiting})
        for view in views if arguments.all else waiting:
            _print(archive, view)
        return print("To answer: arno approve ID --reason TEXT [--refuse]" if waiting else "No request is waiting.")
    matching = [folder for folder in folders if folder.rpartition("/")[2].startswith(arguments.id)]
    if len(matching) != 1:
        raise Refused(
            f"{len(matching)} requests in project {archive.site.project} start with {arguments.id}. See: arno approve"
        )
    if not arguments.show:
        _answer(archive, matching[0], not arguments.refuse, arguments.reason)
    output.document(_view(archive, matching[0])) if arguments.json else _print(
        archive, _view(archive, matching[0]), arguments.show
    )


def _answer(archive: Archive, folder: str, granted: bool, reason: str) -> None:
    keyring = archive.keyring
    petition, signer = keyring.load_signed(archive.storage, approvals.petition_at(folder), Petition)
    keyring.require_in_force()
    if keyring.person(keyring.key_id) in {keyring.person(signer), *petition.askers(keyring)}:
        raise Refused("You made this request, so someone else must answer it.")
    approvers = approvals.approvers(archive.site, keyring, time.time())
    if not (name := approvers.get(keyring.key_id)):
        present = ", ".join(sorted(set(approvers.values()))) or "there is none now"
        raise Refused(
            f"Your key, {keyring.public_file}, is not that of an approver: {present}. See docs/guides/keys.md."
        )
    if signer != petition.requester_key or not folder.endswith(petition.id):
        raise Refused("The request is not signed by the requester that it names, or is not in its own folder.")
    if _view(archive, folder)["state"] == "granted":
        raise Refused("It is granted already. To take back what was let through: arno withdraw")
    if not reason.strip():
        raise Refused("An answer is recorded with its reason: add --reason TEXT.")
    answer = Approval(
        petition=petition.id,
        granted=granted,
        approver=name,
        approver_key=keyring.key_id,
        reason=reason,
        created=time.time(),
    )
    keyring.save(
        archive.storage,
        approvals.own_answer_at(folder, petition, keyring.key_id),
        answer,
        {part: ref.digest for part, ref in petition.subjects.items()},
    )
    archive.trail.record(approvals.event_of(petition, answer), level_of(folder))
