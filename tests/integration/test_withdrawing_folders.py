"""Withdrawing a folder takes its own files and its copies, and no folder that merely shares a file with it."""

import shutil

import pytest

import arno
from support.indexing import index as index
from support.lab import holders

FLOW = """
    @step
    def read(ctx, data): return sorted(file.read_text() for file in ctx.path(data).iterdir())
    @step(files="theirs")
    def shipped(): return Path("theirs/data.txt").read_text()
    @step
    def finding(path): return Path(path).read_text()
    @flow
    def main(folder: str): publish(folder, {"it": read(source(folder))})
    @flow
    def shipping(): publish("theirs", {"it": shipped()})
    @flow
    def found(): publish("theirs", {"it": finding(os.path.abspath("theirs/LICENSE"))})
"""


@pytest.fixture
def folders(lab):
    lab.code(FLOW)
    for folder, text in (("ours", "PLANTED"), ("theirs", "ordinary")):
        lab.write(f"{folder}/data.txt", text)
        lab.write(f"{folder}/LICENSE", "Anyone may use this.")
    lab.run("--folder", "ours")


@pytest.mark.slow
def test_a_folder_with_the_same_licence_stays_and_a_copy_goes(lab, folders):
    shutil.copytree("ours", "backup")
    lab.write("backup/README", "A copy, with one more file.")
    lab.run("--folder", "backup")
    lab.run("--folder", "theirs")

    answer = lab.arno("withdraw", "ours", "--yes").json
    assert sorted(answer["releases"]) == ["backup@1", "ours@1"]
    assert answer["shared_files"] == [str(lab.folder / "ours/LICENSE")]
    assert holders(lab.home / "namespace") == []
    assert lab.arno("withdraw", "ours", "--yes").json["releases"] == []
    assert lab.run("--folder", "theirs").states == ["reused"]


@pytest.mark.parametrize(
    "words", [("flow.py:shipping",), ("flow.py:found",), ("flow.py:main", "--folder", "theirs", "--project", "other")]
)
def test_the_other_folder_stays_however_it_was_read(lab, folders, words):
    lab.arno("run", *words)
    assert lab.arno("withdraw", "ours").json["releases"] == ["ours@1"]


def test_naming_the_shared_file_itself_takes_it_from_every_folder(lab, folders):
    lab.run("--folder", "theirs")
    assert "These files stay, since other folders have them too" in lab.text("withdraw", "ours").out
    assert sorted(lab.arno("withdraw", "ours/LICENSE").json["releases"]) == ["ours@1", "theirs@1"]


@pytest.mark.slow
def test_the_results_of_a_folder_go_even_if_each_of_its_files_is_shared(lab, folders):
    lab.write("third/data.txt", "PLANTED")
    lab.write("third/more.txt", "more")
    lab.run("--folder", "theirs")
    lab.run("--folder", "third")
    assert lab.arno("withdraw", "ours", "--yes").json["releases"] == ["ours@1"]


@pytest.mark.slow
def test_a_collection_keeps_the_shared_file_of_its_other_folders(lab, index):
    for person in ("ada", "ben"):
        lab.write(f"docs/{person}/letter.txt", f"parola of {person}")
        lab.write(f"docs/{person}/form.txt", "parola of the form")
    index("--language", "none")
    lab.text("withdraw", "docs/ada", "--yes")
    assert {hit.id for hit in arno.search("c", "parola")} == {"ada/form.txt", "ben/form.txt", "ben/letter.txt"}
    assert lab.arno("withdraw", "docs/ada", "--yes").json["releases"] == []
