import inspect
from typing import Annotated, Optional

import pytest
from hypothesis import given
from hypothesis import strategies as st

from arno import Ref, Refused
from arno.encoding import encode
from arno.engine.keys import floats
from arno.labels import Labels, select

VALUES = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.lists(st.integers()))
CALLS = st.lists(st.none() | st.dictionaries(st.sampled_from("abcdef"), VALUES), min_size=1, max_size=8)


def labels(*calls):
    return list(Labels("f").add({n: call and encode(call, "") for n, call in enumerate(calls)}).values())


def test_a_label_has_the_arguments_that_vary():
    assert labels({"re": 2000.0, "n": 1}, {"re": 1e-4, "n": 1}) == ["f[re=2000]", "f[re=0.0001]"]
    assert labels({"c": {"x": "a,b"}}, {"c": {"x": True}}) == ["f[c.x=a_b]", "f[c.x=True]"]
    assert labels(*({"in": Ref("a", "d", name)} for name in "xy")) == ["f[in=x]", "f[in=y]"]
    assert labels({"n": 1}, {"n": 1}, {"n": 2}, None) == ["f[n=1,#0]", "f[n=1,#1]", "f[n=2]", "f[#3]"]
    assert labels({"n": 1}) == ["f"]


@given(CALLS)
def test_each_label_selects_its_own_call_and_is_the_same_whether_calls_come_singly_or_at_once(calls):
    found, singly, growing = labels(*calls), {}, Labels("f")
    for number, call in enumerate(calls):
        singly |= growing.add({number: call and encode(call, "")})
    assert list(singly.values()) == found
    assert [select(label, [("f", each) for each in found], "") for label in found] == [[n] for n in range(len(calls))]


def test_a_part_of_a_label_selects_however_its_number_is_spelt():
    calls = [("f", "f[lr=0.0001,n=1]"), ("f", "f[lr=0.0001,n=2]"), ("g", "g")]
    assert [select(word, calls, "") for word in ("f", "f[lr=1e-4]", "f[n=2.0, lr=.0001]")] == [[0, 1], [0, 1], [1]]


def test_a_label_that_selects_no_call_is_refused_with_the_choices():
    calls = [("f", "f[lr=0.0001,n=1]"), ("f", "f[lr=0.0001,n=2]"), ("g", "g")]
    with pytest.raises(Refused, match=r"has no call f\[n=3\]. Choose from: f\[lr"):
        select("f[n=3]", calls, "Run 1")


def test_parameters_that_hold_only_floats_are_known_by_their_annotation():
    def step(
        a: float,
        b: "float | None",
        c: list[float],
        d: Annotated[float, "x"],
        e: Optional[float],  # noqa: UP045
        f: dict[str, float],
        g: int | float,
        h: int,
        i: tuple[int, float],
        j=1.0,
    ): ...

    assert floats.parameters(inspect.signature(step)) == set("abcdef")


def test_only_small_integers_are_widened_to_floats():
    assert repr(floats.widened([1, True, None, 2**60])) == repr([1.0, True, None, 2**60])
