"""How many calls share a job, and which steps may pass one that waits."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from arno import Needs
from arno.placement.load import Load, Room, share
from arno.placement.packing import MOST_CALLS_PER_JOB, calls_per_job, may_pass
from arno.site import kinds
from arno.site.site_file import Target


@pytest.mark.parametrize(
    ("kind", "waiting", "seconds", "slots", "expected"),
    [
        ("slurm", 1000, None, 10, 1),
        ("slurm", 1000, 3600, 10, 1),
        ("slurm", 1000, 0.1, 400, 200),
        ("slurm", 1000, 10, 10, 30),
        ("process", 1000, 0.01, 2, 100),
        ("process", 10, 0.01, 2, 5),
        ("process", 1000, 2, 2, 1),
    ],
)
def test_short_calls_share_a_job_and_long_or_unknown_ones_do_not(kind, waiting, seconds, slots, expected):
    assert calls_per_job(waiting, seconds, slots, kinds.find(kind)) == expected


@given(
    st.sampled_from(list(map(kinds.find, kinds.built_in()))),
    st.integers(1, 10**6),
    st.floats(0, 10**5),
    st.integers(0, 10**4),
)
def test_a_shared_job_stays_short(kind, waiting, seconds, slots):
    count = calls_per_job(waiting, seconds, slots, kind)
    assert 1 <= count <= MOST_CALLS_PER_JOB
    assert count == 1 or count * seconds <= 1.01 * kind.job_seconds[1]


def test_steps_pass_only_until_they_alone_are_in_the_way():
    desk = Target(kind="process", cpus=4, memory="8GB")
    small, large = (share(Needs(cpus=cpus), desk) for cpus in (1, 4))
    assert may_pass(large, Load((Room(2, 10**9, 0),)), [small])
    assert not may_pass(large, Load((Room(3, 10**9, 0),)), [small])
