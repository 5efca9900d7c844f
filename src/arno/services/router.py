"""One caller's view of a service: its plan, the routes to its replicas, and what the caller has asked of it."""

import secrets
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from arno.namespace.documents import StoredDocument
from arno.namespace.services import CallerReport, ServedModel, ServiceFolder, ServicePlan, ServiceState, Tally
from arno.namespace.signing import Keyring, peek
from arno.namespace.storage import Stat, Storage
from arno.services import shares
from arno.services.reports import KEPT_HOURS
from arno.services.routes import RelayTo, ReplicaRoute, Route

D = TypeVar("D", bound=StoredDocument)
REFRESH_SECONDS = 0.5
_RENEWAL_SECONDS = 600  # A report is written at least this often, so that it is not taken for that of an ended caller.


class Router:
    """Chooses replicas from memory, so that no request waits for the storage. Someone must call `refresh` often.

    Replicas know a caller by a token that only its process has. The name of its report is that token's hash, so
    whoever may write to the service's zone may call the service, and no secret is stored.
    """

    def __init__(
        self, storage: Storage, folder: ServiceFolder, keyring: Keyring | None, relay_to: RelayTo | None
    ) -> None:
        """With no `keyring`, as in a worker, the signatures of the plan and the state are not checked."""
        self.folder = folder
        self._storage = storage
        self._keyring = keyring
        self._relay_to = relay_to
        self._token = secrets.token_urlsafe(32)
        self._documents: dict[str, tuple[Stat, StoredDocument]] = {}
        self._routes: dict[tuple[str, str], ReplicaRoute] = {}
        self._lock = threading.Lock()
        self._open: Counter[str] = Counter()
        self._peaks: Counter[str] = Counter()
        self._counts: defaultdict[tuple[str, int], Counter[str]] = defaultdict(Counter)
        self._reported: CallerReport | None = None
        self.plan = self._read(folder.plan, ServicePlan)
        self.state = ServiceState(run="")

    def refresh(self) -> None:
        """Read the plan and the state again if they have changed, and write this caller's report."""
        self.plan = self._read(self.folder.plan, ServicePlan)
        if self.plan.is_stopped and not self._routes:
            return
        if self._storage.stat(self.folder.state):
            self.state = self._read(self.folder.state, ServiceState)
        self.report()
        digests = {model.id: model.weights.digest for model in self.plan.models}
        routes = {}
        for entry in self.state.replicas:
            if entry.endpoint and entry.model in digests:
                key = (entry.id, entry.endpoint.certificate)
                route = self._routes.get(key) or ReplicaRoute(entry, digests[entry.model], self._token, self._relay_to)
                route.is_retiring = entry.phase == "retiring"
                routes[key] = route
        earlier = self._routes
        self._routes = routes
        for key in earlier.keys() - routes.keys():
            earlier[key].close()

    def has(self, route: Route) -> bool:
        """Tell whether a route still leads to one of the service's replicas."""
        return route in self._routes.values()

    def close(self) -> None:
        for route in self._routes.values():
            route.close()

    def _read(self, address: str, kind: type[D]) -> D:
        """Return a stored document, which is read again only when its file has changed."""
        stat = self._storage.stat(address)
        known = self._documents.get(address)
        if known and known[0] == stat:
            return known[1]  # type: ignore[return-value]
        load: Callable[[Storage, str, type[D]], D] = self._keyring.load if self._keyring else peek
        document = load(self._storage, address, kind)
        if stat:
            self._documents[address] = stat, document
        return document

    def models_for(self, conversation: str, groups: Collection[str]) -> list[tuple[ServedModel, str]]:
        """Return the models that may answer a conversation, each with the reason.

        The first is preferred, and the others stand in for it while it cannot answer.
        """
        plan = self.plan
        models = [(plan.main, "it is the main model")]
        if plan.previous:
            models.append((plan.previous, "the model that replaces it has no replica yet"))
        if plan.candidate and (reason := _why_the_candidate(plan, conversation, groups)):
            models = [(plan.candidate, reason), (plan.main, "the candidate could not answer"), *models[1:]]
        return models

    def choose(self, model_ids: Sequence[str], tried: Collection[Route] = ()) -> Route | None:
        """Return the least busy route of the first of the models that has any.

        A retiring replica is the last resort.
        """
        usable = [route for route in self._routes.values() if route.is_usable and route not in tried]
        own = [route for route in usable if route.model_id in model_ids]
        return min(
            own,
            key=lambda route: (route.is_retiring, model_ids.index(route.model_id), route.open_requests),
            default=None,
        )

    @contextmanager
    def asking(self, model_id: str) -> Iterator[None]:
        """Count a request as demand for a model while the block runs, whether or not it has found a replica."""
        with self._lock:
            self._open[model_id] += 1
            self._peaks[model_id] = max(self._peaks[model_id], self._open[model_id])
        try:
            yield
        finally:
            with self._lock:
                self._open[model_id] -= 1

    def tally(self, model_id: str, has_failed: bool, first_token_seconds: float | None = None, tokens: int = 0) -> None:
        """Count a request that has ended, for the service's objective."""
        with self._lock:
            counts = self._counts[model_id, int(time.time() // 3600)]
            counts.update(requests=1, failed=int(has_failed), tokens=tokens)
            if first_token_seconds is not None:
                is_slow = first_token_seconds > self.plan.objective.first_token_seconds
                counts.update(streamed=1, slow=int(is_slow), first_token_seconds=first_token_seconds)  # type: ignore[call-overload]

    def report(self) -> None:
        """Write this caller's report, unless the last one said the same and no request is open."""
        now = time.time()
        tallies: defaultdict[str, dict[int, Tally]] = defaultdict(dict)
        with self._lock:
            demand = dict(+self._peaks)  # The plus sign drops the counts of zero.
            self._open = +self._open
            self._peaks = self._open.copy()
            for model_id, hour in list(self._counts):
                if hour <= now // 3600 - KEPT_HOURS:
                    del self._counts[model_id, hour]
                else:
                    tallies[model_id][hour] = Tally(**self._counts[model_id, hour])
        last = self._reported
        if not last or demand or last.demand or last.tallies != tallies or now - last.time > _RENEWAL_SECONDS:
            report = CallerReport(time=now, demand=demand, tallies=tallies)
            report.save(self._storage, self.folder.report(self._token))
            self._reported = report


def _why_the_candidate(plan: ServicePlan, conversation: str, groups: Collection[str]) -> str | None:
    """Return why a conversation goes to the candidate, or None if it does not. All its turns go the same way."""
    assert plan.candidate
    if plan.group in groups:
        return f"the candidate has the group {plan.group}"
    if shares.has(plan.share, plan.candidate.id, conversation):
        return f"the candidate has {plan.share:g}% of the conversations"
    return None
