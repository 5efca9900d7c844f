"""Labels, `arno table`, and the studies of a report."""

import csv
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import arno
from support.lab import holders

STUDY = """
    @step
    def solve(ctx, data, re: float, note: str = "=1+1 <b>è"):
        print("solving", re)
        for n in (1, 2): ctx.log_metrics(step=n, loss=re / n)
        assert re < 2000, "diverged"
        return {"converged": re < 900, "drag": {"mean": -1 / re}, "field": list(range(999))}
    @flow
    def main(re: list[int] = [100, 600, 900, 2000], level: str = "internal", note: str = "=1+1 <b>è"):
        results = solve.map(source("data", level), re, note).result(raise_on_failure=False)
        return [each for each in results if not isinstance(each, Ref)]
"""


@pytest.fixture
def study(lab):
    lab.write("data", "some")
    lab.code(STUDY)
    return lab


def found(lab, *words):
    return [row["arguments"]["re"] for row in lab.arno("table", *words).json["rows"]]


def test_calls_are_filtered_sorted_and_written_across_runs(study):
    first = study.run()
    assert first.result == [
        {"failed": "solve[re=2000]", "error": "solve[re=2000] failed on local: AssertionError: diverged"}
    ]
    study.run("--re", 600, 700)
    rows = study.arno("table").json["rows"]
    assert [(row["label"], row["state"]) for row in rows[3:5]] == [
        ("solve[re=2000]", "failed"),
        ("solve[re=600]", "reused"),
    ]
    assert rows[3]["metrics"] == {"step": 2, "loss": 1000}
    assert rows[3]["output"] is None
    assert rows[0]["value"] == {"converged": True, "drag": {"mean": -0.01}, "field": "(3.9 kB, left out)"}
    assert rows[0]["output"] == first.steps[0]["output"]

    # Calls are filtered and sorted, and a wrong condition is explained.
    assert found(study, "--where", "re > 500 and converged") == [600, 600, 700]
    assert found(study, "--where", "not converged") == [900]
    assert found(study, "--where", "drag.mean<-0.005", "--where", "metrics.step=2") == [100]
    assert found(study, first.json["id"], "--sort", "loss", "--descending", "-n", 2) == [2000, 900]
    assert found(study, "--step", "solve[re=6e2]", "--where", "state=reused") == [600]
    for condition, message in {
        "ree>1": "Did you mean re?",
        "re>x": "x is not a number",
        "re=1 or re=2": "not a condition",
    }.items():
        assert message in study.text("table", "--where", condition, expect=2).err

    # The table is written as CSV and as Parquet, and Python reads the same table.
    study.text("table", "--to", "calls.csv")
    study.text("table", "--to", "calls.parquet")
    with open("calls.csv", encoding="utf-8-sig") as sheet:
        row = next(csv.DictReader(sheet))
    assert row["note"] == "'=1+1 <b>è"
    assert row["drag.mean"] == "-0.01"
    table = arno.Catalog().calls()
    assert pq.read_table("calls.parquet") == table
    assert table["re"].type == "double"
    assert table["converged"].type == "bool"
    assert arno.Catalog().calls("last", where="re>650")["label"].to_pylist() == ["solve[re=700]"]

    # A rebuilt catalog gives the same rows.
    for file in study.home.glob("catalog.db*"):
        file.unlink()
    study.text("catalog", "rebuild")
    assert study.arno("table").json["rows"] == rows


def test_a_label_names_its_call_everywhere_and_selects_it(study):
    study.overlay(
        '[targets.spare]\nkind = "process"\ncpus = 2\nmemory = "1GB"\n[targets.local]\nkind = "process"\ncpus = 2\nmemory = "1GB"'
    )
    answer = study.run("--on", "solve=local", "--on", "solve[re=600]=spare", "--needs", "solve[re=900].cpus=2")
    assert [(step["target"], step["attempts"][0]["needs"]["cpus"]) for step in answer.steps] == [
        ("local", 1), ("spare", 1), ("local", 2), ("local", 1)
    ]  # fmt: skip
    assert "solve[re=600] │ solving 600.0" in answer.err
    assert "no such step" not in answer.err
    assert study.text("logs", "last", "solve[re=900]").out == "── solve[re=900], attempt 1\nsolving 900.0\n"
    assert arno.Catalog().output("last", "solve[re=100]").value["drag"] == {"mean": -0.01}
    assert study.arno("rerun", "last", "--from", "solve[re=900]").states == ["reused", "reused", "done", "failed"]


def test_calls_that_are_made_one_by_one_are_labelled_too(lab):
    lab.code("@step\ndef f(a, b): pass\n@flow\ndef main(): f(1, 1), f(2, 1), f(2, 2)")
    labels = ["f[a=1,b=1]", "f[a=2,b=1]", "f[a=2,b=2]"]
    assert [step["label"] for step in lab.run().steps] == labels
    assert [row["label"] for row in lab.arno("table").json["rows"]] == labels


def test_a_report_sets_calls_side_by_side_and_two_runs_are_compared(study):
    first = study.run().json["id"]
    second = study.run("--re", 300, "--note", "<i>").json["id"]
    study.text("show", first, "--html", "one.html")
    study.text("show", first, second, "--html", "two.html")
    one = Path("one.html").read_text()
    two = Path("two.html").read_text()
    assert one.count("<polyline") == 4
    assert one.count('class="point"') == 6
    assert one.count('class="failure"') == 2
    assert two.count("<polyline") == 5
    assert f"{second} solve" in two
    assert "&lt;i&gt;" in two
    assert "<i>" not in two


def test_restricted_arguments_stay_out_of_labels_and_the_catalog(study):
    answer = study.run("--level", "restricted", "--re", 4321, 123)
    assert [step["label"] for step in answer.steps] == ["solve[#0]", "solve[#1]"]
    assert found(study) == [4321, 123]
    study.text("table", "--to", "calls.csv")
    assert Path("calls.csv").stat().st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(study.home / "catalog.db")) as catalog:
        assert catalog.execute("select facts from calls").fetchall() == [(None,), (None,)]


def test_a_withdrawal_takes_labels_table_rows_and_a_failed_attempts_files(lab):
    lab.write("names", "PLANTED1 PLANTED2")
    lab.code("""
        @step
        def greet(ctx, name):
            (ctx.out / "note").write_text(name)
            assert name.endswith("1")
            return name
        @flow
        def main(): greet.map(source("names").path().read_text().split()).result()
    """)
    assert lab.run(expect=1).steps[0]["label"] == "greet[name=PLANTED1]"
    assert len(lab.arno("table", "--where", "name").json["rows"]) == 2
    lab.text("withdraw", "names", "--yes")
    assert [(row["label"], row["arguments"]) for row in lab.arno("table").json["rows"]] == [
        ("greet[#0]", None),
        ("greet[#1]", None),
    ]
    assert holders(lab.home) == []


def test_runs_of_format_1_are_in_the_table(lab):
    stored = Path(__file__).parents[1] / "fixtures/cancelled-1"
    shutil.copytree(stored / "namespace", lab.home / "namespace")
    with closing(sqlite3.connect(lab.home / "catalog.db")) as database:
        database.executescript((stored / "catalog.sql").read_text())
    for _ in ("from the namespace", "from the catalog"):
        [row] = lab.arno("table", "--where", "value=42").json["rows"]
        assert row["label"] == "double"
        assert row["arguments"] == {"n": 21}
        assert row["seconds"] > 0


def test_a_name_means_one_thing_in_all_the_rows(lab, monkeypatch):
    lab.code("""
        @step
        def fixed(ctx): ctx.log_metrics(lr=0.001)
        @step
        def swept(ctx, lr): ctx.log_metrics(lr=lr / 10)
        @flow
        def main(): fixed(), swept(0.005)
    """)
    lab.run()
    monkeypatch.setattr("arno.catalog.calls.BATCH", 1)
    catalog = arno.Catalog()
    assert catalog.calls().select(["lr", "metrics.lr"]).to_pydict() == {
        "lr": [None, 0.005],
        "metrics.lr": [0.001, 0.0005],
    }
    assert [catalog.calls(where=f"{name}<0.01").num_rows for name in ("lr", "metrics.lr")] == [1, 2]
