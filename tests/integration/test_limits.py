"""What is past a stated limit is refused in a few clear words."""

import errno
import sys

import pytest

from arno.backends.local.backend import LocalBackend
from arno.namespace.storage import Storage

FLOW = """
    import arno
    def nested(depth):
        value = 1
        for _ in range(depth): value = [value]
        return value
    @step
    def echo(value): return value
    @step
    def make(depth): return nested(depth)
    @flow
    def given(value): return len(value)
    @flow
    def main(how: str, n: int):
        if how == "argument": return echo(nested(n)).value == nested(n)
        if how == "value": return make(n).value == nested(n)
        if how == "result": return nested(n)
        if how == "deep parameter": return given(nested(n))
        if how == "large parameter": return given("x" * n)
        if how == "long parameter": return given(list(range(n)))
"""


@pytest.mark.parametrize(
    ("how", "within", "past", "message"),
    [
        ("argument", 200, 300, "Argument value of echo contains itself, or is nested too deeply: the limit is 200"),
        ("value", 200, 300, "return value contains itself, or is nested too deeply: the limit is 200"),
        ("result", 200, 5000, "return value contains itself, or is nested too deeply: the limit is 200"),
        ("deep parameter", 100, 300, "parameter value contains itself, or is nested too deeply: the limit is 100"),
        ("large parameter", 500_000, 100_000_000, "which is Prefect's limit"),
        ("long parameter", 1000, 100_000, "which is Prefect's limit"),
    ],
)
def test_a_value_within_the_limit_works_and_one_past_it_is_refused(lab, how, within, past, message):
    lab.code(FLOW)
    assert lab.run("--how", how, "--n", within).result
    answer = lab.text("run", "flow.py:main", "--how", how, "--n", past, expect=2)
    assert message in answer.err, answer.err[-1000:]
    assert "Traceback" not in answer.err, answer.err[-1000:]
    assert len(answer.err) < 2000


def test_large_parameters_are_refused_before_a_run_begins(lab):
    lab.code(FLOW + "    if __name__ == '__main__': given('x' * 600_000)")
    assert "Save the data to a file" in lab.spawn(sys.executable, "flow.py").wait(expect=1).err
    assert lab.arno("runs").json["runs"] == []


@pytest.mark.parametrize("where", [(Storage, "write"), (LocalBackend, "submit")], ids=["the run's", "a job's"])
def test_a_home_with_no_space_left_is_named(lab, monkeypatch, where):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    lab.code(FLOW)
    monkeypatch.setattr(*where, full)
    answer = lab.text("run", "flow.py:main", "--how", "value", "--n", 1, expect=1)
    assert "ARNO_HOME" in answer.err, answer.err
    assert "Traceback" not in answer.err, answer.err
