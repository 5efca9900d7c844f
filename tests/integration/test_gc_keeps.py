"""What `arno gc` leaves alone by default, and what it does when it cannot read or cannot write."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import arno
from arno.catalog import gc
from arno.catalog.retention import Retention
from support.disks import fill, small_disk

CHAIN = """
    import random
    @step
    def prepare(ctx, data, how):
        extra = {"random": random.random, "found": Path("found.txt").read_text}.get(how, str)()
        (ctx.out / "text").write_text(ctx.path(data).read_text() * 300_000 + str(extra))
    @step
    def fit(ctx, prepared):
        (ctx.out / "model").write_text("model")
    @step
    def collection(parts):
        return parts
    @flow
    def main(how: str = "", name: str = ""):
        prepared = prepare(source("data.txt"), how)
        model = fit(prepared)
        if name:
            publish(name, {"all": collection([model])})
        return prepared if how == "returned" else None
"""
# The shipped timer, once every run is old and the grace period is over.
MONTHS_LATER = ("gc", "--delete", "--all-projects", "--keep-days", 0, "--grace-hours", 0)


@pytest.fixture
def chain(lab):
    lab.code(CHAIN)
    lab.write("data.txt", "x")
    lab.write("found.txt", "found")
    return lab


def out_of(run, step):
    return Path(run.step(step)["output"]["uri"])


def taken(answer):
    return [item["name"] for item in answer.json["items"] if item["state"] == "deleted"]


def truncate(file):
    whole = file.read_bytes()
    file.write_bytes(whole[:40])
    return whole


def test_only_what_can_be_made_again_is_shown_then_marked_then_deleted(chain):
    run = chain.run()
    assert chain.arno("gc").json["items"] == []

    def states(*words):
        return [(item["name"], item["state"]) for item in chain.arno("gc", "--keep-days", 0, *words).json["items"]]

    assert states() == [("prepare", "unneeded")]
    assert states("--delete") == [("prepare", "marked")]
    assert states("--delete") == [("prepare", "marked")]
    assert states("--delete", "--grace-hours", 0) == [("prepare", "deleted")]
    assert (out_of(run, "fit") / "model").read_text() == "model"
    assert chain.run().states == ["done", "reused"]


@pytest.mark.parametrize("how", ["returned", "random"])
def test_an_output_that_is_returned_or_was_drawn_by_chance_stays(chain, how):
    chain.run("--how", how)
    assert taken(chain.arno(*MONTHS_LATER)) == []


@pytest.mark.parametrize("changed", ["data.txt", "found.txt"])
def test_an_output_stays_while_what_it_was_made_from_differs(chain, changed):
    chain.run("--how", "found")
    before = Path(changed).read_text()
    chain.write(changed, "something else")
    assert taken(chain.arno(*MONTHS_LATER)) == []
    chain.write(changed, before)
    assert taken(chain.arno(*MONTHS_LATER)) == ["prepare"]


def test_a_commands_outputs_stay_until_every_run_that_has_them_is_given_up(lab):
    first, second = (lab.text("exec", "--json", "--", "sh", "-c", "echo 42 > answer").json["id"] for _ in range(2))
    assert taken(lab.arno(*MONTHS_LATER)) == []

    one = lab.arno("gc", "--delete", "--give-up", second)
    assert taken(one) == []
    assert f"also belong to run {first}" in one.err
    assert taken(lab.arno("gc", "--delete", "--give-up", first, "--give-up", second)) == ["sh"]


@pytest.mark.long
def test_a_version_past_its_keep_goes_but_for_the_layers_that_the_next_one_shares(lab, tiny_model):
    lab.write("docs/a.txt", "first")
    first = lab.arno("run", "index", "--name", "c", "--source", "docs", "--model", tiny_model, "--keep", 0)
    lab.write("docs/a.txt", "second")
    lab.arno("run", "index", "--name", "c")
    lab.arno(*MONTHS_LATER)
    assert not out_of(first, "update").exists()
    assert out_of(first, "extract").exists()
    assert lab.arno("verify", "c").json["ok"]


def test_a_pinned_run_cannot_be_given_up(chain):
    chain.run()
    chain.text("gc", "--pin", "last")
    assert "is pinned" in chain.text("gc", "--delete", "--give-up", "last", expect=2).err
    assert taken(chain.arno(*MONTHS_LATER, "--give-up-old")) == []


def test_a_stopped_run_resumes_from_its_checkpoint_months_later(lab):
    lab.code("""
        @step
        def prepare(ctx):
            (ctx.out / "text").write_text("text")
        @step
        def shuffle(ctx, prepared):
            (ctx.out / "text").write_text("shuffled")
        @step(needs=Needs(resumable=True))
        def train(ctx, shuffled):
            if saved := ctx.restore():
                return (saved / "epoch").read_text()
            (ctx.scratch / "epoch").write_text("epoch 7")
            ctx.checkpoint(ctx.scratch)
            raise RuntimeError("stopped")
        @flow
        def main():
            return train(shuffle(prepare())).value
    """)
    lab.run(expect=1)
    assert taken(lab.arno(*MONTHS_LATER)) == []
    assert lab.arno("resume", "last").result == "epoch 7"


@pytest.mark.parametrize("document", ["manifest", "lost manifest", "release", "result", "record"])
def test_nothing_is_deleted_while_a_document_cannot_be_read(chain, document):
    run = chain.run("--name", "r")
    zone = chain.home / "namespace/internal/default"
    file = {
        "release": zone / "releases/r/1.json",
        "result": zone / "runs" / run.json["id"] / "result.json",
        "record": out_of(run, "prepare").parents[1] / "record.json",
    }.get(document, out_of(run, "collection").with_name("manifest.json"))
    whole = truncate(file)
    if document == "lost manifest":
        file.unlink()

    refusal = chain.text(*MONTHS_LATER, expect=1).err
    assert "Nothing was deleted" in refusal
    assert str(file) in refusal
    file.write_bytes(whole)
    assert chain.arno("verify", "r").json["counts"].keys() == {"ok"}


def test_nothing_is_deleted_while_the_catalog_lacks_a_run(chain):
    chain.run()
    returning = chain.run("--how", "returned").json["id"]
    with closing(sqlite3.connect(chain.home / "catalog.db")) as catalog, catalog:
        catalog.execute("DELETE FROM runs WHERE id = ?", [returning])
    assert "arno catalog rebuild" in chain.text(*MONTHS_LATER, expect=1).err
    assert not list(chain.home.rglob("gone.json"))


def test_a_release_that_an_earlier_gc_took_files_from_does_not_verify(chain, monkeypatch):
    chain.run("--name", "r")
    with monkeypatch.context() as earlier:
        earlier.setattr(Retention, "_referred_to", lambda self, ref: [])
        assert "fit" in taken(chain.arno(*MONTHS_LATER))
    assert "It was collected, though r@1 needs it" in chain.text("verify", "r", expect=1).out


def test_a_damaged_result_does_not_read_as_none(chain):
    truncate(chain.home / "namespace/internal/default/runs" / chain.run().json["id"] / "result.json")
    with pytest.raises(arno.ArnoError, match="is damaged"):
        arno.Catalog().result("last")


@pytest.mark.parametrize("words", [("--keep-days", 0, "--all-projects"), ("--give-up", "last")])
def test_gc_frees_a_disk_that_is_full_to_the_last_byte(chain, words):
    with small_disk(chain.home, megabytes=8):
        run = chain.start().wait()  # In a process of its own, so that the catalog is closed when the disk fills.
        fill(chain.home)
        assert "prepare" in taken(chain.start("gc", "--delete", *map(str, words)).wait())
        assert not out_of(run, "prepare").exists()
        assert shutil.disk_usage(chain.home).free > 100_000
        assert chain.arno("verify", "last").json["ok"]
        assert "collect" in [event["action"] for event in chain.arno("audit").json["events"]]


def test_gc_says_so_if_deleting_frees_no_room(chain, monkeypatch):
    chain.run()
    monkeypatch.setattr(gc, "_if_room", lambda *_: False)
    assert "the disk is still too full to record that" in chain.text(*MONTHS_LATER, expect=1).err
