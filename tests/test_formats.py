"""What format 1 stored must open in every later version. The fixture is never written again."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import arno

FIXTURE = Path(__file__).with_name("fixtures") / "format-1"


@pytest.mark.parametrize("catalog", ["stored", "rebuilt"])
def test_format_1_opens_whole(lab, catalog):
    shutil.copytree(FIXTURE / "namespace", lab.home / "namespace")
    lab.overlay(f'trusted_keys = "{FIXTURE}/keys"\napprovers = ["steward"]')
    if catalog == "stored":
        with closing(sqlite3.connect(lab.home / "catalog.db")) as database:
            database.executescript((FIXTURE / "catalog.sql").read_text())
    else:
        lab.text("catalog", "rebuild")
    runs = lab.arno("runs").json["runs"]
    assert [run["state"] for run in runs] == ["done", "done", "done", "failed"]
    states = [set(lab.arno("verify", run["id"]).json["counts"]) - {"ok"} for run in runs]
    assert states == [{"withdrawn"}, {"collected"}, set(), set()]
    assert arno.release("survey@1")["counts"].value == {"n": 2}
    kinds = [node["kind"] for node in lab.arno("lineage", "survey@1").json["nodes"]]
    assert kinds == ["source", "step", "declassified", "step", "release"]
    assert arno.Catalog().checkpoints("survey@1").num_rows == 1
    assert [step["verdict"] for step in lab.arno("rerun", "survey@1", "--from", "count").steps] == ["identical"] * 2


def test_a_stored_collection_is_searched_and_brought_up_to_date_without_embedding_it_again(lab):
    stored = FIXTURE.with_name("collection-1")
    shutil.copytree(stored / "namespace", lab.home / "namespace")
    shutil.copytree(stored / "docs", "docs")
    lab.overlay(f'trusted_keys = "{stored}/keys"')
    lab.text("catalog", "rebuild")
    assert lab.arno("verify", "library").json["ok"]
    assert arno.search("library@1", "loxo muyu", 1)[0].id == "gone.txt"
    lab.write("docs/c.txt", "ceri diso")
    result = lab.arno("run", "index", "--source", "docs", "--name", "library").result
    assert (result["release"], result["embedded"]) == ("library@3", 1)
    assert result["documents"] == {"added": 1, "changed": 0, "removed": 0, "unchanged": 4, "skipped": 1}
    assert [hit.id for hit in arno.search("library", "foso", where={"year": 1999})] == ["x"]
