"""Reruns and rebuilt catalogs, with S3 and PostgreSQL."""

import pytest
import sqlalchemy as sa

import arno
from arno.catalog import schema
from support.word_count import first as first
from support.word_count import verdicts


def test_a_rerun_may_move_to_another_target(site_lab, on_campus, request):
    request.getfixturevalue("first")
    again = site_lab.arno("rerun", "last", "--on", "count=xe9640")
    assert [step["target"] for step in again.steps] == ["gb10", "xe9640"]
    assert verdicts(again) == ["identical"] * 2


def answers(lab):
    catalog = arno.Catalog()
    runs = catalog.runs()["id"].to_pylist()
    tables = [
        catalog.runs(),
        catalog.releases(),
        catalog.lineage(str(lab.folder / "texts"), down=True),
        catalog.diff(*runs[-2:]),
    ]
    tables += [query(run) for run in runs for query in (catalog.steps, catalog.checkpoints, catalog.lineage)]
    index = lab.workspace.index
    own = [schema.generations, schema.attempts, schema.releases, schema.environments]
    rows = [
        index.read(
            lambda c, t=t: c.execute(sa.select(t).filter_by(project=index.project).order_by(*t.primary_key)).all()
        )
        for t in own
    ]
    return [table.to_pylist() for table in tables], [lab.arno("show", run).json for run in runs], rows


@pytest.mark.parametrize("site", [False, True], ids=["embedded", "campus"])
def test_a_rebuilt_catalog_answers_as_the_original(lab, request, site):
    if site:
        request.getfixturevalue("on_campus")
    first = request.getfixturevalue("first")
    lab.run("--word", "sea")
    lab.arno("rerun", "last")
    lab.text("gc", "--pin", first.json["id"])
    lab.edit("tool.py", "import sys", "import nothing")
    lab.run(expect=1)
    lab.text("gc", "--delete", "--keep-days", 0, "--grace-hours", 0, "--give-up-old")
    lab.text(
        "withdraw", lab.arno("show", arno.Catalog().runs()["id"][2].as_py()).step("count")["output"]["uri"], "--yes"
    )
    before = answers(lab)
    lab.overlay(f'catalog = "sqlite:///{lab.home}/new.db"')
    assert "arno catalog rebuild" in lab.text("runs", expect=1).err
    assert lab.arno("catalog", "rebuild").json["indexed"]["run"] == 4
    assert answers(lab) == before
    assert (
        arno.Catalog().output(first.json["id"], "count").value
        == arno.Catalog().result("survey@1")["scores"]
        == {"n": 2}
    )
