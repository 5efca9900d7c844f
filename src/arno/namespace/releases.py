"""Reading releases, which takes only the namespace."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress

from arno.address import Address
from arno.errors import Damaged, NoSuchRelease, Refused, Withdrawn, choices
from arno.namespace import layout, withheld
from arno.namespace.history import Release
from arno.namespace.manifests import require_safe
from arno.namespace.signing import Keyring, Retired, Untrusted, peek, signer_of
from arno.namespace.storage import Storage
from arno.values import as_name

log = logging.getLogger("arno")


def _listed(storage: Storage, name: str = "") -> dict[str, str]:
    """Map each name of a release, or each file of the release `name`, to the root of the readable zone that has it."""
    zones = storage.open_zones(lambda root: storage.names(layout.releases(root, name)))
    return {entry: root for root, entries in zones.items() for entry in entries}


def caveat(storage: Storage) -> str:
    """Return the words to add to a message that a release is missing, if some zone is closed to this user."""
    return " that you may read" if storage.closed_zones() else ""


def names(storage: Storage) -> list[str]:
    """Return the sorted names of the releases in the zones that this user may read."""
    return sorted(_listed(storage))


def versions(storage: Storage, name: str) -> dict[int, str]:
    """Return the address of each version of a release, by version, the oldest first."""
    listed = _listed(storage, as_name(name, "release"))
    return {n: layout.release(listed[f"{n}.json"], name, n) for n in layout.numbered(list(listed))}


def locate(storage: Storage, label: str) -> str:
    """Return the address of `name@version`, or of the newest version of `name`.

    Raise `NoSuchRelease` for an unknown name, and `Refused` for an unknown version.
    """
    name, at, version = label.partition("@")
    if not (known := versions(storage, name)):
        lack = f"Project {storage.access.project} has no release named {name}{caveat(storage)}"
        raise NoSuchRelease(f"{lack}. {choices(name, names(storage))}")
    if at and not (version.isdecimal() and int(version) in known):
        raise Refused(f"{name} has no version {version!r}. Its newest is {name}@{max(known)}.")
    return known[int(version) if at else max(known)]


class UntrustedRelease(Untrusted, Refused):
    """A release is signed by a key that this user has no reason to trust."""


def load(storage: Storage, label: str, withdrawn_too: bool = False) -> Release:
    """Return the release `name` or `name@version` without checking its signature, in order to describe it.

    A withdrawn release raises `Withdrawn`, unless `withdrawn_too` is set. Whoever uses the parts must call `checked`.
    """
    return _at(storage, locate(storage, label), withdrawn_too)


def _at(storage: Storage, address: str, withdrawn_too: bool = True) -> Release:
    """Read the release at an address without checking its signature.

    Raise `Damaged` if the release belongs at another address or holds an unsafe path. A withdrawn release raises
    `Withdrawn` if `withdrawn_too` is False.
    """
    found = peek(storage, address, Release)
    if address != layout.release(Address(found.project, found.sensitivity).root, found.name, found.version):
        raise Damaged(f"{storage.uri(address)} holds another release: {found.label} of project {found.project}.")
    require_safe([*found.parts, *(ref.subpath for ref in found.parts.values() if ref.subpath)], storage.uri(address))
    if found.withdrawn and not withdrawn_too:
        raise Withdrawn(f"{found.label} was withdrawn. See: arno releases {found.name}")
    return found


def is_trusted(storage: Storage, keyring: Keyring, address: str) -> bool:
    """Tell whether the release at an address is undamaged and is signed by a key that this user trusts."""
    with suppress(Untrusted, Damaged):
        return bool(keyring.load(storage, address, Release))
    return False


def checked(
    storage: Storage, label: str, withdrawn_too: bool = False, warn: Callable[[str], None] = log.warning
) -> Release:
    """Return the release `name` or `name@version` for use. Raise `UntrustedRelease` unless a trusted key signed it.

    If the site has no trusted keys and this user trusts no version of the release, call `warn` and return the release
    all the same, unless the site says to refuse. A withdrawn release raises `Withdrawn` unless `withdrawn_too` is set,
    and one that is still being withdrawn always does.
    """
    keyring = Keyring(storage.access.trusted_keys)
    address = locate(storage, label)
    found = _at(storage, address, withdrawn_too)
    if not found.withdrawn:
        withheld.now(storage).refuse_release(found)
    try:
        return keyring.load(storage, address, Release)
    except Retired as error:
        raise UntrustedRelease(f"{found.label} is not trusted: {error}") from None
    except Untrusted:
        signer = f"{found.label} is signed as {found.user} by key {signer_of(storage, address)[:16]}"
    newest_first = reversed(versions(storage, found.name).items())
    trusted = next((n for n, at in newest_first if keyring.trusted and is_trusted(storage, keyring, at)), None)
    if not (trusted or keyring.site_keys or storage.access.untrusted_releases == "refuse"):
        warn(f"{signer}, and you hold no trusted key to check that with. It goes in the site's trusted_keys folder.")
        return found
    other = f" The newest version that you trust is {found.name}@{trusted}." if trusted else ""
    raise UntrustedRelease(
        f"{signer}, which is neither yours nor in the site's trusted_keys folder. "
        f"Have that key put there, or have {storage.uri(address)} removed.{other}"
    )


def everything(storage: Storage, only: str | None = None) -> dict[str, Release]:
    """Return every version of every release, or of the release named `only`, by address. No signature is checked."""
    wanted_names = [only] if only else names(storage)
    addresses = (address for name in wanted_names for address in versions(storage, name).values())
    return {address: peek(storage, address, Release) for address in addresses}


def expired(among: Iterable[Release]) -> set[str]:
    """Return the labels of the versions that are too old to keep, according to the `keep` of the newest version."""
    found = sorted(among, key=lambda release: release.version)
    newest = {release.name: release for release in found}
    labels: set[str] = set()
    for release in found:
        latest = newest[release.name]
        if latest.keep is not None and release.version < latest.version - latest.keep:
            labels.add(release.label)
    return labels
