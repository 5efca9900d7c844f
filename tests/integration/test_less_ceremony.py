"""Data passes between steps and between commands with no code to carry it."""

import shutil

import numpy as np
import pytest

PATTERN = r"step (?P<step>\d{1,3}): val loss (?P<val_loss>\S+)"


def test_steps_pass_data_by_their_annotations(lab):
    lab.code("""
        import numpy as np
        import pandas as pd

        @step
        def split(n: int) -> dict[str, pd.DataFrame]:
            frame = pd.DataFrame({"x": [n, n + 1], "bin": pd.cut([1, 3], [0, 2, 4])}, index=["a", "b"])
            return {"train": frame[:1], "test": frame[1:]}

        @step
        def scaled(test: pd.DataFrame, by: int) -> np.ndarray:
            assert len(test["bin"].cat.categories) == 2 and test.loc["b", "bin"].right == 4
            return test["x"].to_numpy() * by

        @step
        def total(parts: dict[str, pd.DataFrame], arrays: list[np.ndarray], given: "np.ndarray | None" = None):
            return [list(parts["train"].index), int(sum(arrays)[0]), given.tolist()]

        @flow
        def main(vague: bool = False):
            parts = split(1)
            assert parts.value == {"test": "test.parquet", "train": "train.parquet"}
            arrays = scaled.map(parts if vague else parts / "test.parquet", [1, 10])
            return total(parts, arrays, source("given.npy")).value
    """)
    np.save("given.npy", np.array([7]))
    assert lab.run().result == [["a"], 22, [7]]
    assert "Name one, as in result / 'test.parquet'" in lab.run("--vague", expect=None).err


def test_an_annotation_that_cannot_be_stored_is_refused_before_the_step_runs(lab):
    lab.code("""
        from fractions import Fraction

        @step
        def make() -> dict[str, Fraction]: ...
        @step
        def take(ratio: Fraction): ...
        @flow
        def main(taking: bool = False):
            take(source("flow.py")) if taking else make()
    """)
    for flags, cause in (((), "annotated to return a Fraction"), (("--taking",), "takes ratio as a Fraction")):
        refusal = lab.run(*flags, expect=2)
        assert cause in refusal.err
        assert refusal.steps == []


def test_the_best_call_of_a_sweep_is_fed_to_a_command_and_its_file_is_traced(lab):
    def taken(place, *flags, expect=0):
        return lab.text("exec", "--input", f"best={place}", *flags, "--", "cp", "{best}", "copy.txt", expect=expect)

    lab.write(
        "train.py",
        """
        import sys
        loss = sys.argv[1]
        open("model.txt", "w").write(f"model {loss}")
        print("step 1: val loss 0.01")
        print(f"step 2: val loss {loss}")
        sys.exit(loss == "0")
        """,
    )
    flags = ("--json", "--grid", "loss=0,nan,0.5,2", "--metrics-pattern", PATTERN)
    sweep = lab.text("exec", *flags, "--", "python", "train.py", "{loss}", expect=1).json["id"]

    best = taken("last:train[min:val_loss]/model.txt")
    assert f"is train[loss=0.5] of run {sweep}, with the lowest val_loss of 2" in best.err
    assert "were not ranked: train[loss=0], train[loss=nan]" in best.err
    lab.text("get", "last", "--to", "got")
    assert (lab.folder / "got/copy.txt").read_text() == "model 0.5"
    lab.text("get", sweep, "train[min:val_loss]", "--to", "best")
    assert (lab.folder / "best/model.txt").read_text() == "model 0.5"
    assert [run["id"] for run in lab.arno("runs", "--flow", "exec train.py").json["runs"]] == [sweep]
    assert lab.arno("rerun", "last").json["holds"]
    assert "reused" in taken(f"{sweep}:train[loss=5e-1]/model.txt").out
    assert "is train[loss=2]" in taken(f"{sweep}:train[max:val_loss]/model.txt").err

    for place, cause in {
        "train": "has 4 calls of train",
        "train[loss=0]": "its state is failed",
        "train[min:val_los]": "Did you mean val_loss",
        "train[loss=2]/nothing": "has nothing at nothing",
        "trian": "Did you mean train",
    }.items():
        assert cause in taken(f"{sweep}:{place}", expect=2).err

    shutil.move("got/copy.txt", lab.folder.parent / "Figure1.txt")
    traced = lab.text("lineage", "../Figure1.txt").out
    assert f"has the contents of model.txt of train[loss=0.5], in run {sweep}" in traced
    assert "has the contents of copy.txt of cp" in traced
    assert "has the contents of" in lab.text("lineage", lab.write("new.txt", "unseen"), expect=2).err
    assert "is empty" in lab.text("lineage", lab.write("empty.txt", ""), expect=2).err


def test_a_command_that_takes_a_restricted_result_is_restricted(lab):
    lab.text("exec", "--sensitivity", "restricted", "--", "sh", "-c", "echo PLANTED > a.txt")
    answer = lab.text("exec", "--json", "--input", "a=last:sh/a.txt", "--", "cat", "{a}")
    assert answer.json["sensitivity"] == "restricted"
    assert "PLANTED" not in answer.err


def test_a_script_gets_its_flag_for_resuming_only_with_a_checkpoint(lab):
    lab.write(
        "train.py",
        """
        import sys, time
        from pathlib import Path
        if sys.argv[1:]:
            print(sys.argv[1:], Path(sys.argv[2]).read_text())
        else:
            Path("out/7.pt").write_text("saved")
            time.sleep(3)
            sys.exit(1)
        """,
    )
    flags = ("--checkpoints", "out", "--retries", 1, "--grid", "n=7")
    answer = lab.text("exec", *flags, "--", "python", "train.py", "{resume:--from out/{n}.pt}")
    assert "['--from', 'out/7.pt'] saved" in answer.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--", "true", "{resume:-r}"), "needs --checkpoints"),
        (("--checkpoints", "out", "--env", "A={resume:1}", "--", "true"), "only in the command"),
        (("--metrics-pattern", "loss", "--", "true"), "names no metric"),
        (("--input", "a=last:train", "--", "true"), "RUN:LABEL"),
    ],
)
def test_a_mistake_in_these_flags_makes_no_run(lab, words, cause):
    assert cause in lab.text("exec", *words, expect=2).err
    assert lab.arno("runs").json["runs"] == []
