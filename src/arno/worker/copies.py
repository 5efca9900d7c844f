"""Deleting what one machine has kept of withdrawn data: copies in its cache, and the scratch of killed workers."""

from contextlib import suppress
from pathlib import Path

from arno.errors import ArnoError, Damaged
from arno.namespace.access import Access
from arno.namespace.cache import LocalCache
from arno.namespace.documents import read_json
from arno.namespace.storage import Storage
from arno.system import host
from arno.values import Value


class Copies(Value):
    """What a withdrawal asks a machine to delete. It holds only addresses and digests."""

    addresses: frozenset[str]
    contents: frozenset[str]
    jobs: frozenset[str]


def purge_cache(access: Access, copies: Copies) -> None:
    """Delete from this machine's cache the addresses and the contents that `copies` names."""
    storage = Storage(access)
    LocalCache(storage).erase(map(storage.uri, copies.addresses), copies.contents)


def purge_scratch(access: Access, workdir: str | None, copies: Copies) -> None:
    """Delete the scratch folders of the jobs and the attempts that `copies` names. Raise ArnoError if one stays."""
    storage = Storage(access)
    for folder in host.work_folder(workdir).glob("scratch/*"):
        job = "-".join(folder.name.split("-")[:3])
        if job in copies.jobs or _attempt_in(storage, folder) in copies.addresses:
            storage.remove(str(folder))
            if folder.exists():
                raise ArnoError(f"{folder} is still there after it was deleted.")


def purge_this_node(access: Access, workdir: str | None, copies: Copies) -> None:
    """Delete both the cached copies and the scratch folders that `copies` names from this machine."""
    purge_cache(access, copies)
    purge_scratch(access, workdir, copies)


def _attempt_in(storage: Storage, folder: Path) -> str | None:
    """Return the address of the attempt that a scratch folder was made for. A Ray actor's folder names no job."""
    with suppress(Damaged, PermissionError, NotADirectoryError):
        if job := read_json(storage, str(folder / "job.json")):
            return job["spec"]["address"]
    return None
