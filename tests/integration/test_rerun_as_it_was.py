"""A rerun gets the packages and the sources that the run had."""

import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest

import arno
from arno.engine import kept_sources
from arno.engine.runs.launch_options import Launch
from arno.namespace.layout import Folder
from arno.system import host
from support.indexes import write_wheel

COUNT = """
    @step
    def count(ctx, table): return len(ctx.path(table).read_text())
    @flow
    def main(level: str = "internal"): return count(source("data", level)).value
"""


def test_a_rerun_has_the_recorded_lock_and_can_ask_about_todays_packages(lab, package_index):
    lab.write("requirements.txt", "shapes")
    lab.code("""
        import shapes
        @step(packages="requirements.txt")
        def area(): return shapes.area(2)
        @flow
        def main(): return area().value
    """)
    run = lab.run().json["id"]
    package_index.add("shapes", "3.0", "def area(side): return 0")
    today = lab.text("rerun", run, "--present-libraries", expect=1)
    assert "shapes was 2.0, and is now 3.0" in today.err
    assert lab.run().states == ["reused"]  # Asking that has not upgraded the project's lock.

    lab.run("--upgrade-packages")
    (lab.folder / "requirements.txt").unlink()
    again = lab.arno("rerun", run).json
    assert again["holds"]
    assert "shapes==2.0" in Path(again["requirements"].replace(".txt", "-area.txt")).read_text()
    assert "shapes was 2.0, and is now 3.0" in lab.text("rerun", run, "--present-libraries", expect=1).err


@pytest.fixture
def install(lab, tmp_path):
    """Give the desk a Python of the user's own, and return a function that installs a version of `shapes` in it."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "own"], check=True)
    [packages] = (tmp_path / "own").glob("lib/*/site-packages")
    lab.overlay(f"""
        [targets.local]
        kind = "process"
        arch = "{host.arch()}"
        cpus = 2
        memory = "4GB"
        envs.default.python = "{tmp_path}/own/bin/python"
    """)
    lab.code("""
        @step
        def area():
            import shapes
            return shapes.area(2)
        @flow
        def main(): return area().value
    """)

    def install(version, code):
        for old in packages.glob("shapes*"):
            shutil.rmtree(old)
        shutil.unpack_archive(write_wheel(tmp_path, "shapes", version, code), packages, "zip")
        return packages / f"shapes-{version}.dist-info"

    return install


def test_a_step_that_declared_nothing_is_rerun_with_the_libraries_that_it_used(lab, package_index, install):
    install("1.0", "def area(side): return side * side")
    run = lab.run().json["id"]
    install("2.0", "def area(side): return 0")
    again = lab.text("rerun", run)
    assert "was recorded with shapes 1.0" in again.err
    assert "No library differs." in again.err
    assert "shapes was 1.0, and is now 2.0" in lab.text("rerun", run, "--present-libraries", expect=1).err


def test_a_rerun_says_when_the_recorded_libraries_cannot_be_had(lab, package_index, install):
    install("0.9", "def area(side): return 4")
    run = lab.run().json["id"]
    install("2.0", "def area(side): return 4")
    again = lab.text("rerun", run)
    assert "area runs with today's libraries, since the recorded ones cannot be had." in again.err
    assert "shapes was 0.9, and is now 2.0" in again.err


def test_a_library_that_came_from_a_folder_is_never_fetched_by_its_name(lab, package_index, install):
    info = install("1.0", "def area(side): return 4")
    (info / "direct_url.json").write_text("{}")
    (info / "INSTALLER").write_text("pip")
    run = lab.run().json["id"]
    install("2.0", "def area(side): return 4")
    assert "shapes was 1.0, and is now 2.0" in lab.text("rerun", run).err
    assert package_index.requests == []


def test_a_renamed_source_does_not_end_a_rerun_even_after_gc(lab):
    lab.code(COUNT)
    lab.write("data", "river")
    run = lab.run().json["id"]
    lab.text("gc", "--keep-days", "0", "--grace-hours", "0", "--delete")
    lab.text("gc", "--keep-days", "0", "--grace-hours", "0", "--delete")
    (lab.folder / "data").rename("other")
    again = lab.text("rerun", run)
    assert "so the rerun reads the copy that was kept" in again.err
    assert "The result holds." in again.out


def test_the_copy_of_a_source_lies_in_the_sources_own_zone(lab):
    lab.code(COUNT)
    lab.write("data", "river")
    lab.run("--level", "restricted")
    assert [file.parts[-7] for file in lab.home.glob("namespace/*/*/sources/*/*/out/data")] == ["restricted"]


@pytest.mark.parametrize("files", [{"large": "x" * 200_001}, {"table": "1", ".env": "KEY=1"}])
def test_no_copy_is_kept_of_a_large_source_or_of_one_with_secrets(lab, files):
    lab.overlay('policy.kept_source_limit = "200kB"')
    lab.code(COUNT.replace("len(ctx.path(table).read_text())", "table.size"))
    for name, text in files.items():
        lab.write(f"data/{name}", text)
    lab.run()
    assert list(lab.home.glob("namespace/*/*/sources/*/*/out")) == []


def test_a_copy_that_fails_removes_only_what_it_wrote(lab, monkeypatch):
    lab.write("data/first", "river")
    lab.write("data/second", "lake")
    source = arno.source("data")
    workspace = lab.workspace
    run = MagicMock(workspace=workspace, kept_sources={}, options=Launch())
    copy = Path(workspace.storage.local(Folder(source.address).out))

    def keep_while_failing(function):
        with monkeypatch.context() as patch:
            patch.setattr(function, MagicMock(side_effect=OSError("The disk is away.")))
            kept_sources.keep(run, source)
        return sorted(file.name for file in copy.glob("*"))

    assert keep_while_failing("arno.namespace.executables.mark") == []
    kept_sources.keep(run, source)
    assert keep_while_failing("arno.namespace.sources.faults") == ["first", "second"]
    (copy / "second").unlink()
    assert keep_while_failing("arno.namespace.executables.mark") == ["first"]
