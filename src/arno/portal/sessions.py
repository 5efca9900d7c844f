"""The portal's open sessions. A cookie counts only while its session is open, so signing out ends every copy."""

import hashlib
import secrets
import time
from contextlib import suppress

from arno.namespace import portals
from arno.namespace.storage import Storage
from arno.portal.refusals import FAILURES

SESSION_SECONDS = 8 * 3600
_PREFIX = "session-"


class Sessions:
    """The set of open sessions. Each is an empty file in the namespace, which all copies of the portal see.

    A portal that may only read keeps its sessions in memory, where they end with its process.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._folder = portals.folder(storage)
        self._in_memory: set[str] = set()

    def open(self) -> str:
        """Open a session, and return its id, which starts with the time at which it expires."""
        session = f"{int(time.time()) + SESSION_SECONDS}-{secrets.token_hex(16)}"
        try:
            self._storage.write(self._address(session), b"")
        except FAILURES:
            self._in_memory.add(session)
        self._forget_expired()
        return session

    def is_open(self, session: str) -> bool:
        """Tell whether a session was opened, and has neither been ended nor expired."""
        if _has_expired(session):
            return False
        return session in self._in_memory or bool(self._storage.stat(self._address(session)))

    def end(self, session: str) -> None:
        """End a session, so that no copy of the session's cookie counts. Do nothing if the session is not open."""
        if session in self._in_memory:
            self._in_memory.discard(session)
        elif self.is_open(session):
            self._storage.remove(self._address(session))

    def _address(self, session: str) -> str:
        """Return the address of a session's file, whose name holds the expiry and only a hash of the session's id."""
        expiry = session.partition("-")[0]
        return f"{self._folder}/{_PREFIX}{expiry}-{hashlib.sha256(session.encode()).hexdigest()[:32]}"

    def _forget_expired(self) -> None:
        """Drop the expired sessions from memory, and delete their files where the storage allows."""
        self._in_memory.difference_update([session for session in list(self._in_memory) if _has_expired(session)])
        with suppress(*FAILURES):  # an expired session opens nothing, so its file may wait for the next sign-in
            for name in self._storage.names(self._folder):
                if name.startswith(_PREFIX) and _has_expired(name.removeprefix(_PREFIX)):
                    self._storage.remove(f"{self._folder}/{name}")


def _has_expired(session: str) -> bool:
    """Tell whether the time at the start of a session's id has passed. An id with no such time counts as expired."""
    expiry = session.partition("-")[0]
    return not expiry.isdecimal() or int(expiry) <= time.time()
