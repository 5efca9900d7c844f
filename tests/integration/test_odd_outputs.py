"""Outputs that an artifact cannot hold as they are, and files that a step writes beside its output."""

import os
import re
from pathlib import Path

import pytest

from arno.namespace import trees
from support.lab import holders

NEST = """
import os
def nest(top, depth, name):
    os.chdir(top)
    for _ in range(depth):
        os.mkdir(name)
        os.chdir(name)
    open("leaf", "w").write("PLANTED")
"""


def out_of(run):
    return Path(run.steps[0]["output"]["uri"])


def test_a_pipe_and_a_socket_in_an_output_are_named_and_left_out(lab):
    lab.code("""
        import stat
        @step
        def write(ctx):
            (ctx.out / "table").write_text("rows")
            os.mkfifo(ctx.out / "pipe")
            os.mknod(ctx.out / "socket", stat.S_IFSOCK | 0o600)
        @flow
        def main():
            write()
    """)
    run = lab.run()
    assert "write left pipe, socket among its files" in run.err
    assert os.listdir(out_of(run)) == ["table"]


def test_a_pipe_that_a_command_leaves_is_named(lab):
    run = lab.text("exec", "--json", "--", "sh", "-c", "mkfifo beside {out}/within; echo 1 > one")
    assert "left beside among its files" in run.err
    assert "left within among its files" in run.err
    assert os.listdir(out_of(run)) == ["one"]


def test_a_folder_with_the_name_of_a_servers_snapshots_is_refused_and_not_dropped(lab):
    script = "mkdir {out}/.snapshot; echo 1 > {out}/.snapshot/one"
    assert "keep for their snapshots" in lab.text("exec", "--", "sh", "-c", script, expect=2).err


RELATIVE = """
    import shutil
    @step
    def write(ctx, data):
        Path("table.csv").write_text(ctx.path(data).read_text())
        Path("copied.txt").write_text(Path("read.txt").read_text())
        shutil.copy("copied.txt", ctx.out)
    @flow
    def main(sensitivity: str = "internal"):
        write(source("data.txt", sensitivity))
"""


@pytest.fixture
def relative(lab):
    lab.code(RELATIVE)
    lab.write("data.txt", "PLANTED")
    lab.write("read.txt", "only read")
    return lab


def test_a_file_that_a_step_writes_by_a_relative_path_is_named_and_kept(relative):
    run = relative.run()
    copy = Path(re.search(r"write wrote table.csv outside ctx.out.* A copy is in (\S+)", run.err)[1])
    assert {file.name: file.read_text() for file in copy.iterdir()} == {"table.csv": "PLANTED"}
    assert os.listdir(out_of(run)) == ["copied.txt"]


def test_the_copy_of_such_a_file_is_withdrawn_with_its_source(relative):
    relative.run()
    relative.text("withdraw", "data.txt", "--yes")
    assert holders(relative.home) == []


def test_a_restricted_step_names_such_a_file_only_in_its_log(relative):
    run = relative.run("--sensitivity", "restricted")
    assert "wrote files that its log names outside ctx.out" in run.err
    assert "table.csv" not in run.err + run.out
    assert "table.csv" in relative.text("logs", "last").out


@pytest.mark.parametrize("place", ["{out}", "."])
def test_a_command_whose_output_is_too_deep_is_refused_once_and_leaves_nothing(lab, place):
    lab.write("deep.py", NEST + "import sys; nest(sys.argv[1], 1200, 'd')")
    run = lab.text("exec", "--json", "--", "python", "deep.py", place, expect=2)
    assert "lies too deep to be stored" in run.err
    assert lab.arno("show", "last").endings("deep") == ["refused"]
    assert not [name for name, _ in trees.walk(str(lab.home)) if name.endswith("/leaf")]


@pytest.mark.parametrize("name", ["d", "a-path-too-long-for-linux"])
@pytest.mark.parametrize("command", [("gc", "--delete", "--give-up", "last"), ("withdraw", "data.txt", "--yes")])
def test_a_deep_output_that_is_in_the_store_already_stops_no_command(relative, name, command):
    out = out_of(relative.run())
    scope = {}
    exec(NEST, scope)
    try:
        scope["nest"](out, 1200, name)
        os.chdir(relative.folder)
        relative.text("catalog", "rebuild")
        relative.text("usage")
        assert "It is not in the manifest" in relative.text("verify", "last", expect=1).out
        relative.text(*command)
        assert not out.exists()
    finally:
        trees.discard(out)  # Or pytest could not clear its folder.


@pytest.mark.parametrize("part", ["write()", "source('folder')"])
def test_a_name_that_is_not_utf8_is_refused_by_publish(lab, part):
    lab.write(os.fsdecode(b"folder/caff\xe8.txt"), "text")
    lab.code(f"""
        @step
        def write(ctx):
            (ctx.out / os.fsdecode(b"caff\\xe8.txt")).write_text("text")
        @flow
        def main():
            publish("r", {{"part": {part}}})
    """)
    refusal = lab.run(expect=2).err
    assert r"The name of caff\xe8.txt is not UTF-8" in refusal
    assert "Traceback" not in refusal
    assert lab.arno("releases").json["releases"] == []
