"""Tables, arrays and state dicts come back as they were, and annotations are read alike as objects and as text."""

import collections
import datetime
import decimal
import importlib
import pkgutil
import typing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import arno.tasks
from arno import Ref
from arno.engine.step import Step
from arno.errors import BadResult
from arno.worker.data_values import annotated_types, data_kinds
from arno.worker.data_values.data_results import with_data_saved

COLUMNS = {
    "small": np.array([1, 2, 3], "int8"),
    "gaps": pd.array([1, None, 3], "Int64"),
    "single": np.array([0.5, np.nan, 2], "float32"),
    "text": pd.array(["a", None, "007"], "string"),
    "plain text": ["a", "b", None],
    "objects": pd.Series(["a", None, "c"], dtype=object),
    "flag": [True, False, True],
    "size": pd.Categorical(["M", "S", None], categories=["S", "M", "L"], ordered=True),
    "grade": pd.Categorical([3, 1, None], categories=[3, 2, 1]),
    "bin": pd.cut([1, 5, 9], [0, 4, 10, 20]),
    "seconds": np.array(["2020-01-01", "NaT", "1844-11-03"], "datetime64[s]"),
    "zoned": pd.date_range("2020-03-28", periods=3, tz="Europe/Rome"),
    "span": pd.to_timedelta([1, 2, 3], unit="s"),
    "month": pd.period_range("2020-01", periods=3, freq="M"),
    "day": [datetime.date(2020, 1, day) for day in (1, 2, 3)],
    "money": [decimal.Decimal("1.10")] * 3,
}
INDEXES = [
    pd.RangeIndex(5, 11, 2, name="n"),
    pd.Index([7, 3, 7]),
    pd.Index(["x", "y", "z"], name="small"),
    pd.date_range("2020-01-01", periods=3, freq="D", unit="s"),
    pd.CategoricalIndex([2, 1, 2], categories=[2, 1, 0]),
    pd.CategoricalIndex(COLUMNS["bin"]),
    pd.MultiIndex.from_arrays([[1, 2, 3], COLUMNS["bin"]]),
    pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["group", None]),
]


@pytest.fixture(scope="module")
def again(tmp_path_factory):
    def saved_and_loaded(value):
        folder = tmp_path_factory.mktemp("out")
        return data_kinds.kind_of_value(value).load(with_data_saved(value, lambda: folder))

    return saved_and_loaded


@given(st.lists(st.sampled_from(list(COLUMNS)), unique=True, min_size=1), st.sampled_from(INDEXES), st.integers(0, 3))
def test_a_pandas_frame_keeps_its_index_and_types(again, names, index, rows):
    frame = pd.DataFrame({name: COLUMNS[name] for name in names}).set_axis(index).iloc[:rows]
    pd.testing.assert_frame_equal(again(frame), frame, check_index_type="equiv" if rows else False)


@pytest.mark.parametrize("columns", [[0, 1], pd.MultiIndex.from_tuples([("a", "mean"), ("a", "sum")])])
def test_a_pandas_frame_keeps_column_names_that_are_not_texts(again, columns):
    frame = pd.DataFrame([[1, 2.5]], columns=columns)
    pd.testing.assert_frame_equal(again(frame), frame)


@given(arrays.arrays(arrays.scalar_dtypes() | arrays.unicode_string_dtypes(), arrays.array_shapes(min_side=0)))
def test_an_array_keeps_its_type_and_shape(again, array):
    np.testing.assert_array_equal(again(array), array, strict=True)


def test_arrow_and_polars_tables_keep_their_types(again):
    table = pa.table(
        {"at": pa.array([1, None], pa.timestamp("s")), "kind": pa.array([5, 5]).dictionary_encode(), "many": [[1], []]}
    )
    assert again(table).equals(table)
    joined = pa.concat_tables(pa.table({"kind": pa.array([kind]).dictionary_encode()}) for kind in "ba")
    assert again(joined)["kind"].to_pylist() == ["b", "a"]
    assert again(joined).schema == joined.schema
    frame = pl.DataFrame({"n": [1, None], "size": ["S", "L"]}, schema={"n": pl.UInt8, "size": pl.Enum(["S", "M", "L"])})
    assert again(frame).schema == frame.schema
    assert again(frame).equals(frame)


def test_a_state_dict_with_tied_weights_loads_into_its_model(again):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)).bfloat16()
    model[1].weight = model[0].weight
    torch.testing.assert_close(again(model.state_dict()), dict(model.state_dict()), rtol=0, atol=0)


def test_files_are_named_after_their_keys_and_overwrite_nothing(tmp_path):
    (tmp_path / "a.npy").write_text("the step's own")
    array = np.arange(2)
    saved = with_data_saved({"a": array, "../b": {"c": [array]}, "n": np.array(3)}, lambda: tmp_path)
    assert saved == {"a": tmp_path / "a-2.npy", "../b": {"c": [tmp_path / "_b.c.0.npy"]}, "n": 3}
    assert (tmp_path / "a.npy").read_text() == "the step's own"


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.array([{}]), "Python objects"),
        (np.ma.array([1], mask=[True]), "mask"),
        (pd.DataFrame({"a": [1, "x"]}), "column a"),
        (pd.DataFrame({"a": [1], 2: [1]}), "several types"),
    ],
)
def test_data_that_would_not_come_back_is_refused(tmp_path, value, cause):
    with pytest.raises(BadResult, match=rf"at \['x'\].*{cause}"):
        with_data_saved({"x": value}, lambda: tmp_path)


@dataclass
class Scores:
    auc: float


Nested = typing.Union[int, list["Nested"]]  # noqa: UP007
NAMES = {"np": np, "pd": pd, "pl": pl, "pa": pa, "torch": torch, "typing": typing, "collections": collections}
NAMES |= {"Scores": Scores, "Nested": Nested, "Path": Path, "Ref": Ref}


def shape_of(annotation, names):
    def function(): ...

    copy = type(function)(function.__code__, dict(names))
    copy.__annotations__ = {"return": annotation}
    return annotated_types.shapes_of(copy)["return"]


@pytest.mark.parametrize(
    ("text", "kinds", "unstorable"),
    [
        ("pd.DataFrame | None", [data_kinds.PANDAS], None),
        ("typing.Optional[pl.DataFrame]", [data_kinds.POLARS], None),
        ("typing.Annotated[pa.Table, 'a note']", [data_kinds.ARROW], None),
        ("tuple[np.typing.NDArray[np.float32], ...]", [data_kinds.ARRAY], None),
        ("dict[str, list[np.ndarray]]", [data_kinds.ARRAY], None),
        ("collections.OrderedDict[str, torch.Tensor]", [data_kinds.STATE_DICT], None),
        ("dict[str, typing.Any] | Scores | Path | Ref | np.float64 | bool | typing.Literal['set']", [], None),
        ("Nested", [], None),
        ("pd.Series", [], "Series"),
        ("torch.Tensor", [], "Tensor"),
        ("list[torch.nn.Linear]", [], "Linear"),
        ("dict[str, set[int]]", [], "set"),
    ],
)
def test_an_annotation_means_the_same_as_an_object_and_as_text(text, kinds, unstorable):
    for annotation in (text, eval(text, dict(NAMES))):
        shape = shape_of(annotation, NAMES)
        assert shape.kinds == kinds
        assert shape.unstorable == unstorable


def test_a_library_that_is_not_imported_at_the_top_is_known_by_its_spelling():
    assert shape_of("list[pd.DataFrame]", {}).kinds == [data_kinds.PANDAS]
    assert shape_of("dict[str, torch.Tensor]", {}).kinds == [data_kinds.STATE_DICT]
    assert shape_of("elsewhere.Thing", {}) == annotated_types.Shape()


def test_no_built_in_step_is_refused_for_its_annotations():
    modules = [importlib.import_module(each.name) for each in pkgutil.walk_packages(arno.tasks.__path__, "arno.tasks.")]
    steps = {value for module in modules for value in vars(module).values() if isinstance(value, Step)}
    assert len(steps) > 10
    for step in steps:
        annotated_types.require_storable_result(step.name, annotated_types.shapes_of(step.body))
