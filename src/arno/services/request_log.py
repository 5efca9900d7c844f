"""The audit trail of requests to models, which is written in batches so that no request waits for the storage."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence

from arno.namespace.audit import Event, ServedRequest, Trail
from arno.values import Level, counted

MOST_HELD = 100_000  # If so many requests wait for a storage that is away, the gateway takes no more.
_REQUESTS_IN_AN_EVENT = 2000
Writer = Callable[[str, Level, Sequence[ServedRequest]], None]


def record(trail: Trail, service: str, level: Level, requests: Sequence[ServedRequest]) -> None:
    """Add a batch of one service's requests to the audit trail, as one signed event."""
    event = Event.now("serve", service, detail=counted(len(requests), "request"), requests=tuple(requests))
    trail.record(event, level, "serve")


class RequestLog:
    """The requests that have ended and are not stored yet. Threads may share it."""

    def __init__(self, write: Writer) -> None:
        self._write = write
        self._held: defaultdict[tuple[str, Level], list[ServedRequest]] = defaultdict(list)
        self._lock = threading.Lock()
        self._flushing = threading.Lock()

    @property
    def is_full(self) -> bool:
        with self._lock:
            return sum(map(len, self._held.values())) >= MOST_HELD

    def add(self, request: ServedRequest, level: Level) -> None:
        with self._lock:
            self._held[request.service, level].append(request)

    def flush(self) -> None:
        """Store the requests that are held. If that raises an error, those that were not stored are still held."""
        with self._flushing:
            with self._lock:
                waiting = {place: list(requests) for place, requests in self._held.items() if requests}
            for (service, level), requests in waiting.items():
                for start in range(0, len(requests), _REQUESTS_IN_AN_EVENT):
                    batch = requests[start : start + _REQUESTS_IN_AN_EVENT]
                    self._write(service, level, batch)
                    with self._lock:
                        del self._held[service, level][: len(batch)]
