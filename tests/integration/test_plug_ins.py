"""A package that is installed beside Arno adds a reader and a flow."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from prefect.deployments import run_deployment

import arno
from arno.documents import FileFormat, Reading, file_formats
from arno.system import entry_points
from support.lab import REPOSITORY, until

SAYINGS = "bapa ceqe\n%\ndiri foso gutu\n"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder that pip has installed the example package into, with no network."""
    folder = tmp_path_factory.mktemp("plug-in")
    source = shutil.copytree(REPOSITORY / "examples/plugin", folder / "source")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    target = folder / "site-packages"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", target, source], check=True)
    return target


def start(lab, packages, *words):
    return lab.spawn(sys.executable, "-m", "arno", *map(str, words), env=os.environ | {"PYTHONPATH": str(packages)})


def test_a_plug_ins_flow_runs_by_name_and_its_reader_works_in_a_step(lab, installed):
    lab.write("docs/a.fortune", SAYINGS)
    lab.write("docs/b.txt", "river")
    assert start(lab, installed, "run", "wordcount", "--source", "docs", "--json").wait().result == 6
    assert "wordcount is not an installed flow" in lab.text("run", "wordcount", expect=2).err


@pytest.mark.slow
def test_a_plug_ins_flow_is_served(lab, installed):
    lab.write("docs/a.fortune", SAYINGS)
    server = start(lab, installed, "serve")
    try:
        until(lambda: "Serving" in server.err or server.process.poll() is not None)
        assert "wordcount/" in server.err
        run = run_deployment("wordcount/default", parameters={"source": "docs"}, timeout=200, poll_interval=1)
        assert run.state.is_completed()
    finally:
        server.process.send_signal(signal.SIGTERM)
        server.wait(expect=None)
    assert arno.Catalog().result("last") == 5


@pytest.mark.slow
def test_a_new_version_of_a_plug_ins_reader_reads_only_its_own_files_again(lab, installed, tiny_model, tmp_path):
    lab.write("docs/a.fortune", SAYINGS)
    lab.write("docs/b.txt", "river")
    words = ("run", "index", "--source", "docs", "--name", "c", "--model", tiny_model, "--json")
    start(lab, installed, *words).wait()
    assert [hit.id for hit in arno.search("c", "foso", mode="keyword")] == ["a.fortune:2"]

    newer = shutil.copytree(installed, tmp_path / "site-packages", ignore=shutil.ignore_patterns("__pycache__"))
    reader = newer / "arno_example/fortunes.py"
    reader.write_text(reader.read_text().replace("version=1", "version=2"))
    assert start(lab, newer, *words).wait().result["embedded"] == 0
    assert arno.Catalog().output("last", "extract").value["rows"] == 2


def test_a_plug_ins_reader_changes_only_the_keys_of_its_own_files_and_of_archives():
    without = Reading(readers={"pdf": 2})
    added = Reading(readers={"pdf": 2, "fortunes": 1}, added_suffixes={".fortune": "fortunes"})
    changed = [suffix for suffix in without.suffixes if without.affecting(suffix) != added.affecting(suffix)]
    assert changed == [".eml", ".zip"]
    assert "added_suffixes" not in without.to_json()


@pytest.fixture
def register(tmp_path, monkeypatch):
    """A function that makes this process see one more package, with one reader."""

    def forget():
        entry_points.registered.cache_clear()
        file_formats.installed.cache_clear()

    def add(line):
        about = Path(tmp_path, "faulty-1.dist-info")
        about.mkdir()
        (about / "METADATA").write_text("Name: faulty\nVersion: 1\n")
        (about / "entry_points.txt").write_text(f"[arno.readers]\n{line}\n")
        monkeypatch.syspath_prepend(tmp_path)
        forget()

    yield add
    forget()


def test_a_plug_in_keeps_a_suffix_that_arno_has_since_learnt_to_read(register, tmp_path):
    (tmp_path / "own_books.py").write_text("from arno.documents import FileFormat\nBOOKS = FileFormat(['.epub'], list)")
    register("books = own_books:BOOKS")
    assert file_formats.for_suffix(".epub").read is list
    assert file_formats.added_suffixes()[".epub"] == "books"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("mine = no_such_module:FORMAT", "no_such_module:FORMAT cannot be imported"),
        ("mine = os:getcwd", "is not an arno.documents.FileFormat"),
        ("mine = arno.documents.built_in_formats:PDF", "the reader pdf already takes .pdf"),
        ("pdf = os:getcwd", "both register pdf"),
    ],
)
def test_a_faulty_reader_is_refused_with_the_name_of_its_package(register, line, cause):
    register(line)
    with pytest.raises(arno.Refused, match=f"faulty.*{cause}"):
        file_formats.installed()


@pytest.mark.parametrize("suffixes", [".bib", ["bib"], [".BIB"], [".tar.gz"], []])
def test_a_suffix_that_no_file_could_match_is_refused(suffixes):
    with pytest.raises(ValueError, match="one dot each"):
        FileFormat(suffixes, read=list)
