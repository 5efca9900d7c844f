"""Each person's limits. Tokens are reserved before a request and settled after it, so parallel ones cannot overrun."""

import secrets
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import SlidingWindowCounterRateLimiter

from arno.encoding import fingerprint
from arno.namespace.gateway import Spending
from arno.namespace.storage import Storage
from arno.portal.gateway.api_errors import ApiError
from arno.site.portal_settings import ServiceAccess

_DAY = 86400


@dataclass
class Reservation:
    answer_tokens: int  # The most that the answer may have.
    spent: int = 0  # The holder sets this to what the request took.


class Quotas:
    """The tokens that each person has spent and reserved today.

    The event loop reserves and settles. Another thread calls `exchange`, by which portals share their counts.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._folder = f"{storage.access.root('internal')}/gateway/spending"
        self._file = f"{secrets.token_hex(8)}.json"
        self._limiter = SlidingWindowCounterRateLimiter(MemoryStorage())
        self._day = ""
        self._own: Counter[str] = Counter()
        self._others: Counter[str] = Counter()
        self._reserved: Counter[str] = Counter()
        self._saved: dict[str, int] = {}

    def spent(self, service: str, user: str) -> int:
        """Return the tokens that a person has used of a service today."""
        account = _account(service, user)
        return self._own[account] + self._others[account]

    @contextmanager
    def reserved(
        self, service: str, user: str, limits: ServiceAccess, prompt: int, answer: int
    ) -> Iterator[Reservation]:
        """Hold tokens for a request while the block runs, however it ends. Raise `ApiError` past a limit.

        If fewer tokens are left than the answer may have, the reservation allows it only those.
        """
        if not self._limiter.hit(RateLimitItemPerMinute(limits.requests_per_minute), service, user):
            raise ApiError(429, f"The limit is {limits.requests_per_minute:,} requests a minute.", retry_seconds=10)
        account = _account(service, user)
        unspent = limits.tokens_per_day - self._own[account] - self._others[account] - prompt
        if unspent <= 0:
            limit = f"This request would pass your limit of {limits.tokens_per_day:,} tokens a day."
            raise ApiError(
                429, f"{limit} The next day begins at midnight UTC.", retry_seconds=_DAY - time.time() % _DAY
            )
        free = unspent - self._reserved[account]
        if self._reserved[account] and free < answer:
            raise ApiError(429, "Your open requests may use all your tokens for today. Let them end.", retry_seconds=2)
        reservation = Reservation(answer_tokens=min(answer, free))
        held = prompt + reservation.answer_tokens
        self._reserved[account] += held
        try:
            yield reservation
        finally:
            self._own[account] += reservation.spent
            self._reserved[account] -= held
            if not self._reserved[account]:
                del self._reserved[account]

    def exchange(self) -> None:
        """Store this portal's counts and read the others', which include those from before a restart."""
        storage = self._storage
        today = f"{datetime.now(UTC):%Y-%m-%d}"
        if today != self._day:
            for day in storage.names(self._folder):
                if day < today:
                    storage.remove(f"{self._folder}/{day}")
            if self._day:
                self._own = Counter()
            self._day = today
        folder = f"{self._folder}/{today}"
        if (own := dict(self._own)) != self._saved:
            Spending(tokens=own).save(storage, f"{folder}/{self._file}")
            self._saved = own
        others: Counter[str] = Counter()
        for name in storage.names(folder):
            if name != self._file and name[0] != "." and (spending := Spending.find(storage, f"{folder}/{name}")):
                others.update(spending.tokens)
        self._others = others


def _account(service: str, user: str) -> str:
    """Return the key under which a person's use of a service is counted. It names neither of them."""
    return fingerprint("spending", [service, user])[:20]
