"""This module compares JSON values and arrays, whose floating-point numbers may differ a little."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from arno.catalog.verdicts.assessments import Divergence, Observation, SetAside
from arno.catalog.verdicts.occasions import Occasions
from arno.ref import Ref

TOLERANCE = 1e-4
ROUNDING = "numbers within the tolerance"
FOLDERS = "the paths of Arno's own folders"
_RELATIVE = 0.01  # Without this limit, small numbers such as p-values would all be equivalent.


def are_close(old: float, new: float, tolerance: float) -> bool:
    """Tell whether two numbers differ by at most `tolerance`, and also by at most 1% of the old number."""
    return abs(old - new) <= min(tolerance, _RELATIVE * abs(old))


@dataclass(frozen=True)
class ValueComparison:
    """This compares values. Floats may differ by the tolerance, and by at most 1% of the largest in their array."""

    tolerance: float
    occasions: Occasions
    observe_refs: Callable[[Ref, Ref], Iterator[Observation]]

    def observe(self, old: Any, new: Any, where: str, file: str) -> Iterator[Observation]:
        """Yield what differs between two values. `where` is their place, and `file` names what holds them."""
        if isinstance(old, Ref) and isinstance(new, Ref):
            for found in self.observe_refs(old, new):
                yield replace(found, text=f"{where}: {found.text}") if isinstance(found, Divergence) else found
        elif hasattr(old, "dtype") and hasattr(new, "dtype"):
            yield from self._arrays(old, new, where, file)
        elif isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
            for key in old:
                yield from self.observe(old[key], new[key], f"{where}.{key}", file)
        elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
            for number in range(len(old)):
                yield from self.observe(old[number], new[number], f"{where}[{number}]", file)
        elif isinstance(old, float) and isinstance(new, float):
            if repr(old) != repr(new):
                is_close = are_close(old, new, self.tolerance)
                yield SetAside(ROUNDING, file) if is_close else Divergence(f"{where} was {old!r}, and is {new!r}")
        elif type(old) is not type(new) or old != new:
            if self._differ_by_folders(old, new):
                yield SetAside(FOLDERS, file)
            else:
                yield Divergence(f"{where} was {old!r:.60}, and is {new!r:.60}")

    def _differ_by_folders(self, old: Any, new: Any) -> bool:
        """Tell whether two values are texts that differ only in the folders that Arno made for each run."""
        if not (isinstance(old, str) and isinstance(new, str)):
            return False
        return self.occasions[0].without_folders(old) == self.occasions[1].without_folders(new)

    def _arrays(self, old: Any, new: Any, where: str, file: str) -> Iterator[Observation]:
        """Yield how two numpy arrays differ, if they do. Floats that are within the tolerance are set aside."""
        import numpy as np

        if old.shape != new.shape or old.dtype != new.dtype:
            yield Divergence(f"{where} has another shape or type")
        elif old.dtype.kind != "f":
            if not np.array_equal(old, new):
                yield Divergence(f"{where} has other values")
        elif not np.array_equal(old, new, equal_nan=True):
            largest = np.abs(old[np.isfinite(old)]).max(initial=0)
            if np.allclose(old, new, rtol=0, atol=min(self.tolerance, _RELATIVE * largest), equal_nan=True):
                yield SetAside(ROUNDING, file)
            else:
                yield Divergence(f"{where} differs by up to {np.nanmax(np.abs(old - new)):.3g}")
