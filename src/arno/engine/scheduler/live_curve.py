"""A running call's first metric, drawn in a line of text beside its progress."""

from arno.catalog.report.metrics import AXES, by_interest
from arno.namespace.jobs import Progress, Status

_BARS = "▁▂▃▄▅▆▇█"
_WIDTH = 20


class LiveCurve:
    def __init__(self) -> None:
        self.values: list[float] = []
        self.latest: dict[str, float] = {}

    def shown(self, status: Status) -> Progress:
        """Add the status's first metric to the curve, and return the progress with the curve in its message."""
        if not (names := by_interest(list(status.metrics))):
            return status.progress or Progress(done=0)
        value = status.metrics[names[0]]
        if status.metrics != self.latest:
            self.latest = status.metrics
            self.values = [*(self.values[::2] if len(self.values) > 1000 else self.values), value]
        sample = self.values[:: -(-len(self.values) // _WIDTH)]
        low = min(sample)
        high = max(sample)
        line = "".join(_BARS[round(7 * (each / 2 - low / 2) / (high / 2 - low / 2 or 1))] for each in sample)
        axis = next((name for name in AXES if name in status.metrics), "")
        own = status.progress or Progress(done=status.metrics.get(axis, len(self.values)))
        return own.model_copy(update={"message": f"{own.message} {line} {names[0]} {value:.4g}".strip()})
