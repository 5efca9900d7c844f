import shutil

import pytest

import arno

FLOW = """
    @step
    def copy(ctx, data): (ctx.out / "text").write_text(ctx.path(data).read_text())
    @flow
    def main(): return publish("notes", {"copy": copy(source("data.txt")), "raw": source("data.txt")}, {"n": 1})
"""


def published(lab, text):
    lab.write("data.txt", text)
    return lab.run()


def test_a_name_that_goes_from_a_to_b_and_back_serves_a(lab):
    lab.code(FLOW)
    runs = [published(lab, text) for text in "AABA"]
    assert [(run.result, *run.states) for run in runs] == [
        ("notes@1", "done"),
        ("notes@1", "reused"),
        ("notes@2", "done"),
        ("notes@3", "reused"),
    ]
    assert (arno.release("notes")["copy"].path() / "text").read_text() == "A"
    assert (arno.release("notes@2")["copy"].path() / "text").read_text() == "B"
    assert [row["release"] for row in lab.arno("releases").json["releases"]] == ["notes@1", "notes@2", "notes@3"]


def test_a_release_outlives_its_source_and_the_catalog(lab):
    lab.code(FLOW)
    published(lab, "A")
    lab.write("data.txt", "changed")
    (lab.home / "catalog.db").unlink()
    assert lab.arno("get", "notes").json["folder"] == str(lab.folder / "notes-1")
    assert [(lab.folder / "notes-1" / name).read_text() for name in ("copy/text", "raw/data.txt")] == ["A", "A"]
    assert "is there already" in lab.text("get", "notes", expect=2).err
    assert published(lab, "B").result == "notes@2"


def test_parts_that_were_lost_and_made_again_are_published_again(lab):
    lab.code(FLOW)
    shutil.rmtree(published(lab, "A").step("copy")["output"]["uri"])
    assert published(lab, "A").result == "notes@2"
    assert (arno.release("notes")["copy"].path() / "text").read_text() == "A"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("get", "note"), "Did you mean notes?"),
        (("get", "notes@7"), "newest is notes@1"),
        (("get", "notes", "cpy"), "Did you mean copy?"),
        (("get", "../notes"), "cannot name a release"),
        (("search", "notes", "x"), "no model and index"),
    ],
)
def test_wrong_names_are_refused(lab, words, message):
    lab.code(FLOW)
    published(lab, "A")
    assert message in lab.text(*words, expect=2).err
