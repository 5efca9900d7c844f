"""A scale says where a value lies along a plot's axis, and which values are marked there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

_LOGARITHMIC_FROM = 30  # A scale may be logarithmic once its highest value is this many times its lowest.


def ticks(low: float, high: float, most: int = 5) -> list[float]:
    """Return evenly spaced round numbers from `low` to `high`, with at most `most` steps between them."""
    if not 1e-300 < high - low < 1e300:
        return [low]
    power = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if (high - low) / (power * factor) <= most)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


@dataclass(frozen=True)
class Scale:
    name: str
    low: float = 0
    high: float = 1
    is_logarithmic: bool = False
    categories: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, values: Sequence[float], may_be_logarithmic: bool = True) -> "Scale":
        """Return a scale that spans the values. It may be logarithmic for positive values that range widely."""
        low = min(values)
        high = max(values)
        is_logarithmic = may_be_logarithmic and low > 0 and high >= 0.99 * _LOGARITHMIC_FROM * low
        return cls(name, low, high, is_logarithmic)

    def share(self, value: float | str) -> float:
        """Return where a value lies along the axis, from 0 to 100, leaving a margin at each end."""
        if isinstance(value, str):
            return round(100 * (self.categories.index(value) + 0.5) / len(self.categories), 2)
        value = min(self.high, max(self.low, value))
        low, high, at = (math.log10(x) if self.is_logarithmic else x / 2 for x in (self.low, self.high, value))
        return round(4 + 92 * (at - low) / (high - low), 2) if high > low else 50

    @property
    def marks(self) -> list[tuple[float, str]]:
        """Return the place and the label of each mark on the axis."""
        if self.categories:
            return [(self.share(name), name) for name in self.categories]
        if not self.is_logarithmic:
            return [(self.share(tick), f"{tick:.6g}") for tick in ticks(self.low, self.high)]
        powers = range(math.floor(math.log10(self.low)), math.floor(math.log10(self.high) + 1e-9) + 1)
        factors = (1, 3) if len(powers) <= 3 else (1,)
        round_numbers = (factor * 10.0**power for power in powers for factor in factors)
        found = [number for number in round_numbers if 0.999 * self.low <= number <= 1.001 * self.high]
        stride = math.ceil(len(found) / 6) or 1
        return [(self.share(number), f"{number:g}") for number in found[::stride]]
