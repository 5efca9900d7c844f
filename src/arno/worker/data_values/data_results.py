"""Saving the tables, arrays and state dicts that a step returns, as files of its result."""

import itertools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from arno.encoding import MAX_DEPTH, too_deep
from arno.errors import BadResult
from arno.worker.data_values.data_kinds import DataKind, kind_of_value

_PLAIN = (str, int, float, bool, type(None))


def with_data_saved(value: Any, out: Callable[[], Path], place: tuple[Any, ...] = ()) -> Any:
    """Save each piece of data in a returned value to the folder that `out` gives, and put its path in its place.

    `place` holds the keys that lead to `value`, after which a file is named. Raise `BadResult` if saving fails.
    """
    if type(value) in _PLAIN:
        return value
    if len(place) > MAX_DEPTH:
        raise BadResult(str(too_deep("The step's return value")))
    if kind := kind_of_value(value):
        return _save(kind, value, out(), place)
    if isinstance(value, Mapping):
        return {key: with_data_saved(item, out, (*place, key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_data_saved(item, out, (*place, number)) for number, item in enumerate(value)]
    return value


def _save(kind: DataKind, value: Any, out: Path, place: tuple[Any, ...]) -> Path:
    """Save one piece of data under a name that no file has yet, such as `value.npy` or `train.parquet`."""
    stem = re.sub(r"[^\w.=+-]+", "_", ".".join(map(str, place)), flags=re.ASCII).strip(".")[:100] or "value"
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    file = next(file for each in stems if not (file := out / f"{each}{kind.suffix}").exists())
    what = f"The step's return value holds {kind.name}"
    if place:
        what += " at " + "".join(f"[{key!r:.40}]" for key in place)
    try:
        kind.save(value, file)
    except ModuleNotFoundError as error:
        raise BadResult(f"{what}, and storing it needs {error.name}. Add that to the step's packages.") from None
    except (OSError, MemoryError):
        raise
    except Exception as error:  # Each library has errors of its own for what its format cannot hold.
        raise BadResult(f"{what}, which cannot be stored as {kind.suffix}: {error}.") from None
    return file
