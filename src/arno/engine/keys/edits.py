"""Which code a step that declares a version has had, so that it takes its own results and no stranger's.

A step goes on from the code that was last seen in its file, and from whatever its present code went on from when
someone first ran that. So an edit in place and a copy keep their results, and two copies that are edited apart share
only what was computed before they parted.
"""

import socket
from collections.abc import Sequence
from contextlib import suppress

from arno.errors import Damaged
from arno.namespace import layout
from arno.namespace.documents import Document
from arno.namespace.signing import Keyring, Untrusted
from arno.namespace.storage import Storage


class Edits(Document):
    type_name = "edits"
    codes: tuple[str, ...]  # digests, the newest first


def history(storage: Storage, keyring: Keyring, code: str, place: Sequence[object] | None) -> list[str]:
    """The digest `code`, and then those that it was edited from. `place` names the step's file, name and version."""
    root = storage.access.root("internal")
    of_code = layout.edits(root, code)
    # One path may be two files, if neither the machine nor the person is the same.
    of_place = [layout.edits(root, [owner, *place]) for owner in (socket.gethostname(), keyring.key_id) if place]
    stored = {address: _codes(storage, keyring, address) for address in (*of_place, of_code)}
    codes = list(dict.fromkeys([code, *(each for known in stored.values() for each in known)]))
    for address, known in stored.items():
        if not known or (address != of_code and set(known) != set(codes)):
            keyring.save(storage, address, Edits(codes=tuple(codes)))
    return codes


def _codes(storage: Storage, keyring: Keyring, address: str) -> tuple[str, ...]:
    with suppress(Damaged, Untrusted):  # the step is then computed again
        return keyring.load(storage, address, Edits).codes
    return ()
