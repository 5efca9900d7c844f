"""`ctx.run`, and what is kept of an attempt that fails."""

import os
import signal
from pathlib import Path

import pytest

from support.lab import holders, until


def test_a_case_folder_is_run_in_a_copy_and_its_own_script_makes_the_step_reusable(lab):
    lab.write("case/Allrun", "#!/bin/sh\necho $SPEED >> system/control").chmod(0o555)
    lab.write("case/system/control", "old\n").chmod(0o444)
    lab.code("""
        @step
        def solve(ctx, case): ctx.run(["./Allrun"], cwd=case, env={"SPEED": 3})
        @step
        def direct(ctx, case): subprocess.run(["sh", ctx.path(case / "Allrun")], cwd=ctx.copy(case), check=True)
        @flow
        def main():
            solved = solve(source("case"))
            direct(solved)
            return (solved / "system/control").path().read_text()
    """)
    first = lab.run()
    second = lab.run()
    assert first.result == "old\n3\n"
    assert second.states == ["reused"] * 2
    assert "will not be reused" not in first.err
    assert Path("case/system/control").read_text() == "old\n"
    lab.text("get", "last", "solve", "--to", "got")
    assert [os.access(f"got/{name}", os.X_OK) for name in ("Allrun", "system/control")] == [True, False]


def test_a_whole_number_for_a_float_is_one_call(lab):
    lab.code("""
        @step
        def solve(re: float, dt: float, n: int): return repr((re, dt, n))
        @flow
        def main(given: str): return [solve(*each).value for each in json.loads(given)]
    """)
    lab.run("--given", "[[100, 1.0, 1], [200.0, 2.0, 1]]")
    answer = lab.run("--given", "[[100.0, 1, 1], [200, 2, 1], [300, 3, 1], [300.0, 3.0, 1], [300, 3, 1.0]]")
    assert answer.states == ["reused", "reused", "done", "done", "done"]
    assert answer.result[2:] == ["(300.0, 3.0, 1)", "(300.0, 3.0, 1)", "(300.0, 3.0, 1.0)"]
    assert lab.run("--given", "[[300.0, 3.0, 1]]").steps[0]["key"] == answer.steps[2]["key"]


def test_a_failed_attempts_files_are_kept_within_the_limit_never_reused_and_collected(lab):
    lab.overlay('[policy]\npartial_limit = "200kB"')
    lab.code("""
        @step
        def solve(ctx):
            assert not os.listdir(ctx.out)
            (ctx.out / "why.log").write_text("PLANT" + "ED")
            (ctx.out / "huge").write_bytes(bytes(300_000))
            (ctx.out / "link").symlink_to("/etc/hostname")
            os.kill(os.getpid(), signal.SIGSEGV)
        @flow
        def main(): solve()
    """)
    for _ in range(2):
        assert "For the files that it had written: arno get" in lab.run(expect=1).err
    [call] = lab.arno("get", "last", "solve", "--to", "got").json["calls"]
    assert call["partial"]
    assert sorted(call["left_out"]) == ["huge", "link"]
    assert Path("got/why.log").read_text() == "PLANTED"

    # Collection removes the kept files.
    lab.text("gc", "--delete", "--keep-days", 0, "--grace-hours", 0, "--give-up-old")
    assert holders(lab.home / "namespace") == []
    assert "they were collected" in lab.text("get", "last", expect=2).err


DEBUGGED = """
    def part(n):
        if n == 2: breakpoint()
        return 6 // (n - 1)
    @step
    def solve(ctx, data, n):
        saved = ctx.restore()
        (ctx.out / "note").write_text(ctx.path(data).read_text())
        ctx.checkpoint(ctx.out)
        return [bool(saved), *ctx.map(part, [n])]
    @flow
    def main(level: str = "internal"): solve.map(source("data", level), [1, 2, 3]).result()
"""


def test_a_call_is_debugged_in_the_terminal_and_nothing_is_recorded(lab, monkeypatch):
    lab.write("data", "text")
    lab.code(DEBUGGED)
    lab.run(expect=1)

    def stored():
        return {file: file.read_bytes() for file in (lab.home / "namespace").rglob("*") if file.is_file()}

    before = stored()

    # The debugger runs the recorded code, and opens where that code fails.
    lab.edit("flow.py", "(n - 1)", "n")
    status, shown = lab.typing("p n + 40\nq\n", "debug", "last")
    assert status == 1
    assert "ZeroDivisionError" in shown
    assert "(Pdb) 41" in shown

    # A chosen call is stepped through, or run with the present code from its checkpoint.
    status, shown = lab.typing("p n + 40\nc\n", "debug", "last", "solve[n=2]", "--to", "got")
    assert status == 0
    assert "(Pdb) 42" in shown
    assert "returned [false, 6]" in shown
    assert lab.arno("debug", "last", "--present-code", "--from-checkpoint").json["value"] == [True, 6]
    assert Path("got/note").read_text() == "text"

    # None of this was recorded.
    assert stored() == before
    assert len(lab.arno("runs").json["runs"]) == 1

    # A restricted call is not debugged on a machine that is not cleared for it.
    lab.run("--level", "restricted", expect=1)
    lab.overlay('[targets.local]\nkind = "process"\ncpus = 2\nmemory = "1GB"\nclearance = "internal"')
    assert "not cleared for restricted data" in lab.text("debug", "last", expect=2).err


SAVER = """
    import os, sys, time
    from pathlib import Path
    state, folder = Path("outputs/state"), Path(sys.argv[1])
    if (folder / "up").exists():
        sys.exit(print("restored", state.exists() and state.read_text(), Path("outputs/a.log").exists()))
    def log(seconds):
        for _ in range(int(10 * seconds)):
            print("a line", file=open("outputs/a.log", "a"))
            time.sleep(0.1)
    for text in sys.argv[2].split():
        Path("outputs/frozen").write_bytes(bytes(1000)) if text == "frozen" else state.write_text(text)
        count = len(list(folder.parent.glob("home/**/checkpoints/*/manifest.json")))
        while len(list(folder.parent.glob("home/**/checkpoints/*/manifest.json"))) == count: log(0.2)
    with state.open("w") as half:
        half.write("half"), half.flush(), log(3)
        (folder / "up").write_text(str(os.getpid()))
        log(200)
"""


@pytest.mark.parametrize(("saves", "number"), [("frozen one two", signal.SIGTERM), ("", signal.SIGKILL)])
@pytest.mark.slow
def test_what_has_settled_is_saved_beside_a_busy_log_and_half_a_file_never_is(lab, saves, number):
    lab.write("train.py", SAVER)
    driver = lab.start("exec", "--checkpoints", "outputs", "--", "python", "train.py", lab.folder, saves)
    until(lambda: Path("up").read_text())
    os.kill(int(Path("up").read_text()), number)
    answer = driver.wait()
    assert ("restored two True" if saves else "restored False False") in answer.err
    assert ("train STARTS AGAIN FROM ZERO" in answer.err) == (not saves)
    # What did not change was not sent again.
    assert [file.stat().st_nlink for file in lab.home.rglob("checkpoints/*/out/frozen")] == [3, 3, 3] * bool(saves)


@pytest.mark.slow
def test_a_file_that_is_saved_too_often_to_settle_is_kept_only_when_whole(lab):
    lab.write(
        "train.py",
        """
        import itertools, os, sys, time, zipfile
        from pathlib import Path
        if os.path.exists("saved/last.pt"):
            sys.exit(print("restored", zipfile.ZipFile("saved/last.pt").namelist()))
        for step in itertools.count():
            with open("saved/last.pt", "wb", buffering=0) as file, zipfile.ZipFile(file, "w") as archive:
                archive.writestr("model", str(step)), time.sleep(0.3), archive.writestr("optimiser", str(step))
                if list(Path(sys.argv[1]).glob("**/checkpoints/2/manifest.json")): os.kill(os.getpid(), 9)
            time.sleep(0.7)
        """,
    )
    answer = lab.text("exec", "--checkpoints", "saved", "--", "python", "train.py", lab.home)
    assert "restored ['model', 'optimiser']" in answer.err
