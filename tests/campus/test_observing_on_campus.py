"""What a step reads is observed on every kind of target, and a command finds the user's files there."""

import os
import shutil
import subprocess

import pytest

from arno.namespace.layout import PRINTED_FILES
from infra.testbed.users import as_root
from support.bare import NANO_COMMAND, arno_exec, run_bare, write_nano_project
from support.lab import opened, unavailable

OUTPUT = PRINTED_FILES[0]


@pytest.fixture
def outside(site_lab):
    (folder := site_lab.folder.parent / "outside").mkdir()
    return folder


def test_files_and_variables_count_alike_on_the_desk_ray_and_slurm(site_lab, outside, monkeypatch):
    (outside / "a").write_text("one")
    monkeypatch.setenv("SEED", "1")
    monkeypatch.setenv("RUN_MODE", "fast")
    site_lab.code(f"""
        def read(name): return open(f"{outside}/{{name}}").read()
        @step
        def look(ctx, where):
            return [*ctx.map(read, ["a"]), os.environ["SEED"], os.environ.get("run_mode".upper())]
        @flow
        def main():
            return [each.result().value for each in [look.with_options(on=at).submit(at) for at in ("gb10", "xe7745", "xe9640")]]
    """)
    assert site_lab.run().result == [["one", "1", "fast"]] * 3
    again = site_lab.run()
    assert again.states == ["reused"] * 3, again.err
    assert again.err.count("Asking ") == 2
    (outside / "a").write_text("two")
    assert site_lab.run().result == [["two", "1", "fast"]] * 3


@pytest.mark.parametrize(("launcher", "needs"), [("mpi", "ranks=2"), ("torchrun", "gpus=8")])
def test_what_a_rank_on_another_node_reads_counts(site_lab, outside, launcher, needs):
    (outside / "a").write_text("one")
    site_lab.write(
        "rank.py",
        f"""
        import os, sys
        if (os.environ.get("RANK") or os.environ["SLURM_PROCID"]) == "{1 if launcher == "mpi" else 7}":
            open(sys.argv[1], "w").write(open("{outside}/a").read())
        """,
    )
    site_lab.code(f"""
        @step(files="rank.py", needs=Needs({needs}, interconnect=True), on="xe9640")
        def spread(ctx):
            ctx.run(["python", "rank.py", ctx.scratch / "seen"], "{launcher}")
            return (ctx.scratch / "seen").read_text()
        @flow
        def main(): return spread().value
    """)
    assert site_lab.run().result == "one"
    again = site_lab.run()
    assert again.states == ["reused"], again.err
    (outside / "a").write_text("two")
    assert f"{outside}/a changed" in site_lab.arno("plan", "flow.py").steps[0]["reason"]


def test_a_command_on_a_target_that_cannot_see_the_folder_gives_the_bare_result(site_lab):
    write_nano_project(site_lab)
    site_lab.write(".env", "PLANTED")
    site_lab.write("data/other/train.bin", "PLANTED")
    first = arno_exec(site_lab, *NANO_COMMAND, flags=["--on", "xe9640"])
    assert first.files == run_bare(site_lab.folder, NANO_COMMAND)
    assert "starts again" not in first.err
    site_lab.edit("config/other.py", "9", "8")
    assert arno_exec(site_lab, *NANO_COMMAND, flags=["--on", "xe9640"]).state == "reused"


def test_a_target_is_sent_what_a_command_turns_out_to_open_and_nothing_else(site_lab, monkeypatch):
    for name in "abcd":
        site_lab.write(f"tables/{name}.csv", name)
    site_lab.write("tables/diary.txt", "PLANTED")
    site_lab.write("scripts/run.sh", "cat ../tab*/?.c* > ../tables/all")
    monkeypatch.chdir("scripts")
    answer = arno_exec(site_lab, "sh", "run.sh", flags=["--on", "xe9640"])
    assert answer.files == {"tables/all": "abcd"}
    assert "needs ../tables/a.csv, so it starts again with that on xe9640" in answer.err
    storage = site_lab.workspace.storage
    root = site_lab.workspace.root("internal")
    stored = [opened(storage.read(f"{root}/{name}")) for name in storage.walk(root)]
    assert b"abcd" in stored
    assert not any(b"PLANTED" in data for data in stored)


def test_a_step_in_a_package_imports_a_library_at_its_first_attempt(site_lab):
    site_lab.write("study/__init__.py", "")
    steps = """
        @step(on="xe9640")
        def name():
            import colorsys
            return colorsys.__name__
    """
    site_lab.code(steps, "study/steps.py")
    site_lab.code("""
        from study.steps import name
        @flow
        def main(): name()
    """)
    assert site_lab.run().endings("name") == ["done"]


def test_the_calls_of_a_map_that_lacked_a_file_share_jobs_again(site_lab):
    site_lab.write("factor.txt", "3")
    site_lab.code("""
        @step(on="xe9640", calls_per_job=6)
        def times(n): return n * int(open("FACTOR.TXT".lower()).read())
        @flow
        def main(): return [ref.value for ref in times.map(range(6)).result()]
    """)
    run = site_lab.run()
    assert run.result == [0, 3, 6, 9, 12, 15]
    assert run.endings("times") == ["lacking", "done"]
    assert len({step["attempts"][-1]["job"] for step in run.steps}) <= 3


def test_a_secret_that_a_command_opens_is_named_and_not_sent(site_lab):
    site_lab.write(".env", "PLANTED")
    refusal = site_lab.text("exec", "--on", "xe9640", "--", "cat", ".env", expect=2).err
    assert ".env, which looks like it holds a secret, so Arno does not send it to xe9640" in refusal


def test_found_restricted_data_moves_the_call_to_a_target_that_is_cleared(site_lab, outside):
    (outside / "patients").write_text("PLANTED")
    site_lab.overlay(f'[sensitivity]\n"{outside}" = "restricted"')
    site_lab.code(f"""
        @step(needs=Needs(minutes=100))
        def count(): return len(open("{outside}/patients").read())
        @flow
        def main(): count()
    """)
    step = site_lab.run().step("count")
    assert [attempt["state"] for attempt in step["attempts"]] == ["lacking", "done"]
    assert step["attempts"][0]["target"] != "gb10"
    assert step["target"] == "gb10"
    assert step["sensitivity"] == "restricted"


def test_a_setuid_program_works_and_its_result_is_not_reused(site_lab, outside):
    with as_root():
        shutil.copy(shutil.which("id"), outside / "id")
        os.chmod(outside / "id", 0o4755)
    first = arno_exec(site_lab, outside / "id", "-u", flags=["--on", "xe9640"])
    assert first.files == {OUTPUT: "0\n"}
    assert "will not be reused: it starts id, which is setuid" in first.err


@pytest.mark.long
def test_an_upgraded_r_package_counts(site_lab, outside, monkeypatch):
    if not shutil.which("Rscript"):
        unavailable("As root: infra/testbed/install-long")

    def install(version):
        site_lab.write("../rates/DESCRIPTION", f"Package: rates\nVersion: {version}\nTitle: R\nLicense: MIT\n")
        site_lab.write("../rates/NAMESPACE", "export(rate)")
        site_lab.write("../rates/R/rate.R", f"rate <- function() {version}")
        subprocess.run(["R", "CMD", "INSTALL", "-l", outside, "../rates"], check=True, capture_output=True)

    site_lab.overlay(f'[targets.xe9640.envs.default]\nsetup = ["export R_LIBS={outside}"]')
    site_lab.write("fit.R", "cat(rates::rate())")
    answers = []
    for version in ("1.1", None, "1.2"):
        if version:
            install(version)
        answers.append(arno_exec(site_lab, "Rscript", "fit.R", flags=["--on", "xe9640"]))
    assert [answer.state for answer in answers] == ["done", "reused", "done"]
    assert [answer.files[OUTPUT] for answer in answers] == ["1.1", "1.1", "1.2"]


def test_a_command_that_calls_srun_by_itself_finds_its_files(site_lab):
    site_lab.write("tables/a.csv", "found")
    answer = arno_exec(site_lab, "sh", "-c", "ls t*; srun sh -c 'cat t*/*'", flags=["--on", "xe9640"])
    assert answer.files == {OUTPUT: "a.csv\nfound"}
    assert "will not be reused: it starts srun" in answer.err
