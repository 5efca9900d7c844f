"""People's keys for the API. Only a key's hash is stored, as the name of a signed document."""

import hashlib
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress

from arno.catalog.archive import Archive
from arno.errors import Damaged, Refused
from arno.namespace.audit import Event
from arno.namespace.gateway import ServiceKey
from arno.namespace.signing import Untrusted
from arno.namespace.storage import Storage
from arno.values import Level

PREFIX = "arno-key-"
MOST_KEYS = 20  # The portal makes no further key for a person who has so many.
_MARK_LENGTH = 6


def digest(key: str) -> str:
    """Return the name under which a key is stored: the mark of its holder, and the key's SHA-256."""
    mark = key.removeprefix(PREFIX)[:_MARK_LENGTH]
    sha256 = hashlib.sha256(key.encode(errors="replace")).hexdigest()
    return f"{mark}-{sha256}" if mark.isalnum() and mark.isascii() else sha256


def _mark_of(user: str) -> str:
    """Return what each of a person's keys starts with, so that they can be listed without reading everyone's."""
    return hashlib.sha256(user.encode(errors="replace")).hexdigest()[:_MARK_LENGTH]


def _address(root: str, name: str) -> str:
    return f"{root}/gateway/keys/{name}.json"


def _revocations(storage: Storage) -> str:
    return f"{storage.access.root('internal')}/gateway/revoked"


def issue(
    archive: Archive,
    user: str,
    groups: Iterable[str],
    issuer: str,
    service: str | None = None,
    level: Level = "internal",
) -> tuple[str, ServiceKey]:
    """Make a key, and return it with its stored document. The key itself is not stored, and cannot be shown again."""
    key = PREFIX + _mark_of(user) + secrets.token_hex(24)
    now = time.time()
    stored = ServiceKey(
        digest=digest(key),
        user=user,
        groups=tuple(sorted(groups)),
        service=service,
        issuer=issuer,
        created=now,
        expires=now + 86400 * archive.site.serving.key_days,
    )
    detail = f"for {user}, to use {service or 'the services of their groups'}"
    archive.trail.record(Event.now("key", stored.id, user=issuer, detail=detail), level)
    archive.keyring.save(archive.storage, _address(archive.root(level), stored.digest), stored)
    return key, stored


def find(archive: Archive, name: str) -> tuple[ServiceKey, bool] | None:
    """Return the key that is stored under a name, and whether its groups count for restricted models.

    They count if this process's signing key signed the document, or if its maker could write to the restricted zone.
    Return None if there is no such key, or if its signer is not trusted.
    """
    storage = archive.storage
    for root, stat in storage.open_zones(lambda root: storage.stat(_address(root, name))).items():
        with suppress(Untrusted, Damaged):
            if stat:
                key, signer = archive.keyring.load_signed(storage, _address(root, name), ServiceKey)
                is_cleared = signer == archive.keyring.key_id or root.endswith("/restricted")
                return (key, is_cleared) if key.digest == name else None
    return None


def listed(archive: Archive, user: str | None = None) -> list[ServiceKey]:
    """Return the keys that are in force, or those of one person, the oldest first."""
    storage = archive.storage
    zones = storage.open_zones(lambda root: storage.names(f"{root}/gateway/keys"))
    hashes = [name.removesuffix(".json") for names in zones.values() for name in names if name[0] != "."]
    hashes = [each for each in hashes if user is None or each.startswith(_mark_of(user))]
    found = (each[0] for each in storage.each(lambda name: find(archive, name), hashes) if each)
    in_force = [key for key in found if key.expires > time.time() and user in (None, key.user)]
    return sorted(in_force, key=lambda key: key.created)


def revoke(archive: Archive, key: ServiceKey, user: str) -> None:
    """End a key. The portals keep keys in memory, so this also leaves a mark that they look for."""
    storage = archive.storage
    archive.trail.record(Event.now("revoke", key.id, user=user, detail=f"of {key.user}"))
    storage.write(f"{_revocations(storage)}/{int(key.expires)}-{key.digest}", b"")
    storage.open_zones(lambda root: storage.remove(_address(root, key.digest)))
    for name in storage.names(_revocations(storage)):
        expiry = name.partition("-")[0]
        if expiry.isdecimal() and int(expiry) < time.time():
            storage.remove(f"{_revocations(storage)}/{name}")


def revoked(storage: Storage) -> set[str]:
    """Return the hashes of the keys that were revoked and have not yet expired."""
    return {name.partition("-")[2] for name in storage.names(_revocations(storage))}


def named(among: Iterable[ServiceKey], word: str) -> list[ServiceKey]:
    """Return the keys that a word names: by a key's id, by the key itself, or by its holder. Refuse if none."""
    found = [key for key in among if word in (key.id, key.user) or key.digest == digest(word)]
    if not found:
        raise Refused("No key that is in force has that id or belongs to that person. See: arno service key --list")
    return found
