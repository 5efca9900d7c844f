"""What the gateway keeps in memory, and the threads that keep it in step with the namespace."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from arno.namespace import assistants
from arno.portal.assistants import conversations, use
from arno.portal.gateway.admission import Doorkeeper
from arno.portal.gateway.metrics import GatewayMetrics
from arno.portal.gateway.offers import Offers
from arno.portal.gateway.quotas import Quotas
from arno.portal.readers import Tokens
from arno.portal.visits import Service
from arno.services import request_log
from arno.services.request_log import RequestLog
from arno.services.router import REFRESH_SECONDS
from arno.system.threads import start_thread

log = logging.getLogger("arno")
FLUSH_SECONDS = 2
_SWEEP_SECONDS = 3600
_LOOKING_SECONDS = 5  # Between two looks at a project that has no service.


class GatewayState:
    def __init__(self, shared: Service, tokens: Tokens) -> None:
        workspace = shared.workspace
        self.offers = Offers(workspace)
        self.doorkeeper = Doorkeeper(shared, tokens)
        self.quotas = Quotas(workspace.storage)
        self.requests = RequestLog(partial(request_log.record, workspace.trail))
        self.metrics = GatewayMetrics(shared.metrics)
        self._assistants = shared.assistants
        self._storage = workspace.storage
        self._refreshing = threading.Lock()
        self._refreshed = float("-inf")

    def refresh(self, unless_within: float = 0) -> None:
        """Follow the services and the revoked keys, unless that was done in the last so many seconds."""
        with self._refreshing:
            if time.monotonic() - self._refreshed >= unless_within:
                had_offers = self.offers.services or self._refreshed > 0
                self.offers.refresh()
                self.doorkeeper.refresh()
                self.metrics.count_replicas(self.offers)
                if not had_offers and self.offers.all():
                    self.quotas.exchange()
                self._refreshed = time.monotonic()

    def flush(self) -> None:
        """Store the requests that have ended, and share the counts of tokens with the other portals."""
        self.requests.flush()
        if self.offers.all():
            self.quotas.exchange()

    def _delete_expired(self) -> None:
        for folder in assistants.folders(self._storage).values():
            conversations.delete_expired(self._storage, folder)
            use.delete_old(self._storage, folder)

    @contextmanager
    def kept_current(self) -> Iterator[None]:
        """Refresh and flush in the background while the block runs, and flush once more afterwards."""
        is_over = threading.Event()

        def follow() -> None:
            self.refresh(unless_within=0 if self.offers.all() else _LOOKING_SECONDS)

        def repeat(work: Callable[[], object], seconds: float) -> None:
            trouble = _attempt(work, "")
            while not is_over.wait(seconds):
                trouble = _attempt(work, trouble)

        start_thread(partial(repeat, follow, REFRESH_SECONDS))
        start_thread(partial(repeat, self._assistants.all, _LOOKING_SECONDS))  # The pages' links go by the last look.
        start_thread(partial(repeat, self._delete_expired, _SWEEP_SECONDS))
        start_thread(partial(repeat, self.flush, FLUSH_SECONDS))
        try:
            yield
        finally:
            is_over.set()
            _attempt(self.flush, "")
            for offer in self.offers.services.values():
                offer.close()


def _attempt(work: Callable[[], object], last_trouble: str) -> str:
    """Do some work, and return the text of its error, or "" if it had none. A repeated error is logged only once."""
    try:
        work()
    except Exception as error:  # Whatever the fault, the thread must live to try again.
        if str(error) != last_trouble:
            log.error("The gateway cannot keep up with the storage: %s", error)
        return str(error)
    return ""
