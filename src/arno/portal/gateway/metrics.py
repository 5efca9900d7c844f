"""The gateway's metrics for Prometheus. `/metrics` asks for no key, so a restricted service is not named there."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from arno.namespace.audit import ServedRequest
from arno.portal.gateway.offers import Offers
from arno.values import Level

_WAITS = (0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60)
_UNNAMED = ("restricted", "")


class GatewayMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        labels = ["service", "model"]
        self.requests = Counter("arno_service_requests", "Requests", [*labels, "outcome"], registry=registry)
        self.tokens = Counter("arno_service_tokens", "Tokens", [*labels, "of"], registry=registry)
        self.first_token = Histogram(
            "arno_service_first_token_seconds", "The wait for a stream", labels, buckets=_WAITS, registry=registry
        )
        self.replicas = Gauge("arno_service_replicas", "Replicas that answer", ["service"], registry=registry)

    def count(self, request: ServedRequest, level: Level, first_token_seconds: float | None) -> None:
        """Count a request that has ended, with its tokens and its wait for the first one."""
        labels = _UNNAMED if level == "restricted" else (request.service, request.model or "")
        self.requests.labels(*labels, request.outcome).inc()
        self.tokens.labels(*labels, "prompt").inc(request.prompt_tokens)
        self.tokens.labels(*labels, "answer").inc(request.answer_tokens)
        if first_token_seconds is not None:
            self.first_token.labels(*labels).observe(first_token_seconds)

    def count_replicas(self, offers: Offers) -> None:
        for name, offer in offers.services.items():
            if offer.level != "restricted":
                ready = sum(entry.phase == "ready" for entry in offer.state.replicas)
                self.replicas.labels(name).set(0 if offer.plan.is_stopped else ready)
