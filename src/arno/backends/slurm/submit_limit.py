"""Finding how many jobs a user may have queued, at the cost of few refusals."""

import math
from dataclasses import dataclass

# A limit that a group shares moves with the other members' jobs, so the ceiling is probed again after this long.
_TRUSTED_SECONDS = 120


@dataclass
class SubmitLimit:
    name: str = ""  # Slurm's name for the limit, once it has refused a job
    ceiling: float = math.inf  # the limit is no higher than this
    stride: float = math.inf  # the most to send at once: 1 after a refusal, and twice as many after each success
    refused_at: float = 0

    def room(self, queued: int, now: float) -> float:
        """Return how many jobs may be submitted at once, while the user has `queued` jobs in the queue.

        A ceiling that was found over two minutes ago is forgotten here, so that it is probed again.
        """
        if self.ceiling < math.inf and now - self.refused_at > _TRUSTED_SECONDS:
            self.ceiling = math.inf
            self.stride = 1
        return max(0, min(self.stride, self.ceiling - queued))

    def accepted(self, sent: int) -> None:
        """Note that Slurm took `sent` jobs at once, so that twice as many may be sent next time."""
        self.stride = max(self.stride, 2 * sent)

    def refused(self, name: str, queued: int, sent: int, now: float) -> None:
        """Note that the limit `name` refused `sent` jobs on top of `queued`: lower the ceiling, and send one next."""
        self.name = name
        self.ceiling = queued + sent - 1
        self.stride = 1
        self.refused_at = now
