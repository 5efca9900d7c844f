"""Keeping the rest of a collection searchable when some of its documents are withdrawn."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from arno.catalog.withdrawal.orders import Order
from arno.collection.origins import Origins
from arno.collection.parts import Collection
from arno.encoding import decode
from arno.engine import releasing
from arno.engine.runs.launch_options import Launch, launch
from arno.engine.workspace import Workspace
from arno.errors import ArnoError, Cancelled, Damaged, Refused
from arno.governance.withdrawal.outcomes import WithdrawalListener
from arno.models.embedding_models import require_stack
from arno.namespace import layout, listings, releases, withdrawals
from arno.namespace.history import Release
from arno.ref import Ref
from arno.values import counted

T = TypeVar("T")
RETRY_SECONDS = (3, 10, 30)


@dataclass(frozen=True)
class Rest:
    """What can be kept of a collection that a withdrawal reaches."""

    release: Release
    collection: Collection
    documents: Ref | None = None  # the listing that it was built from, unless only its annotations are reached
    needed: frozenset[str] = frozenset()  # the addresses that its rest is made from
    obstacle: str | None = None  # why no rest can be kept
    labels: dict[str, Ref] = field(default_factory=dict)  # the parts that are annotations, and whose rest can be kept


def concerned(workspace: Workspace, order: Order, listener: WithdrawalListener) -> list[Rest]:
    """Return what can be kept of each collection whose newest version the withdrawal reaches.

    A collection is passed over if its inventory is erased already, or if its release has other parts too.
    """
    by_version = sorted(order.survey.releases.items(), key=lambda each: each[1].version)
    newest = {release.name: address for address, release in by_version}
    found = (order.found.releases[address] for address in newest.values() if address in order.found.releases)
    rests = []
    for release in found:
        collection = Collection.of(release.parts)
        if not collection or collection.inventory.address in order.survey.tombstones:
            continue
        if collection.parts.keys() == release.parts.keys():  # Nobody knows how to prune any other part.
            rests.append(_examine(workspace, order, release, collection, listener))
    return rests


def _examine(
    workspace: Workspace, order: Order, release: Release, collection: Collection, listener: WithdrawalListener
) -> Rest:
    """Return what the rest of a collection can be made from, or why none can be kept."""
    built = collection.built
    reached = order.found.addresses
    labels = collection.annotation_parts
    if labels and reached.isdisjoint([built.address, collection.model.address]):
        release_address = releases.locate(workspace.storage, release.label)
        if not releases.is_trusted(workspace.storage, workspace.keyring, release_address):
            return Rest(release, collection, obstacle="it is not signed by a key that you trust")
        unreached_labels = {part: ref for part, ref in labels.items() if ref.address not in reached}
        return Rest(release, collection, labels=unreached_labels)
    source = Origins(workspace.artifacts, release).source
    if source and source.address in order.artifacts:
        return Rest(release, collection, obstacle="its whole source is withdrawn")
    if not order.contents or any(not layout.is_source(address) for address in order.artifacts):
        return Rest(release, collection, obstacle="what is withdrawn is an artifact, and not some of its documents")
    if collection.model.address in reached:
        return Rest(release, collection, obstacle="its model is withdrawn too")
    try:
        releases.checked(workspace.storage, release.label, withdrawn_too=True, warn=listener.warn)
        sheet = built.value["settings"].get("sheet")
        if sheet and any(address.endswith(f"/{sheet}") for address in reached):
            raise Damaged("its catalogue sheet is withdrawn")
        documents = collection.documents(workspace.record)
        if not documents or not workspace.artifacts.manifest(documents).is_listing:
            raise Damaged("the index flow did not make it")
        layers = [ref for ref in workspace.artifacts.reachable([built]) if ref != built]
        if not all(map(workspace.artifacts.is_intact, [collection.inventory, *layers])):
            raise Damaged("its stored passages are not whole")
    except (Damaged, releases.UntrustedRelease) as error:
        return Rest(release, collection, obstacle=str(error).rstrip("."))
    if order.survey.inputs[documents.address] & reached:
        return Rest(release, collection, obstacle="all its documents were made from what is withdrawn")
    labels = {part: ref for part, ref in labels.items() if _has_a_rest(workspace, order, ref)}
    needed = frozenset(ref.address for ref in (built, documents, *layers, *labels.values()))
    return Rest(release, collection, documents, needed, labels=labels)


def _has_a_rest(workspace: Workspace, order: Order, annotation: Ref) -> bool:
    """Tell whether some of an annotation's labels can be kept.

    None can if the annotation is erased or damaged, or if its model was tuned on the withdrawn data.
    """
    if annotation.address in order.survey.tombstones or not workspace.artifacts.is_intact(annotation):
        return False
    model = annotation.value["model"]
    return not (model and model.address in order.found.addresses)


def keep_rest(workspace: Workspace, rest: Rest, listener: WithdrawalListener) -> str:
    """Publish the next version, with the same model and settings and without what is withdrawn. Return its label."""
    old = rest.release
    if rest.documents:
        parts, run = _patiently(partial(_pruned, workspace, rest, rest.documents, listener), listener)
    else:
        parts = rest.labels
        run = None
    changes = {
        "parts": replace(rest.collection, annotations={}).parts | parts,
        "run": run,
        "user": workspace.user,
        "created": time.time(),
        "replaces": old.version,
        "withdrawn": False,
    }
    return releasing.append(workspace, old.model_copy(update=changes)).label


def _patiently(work: Callable[[], T], listener: WithdrawalListener) -> T:
    """Try some work a few times, since a passing fault would otherwise leave readers with no collection.

    Each retry is announced to the listener. A refusal or a cancel is raised at once, and so is any error of the last
    try.
    """
    for pause in RETRY_SECONDS:
        try:
            return work()
        except (Refused, Cancelled):
            raise
        except (ArnoError, OSError):
            listener.warn(f"The rest of the collection could not be kept. It is tried again in {pause} s.")
            time.sleep(pause)
    return work()


def _pruned(
    workspace: Workspace, rest: Rest, listed: Ref, listener: WithdrawalListener
) -> tuple[dict[str, Ref], str | None]:
    """Run the flow that prunes a collection, and return the new parts and the id of that run."""
    require_stack()
    old = rest.release
    standings = withdrawals.everything(workspace.storage, workspace.keyring)
    barred = set().union(*(each.barred for each in standings))
    # An order that names a step's output is not met by leaving files out.
    met = [each.order for each in standings if each.barred and all(map(layout.is_source, each.order.artifacts))]
    options = Launch(site=workspace.site, withdrawals=tuple(order.id for order in met))
    values = {
        "collection": rest.collection.built,
        "documents": listings.without(workspace.storage, listed, workspace.artifacts.manifest(listed), barred),
        "withdrawals": list(options.withdrawals),
        "labels": rest.labels,
    }
    if stale := rest.collection.inventory.value.get("stale"):
        listener.warn(
            f"{old.label} kept the earlier text of {counted(stale, 'file')} that its source has lost or damaged. "
            "Those leave the collection too, until they can be read again."
        )
    _run_prune(values, options, listener)
    run = workspace.index.run(str(options.run_id))
    return decode(workspace.result(run).value), options.run_id


def _run_prune(values: dict[str, Any], options: Launch, listener: WithdrawalListener) -> None:
    """Run the `prune` flow with `values` as parameters. Raise any failure but Ctrl-C as an ArnoError."""
    from arno.engine.prefect.prefect_flow import STOPS  # These import Prefect, which takes seconds.
    from arno.flows.prune_flow import prune

    token = launch.set(options)
    try:
        with listener.display() as options.display.progress:
            prune(**values)
    except (ArnoError, KeyboardInterrupt):
        raise
    except (Exception, *STOPS) as error:
        raise ArnoError(repr(error)) from error
    finally:
        launch.reset(token)
