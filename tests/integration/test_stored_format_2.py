"""What format 2 stored must open in every later version. The fixture is never written again.

One researcher made the store in /tmp/study, so the sources that were pinned in place are no longer where they were.
`project/` has copies of them. The store holds:

- `survey`, from a flow of two steps, and a run of the flow `training` that was cancelled after two epochs of three;
- `fits` and `refits`, from sweeps of `arno exec` over a folder and over a part of `survey`;
- `library`, a collection with the annotation `topics`, from which b.txt was withdrawn;
- `scans`, a collection that was indexed while Tesseract had no language;
- `colours`, a tuned model, and its annotations `in-auto`, `in-float32` and `mixed`. The labels of `mixed` were made in
  bfloat16, and then kept for a request in float32.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import arno
from support.chats import chat_server
from support.lab import holders, unavailable

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-2"
WITHDRAWN_TEXT = "PLANTEDWORD river bapa"
ASK_COLOURS = ("--source", "new.csv", "--model", "colours", "--truth-column", "colour")
ASK_COLOURS += ("--choices", "red", "green", "blue")


def copy_store(lab):
    shutil.copytree(FIXTURE / "namespace", lab.home / "namespace")
    shutil.copytree(FIXTURE / "project", lab.folder, dirs_exist_ok=True)
    for script in lab.folder.glob("*.py.txt"):
        script.rename(script.with_suffix(""))
    lab.overlay(f'trusted_keys = "{FIXTURE}/keys"')


def load_catalog(lab):
    with closing(sqlite3.connect(lab.home / "catalog.db")) as database:
        database.executescript((FIXTURE / "catalog.sql").read_text())


@pytest.fixture
def stored(lab):
    """A lab with the stored namespace and the stored catalog."""
    copy_store(lab)
    load_catalog(lab)
    return lab


@pytest.fixture(params=["stored", "rebuilt"])
def either(lab, request):
    """A lab with the stored namespace, once with the stored catalog and once with a rebuilt one."""
    copy_store(lab)
    if request.param == "stored":
        load_catalog(lab)
    else:
        lab.text("catalog", "rebuild")
    return lab


def runs_of(lab):
    return lab.arno("runs").json["runs"]


def run_of(lab, flow):
    return next(run["id"] for run in runs_of(lab) if run["flow"] == flow)


def test_the_runs_and_the_releases_open(either):
    runs = runs_of(either)
    assert {run["flow"] for run in runs} == {"survey", "exec", "index", "annotate", "prune", "tune", "training"}
    assert [run["flow"] for run in runs if run["state"] != "done"] == ["training"]
    assert arno.release("survey@1")["counts"].value == {"words": 3}
    assert (arno.release("fits@1")["rate-2"] / "loss.txt").path().read_text() == "8.0"
    assert set(arno.release("colours@1")) == {"adapter", "card", "model", "scores"}


@pytest.mark.parametrize("release", ["survey", "fits", "refits", "library", "topics", "colours"])
def test_each_release_verifies(stored, release):
    assert stored.arno("verify", release).json["ok"]


def test_the_lineage_leads_from_a_release_to_its_source(either):
    nodes = either.arno("lineage", "survey@1").json["nodes"]
    assert [node["kind"] for node in nodes] == ["source", "step", "step", "release"]
    assert "train.csv" in either.text("lineage", "colours@1").out


def test_the_table_has_each_point_of_a_sweep(either):
    rows = either.arno("table", run_of(either, "exec")).json["rows"]
    assert {row["arguments"]["rate"]: row["metrics"]["loss"] for row in rows} == {3: 39, 4: 52}


def test_the_audit_trail_tells_who_did_what(either):
    events = either.arno("audit").json["events"]
    assert {event["action"] for event in events} == {"run", "publish", "withdraw", "cancel"}
    assert {event["user"] for event in events} == {"researcher"}


def test_the_collection_is_searched_by_its_words_and_its_labels(stored):
    assert [hit.id for hit in arno.search("library", "foso", mode="keyword")] == ["c.txt"]
    assert [hit.id for hit in arno.search("library", "bapa", where={"label": "river"})] == ["a.txt"]


def test_the_flow_reruns(stored):
    steps = stored.arno("rerun", "survey@1", "--from", "double").steps
    assert [step["verdict"] for step in steps] == ["identical", "identical"]


def test_the_sweep_reruns(stored):
    again = stored.arno("rerun", "refits@1")
    assert again.states == ["done", "done"]
    assert [step["verdict"] for step in again.steps] == ["identical", "identical"]


def test_the_cancelled_run_resumes_from_its_checkpoint(either):
    cancelled = run_of(either, "training")
    resumed = either.arno("resume", cancelled)
    assert resumed.result == {"first": 2}
    assert resumed.endings("train") == ["cancelled", "done"]
    assert either.arno("verify", cancelled).json["ok"]


def test_the_withdrawn_text_stays_out_when_its_file_comes_back(either):
    either.write("docs/b.txt", WITHDRAWN_TEXT)
    result = either.arno("run", "index", "--source", "docs", "--name", "library").result
    assert [(file["path"], file["reason"]) for file in result["skipped"]] == [("b.txt", "withdrawn")]
    assert holders(either.home / "namespace", "PLANTEDWORD") == []
    assert "withdrawn" in either.text("get", "library@1", expect=2).err


def test_an_unchanged_collection_is_neither_embedded_nor_labelled_again(stored):
    with chat_server(lambda _: 400) as (url, bodies):
        server = f'inference.chat = {{url = "{url}", model = "served", revision = "r1"}}'
        stored.overlay(f'trusted_keys = "{FIXTURE}/keys"\n{server}')
        indexed = stored.arno("run", "index", "--source", "docs", "--name", "library")
        labelled = stored.arno("run", "annotate", "--name", "topics").result
    assert indexed.result["embedded"] == 0
    assert {step["name"] for step in indexed.steps} <= {"extract", "cut", "update"}  # Its readers are newer.
    assert labelled["labelled"] == 2
    assert labelled["sent"] == 0
    assert bodies == []


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_an_unchanged_table_is_not_labelled_again_by_a_tuned_model(stored, precision):
    labelled = stored.arno("run", "annotate", *ASK_COLOURS, "--precision", precision, "--name", f"in-{precision}")
    assert labelled.result["labelled"] == 4
    assert "label" not in [step["name"] for step in labelled.steps]


def test_labels_that_were_kept_from_another_precision_are_made_again(stored):
    words = ("run", "annotate", *ASK_COLOURS, "--precision", "float32", "--name", "mixed")
    assert stored.arno(*words).result["sent"] == 4
    assert stored.arno(*words).result["sent"] == 0


def test_a_scan_that_was_set_aside_for_want_of_tesseract_is_read(stored):
    if not shutil.which("tesseract"):
        unavailable("Tesseract is not installed")
    assert stored.arno("run", "index", "--source", "scans", "--name", "scans").result["embedded"] == 1
    assert [hit.id for hit in arno.search("scans", "town", mode="keyword")] == ["page.png"]
