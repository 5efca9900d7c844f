import json
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from arno import Needs, Ref, Refused
from arno.encoding import canonical, decode, encode, encode_result, fingerprint, identity
from arno.namespace.manifests import Manifest
from arno.ref import File

keys = st.text(max_size=4) | st.sampled_from(["$ref", "$float", "$dict"])
refs = st.builds(Ref, st.just("arno://p/internal/steps/k/1/1"), st.text("0123", min_size=1), st.text(max_size=3))
leaves = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | refs
values = st.recursive(
    leaves,
    lambda inner: st.lists(inner) | st.dictionaries(keys, inner) | st.dictionaries(st.integers(), inner),
    max_leaves=12,
)


def key(value):
    return fingerprint("key", identity(encode(value, "it")))


@given(values)
def test_a_value_survives_storage(value):
    assert decode(json.loads(canonical(encode(value, "it")))) == value


@given(st.dictionaries(keys, values, max_size=4))
def test_dict_order_does_not_change_the_key(value):
    assert key(dict(reversed(value.items()))) == key(value)


def test_listing_order_and_location_do_not_change_a_digest():
    files = (File("a", 1, "00"), File("b", 2, "11"))
    here, there = (encode(Ref(f"arno://p/internal/steps/{name}/1/1", "d"), "it") for name in "xy")
    assert Manifest(files=files, value=here).digest == Manifest(files=files[::-1], value=there, location="/x").digest


def test_types_and_structure_are_told_apart():
    ref = Ref("arno://p/internal/steps/k/1/1", "d")
    alike = [
        [[1, 2], [3]],
        [[1], [2, 3]],
        1,
        "1",
        1.0,
        True,
        None,
        "null",
        [],
        {},
        {1: 1},
        {"1": 1},
        float("inf"),
        {"$float": "inf"},
    ]
    for first, second in combinations([*alike, ref, ref / "a", encode(ref, "it"), "d"], 2):
        assert key(first) != key(second), (first, second)


def test_the_digest_of_stored_artifacts_is_fixed():
    assert (
        Manifest(files=(File("a", 1, "00"),), value={"n": 1}).digest
        == "d543c7bf9043d6640c9f9e44a23a86f21124b7de0c0b9b97c908b47a4d94e9a1"
    )


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (Path("x"), r"source\(path\)"),
        ({1: 2, "a": 3}, "key of type int"),
        ({1}, "holds a set"),
        ("x" * 5_000_000, "limit is 4 MB"),
    ],
    ids=["path", "key", "set", "large"],
)
def test_what_is_not_json_is_refused(value, message):
    with pytest.raises(Refused, match=message):
        encode([value], "it")


@dataclass
class Fit:
    slope: float
    file: Path


def test_a_result_with_one_clear_meaning_is_accepted(tmp_path):
    result = {np.int64(2): Fit(0.5, tmp_path / "plots/a.png"), 1: tmp_path}
    assert decode(encode_result(result, "it", tmp_path)) == {1: ".", 2: {"slope": 0.5, "file": "plots/a.png"}}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (Path("/etc/hosts"), r"the Path /etc/hosts at \['a'\]\[0\]. Only files in ctx.out"),
        (np.zeros(3), r"ndarray at \['a'\]\[0\].*ctx.out.*tolist"),
        ({(1, 2): 3}, "key of type tuple"),
    ],
)
def test_any_other_result_is_named_with_its_place_and_the_fix(value, message, tmp_path):
    with pytest.raises(Refused, match=message):
        encode_result({"a": [value]}, "it", tmp_path)


@pytest.mark.parametrize("value", [np.zeros(3), pa.table({"a": [1]})])
def test_an_array_or_a_table_as_an_argument_points_to_source(value):
    with pytest.raises(Refused, match=r"save it to a file and pass source\(path\)"):
        encode(value, "it")


def test_a_ref_cannot_be_left():
    with pytest.raises(Refused, match="leads out"):
        Ref("arno://p/internal/steps/k/1/1", "d") / "../other"


@pytest.mark.parametrize(("text", "size"), [("40GB", 40 * 10**9), ("1.5 GiB", 3 * 2**29), ("512m", 512 * 10**6)])
def test_sizes(text, size):
    assert Needs(memory=text).memory == size


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"memory": 8}, "give a unit"), ({"memory": "8"}, "unit"), ({"gpu": 1}, "Did you mean gpus")],
)
def test_doubtful_needs_are_refused(fields, message):
    with pytest.raises(Refused, match=message):
        Needs(**fields)
