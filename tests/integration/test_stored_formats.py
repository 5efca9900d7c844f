"""What format 1 stored must open in every later version. The fixture is never written again."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

import arno
from arno.namespace.jobs import TOO_OLD
from support.lab import holders

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"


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
    [old] = arno.search("library", '"foso" -nothing', operators=True, where={"year": "1990..2000"})
    assert old.id == "x"
    assert [old.text[start:end] for start, end in old.spans] == ["foso"]

    # An update embeds only the new document.
    assert "/docs does not exist" in lab.text("run", "index", "--name", "library", expect=2).err  # where it was made
    lab.write("docs/c.txt", "ceri diso")
    result = lab.arno("run", "index", "--source", "docs", "--name", "library", "--language", "it").result
    assert [hit.id for hit in arno.search("library", "cera", mode="keyword")] == ["c.txt"]
    assert result["release"] == "library@3"
    assert result["embedded"] == 1
    assert result["documents"] == {"added": 1, "changed": 0, "removed": 0, "unchanged": 4, "skipped": 1}
    assert [hit.id for hit in arno.search("library", "foso", where={"year": 1999})] == ["x"]


@pytest.fixture(params=["stored", "rebuilt"])
def cancelled(lab, request):
    """Made by Arno's first release: a finished run, a half-withdrawn one, and one cancelled after two epochs of three."""
    stored = FIXTURE.with_name("cancelled-1")
    shutil.copytree(stored / "namespace", lab.home / "namespace")
    shutil.copytree(stored / "project", lab.folder, dirs_exist_ok=True)
    (lab.folder / "flow.py.txt").rename(lab.folder / "flow.py")
    lab.overlay(f'trusted_keys = "{stored}/keys"')
    if request.param == "stored":
        with closing(sqlite3.connect(lab.home / "catalog.db")) as database:
            database.executescript((stored / "catalog.sql").read_text())
    else:
        lab.text("catalog", "rebuild")
    return {run["flow"]: run["id"] for run in lab.arno("runs").json["runs"]}


def test_a_cancelled_run_of_format_1_verifies_and_resumes_from_its_checkpoint(lab, cancelled):
    assert [lab.arno("verify", cancelled[flow]).json["ok"] for flow in ("quick", "main")] == [True, True]
    assert [step["verdict"] for step in lab.arno("rerun", "facts", "--from", "double").steps] == ["identical"] * 2
    resumed = lab.arno("resume", cancelled["main"])
    assert resumed.result == [2, {"first": 2}]
    assert resumed.endings("train") == ["cancelled", "done"]
    assert lab.arno("verify", cancelled["main"]).json["ok"]


def test_results_of_format_1_are_computed_once_more_since_nothing_says_what_they_read(lab, cancelled):
    same = lab.arno("run", "flow.py:quick")
    assert same.result == ["file", 42]
    assert same.states == ["done", "done"]
    lab.write("other/flow.py", (lab.folder / "flow.py").read_text().replace("2 * n", "3 * n").replace("d/a.txt", "d"))
    assert lab.arno("run", "other/flow.py:quick").result == ["folder", 63]
    assert lab.arno("run", "flow.py:quick").states == ["reused", "reused"]


def test_a_withdrawal_that_format_1_left_half_done_is_found_and_finished(lab, cancelled):
    assert lab.arno("verify", cancelled["private"], expect=1).json["counts"]["unfinished"] == 1
    [pin] = (file.parent for file in lab.home.rglob("gone.json"))
    lab.text("withdraw", pin, "--yes")
    assert holders(lab.home / "namespace") == []
    assert lab.arno("verify", cancelled["private"]).json["counts"]["withdrawn"] == 2


def test_a_job_that_format_1_queued_is_refused_and_its_run_resumes(lab):
    """Its driver died as it submitted the job, whose command line is in arguments.json."""
    stored = FIXTURE.with_name("queued-1")
    shutil.copytree(stored / "namespace", lab.home / "namespace")
    lab.overlay(f'trusted_keys = "{stored}/keys"')
    with closing(sqlite3.connect(lab.home / "catalog.db")) as database:
        database.executescript((stored / "catalog.sql").read_text())
    arguments = json.loads((stored / "arguments.json").read_text().replace("/tmp/study/home", str(lab.home)))
    refusal = lab.spawn(sys.executable, "-m", "arno.worker", *arguments).wait(expect=TOO_OLD)
    assert "is a job of format 1, which this Arno does not run. See: arno resume" in refusal.err
    resumed = lab.arno("resume", "last")
    assert resumed.result == 42
    assert resumed.endings("double") == ["lost", "done"]
    assert lab.arno("verify", "last").json["ok"]
