"""Collecting and withdrawing."""

import random
import shutil
from pathlib import Path

import pytest

import arno
from arno.catalog import gc
from arno.catalog.retention import Wishes
from support.lab import holders, until

FLOW = """
    @step
    def shard(ctx, data, n):
        (ctx.out / "text").write_text(ctx.path(data).read_text() * (n + 1))
        assert n != 3
    @step
    def collection(shards): return shards
    @flow
    def main(numbers: list[int], name: str = ""):
        data = source("data.txt", copy_of="shelf" if len(numbers) % 2 else None)
        whole = collection([shard(data, n) for n in numbers])
        return publish(name, {"all": whole}) if name else None
"""
NOW = ("gc", "--delete", "--keep-days", 0, "--grace-hours", 0, "--give-up-old")


@pytest.fixture
def shelf(lab):
    lab.code(FLOW)
    lab.write("data.txt", "x")
    return lab


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.long) for n in (2, 3))])
def test_after_any_history_gc_leaves_all_that_is_kept_whole(shelf, seed):
    generator = random.Random(seed)
    pinned = {}
    released = {}
    deleted = 0
    for turn in range(7):
        text = generator.choice("ab")
        numbers = generator.sample(range(4), generator.randint(1, 2))
        shelf.write("data.txt", text)
        run = shelf.run("--numbers", numbers, "--name", generator.choice(["", "", "r"]), expect=int(3 in numbers))
        if run.result:
            released[run.result] = [text * (n + 1) for n in numbers]
        elif generator.random() < 0.3:
            pinned[shelf.arno("gc", "--pin", "last").json["id"]] = run
        elif pinned and generator.random() < 0.3:
            shelf.text("gc", "--unpin", pinned.popitem()[0])
        if generator.random() < 0.5 or turn == 6:
            deleted += len(shelf.arno(*NOW).json["items"])
            for label, texts in released.items():
                assert [(ref / "text").path().read_text() for ref in arno.release(label)["all"].value] == texts
                shelf.text("verify", label)
            for run in shelf.arno("runs").json["runs"]:
                assert "collected" not in shelf.arno("verify", run["id"]).json["counts"] or run["id"] not in pinned
            assert (shelf.folder / "data.txt").read_text() == text
    assert deleted


def test_what_is_given_up_goes_and_its_records_stay(shelf):
    out = Path(shelf.run("--numbers", "[0, 1]").step("shard")["output"]["uri"])
    assert {item["state"] for item in shelf.arno("gc", "--give-up", "last").json["items"]} == {"unneeded"}
    assert out.exists()

    # With --delete the files go, and the records say that they were collected.
    assert {item["state"] for item in shelf.arno("gc", "--give-up", "last", "--delete").json["items"]} == {"deleted"}
    assert not out.exists()
    assert shelf.arno("verify", "last").json["counts"]["collected"] == 3  # Two outputs, and the copy of the source.
    assert [node["state"] for node in shelf.arno("lineage", "last").json["nodes"]].count("collected") == 3
    with pytest.raises(arno.ArnoError, match="was collected"):
        arno.Catalog().output("last", "shard").path()

    # The next run computes the output again.
    again = shelf.run("--numbers", "[0, 1]")
    assert "it was collected" in again.err

    # An output that is removed by hand counts as damaged.
    shutil.rmtree(again.step("shard")["output"]["uri"])
    assert "damaged" in shelf.text("verify", "last", expect=1).out


def test_gc_spares_what_a_run_takes_up_while_it_works(shelf):
    shelf.run("--numbers", "[0, 1]")
    collector = gc.Collector(shelf.workspace, Wishes(keep_seconds=0, gives_up_old=True))
    assert len(collector.garbage) == 3

    assert set(shelf.run("--numbers", "[0, 1]", "--name", "r").states) == {"reused"}
    collector.delete(grace_seconds=0)
    assert [each.name for each in collector.garbage.values()] == ["copy of a source"]
    assert shelf.arno("verify", "r").json["counts"].keys() == {"ok", "collected"}


def test_gc_and_withdraw_leave_a_running_flow_alone(lab):
    lab.write("data.txt", "x")
    lab.code("""
        @step
        def first(ctx, data): (ctx.out / "a").write_text("a")
        @step
        def second(ctx, ref, gate):
            (ctx.out / "b").write_text("b")
            print("waiting")
            while not os.path.exists(gate): time.sleep(0.05)
            return ctx.path(ref / "a").read_text() + (ctx.out / "b").read_text()
        @flow
        def main(): return second(first(source("data.txt")), os.path.abspath("gate")).value
    """)
    driver = lab.start()
    until(lambda: "waiting" in driver.err)
    assert lab.arno(*NOW).json["items"] == []
    assert "is still using it" in lab.text("withdraw", "data.txt", "--yes", expect=2).err
    lab.write("gate", "")
    assert driver.wait().result == "ab"


@pytest.mark.slow
def test_withdraw_erases_all_that_was_made_from_a_source(lab):
    lab.write("notes/patient.txt", "PLANTED")
    lab.write("other.txt", "harmless")
    lab.code("""
        @step
        def read(ctx, data):
            text = ctx.path(data).read_text()
            print(text)
            (ctx.out / "copy").write_text(text)
            ctx.checkpoint(ctx.out)
            return text
        @step
        def echo(text, fail):
            assert not fail, text
            return text
        @flow
        def main(path: str, fail: bool = False):
            text = read(source(path) / "patient.txt" if path == "notes" else source(path)).value
            return text, publish(path[:5], {"echo": echo(text, fail)}, {"said": text})
    """)
    run = lab.run("--path", "notes")
    lab.run("--path", "notes", "--fail", expect=1)
    lab.run("--path", "other.txt")

    # Without --yes, the command only lists what it would erase.
    assert lab.arno("withdraw", "notes/patient.txt").json["releases"] == ["notes@1"]
    assert holders(lab.home)

    # With --yes, it erases every copy and leaves the original.
    lab.text("withdraw", "notes/patient.txt", "--yes", "--reason", "consent withdrawn")
    assert holders(lab.home) == []
    assert (lab.folder / "notes/patient.txt").read_text() == "PLANTED"

    # The commands that need the data say that it was withdrawn.
    assert "was withdrawn" in lab.text("get", "notes", expect=2).err
    assert lab.arno("verify", run.json["id"]).json["counts"]["withdrawn"] == 4
    assert "withdrawn" in lab.text("rerun", run.json["id"], expect=2).err
    assert "withdrew this source" in lab.run("--path", "notes", expect=2).err

    # The release of the other source is untouched.
    assert lab.arno("verify", "other").json["counts"].keys() == {"ok"}
