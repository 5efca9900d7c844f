"""What a replica does in the namespace: it says where it listens, and learns which callers to admit."""

import time

from arno.namespace import artifacts
from arno.namespace.services import Endpoint as Endpoint
from arno.namespace.services import ReplicaNote, ServiceFolder

_BEAT_SECONDS = 5
_TRUSTED_SECONDS = 600


class Registration:
    """One replica's place in its service's folder."""

    def __init__(self, folder: str, replica_id: str, runtime: str) -> None:
        self._storage = artifacts.current().storage
        self._folder = ServiceFolder(address=folder)
        self._address = self._folder.note(replica_id)
        self._note = ReplicaNote(started=time.time(), beat=0, runtime=runtime)
        self._callers: dict[str, float] = {}

    def announce(self, endpoint: Endpoint | None, is_idle: bool) -> None:
        """Write the replica's note, if it has changed or has not been written for a few seconds."""
        note = self._note.model_copy(update={"endpoint": endpoint, "is_idle": is_idle})
        if note != self._note or time.time() - note.beat > _BEAT_SECONDS:
            note = note.model_copy(update={"beat": time.time()})
            note.save(self._storage, self._address)
            self._note = note

    def leave(self) -> None:
        self._storage.remove(self._address)

    def knows(self, token: str) -> bool:
        """Tell whether a token was lately found to be a caller's. This asks nothing of the storage."""
        return time.monotonic() < self._callers.get(self._folder.report(token), 0)

    def admits(self, token: str) -> bool:
        """Tell whether a token is that of a caller which has a report in the service's folder."""
        now = time.monotonic()
        report = self._folder.report(token)
        if not self._storage.stat(report):
            return False
        self._callers = {known: until for known, until in self._callers.items() if until > now}
        self._callers[report] = now + _TRUSTED_SECONDS
        return True
