"""Asking for an approval and waiting for it, and the copy that a declassification makes."""

import time
from typing import Any, Literal

from arno.catalog.claims import link
from arno.encoding import refs_in
from arno.engine import futures
from arno.engine.runs.active_run import ActiveRun
from arno.engine.runs.page import Page
from arno.engine.workspace import Workspace
from arno.errors import Damaged, Refused, Shareable, ShareableRefusal
from arno.namespace import approvals, layout, sources
from arno.namespace.approvals import Declassification, NotApproved, Petition
from arno.namespace.layout import Folder
from arno.namespace.manifests import Manifest
from arno.namespace.signing import Untrusted
from arno.ref import Ref
from arno.system.waiting import pauses
from arno.values import as_level, highest, within


def approved(
    workspace: Workspace,
    run: ActiveRun | None,
    action: Literal["declassify", "publish"],
    subjects: dict[str, Ref],
    to: str,
    reason: str,
) -> str:
    """Ask for an approval, wait however long it takes, and return the address of the petition's folder.

    An answer that cannot be verified is reported and ignored. Raise an error if the approver refuses, if the site has
    too few approvers, or if the run is cancelled meanwhile.
    """
    storage = workspace.storage
    keyring = workspace.keyring
    page = run.page if run else Page()
    petition = _petition(workspace, run, action, subjects, to, reason)
    others = _who_could_approve(workspace, petition)
    wanted = "an approval" if petition.approvers_needed == 1 else "two approvals, since nobody has signed for the run"
    level = highest([run.floor if run else "public", *(ref.sensitivity for ref in subjects.values())])
    folder = layout.approval(workspace.root(level), petition.id)
    last_news = ""
    approvals.ask(workspace.trail, folder, petition)
    awaited = f"To {action} takes {wanted}. Waiting for {' or '.join(others)}: arno approve {petition.id[:12]}"
    try:
        for _ in pauses(longest=15):
            if run:
                run.check()
            news = awaited
            try:
                if answer := approvals.answer(storage, keyring, workspace.site, folder, petition):
                    break
            except (NotApproved, Untrusted, Damaged) as error:
                news = f"An answer is ignored: {error}"
            if run:
                run.note_awaited(awaited)
            if run and not last_news:
                run.notifier.awaits_approval(run.entry, petition.id)
            if news != last_news:
                last_news = news
                page.say(news)
    finally:
        if run:
            run.note_awaited(None)
    assert answer
    if not answer.granted:
        # The approver's reason is about the data, and stays in its zone.
        raise Shareable(
            f"{answer.approver} refused to {action}. For the reason: arno approve {petition.id[:12]} --show"
        )
    page.say(f"{answer.approver} approved: {action} {petition.id[:12]}")
    return folder


def require_approvers(workspace: Workspace, run: ActiveRun | None) -> None:
    """Refuse unless the site has enough approvers, apart from those who asked, to let a run publish restricted data."""
    _who_could_approve(workspace, _petition(workspace, run, "publish", subjects={}, to="", reason=""))


def _petition(
    workspace: Workspace,
    run: ActiveRun | None,
    action: Literal["declassify", "publish"],
    subjects: dict[str, Ref],
    to: str,
    reason: str,
) -> Petition:
    """Return an unsaved request for an approval, in the name of the run's user or else of this process's."""
    return Petition(
        action=action,
        subjects=subjects,
        to=to,
        reason=reason,
        requester=run.entry.user if run else workspace.user,
        requester_key=workspace.keyring.key_id,
        run=run.id if run else None,
        created=time.time(),
        starter_key=run.entry.starter_key if run else None,
        approvers_needed=1 if not run or _is_starter_known(run) else 2,
    )


def _who_could_approve(workspace: Workspace, petition: Petition) -> list[str]:
    """Return the names of those who may answer a petition. If too few, refuse in words that a page may show."""
    keyring = workspace.keyring
    try:
        others = approvals.others_than(petition.askers(keyring), workspace.site, keyring)
    except Refused as refusal:
        what = "publish restricted data" if petition.action == "publish" else petition.action
        raise ShareableRefusal(f"Nobody could let this run {what}. {refusal}") from None
    if len(others) < petition.approvers_needed:
        raise ShareableRefusal(
            f"To {petition.action} takes two approvers when nobody has signed for the run, and the site has one. "
            f"To sign for it, continue it from a terminal: arno resume {petition.run}"
        )
    return others


def _is_starter_known(run: ActiveRun) -> bool:
    """Tell whether a key shows who started a run: this process's key, or that of a served run's signed request."""
    is_served = run.page.served or run.options.asker.served
    return not is_served or bool(run.entry.starter_key)


def declassify(run: ActiveRun, ref: Any, to: str, reason: str) -> Ref:
    """Copy an artifact into the lower zone `to` once that has been approved, and return the Ref of the copy.

    A restricted `ref` makes the run restricted. A copy that was approved before needs no new approval. While planning,
    nothing is asked or copied, and a copy that does not exist yet is given as a Ref with no digest.
    """
    ref = futures.resolve(ref)
    level = as_level(to)
    workspace = run.workspace
    if not isinstance(ref, Ref) or not isinstance(reason, str) or not reason.strip():
        raise Refused("declassify takes a Ref, the lower sensitivity, and a reason for the approver.")
    if within(ref.sensitivity, level):
        raise Refused(f"{ref!r} is no more sensitive than {level} already.")
    if not ref.digest:  # While planning, this is the result of a step that has not run.
        return Ref(f"{workspace.root(level)}/unknown", "")
    artifacts = workspace.artifacts
    storage = workspace.storage
    whole = artifacts.manifest(ref)
    # For a path within an artifact only the files are copied, because the value may reveal the rest of the artifact.
    value = None if ref.subpath else whole.value
    if not all(within(inner.sensitivity, level) for inner in refs_in(value)):
        raise Refused(f"The value of {ref!r} holds Refs above {level}. Declassify each of those, or a path within it.")
    copy = Manifest(
        files=tuple(artifacts.files(ref)), value=value, single=whole.single, copy_of=f"declassified:{ref.digest}"
    )
    output = Ref(
        f"{layout.source(workspace.root(level), f'{copy.copy_of}/{ref.subpath}')}/{copy.digest}",
        copy.digest,
        ref.subpath,
    )
    origin_address = Folder(output.address).origin
    # If the copy has an origin, these very bytes are in the lower zone already, and nothing is left to approve.
    origin = workspace.keyring.load(storage, origin_address, Declassification) if storage.stat(origin_address) else None
    if run.options.planning:
        return output if origin else Ref(output.address, "")
    if ref.sensitivity == "restricted":
        run.restrict()
    origin = origin or Declassification(
        output=output.whole(),
        input=ref.whole(),
        approval=approved(workspace, run, "declassify", subjects={"data": ref}, to=level, reason=reason),
        user=run.entry.user,
        created=time.time(),
    )
    if ref.sensitivity == "restricted":
        workspace.restrictions.declassify(copy.files)
    sources.copy(storage, artifacts.base(ref), copy, output, artifacts.executable(ref))
    if not storage.stat(origin_address):
        copy.save(storage, Folder(output.address).manifest)
        workspace.keyring.save(storage, origin_address, origin, {output.address: output.digest})
        detail = f"to {level}, approved as request {origin.approval.rpartition('/')[2][:12]}"
        run.record(
            "declassify", output.digest[:12], ref.sensitivity, detail=detail, digests=(ref.digest, output.digest)
        )
    workspace.index.write(output.address, lambda connection: link(connection, output.address, [origin.input.address]))
    return output
