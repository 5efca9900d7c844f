"""The runs as the storage has them, which tells when the catalog has lost some."""

from collections.abc import Iterator
from contextlib import suppress

from arno.catalog import sqlite_file
from arno.errors import ArnoError, Damaged
from arno.namespace import audit, layout
from arno.namespace.access import Access
from arno.namespace.history import Result, Run
from arno.namespace.signing import Keyring, peek, signer_of
from arno.namespace.storage import Storage
from arno.site.site_file import Site
from arno.system.host import home


class CatalogLacksRuns(ArnoError):
    """The catalog would answer as if some of the project's runs had never been."""


def lacking(site: Site, run_id: str) -> CatalogLacksRuns:
    """Return the error for a catalog that lacks a run which is in the storage."""
    return CatalogLacksRuns(
        f"The catalog at {site.catalog} lacks runs that are in the storage, such as {run_id}. It may have been deleted "
        f"or replaced. To fill it from the storage: arno catalog rebuild --project {site.project}"
    )


def run_ids(storage: Storage) -> Iterator[str]:
    """Yield the id of each run in the storage. Each run was put in its catalog before it was stored."""
    root = storage.access.root("internal")
    for name in storage.names(f"{root}/runs"):
        if storage.stat(layout.run_entry(root, name)):
            yield name


def result_of(storage: Storage, run: Run) -> Result:
    """Return a run's result, which is empty only if the run has none. Raise an error if it cannot be read."""
    address = layout.run_result(storage.access.root(run.sensitivity), run.id)
    if run.state == "done" or (run.state != "running" and storage.stat(address)):
        return peek(storage, address, Result)
    return Result()


def one_that_belongs_in_catalog(site: Site) -> str | None:
    """Return the id of a stored run that this user's catalog ought to have.

    Return None if there is no such run, or if this user may not read runs.
    """
    storage = Storage(Access.of(site, patient=False))
    with suppress(PermissionError):  # Someone who may read only releases has no runs to miss.
        return _own_run(site, storage) if _has_personal_catalog(site, storage) else next(run_ids(storage), None)
    return None


def _has_personal_catalog(site: Site, storage: Storage) -> bool:
    """Tell whether the catalog is in this user's home and the storage is not, so it never had colleagues' runs."""
    file = sqlite_file.named_by(site.catalog)
    zone = storage.local(storage.access.root("internal"))
    return bool(file and file.is_relative_to(home())) and not (zone and zone.is_relative_to(home()))


def _own_run(site: Site, storage: Storage) -> str | None:
    """Return the id of a stored run that this user's key signed, if the user has worked in this zone."""
    root = storage.access.root("internal")
    keyring = Keyring(site.trusted_keys)
    has_worked = any(head.zone == storage.uri(root) and head.chain.startswith("work-") for head in audit.own_heads())
    if not has_worked or not keyring.private_file.exists():
        return None
    for run_id in run_ids(storage):
        with suppress(Damaged):  # Any other run of this user's tells the same.
            if signer_of(storage, layout.run_entry(root, run_id)) == keyring.key_id:
                return run_id
    return None
