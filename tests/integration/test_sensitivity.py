"""Restricted data raises whatever it can reach, by whichever way it is read."""

import os
import random
import stat

import pytest

import arno
from support.lab import holders

READS = {
    "a thread": "ThreadPoolExecutor().submit(lambda: secret.value).result()",
    "a thread's thread": "in_thread(lambda: in_thread(lambda: (secret / 'text').path().read_text()))",
    "a source in a thread": "in_thread(lambda: source('notes.txt', 'restricted').path().read_text())",
    "the catalog": "Catalog().result(Catalog().runs()['id'][1].as_py())",
}
FLOW = """
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
    from arno import Catalog, release
    def in_thread(function): return ThreadPoolExecutor().submit(function).result()
    def value_of(ref): return ref.value
    @step
    def read(ctx, notes):
        (ctx.out / "text").write_text(text := ctx.path(notes).read_text())
        return text
    @step
    def echo(text): return text
    @flow
    def first(): return read(source("notes.txt", "restricted")).value
    @flow
    def main():
        secret = read(source("notes.txt", "restricted"))
        return echo({})
"""


@pytest.mark.parametrize("how", READS)
def test_a_restricted_value_raises_the_run_wherever_the_flow_reads_it(lab, how):
    lab.write("notes.txt", "PLANTED")
    lab.code(FLOW.format(READS[how]))
    lab.arno("run", "flow.py:first")
    assert lab.run().result["sensitivity"] == "restricted"
    assert holders(lab.home / "namespace/internal") == []


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("ProcessPoolExecutor(1).submit(value_of, secret).result()", "a process that the flow forked"),
        ("[text := secret.value, in_thread(lambda: publish('r', {'it': source('flow.py')}, text))]", "no approvers"),
    ],
)
def test_another_process_or_thread_cannot_let_a_restricted_value_out(lab, expression, message):
    lab.write("notes.txt", "PLANTED")
    lab.code(FLOW.format(expression))
    lab.run(expect=2)
    assert message in lab.text("logs", "last").out
    assert holders(lab.home / "namespace/internal") == []


def test_an_internal_step_cannot_read_a_restricted_ref_that_it_was_not_given(lab):
    secret = arno.source(lab.write("notes.txt", "PLANTED"), "restricted")
    lab.code(
        f"@step\ndef peek(): return Ref({secret.address!r}, {secret.digest!r}).path().read_text()\n@flow\ndef main(): peek()"
    )
    assert "reads restricted data" in lab.run(expect=2).err


def test_a_declared_file_cannot_come_from_a_restricted_place(lab, tmp_path):
    lab.overlay(f'sensitivity."{tmp_path}/clinical" = "restricted"')
    (lab.folder / "notes.txt").symlink_to(lab.write("../clinical/notes.txt", "PLANTED"))
    lab.code("@step(files='notes.txt')\ndef go(): pass\n@flow\ndef main(): go()")
    assert "from a restricted place" in lab.run(expect=2).err
    assert holders(lab.home) == []


def test_a_link_into_the_restricted_zone_is_restricted_on_a_site_with_no_rules(lab):
    lab.code(FLOW.format(0))
    lab.write("notes.txt", "PLANTED")
    stored = lab.arno("run", "flow.py:first").step("read")["output"]["uri"]
    for name, to in (("file", f"{stored}/text"), ("folder", stored), ("above", lab.home / "namespace")):
        lab.write(f"{name}/plain.txt", "x")
        os.symlink(to, f"{name}/link")
        assert arno.source(name).sensitivity == arno.listing(name).sensitivity == "restricted"


@pytest.mark.parametrize("seed", range(20))
def test_a_source_is_restricted_just_when_some_chain_of_links_leads_to_a_restricted_place(
    home, tmp_path, monkeypatch, seed
):
    generator = random.Random(seed)
    names = ["clinical", *"abcdef"]
    home.mkdir()
    (home / "site.toml").write_text(f'sensitivity."{tmp_path}/clinical" = "restricted"')
    leads = {name: generator.sample(names, generator.randrange(3)) for name in names}
    for name in names:
        (tmp_path / name / "inner").mkdir(parents=True)
        (tmp_path / name / "file").write_text(name)
        for other in leads[name]:
            (tmp_path / f"hop-{name}-{other}").symlink_to(other)
            (tmp_path / name / "inner" / other).symlink_to(
                generator.choice([f"../../{other}", f"../../hop-{name}-{other}"])
            )
    for name in names:
        monkeypatch.setenv("ARNO_PROJECT", name)  # so that what was pinned for another name does not count
        reached = [name]
        for each in reached:
            reached += set(leads[each]) - set(reached)
        assert (arno.source(tmp_path / name).sensitivity == "restricted") == ("clinical" in reached)


def test_a_link_that_lies_in_a_restricted_place_counts_wherever_it_leads(lab):
    lab.overlay(f'sensitivity."{lab.folder}/clinical" = "restricted"')
    lab.write("scratch/scans/a", "x")
    lab.write("clinical/b", "x")
    os.symlink("../scratch/scans", "clinical/scans")
    os.symlink("clinical/scans/a", "shortcut")
    levels = [arno.source(path).sensitivity for path in ("scratch", "clinical/scans", "shortcut")]
    assert levels == ["internal", "restricted", "restricted"]


def test_the_default_restricted_zone_is_closed_to_the_users_group(lab, monkeypatch):
    lab.write("notes.txt", "a note")
    for project in ("first", "second"):
        monkeypatch.setenv("ARNO_PROJECT", project)
        arno.source("notes.txt", "restricted")
        zone = lab.home / "namespace/restricted" / project
        assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [zone, *zone.rglob("*")]} == {0}


def test_a_default_restricted_zone_that_is_open_to_the_users_group_is_closed(lab):
    (zone := lab.home / "namespace/restricted/default").mkdir(parents=True)
    zone.chmod(0o770)
    arno.source(lab.write("notes.txt", "a note"), "restricted")
    assert stat.S_IMODE(zone.stat().st_mode) == 0o700
