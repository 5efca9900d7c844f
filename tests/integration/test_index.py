"""The index flow, with a tiny model."""

import json
import os
import random
import shutil
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pytest

import arno
from arno.collection.search import passage_table as search_index
from arno.documents import document_types, file_formats
from arno.models import embedding_models
from arno.tasks import tables
from arno.tasks.collection import extraction, index_plan
from arno.tasks.shared import indexes
from support.indexing import assert_same, contents, sentence
from support.indexing import index as index
from support.lab import REPOSITORY, holders


def counts(answer):
    return {key: n for key, n in answer.result["documents"].items() if n} | {"embedded": answer.result["embedded"]}


@pytest.mark.slow
def test_a_run_costs_what_changed(lab, index, monkeypatch):
    for number in range(4):
        lab.write(f"docs/{number}.txt", f"{sentence(number)} {sentence(number + 10)}")
    lab.write("docs/t.csv", f"ID;Text;Year\na;{sentence(20)};1999\nb;{sentence(21)} zebra;2001\n")
    for name in ("broken.pdf", "movie.mp4", ".hidden.txt", "Drafts/d.txt"):
        lab.write(f"docs/{name}", "not this")
    with (lab.folder / "docs/huge.txt").open("wb") as file:
        file.truncate(10**12)

    # The first run adds what it can read, and lists what it skips.
    first = index("--exclude", "drafts/")
    assert counts(first) == {"added": 6, "skipped": 3, "embedded": 10}
    reasons = {each["path"]: each["reason"] for each in first.result["skipped"]}
    assert reasons == {"broken.pdf": "damaged", "huge.txt": "too large", "movie.mp4": "unsupported"}
    assert "broken.pdf" in (lab.home / "namespace/internal/default/releases/c/1.html").read_text()

    # The collection is searched by keyword, by vector and by field.
    [hit] = lab.arno("search", "c", 'zebra "OR', "--mode", "keyword").json["hits"]
    assert hit["id"] == "b"
    assert hit["source"] == "t.csv"
    assert hit["release"] == "c@1"
    assert hit["metadata"]["year"] == 2001
    assert [arno.search("c", sentence(2), 1, mode=mode)[0].id for mode in ("vector", None)] == ["2.txt"] * 2
    assert [hit.id for hit in arno.search("c", "bapa", where={"YEAR": 1999})] == ["a"]
    assert [hit.id for hit in arno.search("c", "bapa", where={"year": range(2000, 12_000)})] == ["b"]
    assert [hit.id for hit in arno.search("c", "bapa", where={"id": ["a", "it's"], "year": [1999, 2001]})] == ["a"]
    for value, message in ((range(10**9), "the limit is 10,000"), (object(), "text, numbers and dates")):
        with pytest.raises(arno.Refused, match=message):
            arno.search("c", "bapa", where={"year": value})

    # A run with no change embeds and publishes nothing.
    monkeypatch.setattr("arno.namespace.sources._SETTLED_SECONDS", 0)
    again = index("--exclude", "drafts/")
    assert counts(again) == {"unchanged": 6, "skipped": 3, "embedded": 0}
    assert again.result["release"] == "c@1"

    # After edits, a move and a removal, only what changed is read and embedded.
    lab.edit("docs/0.txt", sentence(10), sentence(30))
    lab.edit("docs/t.csv", sentence(20), sentence(31))
    os.rename("docs/1.txt", "docs/moved.txt")
    os.remove("docs/2.txt")
    opened = []
    real = lab.workspace.storage.__class__.sha256
    monkeypatch.setattr("arno.namespace.storage.Storage.sha256", lambda s, at, n: opened.append(at) or real(s, at, n))
    second = index("--exclude", "drafts/", "--keep", 0)
    assert counts(second) == {"added": 1, "changed": 2, "removed": 2, "unchanged": 2, "skipped": 3, "embedded": 2}
    assert again.json["summary"][0] == "c@1 is up to date."
    assert second.json["summary"][0] == "Published c@2, with 2 passages newly embedded."
    assert second.json["attention"][0] == "The setting --keep was 3 in the last run, and is now 0."
    assert second.json["attention"][1].startswith("Set aside as damaged: broken.pdf. ")
    assert [line.rpartition(" ")[2] for line in second.json["attention"] if "Removed" in line] == ["1.txt", "2.txt"]
    assert {os.path.basename(path) for path in opened if "/docs/" in path} == {"0.txt", "t.csv", "moved.txt"}

    # The new version shares vectors with the old one, and both can be searched.
    assert {hit.id for hit in arno.search("c", sentence(2), 20)} == {"0.txt", "moved.txt", "3.txt", "a", "b"}
    assert arno.search("c@1", sentence(2), 1)[0].id == "2.txt"
    old, new = (arno.release(label)["index"] for label in ("c@1", "c@2"))
    assert new.value["layers"]["vectors"][0] == old.value["layers"]["vectors"][0]
    assert lab.arno("verify", "c").json["ok"]
    assert "different" not in {step["verdict"] for step in lab.arno("rerun", "c@2").steps}

    # Collecting the old version leaves the new one whole.
    lab.arno("gc", "--delete", "--keep-days", 0, "--grace-hours", 0)
    assert "was collected" in lab.text("search", "c@1", "bapa", expect=1).err
    assert arno.search("c", sentence(3), 1)[0].id == "3.txt"


@pytest.mark.slow
def test_after_any_changes_the_index_holds_what_a_fresh_build_holds(lab, index, monkeypatch):
    monkeypatch.setattr(index_plan, "MAX_SHARED_ARTIFACTS", 2)
    generator = random.Random(seed := int(os.environ.get("ARNO_TEST_SEED", 0)))
    steps = set()
    (docs := lab.folder / "docs").mkdir()

    def text(name):
        sentences = [sentence(generator.randrange(25)) for _ in range(generator.randrange(4))]
        if name.endswith(".txt"):
            return " ".join(sentences)
        rows = [json.dumps({"id": n, "text": s, "n": generator.randrange(2)}) for n, s in enumerate(sentences)]
        if generator.random() < 0.2:
            rows.append("{broken")
        return "\n".join(rows)

    for round_ in range(5):
        for _ in range(6 if round_ else 14):
            suffix = generator.choice([".txt", ".jsonl"])
            name = docs / f"{generator.randrange(8)}{suffix}"
            present = sorted(docs.glob(f"*{suffix}"))
            action = generator.choice(["write", "write", "rename", "copy", "delete"]) if present and round_ else "write"
            if action == "write":
                name.write_text(text(name.name))
            elif action == "delete":
                generator.choice(present).unlink()
            elif (other := generator.choice(present)) != name:
                (os.rename if action == "rename" else shutil.copy)(other, name)
        before = {(row["source"], row["id"]) for row in contents("c")} if round_ else set()
        answer = index("--confirm-removals", "--language", "it")
        if answer.result["kept"]:  # which a fresh build cannot have
            for each in answer.result["kept"]:
                assert each["path"] in {source for source, _ in before} & {row["source"] for row in contents("c")}
                (docs / each["path"]).unlink()
            before = {(row["source"], row["id"]) for row in contents("c")}
            steps |= {step["name"] for step in answer.steps}
            answer = index("--confirm-removals", "--language", "it")
        steps |= {step["name"] for step in answer.steps}
        after = {(row["source"], row["id"]) for row in contents("c")}
        documents = answer.result["documents"]
        assert documents["added"] == len(after - before)
        assert documents["removed"] == len(before - after)
        if round_ in (2, 4):
            assert index("--language", "it", name=f"fresh{round_}").result["skipped"] == answer.result["skipped"]
            assert_same("c", f"fresh{round_}")
    assert "compact" in steps or seed  # not every sequence leads to it


@pytest.mark.slow
def test_a_dropped_index_or_a_changed_setting_redoes_just_what_it_touches(lab, index, tiny_model):
    lab.write("docs/long.txt", sentence(1))
    lab.write("docs/short.txt", "bapa ceqe")
    index()

    # A deleted index is built again with no embedding.
    shutil.rmtree(arno.release("c")["index"].path())
    assert counts(index()) == {"unchanged": 2, "embedded": 0}
    assert_same("c", "c@2")
    assert len(contents("c")) == 2

    # Shorter passages embed only the document that they cut differently.
    shorter = index("--chunk-tokens", 20)
    assert counts(shorter) == {"unchanged": 2, "embedded": 2}
    assert len(contents("c")) == 3
    assert [step["name"] for step in shorter.steps] == ["cut", "embed", "update"]

    # Another model embeds every passage, and is remembered by the next run.
    shutil.copytree(tiny_model, "other")
    lab.edit("other/config_sentence_transformers.json", "p: ", "d: ")
    assert index("--chunk-tokens", 20, "--model", "other").result["embedded"] == 3
    unnamed = lab.arno("run", "index", "--source", "docs", "--name", "c", "--chunk-tokens", 20)
    assert unnamed.steps == []
    assert unnamed.result["release"] == "c@4"


@pytest.mark.slow
def test_a_source_that_goes_or_moves_under_the_run_loses_nothing(lab, index, monkeypatch):
    assert "does not exist" in index(expect=2).err
    for number in range(5):
        lab.write(f"docs/{number}.txt", sentence(number))
    index()

    # A file that changes during a run is left to the next run.
    real = extraction.extract.with_options

    def meddle(**options):
        lab.write("docs/0.txt", sentence(8))
        return real(**options)

    lab.write("docs/0.txt", sentence(7))
    with monkeypatch.context() as patch:
        patch.setattr(extraction.extract, "with_options", meddle)
        during = index()
    assert counts(during) == {"unchanged": 5, "embedded": 0}
    assert during.result["release"] == "c@1"
    lab.write("docs/0.txt", sentence(7))
    assert counts(index()) == {"changed": 1, "unchanged": 4, "embedded": 1}

    # A run is refused when most files have gone, or the folder itself.
    for number in range(3):
        os.remove(f"docs/{number}.txt")
    assert "has 2 files, and had 5" in index(expect=2).err
    shutil.rmtree("docs")
    for flags in ((), ("--confirm-removals",)):
        refusal = index(*flags, expect=2).err
        assert "docs does not exist" in refusal
        assert "confirm-removals" not in refusal

    # An empty folder empties the collection only once that is confirmed.
    os.mkdir("docs")
    assert "--confirm-removals" in index(expect=2).err
    assert len(arno.search("c", "bapa")) == 5
    assert counts(index("--confirm-removals")) == {"removed": 5, "embedded": 0}
    assert arno.search("c", "bapa") == []


@pytest.mark.slow
def test_a_hit_in_a_pdf_has_its_page_in_both_flows(lab, index, shared_data, tiny_model):
    (lab.folder / "docs").mkdir()
    for name in ("jose-00034.pdf", "encrypted.pdf"):
        shutil.copy(shared_data / "mixed" / name, "docs")
    assert index().result["skipped"][0]["reason"] == "encrypted"
    research = lab.arno("run", "research", "--source", "docs", "--name", "r", "--model", tiny_model, "--epochs", 0)
    assert research.result["skipped"] == 1
    assert json.loads(arno.release("r")["skipped"].path().read_text())[0]["path"] == "encrypted.pdf"
    pages = {row["page"] for row in contents("c") if "selectively" in row["text"]}
    assert [{arno.search(name, "selectively", mode="keyword")[0].page} for name in "cr"] == [pages] * 2 != [{None}] * 2


def test_a_large_index_is_approximate_and_is_carried_over_not_rebuilt(tmp_path, monkeypatch):
    import lancedb

    monkeypatch.setattr(indexes, "APPROXIMATE_FROM", 5000)
    vectors = np.random.default_rng(0).normal(size=(6001, 16)).astype("float32")
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)

    def update(name, base, rows, gone, approximate):
        names = [str(row) for row in rows]
        columns = {"text": names, "document": names, "passage": [0] * len(rows), "metadata": ["{}"] * len(rows)}
        batch = pa.record_batch(columns | {"vector": tables.vector_column(vectors[rows])})
        carried = []
        ctx = SimpleNamespace(scratch=tmp_path / name, out=tmp_path / name / "out", path=lambda ref: ref.folder)
        ctx.carry = lambda _, paths: carried.extend(paths)
        return indexes.update(ctx, base, iter([batch]), gone, approximate, {"name": None}), carried

    facts, _ = update("a", None, list(range(6000)), [], None)
    assert facts["approximate"]["recall"] >= indexes.RECALL

    class Base:
        folder = tmp_path / "a/out/index"

        def __truediv__(self, _):
            return self

        def files(self):
            found = filter(os.path.isfile, self.folder.rglob("*"))
            return [SimpleNamespace(path=str(path.relative_to(self.folder.parent))) for path in found]

    # An update leaves the old files as they were, and carries them over.
    before = {path: path.read_bytes() for path in Base.folder.rglob("*") if path.is_file()}
    updated, carried = update("b", Base(), [6000], ["7"], facts["approximate"])
    assert updated == facts
    assert {path: path.read_bytes() for path in before} == before
    assert any("/data/" in path for path in carried)

    # The updated index has the new row and lacks the removed one.
    table = lancedb.connect(tmp_path / "b/lance/index").open_table("passages")
    assert [table.index_stats(each.name).num_unindexed_rows for each in table.list_indices()] == [0, 0, 0]
    best = [
        search_index.nearest(table, vectors[n], facts["approximate"]["probes"]).limit(1).to_list()[0] for n in (6000, 7)
    ]
    assert best[0]["text"] == "6000"
    assert best[1]["text"] != "7"


@pytest.mark.slow
def test_a_mended_reader_reads_the_files_of_its_format_again_and_no_others(lab, index, tiny_model, tmp_path):
    lab.write("docs/a.txt", "bapa ceqe")
    lab.write("docs/b.html", "<html><body><p>diri foso</p></body></html>")
    index()
    shutil.copytree(Path(arno.__file__).parent, mended := tmp_path / "site-packages/arno")
    for file, old, new in (
        ("built_in_formats.py", "_read_html, version=3", "_read_html, version=4"),
        (
            "built_in_formats.py",
            "web.read(file.path.read_bytes(),",
            "web.read(file.path.read_bytes().replace(b'foso', b'gutu'),",
        ),
    ):
        (path := mended / "documents" / file).write_text(path.read_text().replace(old, new))
    words = ["-m", "arno", "run", "index", "--source", "docs", "--name", "c", "--json"]
    answer = lab.spawn(sys.executable, *words, env=os.environ | {"PYTHONPATH": str(mended.parent)}).wait()
    assert counts(answer) == {"changed": 1, "unchanged": 1, "embedded": 1}
    assert [row["text"] for row in contents("c")] == ["bapa ceqe", "diri gutu"]
    assert arno.Catalog().output("last", "extract").value["rows"] == 1
    assert arno.release("c")["index"].value["settings"]["reading"]["readers"]["html"] == 4


@pytest.mark.slow
def test_a_collection_gains_new_formats_and_mended_letters_and_embeds_only_those(lab, index, tiny_model, tmp_path):
    samples = REPOSITORY / "tests/fixtures/everyday-files"
    lab.write("docs/a.txt", "bapa ceqe")
    for name in ("index/book.epub", "index/legacy.txt", "annotate/hidden-sheet.xlsx"):
        shutil.copy(samples / name, lab.folder / "docs")
    with zipfile.ZipFile(lab.folder / "docs/gift.zip", "w") as archive:
        archive.writestr("note.txt", "diri foso")
        archive.write(samples / "index/letter.odt", "letter.odt")

    # An earlier Arno reads no EPUB or ODT, takes any legacy text for Western, and reads hidden sheets.
    shutil.copytree(Path(arno.__file__).parent, earlier := tmp_path / "site-packages/arno")
    for file, old, new in (
        ("built_in_formats.py", "version=3", "version=2"),
        ("built_in_formats.py", '".epub"', '".no-epub"'),
        ("built_in_formats.py", '".odt"', '".no-odt"'),
        ("decoding.py", "guess = _likeliest(file)", "guess = _WESTERN"),
        ("tables/workbooks.py", 'sheet.sheet_state != "visible"', "False"),
    ):
        (path := earlier / "documents" / file).write_text(path.read_text().replace(old, new))
    words = ["-m", "arno", "run", "index", "--source", "docs", "--name", "c", "--model", str(tiny_model), "--json"]
    first = lab.spawn(sys.executable, *words, env=os.environ | {"PYTHONPATH": str(earlier.parent)}).wait()
    assert [each["path"] for each in first.result["skipped"]] == ["book.epub"]
    assert "marzipan" in str(contents("c"))

    # The next run needs no flag, and says what it guessed and left out. The note no longer lists an unread member.
    second = lab.arno("run", "index", "--name", "c")
    assert counts(second) == {"added": 2, "changed": 2, "removed": 1, "unchanged": 3, "embedded": 3}
    for word, source in (("vendemmia", "book.epub"), ("granaio", "gift.zip"), ("рукописи", "legacy.txt")):
        assert [hit.source for hit in arno.search("c", word, mode="keyword")] == [source]
    assert "marzipan" not in str(contents("c"))
    attention = "\n".join(second.json["attention"])
    assert "legacy.txt: It is not UTF-8, and was read as cp1251." in attention
    assert "is hidden, and was left out" in attention

    # Naming the encoding settles the guess, and embeds nothing if the guess was right.
    third = lab.arno("run", "index", "--name", "c", "--encoding", "windows-1251")
    assert counts(third) == {"unchanged": 7, "embedded": 0}
    assert "legacy.txt" not in "\n".join(third.json["attention"])


def test_every_suffix_has_a_reader_with_a_version():
    installed = file_formats.installed()
    assert list(installed)[: len(document_types.FORMATS)] == list(document_types.FORMATS)
    for name, suffixes in document_types.FORMATS.items():
        assert set(suffixes) <= set(installed[name].suffixes)
    assert not file_formats.has_plug_ins()


@pytest.mark.slow
def test_a_withdrawn_document_leaves_its_collection_searchable_and_stays_out(lab, index, monkeypatch):
    for number in range(3):
        lab.write(f"docs/{number}.txt", sentence(number))
    lab.write("docs/broken.pdf", "not this")
    index("--chunk-tokens", 40)
    lab.write("docs/secret.txt", f"{sentence(0)} {sentence(5)[:-1]} planted.")
    before = index("--chunk-tokens", 40).result["release"]
    [secret] = [row["vector"] for row in contents("c") if "planted" in row["text"]]
    assert "The rest of c@2 stays searchable" in lab.text("withdraw", "docs/secret.txt").out

    # The withdrawal publishes the rest, and erases the document's text and vector.
    answer = lab.arno("withdraw", "docs/secret.txt", "--yes").json
    assert answer["releases"] == [before]
    assert answer["collections"] == [{"was": "c@2", "now": "c@3", "obstacle": None}]
    assert [step["name"] for step in lab.arno("show", "c@3").steps] == ["prune", "update"]
    assert_same("c", "c@1")
    assert arno.search("c", sentence(1), 1)[0].id == "1.txt"
    assert holders(lab.home) == holders(lab.home, repr(secret)[1:60]) == []
    stored = np.float32(secret).tobytes()
    assert not any(stored in file.read_bytes() for file in lab.home.rglob("*") if file.is_file())
    assert lab.arno("verify", "c").json["ok"]
    assert lab.arno("withdraw", "docs/secret.txt", "--yes").json["collections"] == []

    # A later run skips the withdrawn contents, under any name.
    shutil.copy("docs/secret.txt", lab.write("docs/elsewhere/copy.md", ""))
    lab.write("docs/new.txt", sentence(6))
    again = lab.arno("run", "index", "--source", "docs", "--name", "c", "--chunk-tokens", 40)
    assert counts(again) == {"added": 1, "unchanged": 3, "skipped": 3, "embedded": 1}
    reasons = {each["path"]: each["reason"] for each in again.result["skipped"]}
    assert reasons == {"broken.pdf": "damaged", "elsewhere/copy.md": "withdrawn", "secret.txt": "withdrawn"}
    assert arno.release("c")["model"] == arno.release("c@1")["model"]
    assert holders(lab.home) == []

    # A document can be withdrawn after its file has gone.
    os.remove("docs/1.txt")  # it is then known only by the pins
    lab.text("withdraw", "docs/1.txt", "--yes")
    assert [row["source"] for row in contents("c")] == ["0.txt", "2.txt", "new.txt"]
    # Only this test's own queries, which quote it, stay in the audit trail.
    assert [file for file in holders(lab.home, sentence(1)) if not file.match("audit/read-*/*/*.json")] == []

    # Lifting the withdrawal lets the document and its copy in again.
    lab.text("withdraw", "docs/secret.txt", "--lift", "--reason", "consent was given again")
    assert counts(index("--chunk-tokens", 40))["added"] == 2


@pytest.mark.slow
def test_a_document_can_be_withdrawn_again_after_a_lift(lab, index):
    for number in range(2):
        lab.write(f"docs/{number}.txt", sentence(number))
    for _ in range(2):
        index()
        lab.text("withdraw", "docs/0.txt", "--yes")
        assert [hit.id for hit in arno.search("c", "bapa")] == ["1.txt"]
        assert "stores nothing of it" in lab.text("withdraw", "docs/0.txt").out
        lab.text("withdraw", "docs/0.txt", "--lift", "--reason", "consent was given again")


@pytest.mark.slow
def test_a_passing_fault_in_a_withdrawal_does_not_take_the_collection_from_its_readers(lab, index, monkeypatch):
    for number in range(2):
        lab.write(f"docs/{number}.txt", sentence(number))
    index()
    monkeypatch.setattr("arno.governance.withdrawal.pruning.RETRY_SECONDS", [0])
    monkeypatch.setattr(
        "arno.governance.withdrawal.pruning.require_stack", Mock(side_effect=[OSError(28, "Full"), None])
    )
    assert "tried again" in lab.text("withdraw", "docs/0.txt", "--yes").err
    assert [hit.id for hit in arno.search("c", "bapa")] == ["1.txt"]


@pytest.mark.slow
def test_a_collection_whose_rest_cannot_be_kept_is_not_built_again_with_another_model(lab, index, monkeypatch):
    for number in range(3):
        lab.write(f"docs/{number}.txt", sentence(number))
    built = index().step("update")["output"]["uri"]

    # If the rest cannot be kept at once, repeating the withdrawal keeps it.
    with monkeypatch.context() as patch:
        patch.setattr("arno.governance.withdrawal.pruning.require_stack", Mock(side_effect=arno.Refused("No stack.")))
        assert "as the rest could not be kept: No stack" in lab.text("withdraw", "docs/0.txt", "--yes", expect=1).out
    assert "c@1 was withdrawn" in lab.text("search", "c", "bapa", expect=2).err
    lab.text("withdraw", "docs/0.txt", "--yes")
    assert {hit.id for hit in arno.search("c", "bapa")} == {"1.txt", "2.txt"}
    assert not os.path.exists(built)

    # If the index itself is withdrawn, the next run must name the model.
    assert "Nothing of c@2 can be kept" in lab.text("withdraw", arno.release("c")["index"].uri, "--yes").out
    assert "name its model again" in lab.text("run", "index", "--source", "docs", "--name", "c", expect=2).err
    assert counts(index()) == {"added": 2, "skipped": 1, "embedded": 2}


@pytest.mark.slow
def test_e5_gets_its_prefixes_and_a_collection_without_them_is_never_mixed(lab, tiny_model):
    shutil.copytree(tiny_model / "raw", "e5-small-v2")
    shutil.copytree(tiny_model / "raw", "plain")
    lab.write("docs/a.txt", "bapa ceqe")
    lab.arno("run", "index", "--source", "docs", "--name", "c", "--model", "./plain")
    done = lab.arno("run", "index", "--name", "c", "--model", "./e5-small-v2")
    plain = embedding_models.Model(Path("plain").resolve())

    for label, query, passage in (("c@1", "", ""), ("c@2", "query: ", "passage: ")):
        asked, stored = plain.encode([f"{query}bapa", f"{passage}bapa ceqe"], "query")
        [hit] = arno.search(label, "bapa", mode="vector")
        assert hit.score == pytest.approx(asked @ stored, abs=1e-5)
    assert arno.release("c@1")["model"].digest != arno.release("c@2")["model"].digest
    lab.arno("rerun", done.json["id"])
