"""Refusing to open a Ref that a withdrawal has reached, in a flow or outside one."""

from arno.engine.runs import active_run as runs
from arno.namespace import artifacts, tombstones, withheld
from arno.namespace.withheld import Withheld
from arno.ref import Ref
from arno.worker import job


def require_readable(ref: Ref) -> None:
    """Raise if a Ref is withheld or was erased, whatever this process or this machine's cache still holds of it.

    Nothing is checked in a worker, for a run's own outputs, or in a run that prunes withdrawn data.
    """
    if job.in_worker or any(_may_read_unchecked(run, ref) for run in runs.concerned()):
        return  # The driver has checked a step's inputs, and no withdrawal is ordered while a run uses the data.
    storage = artifacts.current().storage
    withheld.now(storage).refuse_refs([ref])
    tombstones.refuse_if_withdrawn(storage, ref.address)


def withheld_from(run: runs.ActiveRun) -> Withheld:
    """Return what withdrawals keep a run from reusing or passing to a step.

    Nothing is withheld from a run that prunes a collection, since that run must read the whole collection.
    """
    return Withheld() if run.options.withdrawals else withheld.now(run.workspace.storage)


def _may_read_unchecked(run: runs.ActiveRun, ref: Ref) -> bool:
    """Tell whether a Ref is one of the run's own outputs, or the run is one that prunes withdrawn data."""
    return ref.address in run.outputs or bool(run.options.withdrawals)
