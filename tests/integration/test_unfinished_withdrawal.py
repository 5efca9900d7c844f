"""From the moment that a withdrawal is ordered, no way of reading gives the data, though all of it is still stored."""

import re
from pathlib import Path
from unittest.mock import Mock

import pytest

import arno
from arno.catalog.withdrawal.orders import Order
from arno.errors import Damaged, Withdrawn
from arno.namespace.storage import Storage
from support import portals
from support.answers import word_models as word_models
from support.indexing import index as index
from support.lab import holders
from support.withdrawing import word as word


def order_and_stop(lab, what):
    """Give the order, and be interrupted before anything is pruned or erased. Return the withdrawal's id."""
    with pytest.MonkeyPatch.context() as patch:
        give = Order.give

        def give_and_stop(order, *arguments):
            give(order, *arguments)
            raise KeyboardInterrupt

        patch.setattr(Order, "give", give_and_stop)
        lab.text("withdraw", what, "--yes", expect=1)
    return lab.arno("withdraw").json["withdrawals"][-1]["id"]


def test_no_command_shows_or_copies_the_data(lab, word):
    done = lab.run("--note", f"about {word}").json["id"]
    lab.text("get", done, "read", "--to", lab.folder.parent / "taken")
    copy = lab.folder.parent / "taken/copy"
    assert "has the contents of copy" in lab.text("lineage", copy).out
    failed = lab.run("--fail", expect=1).json["id"]
    refused = [
        ("get", "after", "--to", "copies/release"),
        ("get", done, "read", "--to", "copies/call"),
        ("logs", done),
        ("logs", failed),
        ("logs", done, "--follow"),
        ("show", done, "--follow"),
        ("show", done, "--note", "another"),
        ("exec", "--input", f"made={done}:read", "--", "true"),
        ("show", done),
        ("show", failed),
        ("show", done, "--html", "run.html"),
        ("show", "after", "--html", "release.html"),
        ("show", "before", "--html", "beside.html"),
        ("show", done, failed, "--html", "both.html"),
        ("diff", done, failed),
        ("export", done, "--to", "crate"),
        ("debug", failed),
        ("rerun", done),
    ]
    blanked = [("table",), ("table", done), ("show", done, failed), ("runs",), ("releases",), ("lineage", "after")]
    assert [words for words in blanked if word not in lab.arno(*words).out] == []
    name = order_and_stop(lab, "notes/patient.txt")
    assert holders(lab.home / "namespace", word)

    for words in refused:
        assert f"arno withdraw {name} --yes" in lab.text(*words, expect=2).err, words
    for words in blanked:
        assert word not in lab.arno(*words).out + lab.text(*words).out, words
    assert holders(lab.folder, word) == [lab.folder / "notes/patient.txt"]
    assert "harmless" in lab.text("get", "before").out
    assert "No result or source" in lab.text("lineage", copy, expect=2).err


@pytest.mark.slow
def test_python_opens_no_ref_or_release_of_the_data_even_if_it_has_opened_it_before(lab, word):
    run = lab.run().json["id"]
    catalog = arno.Catalog()
    made = catalog.output(run, "read")
    assert word in made.value
    order_and_stop(lab, "notes/patient.txt")

    readings = [lambda: made.value, made.path, made.files, made._repr_html_, lambda: arno.release("after")]
    readings += [lambda: arno.release("after", missing_ok=True), lambda: catalog.show(run)]
    for reading in readings:
        with pytest.raises(Withdrawn):
            reading()
    assert catalog.result(run) is None
    assert word not in str(catalog.releases().to_pylist())
    assert word not in str([catalog.calls().to_pylist(), catalog.lineage("after").to_pylist()])

    lab.text("withdraw", "notes/patient.txt", "--yes")
    with pytest.raises(Damaged, match="was withdrawn"):
        _ = made.value


def test_a_new_run_neither_reuses_the_data_nor_passes_it_to_a_step(lab):
    lab.code("""
        @step
        def draw(): return os.urandom(8).hex()
        @step
        def show(ref): print(ref.value)
        @flow
        def main(): return draw().value
        @flow
        def passing(address: str, digest: str): show(Ref(address, digest))
    """)
    first = lab.run()
    drawn = arno.Catalog().output("last", "draw")
    order_and_stop(lab, drawn.uri)

    assert lab.run().result != first.result
    passing = lab.arno("run", "flow.py:passing", "--address", drawn.address, "--digest", drawn.digest, expect=2)
    assert "was withdrawn" in passing.err
    assert first.result not in passing.err


@pytest.mark.slow
def test_every_search_gives_the_rest_of_a_collection_and_nothing_of_the_document(lab, index, word_models):
    lab.write("docs/letter.txt", "parola PLANTED")
    lab.write("docs/other.txt", "parola ordinary")
    index("--language", "none")
    opened_before = arno.Searcher("c")
    assert opened_before.search("parola", facets=["source"]).total == 2
    assert arno.ask("c@1", "parola planted").found
    order_and_stop(lab, "docs/letter.txt")

    for mode in ("hybrid", "keyword", "vector"):
        assert [hit["id"] for hit in lab.arno("search", "c", "parola", "--mode", mode).json["hits"]] == ["other.txt"]
        assert [hit.id for hit in arno.search("c@1", "parola", mode=mode)] == ["other.txt"]
    assert opened_before.search("parola", facets=["source"]).facets == {"source": {"other.txt": 1}}
    assert opened_before.passages("letter.txt") == []
    assert not arno.ask("c@1", "parola planted").found
    assert "PLANTED" not in lab.arno("ask", "c", "parola planted").out
    assert "c@1 was withdrawn" in lab.text("get", "c", expect=2).err
    assert "The withdrawal is unfinished" in index(expect=2).err

    lab.text("withdraw", "docs/letter.txt", "--yes")
    assert [(hit.release, hit.id) for hit in arno.search("c", "parola")] == [("c@2", "other.txt")]


@pytest.mark.slow
def test_the_portal_shows_nothing_of_a_run_that_used_the_data(lab, word):
    run = lab.run().json["id"]
    base, link = portals.start(lab)
    api = portals.client(base, link.partition("token=")[2])
    ways = [f"/runs/{run}", f"/api/runs/{run}", "/api/calls", "/api/lineage/after", "/api/releases", "/reports/after/1"]
    call = re.findall(r"/runs/\w+/calls/[\w-]+", api.get(f"/runs/{run}").text)[1]
    ways += [call, f"{call}/log", f"{call}/files?path=copy", f"{call}/download", f"/runs/{run}/calls.csv"]
    ways += [f"/runs/{run}/report", "/releases/after/files?path=raw/patient.txt", "/releases/after/download"]
    assert [way for way in ways if word not in api.get(way).text] == []
    order_and_stop(lab, "notes/patient.txt")

    assert [way for way in ways if word in api.get(way).text] == []
    assert api.get("/reports/before/1").status_code == 410


def test_someone_who_may_read_only_the_public_zone_is_refused_too(lab, monkeypatch):
    lab.write("poem.txt", "PLANTED")
    lab.code("""
        @flow
        def main(): publish("poem", {"it": source("poem.txt", "public")})
    """)
    lab.run()
    order_and_stop(lab, "poem.txt")
    do = Storage._do

    def only_public(storage, location, *actions):
        if location.startswith(("arno://default/internal", "arno://default/restricted")):
            raise PermissionError(13, "Permission denied")
        return do(storage, location, *actions)

    monkeypatch.setattr(Storage, "_do", only_public)
    assert "poem@1 was withdrawn" in lab.text("get", "poem", expect=2).err


@pytest.mark.slow
def test_a_command_that_died_before_its_order_has_withdrawn_nothing(lab, word, monkeypatch):
    lab.run()
    with monkeypatch.context() as patch:
        patch.setattr(Order, "_save", Mock(side_effect=KeyboardInterrupt))
        lab.text("withdraw", "notes/patient.txt", "--yes", expect=1)
    assert word in arno.release("after")["echo"].value

    lab.text("withdraw", "notes/patient.txt", "--yes")
    assert list((lab.home / "namespace/internal/default/withheld").iterdir()) == []


def test_reading_costs_no_more_requests_as_withdrawals_pile_up(lab, word, monkeypatch):
    def requests_to_read():
        with monkeypatch.context() as patch:
            patch.setattr(Storage, "_do", lambda *arguments: asked.append(arguments[1]) or do(*arguments))
            asked.clear()
            lab.text("show", "last")
            lab.text("logs", "last")
            assert arno.release("before")["it"].value == "harmless"
        return [location for location in asked if "/with" in location]

    asked = []
    do = Storage._do
    lab.run()
    with_none = requests_to_read()
    for number in range(3):
        Path(f"{number}.txt").write_text(f"unused {number}")
        lab.text("withdraw", f"{number}.txt", "--yes")
    assert requests_to_read() == with_none
