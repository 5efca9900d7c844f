"""A withdrawal from start to end: find what it reaches, order it, keep the rest of collections, erase, and purge."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from arno import resolver
from arno.catalog.withdrawal.orders import Order
from arno.engine.workspace import Workspace
from arno.errors import ArnoError, Refused, some
from arno.governance.withdrawal import pruning, purging, receipts, second_person, served_models, subjects
from arno.governance.withdrawal.outcomes import ProjectOutcome, WithdrawalListener, WithdrawalOutcome, still_stored
from arno.governance.withdrawal.scope import Breadth, scope_of
from arno.namespace import withheld

_BEYOND = (
    "Arno does not reach the source itself, copies made with arno get or export, backups, "
    "or the events of a shared Prefect server."
)
_PREFECT = "Prefect"
Plan = list[tuple[Workspace, Order]]


def preview(own: Workspace, what: str, breadth: Breadth = "default") -> WithdrawalOutcome:
    """Return what withdrawing a file, a folder, a digest or an artifact would erase. Nothing is changed."""
    plan, outcome = _plan(own, what, breadth)
    for workspace, order in plan:
        with _working_in(workspace):
            outcome.projects.append(_preview_project(workspace, order))
    return outcome


def withdraw(
    own: Workspace,
    what: str,
    reason: str = "",
    breadth: Breadth = "default",
    listener: WithdrawalListener | None = None,
) -> WithdrawalOutcome:
    """Erase the data that `what` names and all that was made from it, and keep that data out of later runs.

    `breadth` chooses the projects. The withdrawal is finished if the outcome's `left` is empty. Calling this again,
    with the same name or with the withdrawal's id, takes the work up where it stopped. Nothing is erased, and an error
    is raised, while an approval is awaited or a run uses the data.
    """
    plan, outcome = _plan(own, what, breadth)
    _give_orders(plan, reason, in_every_project=breadth != "own")
    for workspace, order in plan:
        with _working_in(workspace):
            outcome.projects.append(_carry_out(workspace, order, reason, listener or WithdrawalListener()))
    return outcome


def _plan(own: Workspace, what: str, breadth: Breadth) -> tuple[Plan, WithdrawalOutcome]:
    """Return the order for each project, and an outcome to which each project's part is yet to be added.

    Refuse if `what` names nothing in any project. Another project is left out if it has nothing to erase and would only
    wait for an approval.
    """
    scope = scope_of(own, breadth)
    named = subjects.named(scope.workspaces, what, widen=breadth == "all")
    if not any(named.by_project):
        raise Refused(
            f"{what} is empty or does not exist, and no run of project "
            f"{some(each.site.project for each in scope.workspaces)} has read it. "
            "Name a file, a folder, a digest, an artifact's URI or a withdrawal's id."
        )
    plan = []
    limits = list(scope.limits)
    for workspace, subject in zip(scope.workspaces, named.by_project, strict=True):
        if not subject:
            continue
        order = Order(workspace, subject)
        if workspace is not own and _would_only_wait(order):
            limits.append(
                f"Project {workspace.site.project} holds none of it. "
                "To keep it out there too, which takes an approval, give that project with --project."
            )
        else:
            plan.append((workspace, order))
    for workspace, order in plan:
        for served in served_models.concerned(workspace, order):
            limits.append(served_models.in_words(served, order))
    return plan, WithdrawalOutcome([], named.shared_files, [*limits, _BEYOND])


def _would_only_wait(order: Order) -> bool:
    """Tell whether an order would hold up all the others for an approval, though it has nothing to erase."""
    has_work = order.found.addresses or order.survey.unread
    return order.archive.site.approve_withdrawals and order.needs_giving and not has_work


@contextmanager
def _working_in(workspace: Workspace) -> Iterator[None]:
    """Make a project the current one, and let the code inside read what the withdrawal withholds from others."""
    token = resolver.active.set(workspace.artifacts)
    try:
        with workspace.site.in_use(), withheld.ignored():
            yield
    finally:
        resolver.active.reset(token)


def _give_orders(plan: Plan, reason: str, in_every_project: bool) -> None:
    """Give all the orders under one id. While any awaits an approval or a run uses the data, raise and give none.

    A service does not hold a withdrawal up, but is stopped once nothing else does. `in_every_project` is recorded in
    each order, and says that the withdrawal is not limited to one project.
    """
    orders = [order for _, order in plan]
    waiting = []
    for order in orders:
        try:
            second_person.require(order, reason)
        except second_person.AwaitsApproval as error:
            waiting.append(str(error))
    if waiting:
        raise second_person.AwaitsApproval("\n".join(waiting))
    for workspace, order in plan:
        with _working_in(workspace):
            order.require_unused(except_by=served_models.runs_to_end(workspace, order))
    for workspace, order in plan:
        with _working_in(workspace):
            served_models.take_out(workspace, order)
    for order in orders:  # A run may have begun to use the data while the services were ending.
        order.require_unused()
    withdrawal_id = secrets.token_hex(6)
    for order in orders:
        order.give(reason, withdrawal_id, in_every_project)


def _preview_project(workspace: Workspace, order: Order) -> ProjectOutcome:
    """Return what an order would erase in one project, and the collections and targets affected. Erase nothing."""
    outcome = still_stored(order)
    for collection in pruning.concerned(workspace, order, WithdrawalListener()):
        outcome.collections.append({"was": collection.release.label, "now": None, "obstacle": collection.obstacle})
    if order.unfinished or not outcome.is_empty:
        outcome.targets = purging.other_targets(workspace, order)
    outcome.left = order.survey.unread
    return outcome


def _carry_out(workspace: Workspace, order: Order, reason: str, listener: WithdrawalListener) -> ProjectOutcome:
    """Carry out an order in one project: keep the rest of collections, erase, and clear Prefect and the targets.

    Mark the order complete only if nothing is left to do.
    """
    outcome = still_stored(order)
    spared = _keep_collections(workspace, order, outcome, listener)
    outcome.left += order.erase(reason, spared)
    _erase_from_prefect(order, outcome)
    purging.purge_targets(workspace, order, outcome, listener)
    if not outcome.left:
        order.complete()
    return outcome


def _keep_collections(
    workspace: Workspace, order: Order, outcome: ProjectOutcome, listener: WithdrawalListener
) -> set[str]:
    """Publish each affected collection again without the withdrawn data, and note the results in `outcome`.

    A failure is added to `outcome.left`, not raised. Return the addresses to spare from erasing, which the collections
    that failed need for another try.
    """
    spared: set[str] = set()
    for collection in pruning.concerned(workspace, order, listener):
        label = collection.release.label
        entry = {"was": label, "now": None, "obstacle": collection.obstacle}
        outcome.collections.append(entry)
        if collection.obstacle:
            continue
        try:
            entry["now"] = pruning.keep_rest(workspace, collection, listener)
        except (ArnoError, OSError) as error:
            spared |= collection.needed
            outcome.left.append(f"The stored passages of {label}, as the rest could not be kept: {error}")
    return spared


def _erase_from_prefect(order: Order, outcome: ProjectOutcome) -> None:
    """Erase the affected runs' pages from the user's Prefect servers, and sign a receipt if that succeeds.

    Add to `outcome` what failed, and which other servers are still to be cleared.
    """
    from arno.engine.prefect import page_erasing  # Prefect takes seconds to import, and a preview needs none of it.

    left, elsewhere = page_erasing.erase(order.found.runs)
    outcome.left += left
    try:
        if not left:
            receipts.sign(order, _PREFECT, (order.account_of(run.id) for run in order.found.runs))
    except (ArnoError, OSError) as error:
        outcome.left.append(f"The record that your Prefect server is cleared: {error}")
    for colleague in receipts.awaited(order, _PREFECT, (order.account_of(run.id) for run in elsewhere)):
        outcome.left.append(f"The logs in the Prefect server of {colleague}. {receipts.request_to(order, colleague)}")
    own_runs = [run for run in elsewhere if order.account_of(run.id) in receipts.own_accounts(order)]
    for server in sorted({str(run.prefect_server) for run in own_runs}):
        runs = some(run.id for run in own_runs if run.prefect_server == server)
        outcome.limits.append(
            f"The logs of run {runs} went to {server}, which you do not use here. "
            f"Where it is used, run: arno withdraw {order.ids[-1]} --yes"
        )
