"""`arno exec`, on scripts that know nothing of Arno."""

import os
import shutil
from pathlib import Path

import pytest

from support.lab import holders, until

TRAIN = """
    import os, sys
    from pathlib import Path
    from lab.text import size
    data, out, rate = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
    Path("log.csv").write_text(f"step,loss\\n1,9\\n2,{size(data) * float(rate)}\\n")
    os.symlink("log.csv", "latest")
    (out / "seen").write_text(" ".join([rate, Path("extra/note").read_text(), os.environ["MODE"]]))
    assert float(rate) < 5, "diverged"
"""
COMMAND = ("--input", "data=texts", "--files", "extra", "--env", "MODE=m{lr}", "--metrics", "log.csv", "--json")
PROGRAM = ("--", "python", "train.py", "{data}", "{out}", "{lr}", "--json", "--project", "its own")


@pytest.fixture
def trainer(lab):
    files = {"train.py": TRAIN, "lab/text.py": "def size(d): return len((d / 'a').read_text())", "texts/a": "four"}
    for name, text in (files | {"extra/note": "noted", "unused.py": ""}).items():
        lab.write(name, text)
    return lab


def sweep(lab, rates, *more, expect=0):
    return lab.text("exec", *COMMAND, "--grid", f"lr={rates}", *more, *PROGRAM, expect=expect)


def test_a_script_is_swept_recorded_reused_and_repeated(trainer):
    lab = trainer
    first = sweep(trainer, "1e-1,2", "--publish", "tuned")
    assert [(step["label"], step["state"]) for step in first.steps] == [
        ("train[lr=0.1]", "done"),
        ("train[lr=2]", "done"),
    ]

    # Each point's metrics, files and lineage are recorded.
    rows = lab.arno("table").json["rows"]
    assert [(row["arguments"]["lr"], row["metrics"]["loss"]) for row in rows] == [(0.1, 0.4), (2, 8)]
    lab.text("get", "last", "train[lr=1e-1]", "--to", "got")
    assert sorted(os.listdir("got")) == ["latest", "log.csv", "seen"]
    assert Path("got/seen").read_text() == "1e-1 noted m1e-1"
    assert [node["kind"] for node in lab.arno("lineage", "tuned").json["nodes"]] == [
        "source",
        "step",
        "step",
        "release",
    ]

    # An edit runs a point again only if the script uses the edited file.
    lab.write("unused.py", "edited = True")
    assert sweep(lab, "2,3").states == ["reused", "done"]
    lab.edit("lab/text.py", "len", "2 * len")
    assert sweep(lab, "2").states == ["done"]

    # A rerun takes the recorded code, even when the original has gone.
    shutil.rmtree("lab")
    assert [step["verdict"] for step in lab.arno("rerun", first.json["id"]).steps] == ["identical"] * 2
    assert "Command: python train.py" in lab.text("show", "last").out


def test_a_point_that_fails_keeps_its_files_and_can_be_debugged_with_the_present_code(trainer):
    failed = sweep(trainer, "1,7", expect=1)
    assert failed.states == ["done", "failed"]
    assert "with status 1. It last printed: AssertionError: diverged" in failed.err
    [call] = trainer.arno("get", "last", "train[lr=7]", "--to", "got").json["calls"]
    assert call["partial"]
    assert sorted(os.listdir("got")) == ["PARTIAL.txt", "latest", "log.csv", "seen"]

    # The debugger opens where the recorded code failed.
    status, shown = trainer.typing("p rate * 2\nq\n", "debug", "last")
    assert status == 1
    assert "AssertionError: diverged" in shown
    assert "'77'" in shown

    # The mended code passes, and writes nothing into the project's folder.
    trainer.edit("train.py", "< 5", "< 50")
    assert trainer.arno("debug", "last", "--present-code").json["ok"]
    assert not Path("log.csv").exists()


def test_a_killed_command_is_resumed_with_its_recorded_files(lab):
    lab.write("wait.sh", f"while [ ! -e {lab.folder}/gate ]; do sleep 0.1; done; python inner.py < words/a > said")
    lab.write("inner.py", "print(input().upper())")
    lab.write("texts/a", "word")
    driver = lab.start("exec", "--input", "words=texts", "--", "sh", "wait.sh")
    until(lambda: lab.workspace.index.runs() and any(attempt.handle for attempt in lab.live()))
    driver.kill()
    os.unlink("inner.py")
    lab.write("gate", "")
    assert Path(lab.arno("resume", "last").result["uri"], "said").read_text() == "WORD\n"


def test_a_new_build_of_an_installed_program_is_not_taken_for_the_old(lab, tmp_path):
    states = []
    for text in ("one", "one", "two"):
        (program := tmp_path / "solver").write_text(f"#!/bin/sh\necho {text}")
        program.chmod(0o755)
        states += lab.text("exec", "--json", "--", program).states
    assert states == ["done", "reused", "done"]


def test_mistakes_are_refused_before_anything_runs(trainer):
    for words, message in {
        "python train.py": "give the command after --",
        "--grid lr=1,2 -- python train.py": "The command has no {lr}",
        "--grid lr=1 -- echo {lr} {rl}": "Nothing fills {rl}",
        "--grid lr=1,,2 -- echo {lr}": "no empty value",
        "--grid out=1 -- echo {out}": "out cannot name an input",
        "--files absent -- echo": "--files names absent",
        "--env HF_TOKEN=PLANTED -- echo": "HF_TOKEN looks like a secret",
        f"--grid key=hf_PLANTED{'x' * 20} -- echo {{key}}": "The key of point 1 looks like a secret",
        "--grid login=ada:PLANTED -- echo https://{login}@example.org": "A word of the command looks like a secret",
        "--input data=s3://ada:PLANTED@bucket/data -- echo {data}": "The value of a flag looks like a secret",
        "--grid model=hf://gpt2@main -- echo": "The command has no {model}",
        "--gpus many -- echo": "gpus",
    }.items():
        assert message in trainer.text("exec", *words.split(), expect=2).err
    assert trainer.arno("runs").json["runs"] == []
    assert holders(trainer.home) == []


def test_a_checkpoint_from_a_trial_by_hand_is_not_sent_and_a_release_serves_as_an_input(lab):
    lab.write("saved/old", "")
    lab.write("list.sh", "ls saved > $1/found")
    lab.text("exec", "--files", ".", "--checkpoints", "saved", "--publish", "r", "--", "sh", "list.sh", "{out}")
    answer = lab.text("exec", "--input", "a=r", "--input", "b=r@1/out/found", "--", "wc", "-c", "{a}/found", "{b}")
    assert "0 total" in answer.err
    assert "is no file, folder or release" in lab.text("exec", "--input", "a=rr", "--", "ls", expect=2).err


def test_a_run_ends_well_when_the_reader_of_its_output_has_gone(lab):
    command = "arno exec -- sh -c 'echo a; until [ -e $0 ]; do sleep 0.1; done' $PWD/gate 2>&1 | (head -3; exec <&-; touch gate)"
    lab.spawn("sh", "-c", command).wait()
    assert lab.arno("show", "last").json["state"] == "done"
