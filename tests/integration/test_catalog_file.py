"""A SQLite catalog that is lost, damaged, on a network or in a read-only home."""

import socket
import sqlite3
from contextlib import closing

import pytest

from support.disks import make_read_only, show_as_network_mount, small_disk

FLOW = """
    @step
    def write(ctx):
        (ctx.out / "text").write_text("text")
    @flow
    def main():
        publish("notes", {"text": write()})
"""


@pytest.fixture
def notes(lab):
    lab.code(FLOW)
    return lab


def apart(lab, *words, expect=0):
    """Run a command in a process of its own, which holds no connection to the catalog afterwards."""
    return lab.start(*words).wait(expect)


def run_ids(lab, *words):
    return [run["id"] for run in apart(lab, "runs", *words).json["runs"]]


def journal_mode(lab):
    with closing(sqlite3.connect(lab.home / "catalog.db")) as catalog:
        return catalog.execute("PRAGMA journal_mode").fetchone()[0]


def close_catalog(lab):
    """A driver exits without closing the catalog, so its log is still beside the file."""
    journal_mode(lab)


@pytest.mark.parametrize("size", [None, 0, 50, 20_000], ids=["deleted", "empty", "no header", "cut short"])
def test_a_lost_catalog_is_reported_until_it_is_rebuilt(notes, size):
    run = apart(notes).json["id"]
    close_catalog(notes)
    file = notes.home / "catalog.db"
    if size is None:
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[:size])

    for _ in range(2):
        assert "arno catalog rebuild" in apart(notes, "runs", expect=1).err
    apart(notes, "catalog", "rebuild")
    assert run_ids(notes) == [run]


def test_rebuilding_one_project_does_not_hide_the_loss_of_another(notes):
    notes.run()
    notes.run("--project", "other")
    (notes.home / "catalog.db").unlink()
    notes.text("catalog", "rebuild")
    assert "arno catalog rebuild --project other" in notes.text("runs", "--project", "other", expect=1).err


def test_a_personal_catalog_misses_only_its_users_own_runs(notes, monkeypatch):
    store = notes.folder.with_name("store")
    zones = f'zones = {{public = "{store}/p", internal = "{store}/i"}}'
    notes.overlay(zones)
    notes.run()
    (notes.home / "catalog.db").unlink()
    assert "arno catalog rebuild" in notes.text("runs", expect=1).err

    notes.home = notes.home.with_name("colleague")
    monkeypatch.setenv("ARNO_HOME", str(notes.home))
    notes.overlay(zones)
    assert notes.arno("runs").json["runs"] == []


def test_rebuild_names_a_manifest_that_it_cannot_read(notes):
    notes.run()
    [manifest] = notes.home.glob("namespace/internal/default/steps/*/1/1/manifest.json")
    manifest.write_text("{")
    assert f"{manifest} is damaged" in notes.text("catalog", "rebuild", expect=1).err


def test_on_nfs_the_catalog_leaves_the_mode_that_two_machines_would_corrupt(notes, tmp_path, monkeypatch):
    first = apart(notes).json["id"]
    assert journal_mode(notes) == "wal"

    show_as_network_mount(monkeypatch, tmp_path, "nfs4")
    second = notes.run().json["id"]
    assert journal_mode(notes) == "delete"
    assert run_ids(notes) == [second, first]


def test_where_locks_reach_no_other_machine_a_second_one_is_refused(notes, tmp_path, monkeypatch):
    show_as_network_mount(monkeypatch, tmp_path, "nfs", "rw,vers=3,nolock,local_lock=all")
    monkeypatch.setattr(socket, "gethostname", lambda: "login1")
    notes.text("runs")
    notes.workspace.index.database.engine.dispose()
    monkeypatch.setattr(socket, "gethostname", lambda: "login2")
    assert "so only login1 may use it" in notes.text("runs", expect=2).err


READING = [
    ["runs"],
    ["releases"],
    ["show", "last"],
    ["logs", "last"],
    ["table"],
    ["lineage", "notes"],
    ["diff", "last", "last"],
    ["verify", "notes"],
    ["verify"],
    ["audit"],
    ["usage"],
    ["gc"],
    ["export", "last", "--to", "events.json"],
    ["get", "notes"],
]


@pytest.mark.parametrize("is_closed", [True, False], ids=["closed", "with its log"])
def test_commands_that_only_read_work_in_a_read_only_home(notes, is_closed):
    with small_disk(notes.home, megabytes=8):
        run = apart(notes).json["id"]
        if is_closed:
            close_catalog(notes)
        make_read_only(notes.home)
        for words in READING:
            notes.text(*words)
        assert run_ids(notes) == [run]
        assert (notes.folder / "notes-1/text/text").read_text() == "text"
        assert "Read-only file system" in notes.text("gc", "--pin", "last", expect=1).err


def test_a_read_only_home_with_no_catalog_has_no_runs(lab):
    with small_disk(lab.home, megabytes=1):
        make_read_only(lab.home)
        assert lab.arno("runs").json["runs"] == []
