"""Data that was once pinned as restricted stays so, under any name, until it is declassified."""

import random
import shutil

import pytest

import arno
from arno.catalog import audit_listing
from arno.namespace.restrictions import Restrictions
from arno.ref import File
from support.lab import holders
from support.leaks import outside_the_zone

FLOW = """
    @step
    def read(ctx, data): return sorted(file.read_text() for file in ctx.path(data).rglob("*.txt"))
    @flow
    def main(folder: str = "notes", level: str = "internal", name: str = ""):
        made = read(source(folder, level))
        return publish(name, {"made": made}) if name else made
"""


@pytest.fixture
def notes(lab):
    """A folder that has been pinned as restricted."""
    lab.write("notes/ward/a.txt", "PLANTED first")
    lab.write("notes/b.txt", "PLANTED second")
    lab.write("notes/empty.txt", "")
    arno.source("notes", "restricted")
    return lab.folder / "notes"


def test_a_flow_that_is_run_again_without_its_flag_is_still_restricted_and_needs_an_approval(lab):
    lab.write("notes/a.txt", "PLANTED")
    lab.code(FLOW)
    lab.run("--level", "restricted")
    again = lab.run()
    assert again.step("read")["state"] == "reused"
    assert "was pinned as restricted before" in again.err
    assert "takes an approval" in lab.run("--name", "out", expect=2).err
    assert holders(lab.home / "namespace/internal") == []


@pytest.mark.parametrize("place", ["notes", "notes/ward", "notes/b.txt", "."])
@pytest.mark.parametrize("pin", [arno.source, arno.listing])
def test_a_part_of_it_and_a_folder_around_it_are_restricted(notes, pin, place):
    assert pin(place, "public").sensitivity == "restricted"


def test_a_copy_under_another_name_is_restricted(lab, notes):
    lab.write("other/harmless.txt", "ordinary")
    shutil.copy(notes / "b.txt", "other/renamed.md")
    assert arno.source("other").sensitivity == "restricted"
    assert arno.source("other/renamed.md").sensitivity == "restricted"


def test_a_file_that_only_lay_beside_a_copy_is_not_restricted(lab, notes):
    lab.write("other/harmless.txt", "ordinary")
    shutil.copy(notes / "b.txt", "other")
    arno.source("other")
    assert arno.source("other/harmless.txt").sensitivity == "internal"


def test_the_run_names_the_files_that_make_a_folder_restricted(lab, notes):
    lab.write("other/harmless.txt", "ordinary")
    shutil.copy(notes / "b.txt", "other/stray.txt")
    lab.code(FLOW)
    lab.run("--folder", "other")
    assert "other restricted: stray.txt" in lab.text("logs", "last").out


def test_a_file_that_is_edited_in_place_stays_restricted(lab, notes):
    lab.write("notes/b.txt", "PLANTED second, and a new line")
    assert arno.source("notes/b.txt").sensitivity == "restricted"


def test_sharing_an_empty_file_makes_nothing_restricted(lab, notes):
    lab.write("other/empty.txt", "")
    assert arno.source("other").sensitivity == "internal"


def test_a_model_that_is_pinned_after_a_restricted_read_stays_internal_for_others(lab, notes):
    lab.write("model/weights", "numbers")
    lab.code("""
        @flow
        def main():
            Path("extract.txt").write_text(source("notes/b.txt").path().read_text() + " again")
            return [source(place).sensitivity for place in ("model", "extract.txt")]
    """)
    assert lab.run().result == ["restricted", "restricted"]
    assert arno.source("model").sensitivity == "internal"
    assert arno.source("extract.txt").sensitivity == "restricted"


@pytest.mark.parametrize("path", ["notes/b.txt", "copy.txt", "{folder}/copy.txt"])
def test_a_step_that_opens_it_by_itself_becomes_restricted(lab, notes, path):
    shutil.copy(notes / "b.txt", "copy.txt")
    path = path.format(folder=lab.folder)
    lab.code(f"@step\ndef peek(): print(Path({path!r}).read_text())\n@flow\ndef main(): peek()")
    assert lab.run().step("peek")["sensitivity"] == "restricted"
    assert holders(lab.home / "namespace/internal") == []


def test_a_step_that_only_lies_beside_it_stays_internal(lab, notes):
    lab.code("@step\ndef look(): return sorted(os.listdir('.'))\n@flow\ndef main(): look()")
    assert lab.run().step("look")["sensitivity"] == "internal"


def test_a_command_that_names_a_copy_is_restricted_from_its_start(lab, notes):
    shutil.copy(notes / "b.txt", "PLANTEDcopy.txt")
    answer = lab.text("exec", "--json", "--", "cat", "PLANTEDcopy.txt")
    assert answer.endings("cat") == ["done"]
    assert outside_the_zone(lab, "PLANTEDcopy") == []


def test_a_rerun_of_an_older_internal_run_is_restricted(lab):
    lab.write("notes/a.txt", "a note")
    lab.code(FLOW)
    first = lab.run().json["id"]
    arno.source("notes", "restricted")
    lab.arno("rerun", first)
    assert lab.arno("show", "last").step("read")["sensitivity"] == "restricted"


def test_the_list_holds_no_name_or_text(lab, notes):
    assert holders(lab.home / "namespace/internal", "notes") == []
    assert holders(lab.home / "namespace/internal") == []


def test_a_store_with_restricted_pins_and_no_list_gets_one(lab, notes):
    shutil.rmtree(lab.home / "namespace/internal/default/restricted")
    shutil.copy(notes / "b.txt", "copy.txt")
    assert arno.source("copy.txt").sensitivity == "restricted"


def test_a_damaged_list_is_not_taken_for_an_empty_one(lab, notes):
    next((lab.home / "namespace/internal/default/restricted").iterdir()).write_text("{")
    with pytest.raises(arno.ArnoError, match="says which data is restricted"):
        arno.source("notes")


@pytest.mark.parametrize("seed", range(3))
def test_writers_that_add_and_merge_in_any_order_lose_nothing(lab, seed):
    generator = random.Random(seed)
    storage = lab.workspace.storage
    writers = [Restrictions(storage) for _ in range(3)]
    files = [File("f", generator.randrange(1, 9), f"{generator.getrandbits(256):064x}") for _ in range(80)]
    for file in files:
        writer = generator.choice(writers)
        if generator.random() < 0.5:
            writer.refresh()
        writer.add([], [file])
    writers[0].declassify(files[:10])
    reader = Restrictions(storage)
    assert [reader.holds_file("/elsewhere", file) for file in files] == [False] * 10 + [True] * 70
    assert len(storage.names(f"{lab.workspace.root('internal')}/restricted")) < 25


def test_a_part_of_the_list_that_never_appears_is_reported_as_damage(lab, monkeypatch):
    monkeypatch.setattr("arno.namespace.restrictions.STALE_LISTING_SECONDS", 0)
    folder = lab.home / "namespace/internal/default/restricted"
    folder.mkdir(parents=True)
    (folder / "part.json").symlink_to("nowhere")
    with pytest.raises(arno.ArnoError, match=r"part\.json is listed and cannot be read"):
        Restrictions(lab.workspace.storage).refresh()


def test_a_saved_audit_trail_with_restricted_events_stays_restricted(lab, notes):
    lab.code("""
        @step
        def count(ctx, data): return 1
        @flow
        def main(): count(source("notes"))
    """)
    lab.run()
    lab.text("audit", "--to", "events.csv")
    assert arno.source("events.csv").sensitivity == "restricted"


def test_what_arno_get_copies_out_of_the_zone_stays_restricted(lab, notes):
    lab.code("""
        @step
        def extract(ctx, data): (ctx.out / "extract.txt").write_text("made from the notes")
        @flow
        def main(): extract(source("notes"))
    """)
    lab.run()
    lab.arno("get", "last", "--to", "fetched")
    shutil.copy("fetched/extract.txt", "renamed.txt")
    assert arno.source("renamed.txt").sensitivity == "restricted"
    lab.write("fetched/extract.txt", "edited")
    assert arno.source("fetched/extract.txt").sensitivity == "restricted"

    for command, file in {
        "table --to": "calls.csv",
        "show last --html": "report.html",
        "audit --to": "events.csv",
        "lineage last --svg": "lineage.svg",
    }.items():
        lab.text(*command.split(), file)
        assert arno.source(shutil.copy(file, f"renamed-{file}")).sensitivity == "restricted"


def test_each_read_of_restricted_calls_from_python_is_recorded(lab, notes):
    lab.code("""
        @step
        def count(ctx, data): return 2
        @flow
        def main(): count(source("notes"))
    """)
    lab.run()

    def events():
        return len(audit_listing.listing(lab.workspace).events)

    catalog = arno.Catalog()
    readers = [catalog.calls, catalog.lineage, catalog.result, catalog.show, lambda run: catalog.output(run, "count")]
    for read in readers:
        before = events()
        read("last")
        assert events() == before + 1


def test_the_data_of_a_restricted_command_stays_restricted_and_its_script_does_not(lab):
    for name in ("named.csv", "opened.csv", "folder/note.txt", "unused.csv"):
        lab.write(name, f"what {name} holds")
    lab.write("cohort.csv", "patient\nfirst\n")
    lab.write("look.sh", "cat opened.csv")
    command = ["sh", "look.sh", "named.csv", "--notes=folder", ".", "{patient}"]
    lab.text("exec", "--sensitivity", "restricted", "--points", "cohort.csv", "--", *command)
    names = ["named.csv", "opened.csv", "folder/note.txt", "cohort.csv", "look.sh", "unused.csv"]
    assert [name for name in names if arno.source(name).sensitivity == "internal"] == ["look.sh", "unused.csv"]
