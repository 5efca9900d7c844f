"""The kinds of data that Arno stores for a step, each with its file format. No library is imported until it is used."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from arno.worker.data_values import parquet_tables


@dataclass(frozen=True)
class DataKind:
    """One kind of data, and how it is saved and loaded."""

    name: str
    library: str
    class_name: str  # For a state dict, this is the class of the members.
    suffix: str
    packages: tuple[str, ...]  # what saving and loading need
    save: Callable[[Any, Path], None]
    load: Callable[[Path], Any]

    @property
    def loaded_class(self) -> type | None:
        """The kind's class, or None if its library has not been imported, so that nothing can be of that class."""
        return getattr(sys.modules.get(self.library), self.class_name, None)


def _save_polars(frame: Any, file: Path) -> None:
    frame.write_parquet(file)


def _load_polars(file: Path) -> Any:
    import polars

    return polars.read_parquet(file, glob=False)


def _save_array(array: Any, file: Path) -> None:
    """Write an array as `.npy`. Raise ValueError for one that only a pickle could hold, or that would lose its mask."""
    import numpy as np

    if isinstance(array, np.ma.MaskedArray):
        raise ValueError("its mask would be lost. Return its data and its mask as two arrays")
    if array.dtype.hasobject:
        raise ValueError("it holds Python objects. Give it a type of numbers or of texts, with astype")
    np.save(file, array, allow_pickle=False)


def _load_array(file: Path) -> Any:
    import numpy as np

    return np.load(file, allow_pickle=False)


def _save_state(state: Mapping[str, Any], file: Path) -> None:
    """Write a state dict as safetensors. That format refuses tensors that share memory, so tied weights are copied."""
    from safetensors.torch import save_file

    seen = set()
    tensors = {}
    for name, tensor in state.items():
        plain = tensor.detach().cpu().contiguous()
        memory = plain.untyped_storage().data_ptr()
        tensors[name] = plain.clone() if memory in seen else plain
        seen.add(memory)
    save_file(tensors, file)


def _load_state(file: Path) -> Any:
    from safetensors.torch import load_file

    return load_file(file)


PANDAS = DataKind(
    name="a pandas DataFrame",
    library="pandas",
    class_name="DataFrame",
    suffix=".parquet",
    packages=("pandas", "pyarrow"),
    save=parquet_tables.save_pandas,
    load=parquet_tables.load_pandas,
)
POLARS = DataKind(
    name="a Polars DataFrame",
    library="polars",
    class_name="DataFrame",
    suffix=".parquet",
    packages=("polars",),
    save=_save_polars,
    load=_load_polars,
)
ARROW = DataKind(
    name="an Arrow table",
    library="pyarrow",
    class_name="Table",
    suffix=".parquet",
    packages=("pyarrow",),
    save=parquet_tables.save_arrow,
    load=parquet_tables.load_arrow,
)
ARRAY = DataKind(
    name="a NumPy array",
    library="numpy",
    class_name="ndarray",
    suffix=".npy",
    packages=("numpy",),
    save=_save_array,
    load=_load_array,
)
STATE_DICT = DataKind(
    name="a state dict",
    library="torch",
    class_name="Tensor",
    suffix=".safetensors",
    packages=("torch", "safetensors", "numpy"),
    save=_save_state,
    load=_load_state,
)
KINDS = (PANDAS, POLARS, ARROW, ARRAY, STATE_DICT)


def kind_of_class(given: type) -> DataKind | None:
    """Return the kind that a class belongs to, or None. A tensor's class gives `STATE_DICT`."""
    return next((kind for kind in KINDS if (known := kind.loaded_class) and issubclass(given, known)), None)


def kind_of_value(value: Any) -> DataKind | None:
    """Return the kind of a value that is to be stored as a file, or None for any other value."""
    if isinstance(value, Mapping):
        tensor = STATE_DICT.loaded_class
        if tensor and value and all(isinstance(key, str) and isinstance(item, tensor) for key, item in value.items()):
            return STATE_DICT
        return None
    kind = kind_of_class(type(value))
    is_single_number = kind is ARRAY and not value.ndim
    return None if kind is STATE_DICT or is_single_number else kind
