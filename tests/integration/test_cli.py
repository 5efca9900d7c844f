import json
import time

import pytest

import arno
from arno.engine.scheduler import finish
from support.lab import REPOSITORY

CHAIN = """
    @step
    def first(n): return n
    @step(needs=lambda ref: Needs(cpus=ref.value))
    def second(ref): return ref.value
    @flow
    def main(n: int = 1, some_text: str = "007", flag: bool = False):
        print("chatter"); os.system("echo more chatter")
        return [second(first(n)).value, some_text, flag]
"""


def test_json_is_alone_on_standard_output(lab):
    lab.code(CHAIN)
    answer = lab.spawn("arno", "run", "flow.py:main", "--some-text", "1e3", "--flag", "--json").wait()
    assert answer.result == [1, "1e3", True]
    assert "more chatter" in answer.err
    assert {"id", "flow", "state", "result", "steps"} <= answer.json.keys()
    assert {"uri", "digest"} <= answer.step("first")["output"].keys()

    # The other commands describe the same run.
    assert lab.arno("show", answer.json["id"][:5]).json == answer.json
    assert answer.json["id"] in lab.text("runs").out
    assert "it is the only target" in lab.text("show", "last").out


def test_a_call_has_one_time_in_the_progress_and_in_the_record(lab, monkeypatch):
    lab.code(CHAIN)
    record = finish._record

    def slow_record(run, works):
        time.sleep(0.2 if works else 0)
        record(run, works)

    monkeypatch.setattr(finish, "_record", slow_record)
    answer = lab.arno("run", "flow.py:main")
    call = answer.step("first")
    assert f"first: done in {call['ended'] - call['started']:.1f} s" in answer.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run reserch", "Did you mean research?"),
        ("run nothing.py:main", "does not exist"),
        ("run flow.py:man", "Did you mean main?"),
        ("run flow.py:main --n x", "--n cannot be 'x'"),
        ("run flow.py:main --m 1", "unrecognized arguments: --m"),
        ("run flow.py:main --on first=dgx", "no target named dgx"),
        ("run flow.py:main --needs first.gpu=1", "Did you mean gpus?"),
        ("run flow.py:main --needs first", "STEP.FIELD=VALUE"),
        ("run research --name x", "--source"),
        ("run research --source . --name a/b", "--name cannot be"),
        ("show last", "has no runs"),
        ("runs --site nowhere.toml", "cannot be read"),
        ("runs --project ../x", "cannot name a project"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(lab, words, message):
    lab.code(CHAIN)
    answer = lab.arno(*words.split(), expect=2)
    assert message in answer.err
    assert message in answer.json["error"]


def test_an_error_in_the_flow_shows_the_users_frames(lab):
    lab.code("@flow\ndef main(): {}['x']")
    answer = lab.run(expect=1)
    assert 'flow.py", line 5, in main' in answer.err
    assert "prefect" not in answer.err.rpartition("Traceback")[2]
    assert "KeyError" in lab.text("logs", "last").out


def test_plan_runs_nothing_and_says_what_it_can(lab):
    lab.code(CHAIN)
    plan = lab.arno("plan", "flow.py:main")
    assert [(step["state"], step["target"]) for step in plan.steps] == [("run", "local"), ("pending", None)]
    assert not plan.json["complete"]
    assert lab.arno("runs").json["runs"] == []

    # After a run, the plan shows the steps as reused.
    lab.run()
    assert lab.arno("plan", "flow.py:main").states == ["reused", "reused"]

    # A step that no target can take is shown as refused.
    assert lab.arno("plan", "flow.py:main", "--n", 2, "--needs", "first.gpus=99", expect=2).states[0] == "refused"


def test_the_example_flow(lab):
    lab.write("texts/a.txt", "river, River")
    answer = lab.arno("run", f"{REPOSITORY}/examples/survey.py:survey", "--folder", "texts")
    assert answer.result == {"n": 2, "release": "survey@1"}
    assert json.loads((arno.release("survey")["counts"] / "counts.json").path().read_text()) == {"a.txt": 2}
