"""Files that were read while a tool was missing are read again once the tool is installed."""

import json
import shutil
from contextlib import contextmanager

import pytest
from PIL import Image, ImageDraw, ImageFont

import arno
from arno.documents.scans import page_image
from support.corpora import write_beir
from support.indexing import contents, sentence
from support.indexing import index as index
from support.lab import unavailable

pytestmark = pytest.mark.slow


@pytest.fixture
def without_tesseract(lab, monkeypatch):
    """A context in which Tesseract has no language, and so cannot read."""
    if not shutil.which("tesseract"):
        unavailable("Tesseract is not installed")

    @contextmanager
    def context():
        with monkeypatch.context() as patch:
            patch.setenv("TESSDATA_PREFIX", str(lab.folder))
            yield

    return context


def write_scan(file, text="The river runs through the town"):
    page = Image.new("L", (900, 200), 255)
    ImageDraw.Draw(page).text((30, 60), text, font=ImageFont.load_default(48), fill=0)
    page.save(file)


def found(word, name="c"):
    return [hit.id for hit in arno.search(name, word, mode="keyword")]


def test_research_reads_the_scans_once_tesseract_is_installed(lab, tiny_model, without_tesseract):
    for name, text in write_beir(lab.folder / "unused", 60).items():
        lab.write(f"docs/{name}.txt", text)
    write_scan(lab.folder / "docs/page.png")
    words = ("run", "research", "--source", "docs", "--name", "r", "--model", tiny_model, "--epochs", 0)
    with without_tesseract():
        assert lab.arno(*words).result["skipped"] == 1

    assert lab.arno(*words).result["skipped"] == 0
    assert found("river", "r") == ["page.png"]
    computed = [step["label"] for step in lab.arno(*words).steps if step["state"] != "reused"]
    assert computed == ["ingest (installed tools)"]


def test_an_index_reads_a_scan_that_it_set_aside_once_tesseract_is_installed(lab, index, without_tesseract):
    lab.write("docs/a.txt", sentence(1))
    write_scan(lab.folder / "docs/page.png")
    with without_tesseract():
        assert index().result["documents"]["skipped"] == 1
        assert index().result["release"] == "c@1"

    assert index().result["embedded"] == 1
    assert found("river") == ["page.png"]
    assert index().steps == []


def test_a_new_collection_does_not_reuse_what_another_read_without_tesseract(lab, index, without_tesseract):
    lab.write("docs/a.txt", sentence(1))
    write_scan(lab.folder / "docs/page.png")
    with without_tesseract():
        index()
    index(name="other")
    assert found("river", "other") == ["page.png"]


def test_a_scan_in_an_archive_is_read_too_and_a_folder_that_is_held_back_stays(lab, index, without_tesseract):
    lab.write("packed/note.txt", sentence(1))
    write_scan(lab.folder / "packed/page.png")
    shutil.make_archive("docs/box", "zip", "packed")
    lab.write("docs/share/a.txt", "heron")
    with without_tesseract():
        index()
    shutil.rmtree("docs/share")
    index()
    assert found("river") == ["box.zip/page.png"]
    assert found("heron") == ["share/a.txt"]


@pytest.mark.parametrize("flags", [(), ("--retry-skipped",)])
def test_the_scanned_pages_of_a_pdf_are_reported_until_they_are_read(lab, index, shared_data, without_tesseract, flags):
    import pypdfium2

    mixed = pypdfium2.PdfDocument(shared_data / "mixed/google-doc.pdf")
    mixed.import_pages(pypdfium2.PdfDocument(shared_data / "mixed/scan-book-page.pdf"), [0])
    mixed.save(lab.write("docs/a.pdf", ""))
    with without_tesseract():
        assert "1 PDF(s) have scanned pages" in index().json["attention"][0]
    assert "1 PDF(s) have scanned pages" in lab.text("logs", "last", "update").out
    assert json.loads(contents("c")[0]["metadata"])["pages_not_read"] == [len(mixed)]

    # Once Tesseract is there, the next run reads the scanned page.
    again = index(*flags)
    assert again.result["documents"]["changed"] == 1
    assert not any("scanned pages" in line for line in again.json["attention"])
    [hit] = arno.search("c", "stooping", mode="keyword")
    assert hit.page == len(mixed)
    assert "pages_not_read" not in hit.metadata
    assert index().steps == []


def test_a_recording_is_opened_again_once_pyav_is_installed(lab, index, monkeypatch):
    lab.write("docs/a.txt", sentence(1))
    lab.write("docs/talk.wav", "It is no sound.")
    lab.write("hiding/av.py", "raise ImportError('No module named av')")
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(lab.folder / "hiding"))
        assert "need PyAV" in index().result["skipped"][0]["detail"]
    assert "cannot be decoded as sound" in index().result["skipped"][0]["detail"]
    assert index().steps == []


def test_a_page_is_not_recorded_as_damaged_when_the_library_that_draws_it_is_missing(tmp_path, monkeypatch):
    write_scan(tmp_path / "page.pdf")
    (tmp_path / "pypdfium2.py").write_text("raise ImportError('No module named pypdfium2')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(arno.ArnoError, match="A library for reading documents is missing"):
        page_image.draw(tmp_path / "page.pdf", ".pdf", 1)
