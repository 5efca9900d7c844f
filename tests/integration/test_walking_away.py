"""A run is started, left, and found again."""

import pytest

from arno.engine.runs import background
from arno.engine.runs.launch_options import Launch
from arno.errors import Refused
from support.lab import until

GATED = """
@step
def wait(gate: str, word: str):
    print("before the gate", flush=True)
    while not os.path.exists(gate):
        time.sleep(0.05)
    print("after the gate")
    return word

@flow
def main(gate: Path, word: str = "hello", times: int = 1):
    print("the flow says", word)
    return wait(str(gate), word).value * times
"""


def ended(lab, run_id):
    """Wait until a run's driver has left it, and return the run as `arno show` gives it."""
    until(lambda: not lab.workspace.index.is_alive(run_id))
    return lab.arno("show", run_id).json


def test_python_starts_a_flow_in_a_driver_of_its_own(lab):
    lab.code(GATED)
    run_id = background.start("flow.py:main", {"gate": lab.folder / "gate", "times": 2}, Launch(note="from Python"))
    assert lab.arno("show", run_id).json["state"] == "running"
    (lab.folder / "gate").touch()
    run = ended(lab, run_id)
    assert run["result"] == "hellohello"
    assert run["note"] == "from Python"
    with pytest.raises(Refused, match="not an installed flow"):
        background.start("nonesuch", {})


def test_a_detached_command_that_is_refused_says_why_and_makes_no_run(lab):
    refusal = lab.text("exec", "--json", "--detach", "--input", "data=missing.csv", "--", "cat", "{data}", expect=2)
    assert refusal.json == {"error": "The input missing.csv is no file, folder or release."}
    assert lab.arno("runs").json["runs"] == []
