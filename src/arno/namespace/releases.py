"""Reading releases, which takes only the namespace."""

from collections.abc import Iterable
from contextlib import suppress

from arno.errors import Refused, choices
from arno.namespace import layout
from arno.namespace.history import Release
from arno.namespace.signing import peek
from arno.namespace.storage import Storage
from arno.values import as_name


def _listed(storage: Storage, name: str = "") -> dict[str, str]:
    """The entries under `name` in each zone that this user may read, with the zone's root."""
    found: dict[str, str] = {}
    for root in map(storage.access.root, storage.access.zones):
        with suppress(PermissionError):
            found |= dict.fromkeys(storage.names(layout.releases(root, name)), root)
    return found


def names(storage: Storage) -> list[str]:
    return sorted(_listed(storage))


def versions(storage: Storage, name: str) -> dict[int, str]:
    """The address of each version of a name, in order."""
    listed = _listed(storage, as_name(name, "release"))
    return {n: layout.release(listed[f"{n}.json"], name, n) for n in layout.numbered(list(listed))}


def locate(storage: Storage, label: str) -> str:
    """The address of `name@version`, or of the newest version of `name`."""
    name, at, version = label.partition("@")
    if not (known := versions(storage, name)):
        project = storage.access.project
        raise Refused(f"Project {project} has no release named {name}. {choices(name, names(storage))}")
    if at and not (version.isdecimal() and int(version) in known):
        raise Refused(f"{name} has no version {version!r}. Its newest is {name}@{max(known)}.")
    return known[int(version) if at else max(known)]


def load(storage: Storage, label: str, withdrawn_too: bool = False) -> Release:
    found = peek(storage, locate(storage, label), Release)
    if found.withdrawn and not withdrawn_too:
        raise Refused(f"{found.label} was withdrawn. See: arno releases {found.name}")
    return found


def everything(storage: Storage, only: str | None = None) -> dict[str, Release]:
    """Every version of every name, or of one, by its address."""
    addresses = (
        address for name in ([only] if only else names(storage)) for address in versions(storage, name).values()
    )
    return {address: peek(storage, address, Release) for address in addresses}


def expired(among: Iterable[Release]) -> set[str]:
    """The labels of versions that are older than the newest of their name keeps."""
    found = sorted(among, key=lambda release: release.version)
    newest = {release.name: release for release in found}
    return {
        release.label
        for release in found
        if (keep := newest[release.name].keep) is not None and release.version < newest[release.name].version - keep
    }
