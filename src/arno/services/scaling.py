"""How many replicas a service wants, and which to start or retire. Nothing here reads a clock or changes anything."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from arno.namespace.services import ReplicaEntry, ServedModel, ServicePlan
from arno.site.serving_settings import Serving

_LEAST_LEAD_SECONDS = 600


@dataclass
class Demand:
    """The recent demand for one model, and the number of replicas that follows from it."""

    replicas: int
    since: float  # When the watching began. Nothing is known of the time before.
    last_request: float
    samples: deque[tuple[float, int]] = field(default_factory=deque)

    def add(self, now: float, open_requests: int, pace: Serving) -> None:
        """Note how many requests are open now."""
        self.samples.append((now, open_requests))
        while self.samples[0][0] < now - max(pace.grow_seconds, pace.shrink_seconds):
            self.samples.popleft()
        if open_requests:
            self.last_request = now

    def wanted(self, now: float, model: ServedModel, plan: ServicePlan, pace: Serving) -> int:
        """Return how many replicas the model should have. They grow with lasting demand, and shrink after a lull."""

        def needed(seconds: float) -> list[int]:
            return [math.ceil(requests / model.slots) for when, requests in self.samples if when >= now - seconds]

        if now - self.since >= pace.grow_seconds:
            self.replicas = max(self.replicas, min(needed(pace.grow_seconds)))
        if now - self.since >= pace.shrink_seconds:
            self.replicas = min(self.replicas, max(needed(pace.shrink_seconds)))
        least = plan.least_replicas if model.id == plan.main.id else 1
        self.replicas = min(plan.most_replicas, max(least, self.replicas))
        if plan.idle_minutes is not None and now - self.last_request > 60 * plan.idle_minutes:
            self.replicas = 0
        return self.replicas


def needs_successor(replica: ReplicaEntry, now: float) -> bool:
    """Tell whether a replica is so near its time limit that its successor should be started.

    The successor gets three times as long as this replica took to be ready, with its wait in the queue.
    """
    if not (replica.ends and replica.began and replica.ready):
        return False
    life = replica.ends - replica.began
    lead = max(_LEAST_LEAD_SECONDS, life / 8, 3 * (replica.ready - replica.asked))
    return now >= replica.ends - min(lead, life / 2)


@dataclass(frozen=True)
class Moves:
    start: list[str]  # The ids of the models that each get one more replica.
    retire: list[str]  # The ids of replicas.


def moves(plan: ServicePlan, wanted: Mapping[str, int], replicas: Sequence[ReplicaEntry], now: float) -> Moves:
    """Return what to start and what to retire. A replica that answers is kept until its successor does too."""
    in_service = [replica for replica in replicas if replica.phase != "retiring"]
    start = []
    kept: list[ReplicaEntry] = []
    for model_id, count in wanted.items():
        own = sorted((each for each in in_service if each.model == model_id), key=_order_of_keeping)
        lasting = [each for each in own if not needs_successor(each, now)][:count]
        expiring = [each for each in own if needs_successor(each, now) and each.phase == "ready"]
        kept += lasting + expiring[: count - sum(each.phase == "ready" for each in lasting)]
        # Where the next one may go depends on where the last one went.
        if len(lasting) < count and all(each.target for each in lasting):
            start.append(model_id)
    has_main = any(each.model == plan.main.id and each.phase == "ready" for each in kept)
    if plan.previous and wanted[plan.main.id] and not has_main:
        kept += [each for each in in_service if each.model == plan.previous.id and each.phase == "ready"]
    return Moves(start=start, retire=[each.id for each in in_service if each not in kept])


def _order_of_keeping(replica: ReplicaEntry) -> tuple[bool, float]:
    """Return a replica's sort key. Those that answer come first, and then the oldest, which had the best target."""
    return replica.phase != "ready", replica.asked
