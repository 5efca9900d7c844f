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
