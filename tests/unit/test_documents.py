import csv
import datetime
import io
import json
import os
import re
import resource
import shutil
import signal
import struct
import subprocess
import sys
import unicodedata
import wave
import zipfile
import zlib
from dataclasses import asdict, replace
from email.message import EmailMessage
from pathlib import Path

import docx
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from arno import Refused
from arno.documents import (
    LEFT_OUT,
    TRANSCRIPTION,
    Document,
    Mark,
    Reader,
    Reading,
    Unreadable,
    beside,
    facts,
    lines,
    recordings,
    subtitles,
    unicode,
)
from arno.documents.decoding import Decoder
from arno.documents.scans import image_files
from arno.errors import ArnoError
from support.lab import unavailable, until
from support.pdfs import RECORD, pdf

TABLE = "id,title,text,year,weight\n7,Città,però sì,1999,1.5\n8,,Forlì,2001,2\n"
CLEAN = [
    ("7", "Città però sì", {"title": "Città", "year": 1999, "weight": 1.5}),
    ("8", "Forlì", {"year": 2001, "weight": 2}),
]


@pytest.fixture(scope="module")
def shared_reader(tmp_path_factory):
    with Reader(Reading(), tmp_path_factory.mktemp("scratch")) as reader:
        yield reader


@pytest.fixture
def read(shared_reader, tmp_path):
    """Starting the child is most of a test's cost, so tests share one."""

    def read(data, suffix, near=(), **options):
        for ending, contents in near:
            (tmp_path / ending).write_text(contents)
        file = tmp_path / os.fsdecode(b"any n\xe0me")
        file.write_bytes(data.encode() if isinstance(data, str) else data)
        shared_reader.reading = Reading(**options)
        return shared_reader.read(file, suffix, [(ending, tmp_path / ending) for ending, _ in near])

    return read


def rows(documents):
    return [(document.id("f"), document.text, document.metadata) for document in documents]


def text(documents):
    [document] = documents
    return document.text


def set_aside(reason, detail=""):
    return pytest.raises(Unreadable, match=f"^{reason}: .*{detail}")


def png(words):
    import pypdfium2

    bitmap = pypdfium2.PdfDocument(pdf([(20, 200, words)]))[0].render(scale=3, grayscale=True)
    pixels = b"".join(b"\0" + row.tobytes() for row in bitmap.to_numpy())
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", bitmap.width, bitmap.height, 8, 0, 0, 0, 0),
        b"IDAT" + zlib.compress(pixels),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )


def workbook(merge=(), **sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, cells in sheets.items():
        sheet = book.create_sheet(name)
        for row in cells:
            sheet.append(row)
        for span in merge:
            sheet.merge_cells(span)
    book.save(out)
    return out.getvalue()


def repacked(data, change):
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            part = old.read(name)
            new.writestr(name, change(part.decode()) if b"MARK" in part else part)
    return out.getvalue()


def word(words):
    document, out = docx.Document(), io.BytesIO()
    document.add_paragraph(words)
    document.save(out)
    return out.getvalue()


def needs_tesseract():
    if not shutil.which("tesseract"):
        unavailable("Tesseract is not installed")


def test_every_phrase_of_the_real_files_is_extracted(read, shared_data):
    with (shared_data / "mixed-expected.tsv").open(encoding="utf-8") as listing:
        expected = {row["file"]: row["expected"] for row in csv.DictReader(listing, delimiter="\t")}
    found = {}
    for name, phrase in expected.items():
        data, suffix = (shared_data / "mixed" / name).read_bytes(), Path(name).suffix
        if phrase in ("encrypted", "no text"):
            with set_aside("encrypted" if phrase == "encrypted" else "empty"):
                read(data, suffix, ocr_language="absent")
        else:
            found[name] = list(read(data, suffix))
            assert any(phrase in document.text for document in found[name]), name
    [article] = found["article-two-column.pdf"]
    assert "essential to induce specific muscle contraction. However, surface electrode" in dict(article.pages)[2]
    assert "Page 5 of 9" not in article.text
    assert "self-explanatory" in text(found["jose-00034.pdf"])
    assert "Afrikaans" not in text(found["wikipedia-duck.html"])
    assert text(found["word-various.docx"]).count("Here is a text box") == 1
    assert "This is a footnote." in text(found["word-various.docx"])
    assert found["tei-boito-senso.xml"][0].metadata["year"] == 1883
    assert found["jats-plos-pmed-0020124.xml"][0].metadata == {
        "title": "Why Most Published Research Findings Are False",
        "author": "John P. A. Ioannidis",
        "date": "2005-08-30",
        "year": 2005,
    }


def test_a_scanned_pdf_goes_through_tesseract(read, shared_data):
    needs_tesseract()
    [scan] = read((shared_data / "mixed/scan-book-page.pdf").read_bytes(), ".pdf")
    assert "stooping down so as the branches" in dict(scan.pages)[1]


def test_an_image_is_read_in_the_chosen_language(read):
    needs_tesseract()
    image = png("The river runs to the sea")
    assert [document.pages for document in read(image, ".png")] == [((1, "The river runs to the sea"),)]
    with set_aside("empty", "lacks the language absent"):
        read(image, ".png", ocr_language="eng+absent")


def test_an_image_that_is_cut_short_is_set_aside(read):
    needs_tesseract()
    image = png("The river runs to the sea")
    with set_aside("damaged"):
        read(image[:200], ".png")


def test_a_scan_without_tesseract_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "Tesseract is not installed" in image_files.lacking.__wrapped__("eng")


def test_a_list_of_images_is_not_followed(read, tmp_path):
    (tmp_path / "other.png").write_bytes(png("private"))
    with set_aside("damaged", "not a PNG"):
        read(f"{tmp_path}/other.png\n", ".png")


@pytest.mark.parametrize("order", ["across", "down", "right first"])
def test_two_columns_are_read_in_order_however_they_are_drawn(read, order):
    left, right = (
        [(x, 250 - 12 * n, f"these are the words of {side} line {n}") for n in range(6)]
        for x, side in ((30, "left"), (210, "right"))
    )
    drawn = {
        "across": [line for pair in zip(left, right, strict=True) for line in pair],
        "down": left + right,
        "right first": right + left,
    }
    title = (100, 280, "A title that runs over both of the columns")
    [document] = read(pdf([], [title, *drawn[order]]), ".pdf")
    [(number, page)] = document.pages
    assert number == 2
    assert page.split() == " ".join(words for *_, words in [title, *left, *right]).split()


def test_a_table_in_a_pdf_is_read_across(read):
    cells = [(x, 250 - 12 * n, f"{name} {n}") for n in range(6) for x, name in ((30, "site"), (210, "depth"))]
    assert text(read(pdf(cells), ".pdf")).split() == " ".join(words for *_, words in cells).split()


def test_a_hyphen_at_the_end_of_a_line_stays_only_where_it_belongs():
    page = "elec|trode, cross|talk and cross-talk, peak-to|peak, Anglo|Saxon, \ufb01n"
    assert lines.mended([page.replace("|", lines.BREAK)]) == [
        "electrode, cross-talk and cross-talk, peak-to-peak, Anglo-Saxon, fin"
    ]


def test_html_loses_its_furniture(read):
    page = """<meta charset="koi8-r"><title>Река</title><meta name="DC.date" content="2020/3/4"><nav>Home</nav>
        <script>x()</script><p>One <b>w</b>ord<!-- no --><br>two<p hidden>no<table><tr><td>a<td>b</table><footer>Legal"""
    assert rows(read(page.encode("koi8-r"), ".html")) == [
        ("f", "One word\ntwo\n\na | b", {"title": "Река", "date": "2020-03-04", "year": 2020})
    ]


def test_tei_gives_the_edited_text_with_notes_after_their_paragraph(read):
    body = """<p>The ri-
        <lb break="no"/>ver<note>A note.</note> <choice><sic>rnus</sic><corr>runs</corr></choice><fw>12</fw>.</p>"""
    assert (
        text(read(f"<TEI><teiHeader>Header</teiHeader><text>{body}</text></TEI>", ".xml"))
        == "The river runs.\n\nA note."
    )


def test_markdown_states_its_title_and_date(read):
    assert next(read('---\ntitle: "Notes"\ndate: 2021-05-06\n---\n# Other', ".md")).metadata == {
        "title": "Notes",
        "date": "2021-05-06",
        "year": 2021,
    }


def test_markdowns_front_matter_may_have_space_after_its_lines(read):
    assert next(read("--- \ntitle: Notes \n--- \nwords", ".md")).metadata == {"title": "Notes"}


def test_a_number_with_an_exponent_is_a_number_and_a_code_is_not(read):
    assert next(read("text,dose,room\na,3E-02,3E5\n", ".csv")).metadata == {"dose": 0.03, "room": "3E5"}


def test_markdown_without_front_matter_takes_its_heading_as_its_title(read):
    assert next(read("# Other\nwords", ".md")).metadata == {"title": "Other"}


@pytest.mark.parametrize(
    ("written", "date"),
    [
        ("21/02/2024", "2024-02-21"),
        ("2/21/2024", "2024-02-21"),
        ("Feb 1, 2024", "2024-02-01"),
        ("1 maggio 2024", "2024-05-01"),
        ("01/02/2024", None),
        ("2024-02-31", None),
    ],
)
def test_an_ambiguous_date_is_not_guessed(written, date):
    assert facts.dated(written) == {"year": 2024} | ({"date": date} if date else {"date_as_written": written})


@pytest.mark.parametrize("suffix", [".xml", ".nxml", ".html", ".docx", ".xlsx"])
def test_an_external_entity_is_never_expanded(read, tmp_path, suffix):
    (secret := tmp_path / "own.txt").write_text("PRIVATE")
    doctype = f'<!DOCTYPE x [<!ENTITY e SYSTEM "{secret.as_uri()}">]>'

    def poisoned(xml):
        return doctype + re.sub(r"<\?xml.*?\?>", "", xml).replace("MARK", "&e;")

    if suffix == ".xlsx":
        book = workbook(a=[["text"], ["open MARK"]])
        with set_aside("damaged") as caught:
            read(repacked(book, poisoned), suffix)
        assert "PRIVATE" not in caught.value.detail
        return
    if suffix == ".docx":
        data = repacked(word("open MARK"), poisoned)
    else:
        root = {".xml": "TEI", ".nxml": "article", ".html": "html"}[suffix]
        data = poisoned(f"<{root}><body><p>open MARK</p></body></{root}>")
    found = text(read(data, suffix))
    assert "open" in found
    assert "MARK" not in found
    assert "PRIVATE" not in found


def test_an_external_dtd_is_not_loaded_and_standard_entities_still_read(read, tmp_path):
    (dtd := tmp_path / "own.dtd").write_text('<!ENTITY e "PRIVATE">')
    article = f'<!DOCTYPE article SYSTEM "{dtd.as_uri()}" [<!ENTITY r "Arno">]><article><body>&r; citt&agrave;&e;</body></article>'
    assert text(read(article, ".xml")) == "Arno città"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
def test_text_as_people_save_it(read, encoding):
    assert rows(read("Città\r\nperò sì\r\n".encode(encoding), ".txt")) == [("f", "Città\nperò sì", {})]


@pytest.mark.parametrize(
    "data",
    [
        TABLE,
        TABLE.replace("\n", "\r\n").encode("windows-1252"),
        TABLE.replace("\n", "\r").encode("utf-8-sig"),
        TABLE.replace(",", "\t").encode("utf-16"),
        TABLE.replace(",", ";").replace(".", ","),
        "sep=|\n" + TABLE.replace(",", "|"),
        "Towns, by year\nExported,2024-01-05,,,\n,,,,\n" + TABLE.replace("\n", "\n\n,,,,\n"),
        TABLE.replace("id,title,text,year", ' ID, "Title",TEXT ,Year'),
        TABLE + TABLE + "9,,,2002,3\n",
    ],
)
def test_csv_as_people_save_it(read, data):
    assert rows(read(data, ".csv")) == CLEAN


def test_tsv_may_hold_bare_quotation_marks(read):
    assert rows(read('id\ttext\n1\t"Go, now\n2\t"So" he said\n', ".tsv")) == [
        ("1", '"Go, now', {}),
        ("2", '"So" he said', {}),
    ]


@pytest.mark.parametrize(
    "data",
    [
        f"{RECORD}\n",
        f"\r\n{RECORD}\r\n\r\n".encode("utf-8-sig"),
        f"{RECORD}\r\n".encode("utf-16"),
        '{"ID": 7, "Title": "Città", "Text": "però sì"}',
        '{"id": 7.0, "title": null, "contents": "Città però sì", "score": NaN}',
    ],
)
def test_jsonl_as_people_save_it(read, data):
    assert [row[:2] for row in rows(read(data, ".jsonl"))] == [("7", "Città però sì")]


def test_parquet_gives_plain_json(read):
    extra = {"Date": datetime.date(1999, 2, 3), "scores": [1.5, float("nan")], "picture": b"\xff"}
    pq.write_table(pa.Table.from_pylist([json.loads(RECORD) | extra]), out := io.BytesIO())
    metadata = {"title": "Città", "date": "1999-02-03", "year": 1999, "scores": [1.5, None]}
    assert rows(read(out.getvalue(), ".parquet")) == [("7", "Città però sì", metadata)]


def survey_workbook():
    first = [["Survey"], [], [None, "Site", "Seen"], [None, "Pisa", datetime.datetime(2020, 1, 2)]]
    return workbook(a=first, blank=[], b=[["Site", "Count"], ["Lucca", "3"]])


def test_every_sheet_is_read_and_its_rows_have_ids_of_their_own(read):
    book = survey_workbook()
    assert rows(read(book, ".xlsx")) == [
        ("f:4", "Site: Pisa\nSeen: 2020-01-02", {"sheet": "a", "Site": "Pisa", "Seen": "2020-01-02"}),
        ("f:6", "Site: Lucca\nCount: 3", {"sheet": "b", "Site": "Lucca", "Count": 3}),
    ]


def test_a_text_column_need_not_be_in_every_sheet(read):
    book = survey_workbook()
    assert [document.text for document in read(book, ".xlsx", text_columns=["count"])] == ["3"]


def test_a_workbook_is_set_aside_if_no_sheet_has_the_text_column(read):
    book = survey_workbook()
    with set_aside("unsupported", "no column depth. It has: .*Site, Seen, Count"):
        read(book, ".xlsx", text_columns=["depth"])


def test_a_table_with_no_header_loses_no_row(read):
    assert [document.text for document in read("Pisa,4\nLucca,3\n", ".csv")] == [
        "column 1: Pisa\ncolumn 2: 4",
        "column 1: Lucca\ncolumn 2: 3",
    ]


CODED_TABLES = [
    ("Code ,Q,A,zip\nk,why,so,007\n", ".csv"),
    ('{"Code ": "k", "Q": "why", "A": "so", "zip": "007"}', ".jsonl"),
]


@pytest.mark.parametrize(("data", "suffix"), CODED_TABLES)
def test_the_id_and_the_text_come_from_the_columns_that_are_named(read, data, suffix):
    assert rows(read(data, suffix, id_column="code", text_columns=[" a", "q"])) == [("k", "so\n\nwhy", {"zip": "007"})]


@pytest.mark.parametrize(("data", "suffix"), CODED_TABLES)
def test_a_table_that_lacks_a_named_column_is_set_aside(read, data, suffix):
    for options in ({"id_column": "key"}, {"text_columns": ["q", "key"]}):
        with set_aside("unsupported", "no column key. It has: Code ?, Q, A, zip"):
            read(data, suffix, **options)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"_id": "1", "text": ', "is not JSON"),
        (b"[1]", "is a list"),
        (b'{"_id": "1", "abstract": "x"}', "has no text field"),
        (b'{"_id": null, "text": "x"}', "_id must be"),
        (b'{"_id": "1", "text": 5}', "must be a string"),
        (rb'{"_id": "1", "text": "\ud800"}', "Save the file as UTF-8"),
    ],
)
def test_a_malformed_record_is_named_by_its_line(read, line, message):
    with set_aside("damaged", f"Line 3.*{message}"):
        read(RECORD.encode() + b"\n\n" + line, ".jsonl")


OFFICE_97 = bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504)


@pytest.mark.parametrize(
    ("data", "suffix", "reason", "detail"),
    [
        (b"", ".pdf", "empty", "no bytes"),
        (" \n", ".txt", "empty", ""),
        ("id,text\n", ".csv", "empty", ""),
        ("<script>x()</script>", ".html", "empty", ""),
        (pdf([]), ".pdf", "empty", ""),
        ("words", ".doc", "unsupported", ""),
        ("<svg/>", ".xml", "unsupported", "<svg>"),
        (OFFICE_97, ".docx", "unsupported", "97"),
        *((OFFICE_97 + "EncryptedPackage".encode("utf-16-le"), s, "encrypted", "") for s in (".docx", ".xlsx")),
        (
            pdf([]).replace(
                b"trailer<<", b"trailer<</Encrypt<</Filter/Standard/V 1/R 2/P -4/O(%s)/U(%s)>>" % (b"o" * 32, b"u" * 32)
            ),
            ".pdf",
            "encrypted",
            "",
        ),
        *(("not what it says", s, "damaged", "") for s in (".pdf", ".docx", ".xlsx", ".parquet", ".xml", ".tif")),
        *(("not what it says", s, "damaged", "") for s in (".zip", ".eml", ".srt")),
        ("Content-Type: multipart/encrypted\n\nx", ".eml", "encrypted", ""),
        (b"a\0b\0c", ".txt", "damaged", "NUL"),
        ('id,text\n1,"open\n2,b\n', ".csv", "damaged", "Line 2 has a stray quotation mark"),
        ("id,text\n1,a\n2,b\n3,c, d\n", ".csv", "ambiguous", "Line 4 has 3 cells"),
        ("a,b;c\nd,e;f\n", ".csv", "ambiguous", "commas or by semicolons"),
        ("id,text,Text\n1,a,b\n", ".csv", "ambiguous", "two columns named text"),
        ('id,text\n1,"a\nb"\n1,c\n', ".csv", "ambiguous", "in line 2 and in line 4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_set_aside_before_anything_is_yielded(read, data, suffix, reason, detail):
    with set_aside(reason, detail) as caught:
        read(data, suffix)
    assert "any n" not in caught.value.detail


def test_a_file_past_the_limit_of_size_is_set_aside(read):
    with set_aside("too large", "the limit is 0.001"):
        read("x" * 1001, ".txt", max_megabytes=0.001)
    with set_aside("too large", "unpacks"):
        read(word("x" * 2_000_000), ".docx", max_megabytes=0.1)


def test_a_file_that_exhausts_memory_is_set_aside(read):
    assert text(read("<p>before", ".html")) == "before"
    [child] = children(os.getpid())
    used = int(re.search(r"VmData:\s*(\d+)", Path(f"/proc/{child}/status").read_text())[1]) * 1024
    resource.prlimit(child, resource.RLIMIT_DATA, (used + 10**7,) * 2)
    with set_aside("too large", "memory"):
        read(b"x" * 60_000_000, ".txt")
    assert text(read("<p>after", ".html")) == "after"


def children(parent):
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        if state(pid)[1:2] == [str(parent)] and b"child.serve" in Path(f"/proc/{pid}/cmdline").read_bytes():
            found.append(int(pid))
    return found


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return ["Z"]


@pytest.fixture
def tesseract(tmp_path, monkeypatch):
    """Stands in for Tesseract, and misbehaves as the language asks. Gives an image, and the file that gets its pid."""
    (program := tmp_path / "tesseract").write_text(f"""#!/bin/sh
        case "$*" in
            --list-langs) printf 'Languages:\\nhang\\ncrash\\n' ;;
            *'-l hang'*) echo $$ > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid; exec sleep 600 ;;
            *'-l crash'*) kill -SEGV $PPID ;;
        esac""")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (tmp_path / "image").write_bytes(png("words"))
    return tmp_path / "image", tmp_path / "pid"


def test_a_hang_and_a_crash_cost_one_file_each(tesseract, tmp_path):
    image, pid = tesseract
    (page := tmp_path / "page").write_text("<p>fine")
    with Reader(Reading(ocr_language="hang", max_seconds=3), tmp_path / "scratch") as reader:
        with set_aside("too slow", "3 s"):
            reader.read(image, ".png")
        until(lambda: state(int(pid.read_text()))[0] == "Z")
        reader.reading = Reading(ocr_language="crash")
        with set_aside("damaged", "crashed"):
            reader.read(image, ".png")
        assert text(reader.read(page, ".html")) == "fine"
    assert not list((tmp_path / "scratch").iterdir())


def test_the_child_and_its_tesseract_die_with_their_parent(tesseract, tmp_path):
    image, pid = tesseract
    program = "from arno.documents import *; import sys, pathlib; p = pathlib.Path(sys.argv[1]); Reader(Reading(ocr_language='hang'), p.parent).read(p, '.png')"
    with subprocess.Popen([sys.executable, "-c", program, image]) as parent:
        try:
            until(pid.exists)
            [child] = children(parent.pid)
        finally:
            parent.send_signal(signal.SIGKILL)
    until(lambda: state(child)[0] == state(int(pid.read_text()))[0] == "Z", 30)


def test_a_missing_library_is_no_fault_of_the_file(tmp_path, monkeypatch):
    (tmp_path / "pypdfium2.py").write_text("raise ModuleNotFoundError('No module named pypdfium2')")
    (tmp_path / "file").write_bytes(pdf([]))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Reader(Reading(), tmp_path) as reader, pytest.raises(ArnoError, match="pypdfium2") as caught:
        reader.read(tmp_path / "file", ".pdf")
    assert not isinstance(caught.value, Refused)


def test_the_options_of_reading_survive_a_round_trip_through_json():
    reading = Reading("k", ["a"], "ita+eng", 1, 2)
    assert Reading(**json.loads(json.dumps(asdict(reading)))) == reading


def test_each_format_is_affected_only_by_its_own_options():
    reading = Reading("k", ["a"], "ita+eng", 1, 2)
    assert [reading.affecting(suffix) for suffix in (".csv", ".pdf", ".tif", ".md")] == [
        ["k", ["a"]],
        ["ita+eng"],
        ["ita+eng"],
        [],
    ]


def test_a_bad_option_of_reading_is_refused_by_name():
    for name, value in {"id_column": " ", "text_columns": "a", "ocr_language": "-c x", "max_seconds": 0}.items():
        with pytest.raises(Refused, match=name):
            Reading(**{name: value})


def nfd(words):
    return unicodedata.normalize("NFD", words)


def cited(document):
    ends = [mark.offset for mark in document.marks[1:]] + [None]
    return [
        (mark.label, document.text[mark.offset : end].strip()) for mark, end in zip(document.marks, ends, strict=True)
    ]


def test_text_ids_and_metadata_are_composed(read):
    assert text(read(nfd("Molière"), ".txt")) == text(read(nfd("<p>Molière"), ".html")) == "Molière"
    table = nfd("Unità,Novità,Città\nè,però,Forlì\n") + "è,però,Forlì\n"
    assert rows(read(table, ".csv", id_column="unità", text_columns=["NOVITÀ"])) == [("è", "però", {"Città": "Forlì"})]


def test_marks_follow_their_words_when_text_is_composed():
    marks = (Mark(1, 0, "a"), Mark(1, 6, "b"), Mark(2, 1, "within a letter"))
    found = unicode.composed(Document(pages=((1, nfd("però sì")), (2, nfd("èa"))), marks=marks))
    assert [mark.offset for mark in found.marks] == [0, 5, 1]


@pytest.mark.parametrize(
    ("data", "suffix", "author"),
    [
        (
            "<TEI><teiHeader><titleStmt><author><persName><forename>Ada</forename><surname>Negri</surname></persName>"
            "<idno>7</idno></author><author><surname>Serao</surname>, <forename>M.</forename></author></titleStmt>"
            "</teiHeader><text>x</text></TEI>",
            ".xml",
            ["Ada Negri", "Serao, M."],
        ),
        (
            "<article><front><article-meta><contrib-group><contrib><name><surname>Negri</surname><given-names>Ada"
            '</given-names></name></contrib><contrib contrib-type="editor"><collab>No</collab></contrib>'
            "<contrib><collab>The Group</collab></contrib></contrib-group></article-meta></front><body>x</body></article>",
            ".xml",
            ["Ada Negri", "The Group"],
        ),
        ('<meta name="citation_author" content="A"><meta name="citation_author" content="B">x', ".html", ["A", "B"]),
        ('<meta name="Author" content="Negri, Ada">x', ".html", "Negri, Ada"),
        ("---\ntitle: A: b\nauthor: Negri, Ada\n---\nx", ".md", "Negri, Ada"),
        ("---\nauthors:\n  - A\n  - name: B\n    city: Pisa\n---\nx", ".md", ["A", "B"]),
        ("From: Niccolò <n@example.org>\n\nx".encode("cp1252"), ".eml", "Niccolò"),
        ("From: =?utf-8?q?Negri=2C_Ada?= <n@example.org>\n\nx", ".eml", "Negri, Ada"),
    ],
)
def test_authors(read, data, suffix, author):
    assert next(read(data, suffix)).metadata["author"] == author


def word_with_a_comment_and_authors():
    document = docx.Document()
    out = io.BytesIO()
    document.add_comment(document.add_paragraph("The leaf.").runs, "A griffin.")
    document.core_properties.author = "A; B"
    document.save(out)
    return out.getvalue()


def test_word_gives_its_comments_after_its_text(read):
    [found] = read(word_with_a_comment_and_authors(), ".docx")
    assert found.text == "The leaf.\n\nA griffin."


def test_word_gives_each_of_its_authors(read):
    [found] = read(word_with_a_comment_and_authors(), ".docx")
    assert found.metadata["author"] == ["A", "B"]


def test_tei_marks_its_printed_pages_and_keeps_its_text(read):
    tei = nfd("""<TEI><text><p>Title</p><pb n="41"/><p>Città<note>A note.</note> del guar-
        <pb n="42" break="no"/>diano <pb ed="other" n="9"/>e</p><pb n="43"/><pb n="44"/><p>Fine</p><pb/>Plate</text></TEI>""")
    [document] = read(tei, ".xml")
    assert document.text == text(read(tei.replace(" n=", " m="), ".xml"))
    assert cited(document) == [
        ("41", "Città del guar"),
        ("42", "diano e"),
        ("41", "A note."),
        ("44", "Fine"),
        ("", "Plate"),
    ]


def test_a_merged_cell_gives_its_value_to_each_of_its_rows(read):
    cells = [["Holdings"], [], ["Title", "Author"], ["One", "Negri"], ["Two"], ["Three"], ["Four", "Serao"], []]
    book = workbook(merge=["A1:B2", "B4:B5", "A7:A8"], a=cells)
    assert [(row.row, row.metadata["title"], row.metadata.get("Author")) for row in read(book, ".xlsx")] == [
        (4, "One", "Negri"),
        (5, "Two", "Negri"),
        (6, "Three", None),
        (7, "Four", "Serao"),
    ]


@pytest.mark.parametrize(
    ("later", "date"),
    [(["21/02/2024"], "2024-02-01"), (["2/21/2024"], "2024-01-02"), (["21/02/2024", "2/21/2024"], None), ([], None)],
)
def test_a_column_settles_the_order_of_day_and_month(read, later, date):
    table = "text,Date\n" + "".join(f"words,{each}\n" for each in ["01/02/2024", *later])
    assert next(read(table, ".csv")).metadata == {"year": 2024} | (
        {"date": date} if date else {"date_as_written": "01/02/2024"}
    )


SRT = "1\n00:00:01,500 --> 00:00:04,000\n<i>Però</i>\nsì\n\n2\n01:01:23,000 --> 01:01:25,000\nAda: A & B\n"
VTT = """WEBVTT\n\nfirst\n00:01.500 --> 00:04.000 align:start\nPerò <00:02.000>sì<00:03.000>\n\nNOTE not said\n
second\n01:01:23.000 --> 01:01:25.000\n<v Ada>A &amp; B</v>\n"""


@pytest.mark.parametrize(("data", "suffix"), [(nfd(VTT), ".vtt"), (SRT.replace("\n", "\r\n").encode("cp1252"), ".srt")])
def test_subtitles_are_one_text_cited_by_time(read, data, suffix):
    [document] = read(data, suffix)
    assert cited(document) == [("0:00:01", "Però sì"), ("1:01:23", "Ada: A & B")]
    assert replace(document, remarks=()) == subtitles.timed([(1.5, " Però\nsì"), (9, " "), (3683, "Ada: A & B")])


def silence():
    with wave.open(out := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(1600))
    return out.getvalue()


def test_a_recording_takes_its_text_from_the_subtitles_beside_it(read):
    [document] = read(silence(), ".wav", near=[(".vtt", "WEBVTT\n"), (".srt", SRT)], max_megabytes=0.001)
    assert document.text == "Però sì Ada: A & B"
    assert document.metadata == {TRANSCRIPTION: ".srt"}


def test_a_recording_with_damaged_subtitles_is_set_aside(read):
    with set_aside("damaged", "The .srt file beside it"):
        read(silence(), ".wav", near=[(".srt", "no times")])


def test_a_recording_without_subtitles_waits_to_be_transcribed(read):
    with set_aside("not transcribed"):
        read(silence(), ".wav")


def test_a_recording_that_is_text_or_a_list_of_other_files_is_set_aside(read, tmp_path):
    (tmp_path / "other.wav").write_bytes(silence())
    for data in ("not sound", "ffconcat version 1.0\nfile other.wav\n"):
        with set_aside("unsupported", "cannot be decoded"):
            read(data, ".mp3")


def test_a_recording_without_pyav_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with set_aside("unsupported", "need PyAV.*speech extra"):
        recordings.read(tmp_path / "talk.wav", [], Decoder())


def test_the_files_beside_a_scan_or_a_recording_are_found_best_first():
    scan, talk = nfd("a/Città.TIF"), "a/talk.mp3"
    others = ["a/Città.txt", "a/Città.tif.ALTO.xml", "b/Città.xml", "a/talk.srt", "a/talk.mp3.vtt", "a/talk.txt"]
    assert beside.candidates([scan, talk, "alone.pdf", *others]) == {
        scan: [(".alto.xml", "a/Città.tif.ALTO.xml"), (".txt", "a/Città.txt")],
        talk: [(".vtt", "a/talk.mp3.vtt"), (".srt", "a/talk.srt")],
    }


def zipped(*members):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in members:
            archive.writestr(name, contents)
    return out.getvalue()


def texts(documents):
    return {document.id("f"): document.text for document in documents}


def test_each_member_of_an_archive_is_read_and_a_bad_one_costs_only_itself(read, tmp_path):
    archive = zipped(
        (nfd("dir/Città.txt"), "one"),
        ("dir\\Città.txt", "two"),
        ("__MACOSX/x.txt", "clutter"),
        ("dir/.hidden.txt", "clutter"),
        ("bad.jsonl", '{"text": "half"}\n{'),
        ("old.doc", "x"),
        ("inner.zip", zipped(("a.csv", "text\nthree\n"), ("bad.docx", "x"))),
        (f"../..{tmp_path}/out.txt", "four"),
        ("talk.srt", SRT),
        ("talk.wav", silence()),
    )
    documents = list(read(archive, ".zip"))
    assert texts(documents) == {
        "f/dir/Città.txt": "one",
        "f/dir/Città (2).txt": "two",
        "f/inner.zip/a.csv:2": "three",
        f"f{tmp_path}/out.txt": "four",
        "f/talk.wav": "Però sì Ada: A & B",
    }
    assert not (tmp_path / "out.txt").exists()
    left_out = documents[0].metadata[LEFT_OUT]
    assert [each.partition(":")[0] for each in left_out] == ["old.doc", "bad.jsonl", "inner.zip/bad.docx"]
    assert "Line 2 is not JSON" in left_out[1]


def test_a_member_that_crashes_its_parser_costs_only_itself(tesseract, tmp_path):
    image, _ = tesseract
    (file := tmp_path / "archive").write_bytes(zipped(("a.png", image.read_bytes()), ("b.txt", "fine")))
    with Reader(Reading(ocr_language="crash"), tmp_path / "scratch") as reader:
        [document] = reader.read(file, ".zip")
    assert document.text == "fine"
    assert "a.png: Its parser crashed" in document.metadata[LEFT_OUT][0]
    assert not list((tmp_path / "scratch").iterdir())


def test_an_archive_with_too_many_members_is_set_aside(read):
    with set_aside("too large", "10,000 members"):
        read(zipped(*((f"{number}.txt", "") for number in range(10_001))), ".zip")


def test_an_archive_that_unpacks_past_the_limit_of_size_is_set_aside(read):
    with set_aside("too large", "unpacks"):
        read(zipped(("a.txt", "x" * 200_000)), ".zip", max_megabytes=0.01)


def test_archives_are_read_five_deep_and_no_deeper(read):
    nested = zipped(("a.txt", "deep"))
    for _ in range(4):
        nested = zipped(("z.zip", nested))
    assert text(read(nested, ".zip")) == "deep"
    with set_aside("too large", "only 5 deep"):
        read(zipped(("z.zip", nested)), ".zip")


def test_an_archive_with_no_readable_member_is_set_aside(read):
    with set_aside("unsupported", "None of its members can be read. a.doc: Files that end in .doc"):
        read(zipped(("a.doc", "x")), ".zip")


def test_a_mail_gives_its_body_its_attachments_and_what_it_forwards(read):
    earlier, mail = EmailMessage(), EmailMessage()
    earlier["Subject"] = "Offer"
    earlier.set_content('<meta charset="utf-8"><p>Река<script>x()</script>', subtype="html", charset="koi8-r")
    earlier.add_attachment(word("A list"), "application", "octet-stream", filename="list.docx")
    mail["Subject"], mail["From"], mail["Date"] = "Novità", "a@example.org", "Thu, 1 Feb 2024 23:30:00 -0500"
    mail.set_content("Però sì")
    mail.add_alternative("<p>Però <b>sì</b>", subtype="html")
    mail.add_attachment("Река", charset="koi8-r", filename="città.txt")
    mail.add_attachment(earlier)
    documents = list(read(mail.as_bytes(), ".eml"))
    assert documents[0].metadata == {"title": "Novità", "author": "a@example.org", "date": "2024-02-01", "year": 2024}
    assert texts(documents) == {
        "f": "Novità\n\nPerò sì",
        "f/città.txt": "Река",
        "f/forwarded.eml": "Offer\n\n" + "Река",
        "f/forwarded.eml/list.docx": "A list",
    }
