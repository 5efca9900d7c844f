import base64
import csv
import getpass
import io
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import arno
from arno.catalog.archive import Archive
from arno.encoding import canonical
from arno.namespace import audit_chains
from arno.namespace.audit import Event
from arno.namespace.storage import Storage
from support.indexing import index as index
from support.lab import holders

FLOW = """
    @step
    def work(ctx, n): (ctx.out / "n").write_text(str(n))
    @flow
    def main(n: int = 1): return publish("result", {"n": work(n)})
"""


def events(lab, *words):
    return [(each["action"], each["what"]) for each in lab.arno("audit", *words).json["events"]]


def test_what_was_done_is_listed_and_can_be_narrowed(lab):
    lab.code(FLOW)
    first = lab.run("--conversation", "=HYPERLINK(1)").json
    lab.text("get", "result")
    second = lab.run("--n", 2).json
    arno.release("result@1")
    lab.text("get", second["id"], "work")

    # Events are selected by release, run, action, time and user.
    assert events(lab, "--what", "result@1") == [("publish", "result@1"), ("get", "result@1"), ("get", "result@1")]
    assert events(lab, "--what", first["id"][:6]) == [("run", first["id"]), ("publish", "result@1")]
    assert events(lab, "--what", "publish", "--since", second["started"]) == [("publish", "result@2")]
    assert len(events(lab, "--user", getpass.getuser(), "--since", "1h")) == 7
    assert events(lab, "--user", "x") == []

    # A misspelt project and an ambiguous date are refused.
    assert "has no data" in lab.text("verify", "--project", "defualt", expect=2).err
    assert "--since takes" in lab.text("audit", "--since", "01/02/2026", expect=2).err

    # The CSV file has every event, with formulas defused and times in UTC.
    lab.text("audit", "--to", "audit.csv")
    rows = list(csv.DictReader(io.StringIO(Path("audit.csv").read_text())))
    assert len(rows) == 7
    assert rows[0]["conversation"] == "'=HYPERLINK(1)"
    assert rows[0]["time"][-6:] == "+00:00"


def edited(stored):
    envelope = json.loads(stored)
    payload = base64.b64decode(envelope["payload"]).replace(b'"what":"x', b'"what":"y')
    return canonical(envelope | {"payload": base64.b64encode(payload).decode()})


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["edit", "delete", "swap", "cut", "key"]), st.integers(0, 4), st.integers(1, 4))
def test_any_change_to_a_chain_is_found(home, change, place, distance):
    shutil.rmtree(home, ignore_errors=True)
    trail = Archive().trail
    for number in range(5):
        trail.record(Event.now("get", f"x{number}"))
    assert audit_chains.read(trail).faults == []
    files = sorted(home.glob("namespace/internal/default/audit/*/0/*.json"))
    one = files[place]
    other = files[(place + distance) % 5]
    if change == "swap":
        stored = one.read_bytes()
        one.write_bytes(other.read_bytes())
        other.write_bytes(stored)
    elif change == "key":
        (one.parents[1] / "key.pub").unlink()
    elif change == "edit":
        one.write_bytes(edited(one.read_bytes()))
    else:
        for file in files[place:] if change == "cut" else [one]:
            file.unlink()
    assert audit_chains.read(trail).faults


def test_an_event_that_its_own_writer_signs_again_is_found(home):
    archive = Archive()
    for what in "abc":
        archive.trail.record(Event.now("get", what))
    second = audit_chains.read(archive.trail).entries[1].event
    address = f"{archive.root('internal')}/audit/{second.chain}/0/2.json"
    archive.keyring.save(archive.storage, address, second.model_copy(update={"what": "harmless"}))
    assert [fault.address for fault in audit_chains.read(archive.trail).faults] == [address]


def test_a_gap_fails_the_trail_and_only_the_runs_of_its_time(lab):
    lab.code(FLOW)
    runs = [lab.run("--n", n).json["id"] for n in (1, 2, 3)]
    [file] = lab.home.glob("namespace/internal/default/audit/*/0/4.json")
    file.unlink()
    assert "Event 4 is missing" in lab.text("verify", expect=1).out
    assert [lab.arno("verify", run, expect=None).json["ok"] for run in runs] == [True, False, True]
    listed = lab.arno("audit", "--what", "result@2", expect=1).json  # from the release itself
    assert [each["chain"] for each in listed["events"]] == [None]
    assert len(listed["faults"]) == 1


def test_writers_at_once_and_one_that_died_leave_whole_chains(home):
    trail = Archive().trail
    trail.record(Event.now("get", "first"))
    [head] = (home / "audit").iterdir()
    behind = head.read_text()
    trail.record(Event.now("get", "second"))
    head.write_text(behind)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: trail.record(Event.now("get", str(n))), range(100)))
    reading = audit_chains.read(trail)
    assert len({entry.event.what for entry in reading.entries}) == 102
    assert reading.faults == []


def test_a_reader_who_cannot_write_is_served_unless_the_site_requires_the_record(lab, monkeypatch):
    lab.code(FLOW)
    lab.run()

    def read_only(self, location, data):
        raise PermissionError(13, os.strerror(13))

    monkeypatch.setattr(Storage, "write", read_only)
    assert "is not recorded" in lab.text("get", "result", "--to", "a").err
    lab.overlay("require_audit = true")
    assert "requires a record" in lab.text("get", "result", "--to", "b", expect=1).err
    assert Path("a/n").exists()
    assert not Path("b").exists()


@pytest.mark.slow
def test_a_query_stays_in_the_zone_of_what_was_searched(lab, index):
    lab.write("docs/a.txt", "bapa ceqe")
    lab.write("secret.txt", "planted")
    index()
    lab.text("search", "c", "bapa")
    lab.code("""
        import arno
        @flow
        def main(): return len(arno.search("c", source("secret.txt", "restricted").path().read_text()))
    """)
    lab.run()
    found = lab.arno("audit", "--what", "search").json["events"]
    assert [(each["query"], each["zone"]) for each in found] == [("bapa", "internal"), ("planted", "restricted")]
    assert holders(lab.home / "namespace/internal") == []


def test_what_the_first_release_did_is_listed_from_its_signed_documents(lab):
    stored = Path(__file__).parents[1] / "fixtures/format-1"
    shutil.copytree(stored / "namespace", lab.home / "namespace")
    lab.overlay(f'trusted_keys = "{stored}/keys"\napprovers = ["steward"]')
    found = [(each["action"], each["signed_by"]) for each in lab.arno("audit").json["events"]]
    assert found.count(("run", "researcher")) == 4
    assert {("request", "researcher"), ("approve", "steward"), ("publish", "researcher")} < set(found)
