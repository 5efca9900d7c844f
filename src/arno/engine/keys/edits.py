"""The history of edits of a step that declares a version, so that the step reuses its own results and no stranger's.

A step inherits the history of the code that was last seen in its file, and the history that its present code had when
someone first ran that code. So a step keeps its results when it is edited in place or copied, and two copies that are
edited separately share only what was computed before they parted.
"""

import socket
from collections.abc import Sequence
from contextlib import suppress

from arno.errors import Damaged
from arno.namespace import layout
from arno.namespace.documents import StoredDocument
from arno.namespace.signing import Keyring, Untrusted
from arno.namespace.storage import Storage


class Edits(StoredDocument):
    type_name = "edits"
    codes: tuple[str, ...]  # digests, the newest first


def history(storage: Storage, keyring: Keyring, code: str, place: Sequence[object] | None) -> list[str]:
    """Return the digest `code`, and then the digests of the code that it was edited from. Store the history too.

    `place` names the step's file, name and version. If `place` is None, only the history of `code` itself is used.
    """
    root = storage.access.root("internal")
    of_code = layout.edits(root, code)
    # The history is kept both by machine and by person, since one path may be two files if neither is the same.
    of_place = [layout.edits(root, [owner, *place]) for owner in (socket.gethostname(), keyring.key_id) if place]
    stored = {address: _codes(storage, keyring, address) for address in (*of_place, of_code)}
    codes = list(dict.fromkeys([code, *(each for known in stored.values() for each in known)]))
    for address, known in stored.items():
        if not known or (address != of_code and set(known) != set(codes)):
            keyring.save(storage, address, Edits(codes=tuple(codes)))
    return codes


def _codes(storage: Storage, keyring: Keyring, address: str) -> tuple[str, ...]:
    """Return the digests in the history of edits at `address`, or () if the history is damaged or untrusted."""
    with suppress(Damaged, Untrusted):  # Without its history, the step is only computed again.
        return keyring.load(storage, address, Edits).codes
    return ()
