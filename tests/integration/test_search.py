"""A collection as a scholar searches it, and as a librarian keeps it."""

import csv
import os
import shutil
import unicodedata
import zipfile
from concurrent.futures import ThreadPoolExecutor

import openpyxl
import pytest

import arno
from arno.documents import DOUBTFUL
from arno.tasks.collection import file_news
from arno.tasks.collection.inventory import InventoryEntry
from support.indexing import contents, sentence
from support.indexing import index as index
from support.lab import holders


def ids(query, **options):
    return sorted(hit.id for hit in arno.search("c", query, **{"mode": "keyword", "k": 50} | options))


def steps(answer):
    return [step["name"] for step in answer.steps]


@pytest.mark.slow
def test_a_scholar_searches_by_words_operators_passages_and_fields(lab, index, tiny_model, tmp_path):
    lab.write("docs/romanzi/a.txt", " ".join(f"Il vampiro dorme nella cripta numero {n}." for n in range(23)))
    lab.write("docs/romanzi/b.txt", "La notte dei vampiri era lunga.")
    lab.write("docs/saggi/c.txt", "Del vampirismo, e dell'acqua della notte.")
    lab.write("docs/sheet.csv", "File;Autore;Anno\na.txt;Prima;1860\nb.txt;Seconda;1890\nc.txt;Prima;1920\nx.txt;;\n")
    first = index("--metadata", "docs/sheet.csv")
    assert "Keyword search is in Italian, as detected" in first.json["summary"][-1]
    assert [line for line in first.json["attention"] if "x.txt" in line] == first.json["attention"] != []
    a = "romanzi/a.txt"
    b = "romanzi/b.txt"
    c = "saggi/c.txt"

    # Keywords match by their Italian stems, and operators count only when asked for.
    assert ids("vampiri") == [a, b, c]
    assert ids("l'acqua") == [c]
    assert ids("la cripta") == [a]
    for query, expected in {'"notte dei"': [b], '"dei notte"': [], "vampiris*": [c], "vampiri -notte": [a]}.items():
        assert ids(query, operators=True) == expected
    assert ids("vampiri -notte") == [a, b, c]
    assert ids('"la notte" cripta', operators=True, mode="hybrid") == [b]
    assert ids("acqua -22", operators=True, mode="vector") == [b, c]

    # Fields filter by value, range and pattern.
    for where, expected in (("1860..1890", [a, b]), ("1890..", [b, c]), ([1860, "..1000"], [a])):
        assert ids("vampiri", where={"year": where}) == expected
    assert ids("vampiri", where={"source": "romanzi/*", "Author": "Prima"}, mode="hybrid") == [a]
    assert (
        "The fields are: anno, author, autore, id, source, year"
        in lab.text("search", "c", "x", "--where", "yaer=1", expect=2).err
    )

    # Passages come in pages, with the places of the matching words.
    pages = [arno.search("c", "cripta", passages=True, offset=offset) for offset in (0, 10, 20)]
    hits = [hit for page in pages for hit in page]
    assert len({hit.passage for hit in hits}) == len(hits) == pages[0].total > 10
    assert [hit.text[start:end] for hit in hits for start, end in hit.spans] == ["cripta"] * 23

    # Totals and facets count only the documents that have the words.
    answer = lab.arno("search", "c", "notte", "--mode", "keyword", "--facet", "author", "-k", 1).json
    assert answer["total"] == 2
    assert answer["facets"] == {"author": {"Prima": 1, "Seconda": 1}}
    for mode in ("hybrid", "vector"):
        in_one = arno.search("c", "acqua", mode=mode, facets=["author"])
        assert in_one.total == 1
        assert in_one.facets == {"author": {"Prima": 1}}
        assert in_one.ranked == len(in_one) == 3
    assert arno.search("c", "", facets=["author"]).facets == {"author": {"Prima": 2, "Seconda": 1}}

    # A hit says whether it matched by words or by meaning.
    assert [(hit.id, hit.matched) for hit in arno.search("c", "acqua", 1)] == [(c, "both")]
    assert {(hit.matched, hit.spans, hit.score < 0.5) for hit in arno.search("c", "carbonara")} == {
        ("meaning", (), True)
    }
    assert "None of these has the query's words" in lab.text("search", "c", "carbonara").out

    # One searcher serves many threads.
    searcher = arno.Searcher("c")
    queries = ["notte", "cripta 7", "acqua", "bapa"] * 10
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(searcher.search, queries)) == [arno.search("c", query) for query in queries]

    # A cross-encoder reranks the hits, and another kind of model is refused.
    import transformers

    config = transformers.BertConfig.from_pretrained(tiny_model, num_labels=1)
    transformers.BertForSequenceClassification(config).save_pretrained(reranker := tmp_path / "reranker")
    transformers.AutoTokenizer.from_pretrained(tiny_model).save_pretrained(reranker)
    reranked = searcher.search("notte", rerank=str(reranker))
    assert sorted(hit.id for hit in reranked) == [a, b, c]
    assert 1 > reranked[0].score >= reranked[1].score >= reranked[2].score > 0
    with pytest.raises(arno.Refused, match="not a cross-encoder"):
        searcher.search("notte", rerank=str(tiny_model))

    # The metadata may come from a workbook, and an edit to it embeds nothing.
    book = openpyxl.Workbook()
    with open("docs/sheet.csv") as saved:
        for row in [["Catalogo"], [], *csv.reader(saved, delimiter=";")]:
            book.active.append([int(cell) if cell.isdigit() else cell for cell in row])
    book.save("sheet.xlsx")
    assert lab.arno("run", "index", "--name", "c", "--metadata", "sheet.xlsx").result["documents"]["unchanged"] == 3
    book.active["C4"] = 1861
    book.save("sheet.xlsx")
    edited = index()
    assert steps(edited) == ["describe", "update"]
    assert edited.result["documents"]["changed"] == 1
    assert ids("vampiri", where={"year": 1861}) == [a]

    # A withdrawal keeps the other documents' fields.
    lab.text("withdraw", "docs/saggi/c.txt", "--yes")
    assert ids("vampiri", where={"year": "1861.."}) == [a, b]
    assert holders(lab.home, "vampirismo") == []


@pytest.mark.slow
def test_night_after_night_nothing_goes_or_appears_unnoticed(lab, index):
    for number, name in enumerate(["a.txt", "b.txt", "c.txt", "d.txt", "share/x/e.txt", "old/f.txt", "embargo/g.txt"]):
        lab.write(f"docs/{name}", f"{sentence(number)[:-1]} word{name[-5]}.")
    lab.write("docs/t.jsonl", '{"id": "t", "text": "wordt"}\n')
    assert "no earlier run" in lab.text("run", "index", "--name", "c", expect=2).err
    index("--exclude", "embargo/", "--language", "en")

    # Files move, break and go, and the next run reports each.
    shutil.move("docs/share/x", "away")
    os.rename("docs/old", "docs/new")
    lab.write("docs/t.jsonl", '{"id": "t", "te')
    lab.write("docs/a.txt", "")
    os.remove("docs/b.txt")
    night = lab.arno("run", "index", "--name", "c")
    assert ids("worda wordb worde wordf wordg wordt") == ["a.txt", "new/f.txt", "share/x/e.txt", "t"]
    assert [line.partition(".")[0] for line in night.json["attention"]] == [
        "Held back: the folder share/ has gone from the source, and its 1 file can still be found",
        "Kept with its last good text, as it is now empty: a",
        "Kept with its last good text, as it is now damaged: t",
        "Removed, as the source no longer has it: b",
        "Removed, as the source no longer has it: old/f",
    ]
    report = (lab.home / "namespace/internal/default/releases/c/2.html").read_text()
    for words in ("folder share/", "damaged: t.jsonl", "has it: b.txt"):
        assert words in report

    # A quiet night repeats the warnings that still hold.
    quiet = lab.arno("run", "index", "--name", "c")
    assert steps(quiet) == []
    assert quiet.json["attention"] == night.json["attention"][:3]

    # Changed settings are reported, and lose none of the text that was kept.
    forgetful = index("--chunk-tokens", 20, "--reset", "language")
    assert ids("worda worde wordg wordt") == ["a.txt", "share/x/e.txt", "t"]
    assert forgetful.json["attention"][:2] == [
        "The setting --chunk-tokens was not set in the last run, and is now 20.",
        "The setting --language was english in the last run, and is now not set.",
    ]

    # Confirming the removals drops the folder that was held back.
    confirmed = lab.arno("run", "index", "--name", "c", "--confirm-removals")
    assert steps(confirmed) == ["update"]
    assert ids("worda worde") == ["a.txt"]

    # A new --exclude replaces the old one, and the run says what that lets in.
    lab.write("docs/a.txt", "mended")
    assert "Write it as /new/" in index("--exclude", "docs/new/", expect=2).err
    opened = index("--chunk-tokens", 20, "--exclude", "new/")
    assert [each["path"] for each in opened.result["kept"]] == ["t.jsonl"]
    assert "The last run left out 1 file that this one takes: embargo/g.txt" in opened.json["attention"]
    assert ids("worda mended wordf wordg") == ["a.txt", "embargo/g.txt"]


@pytest.mark.slow
def test_works_are_found_by_title_author_years_and_words_as_printed(lab, index, monkeypatch):
    texts = {
        "donna": "La mia fanciullezza fu libera e gagliarda.",
        "critica": "Sibilla Aleramo scrisse Una donna. Aleramo, una donna libera, e ancora Sibilla Aleramo.",
        "citato": f"{'Torre vento torre. ' * 6}{sentence(7)} {sentence(8)} Poi venne il vento sulla torre, e {sentence(9)}",
        "ripetuto": "Torre, vento, torre, vento.",
        "altra": "Il mare era calmo.",
        "righe": "Suona il campa-\nnile antico. La digi\xadtalizzazione è finita. ISBN 978-88-7000-123-5",
        "lingue": "カタログをつくりました。 עַל שֻׁלְחָן τῷ δήμῳ",
        "lungo": " ".join(f"{sentence(n)[:-1]} fine{n}. inizio{n}" for n in range(5)),
    }
    for name, text in texts.items():
        lab.write(f"docs/{name}.txt", text)
    rows = [
        'donna.txt,Una donna,"Aleramo, Sibilla",1850-1855',
        "critica.txt,Saggi,Autrice Prima,ca. 1850",
        "altra.txt,La donna del mare e una storia,Autrice Seconda,1900",
    ]
    lab.write("sheet.csv", "\n".join(["file,title,author,year", *rows]))
    index("--metadata", "sheet.csv", "--language", "it")

    # A work that is asked for by its title or its author comes first, before those that mention it.
    for mode in ("hybrid", "keyword"):
        for query in ("Sibilla Aleramo", '"sibilla aleramo"', "Una donna", '"una donna"', "aleramo fanciullezza"):
            first = arno.search("c", query, mode=mode, operators=True)[0]
            assert (first.id, first.missing) == ("donna.txt", ()), (mode, query)
            assert first.matched != "meaning"
    assert ids("libera -saggi", operators=True) == ["donna.txt"]
    assert ids("aleramo", passages=True) == ["critica.txt"] * len(ids("aleramo", passages=True))
    assert "by title or author" in lab.text("search", "c", "Autrice Seconda").out.splitlines()[0]

    # A quotation needs no quotation marks, though another passage has its words more often.
    for mode in ("hybrid", "keyword"):
        first = arno.search("c", "il vento sulla torre", mode=mode)[0]
        assert first.id == "citato.txt"
        assert first.text[slice(*first.cited)] == "il vento sulla torre"

    # A work that is not held is told from one that is, in every mode.
    for mode in ("hybrid", "keyword", "vector"):
        assert arno.search("c", "Aleramo Moby Dick", mode=mode, count=True).with_all_words == 0
        assert arno.search("c", "Aleramo gagliarda", mode=mode, count=True).with_all_words == 1
    assert "No passage has all of the query's words" in lab.text("search", "c", "Aleramo Moby").out

    # A range of years finds the spans that reach into it, and says what has no year.
    assert ids("", where={"year": "1853..1860"}) == ["donna.txt"]
    assert ids("", where={"year": "1850..1850"}) == ["critica.txt", "donna.txt"]
    assert ids("", where={"year": "1856.."}) == ["altra.txt"]
    assert "leaves out 1 document with no year" in lab.text("search", "c", "mare antico", "--where", "year=1800..").out

    # Words and phrases are found as they are printed, and across two passages.
    for query in ("digitalizzazione", "9788870001235", '"il campanile antico"', '"la digitalizzazione"'):
        assert ids(query, operators=True) == ["righe.txt"], query
    for query in ("カタログ", "つくりました", "שלחן", "δημω", '"על שלחן"'):
        assert ids(query, operators=True) == ["lingue.txt"], query
    first, second = arno.Searcher("c").passages("lungo.txt", count=2)
    for length in (1, 3):
        ending, start = (" ".join(part) for part in (first.text.split()[-length:], second.text.split()[:length]))
        [hit] = arno.search("c", f'"{ending} {start}"', operators=True, passages=True)
        assert hit.passage == 0
        assert hit.text[slice(*hit.cited)] == ending
        assert ids(f'fine0 -"{ending} {start}"', operators=True) == []
    for longest in ("東" * 300, "a " * 150, "カ" * 300, "שלחן " * 60):
        assert ids(f'"{longest}"', operators=True) == []

    # When the rules for words change, the next run writes the index again and embeds nothing.
    assert steps(index()) == []
    monkeypatch.setattr("arno.tasks.shared.indexes.RULES", 99)
    assert steps(index())[-1:] == ["update"]


def test_ocr_of_low_confidence_is_reported_by_page():
    said = file_news.of_reading(
        [InventoryEntry("a.pdf", b"a"), InventoryEntry("b.pdf", b"b")], {b"a": {DOUBTFUL: [2, 5]}}
    )
    assert list(said) == ["OCR has low confidence in a.pdf, on pages 2, 5."]


def test_what_nfs_leaves_is_no_part_of_a_source(lab):
    lab.write("docs/a.txt", "river")
    before = arno.source("docs")
    lab.write("docs/.nfs000000000a1b2c3d00000007", "deleted while open")
    assert arno.source("docs") == before


@pytest.mark.slow
def test_every_awkward_file_is_found_and_both_flows_read_alike(lab, index, shared_data, tiny_model):
    shutil.copytree(shared_data / "awkward", "docs", copy_function=shutil.copyfile)
    os.chmod("docs", 0o755)
    shutil.copyfile("docs/upside-down.pdf", "docs/corrected.pdf")
    lab.write("docs/corrected.txt", "Una trascrizione emendata")
    lab.write(
        "docs/talk.vtt", "WEBVTT\n\n00:01.000 --> 00:02.000\nBuon giorno\n\n01:23.000 --> 01:25.000\nUn astrolabio\n"
    )
    with zipfile.ZipFile("docs/gift.zip", "w") as gift:
        gift.writestr("good.txt", "dono")
        gift.writestr("bad.pdf", "not this")
    first = index("--exclude", "Riservatò/", "--chunk-tokens", 0)
    assert first.result["skipped"] == []
    assert first.json["attention"][0].startswith("Not read, within gift.zip: bad.pdf")

    def one(query, **where):
        [hit] = arno.search("c", query, mode="keyword", where=where)
        return hit

    # Each awkward file is found by a word that it holds.
    expected = {"mappamondo": "upside-down.pdf", "salterio": "stamped-scan.pdf", "antifonario": "hyphens.pdf"}
    expected |= {"Bestiario": "filled-form.pdf", "grifone": "comments.docx", "Molière": "nfd-text.txt"}
    expected |= {"portolano": "alto.xml", "incunabolo": "mail.eml", "cartulario": "bundle.zip"}
    expected |= {"campanile": "ocr-lines.txt", "emendata": "corrected.pdf"}
    assert {query: one(query).source for query in expected} == expected
    assert [one(query).label for query in ("meridiana", "astrolabio", "emendata")] == ["137", "0:01:23", "1"]
    assert one("darsena", autore="Autrice Prima").id == "merged.xlsx:3"
    assert ids("ornitorinco") == []
    assert unicodedata.normalize("NFC", one("appunto", source="Senilità.txt").source) == "Senilità.txt"
    assert one("lanterna", author="Autrice Prima").label == "42"
    assert "libertà" in one("libertà").text

    # A run says when a PDF's transcription has gone, and shorter passages keep their pages.
    os.remove("docs/corrected.txt")
    second = lab.arno("run", "index", "--name", "c", "--exclude", "[]", "--chunk-tokens", 30)
    assert any(line.endswith("corrected.txt. It gave the text of corrected.pdf.") for line in second.json["attention"])
    lab.write("docs/corrected.txt", "Emendata di nuovo")
    lab.arno("run", "index", "--name", "c")
    assert one("meridiana").page == 2
    assert one("meridiana").label == "137"

    # The research flow reads the same passages as the index flow.
    lab.arno(
        "run", "research", "--source", "docs", "--name", "r", "--model", tiny_model, "--epochs", 0, "--chunk-tokens", 30
    )
    same = ("id", "source", "passage", "page", "labels", "text", "metadata")
    assert [[row[name] for name in same] for row in contents("r")] == [
        [row[name] for name in same] for row in contents("c")
    ]


@pytest.mark.long
def test_recordings_are_transcribed_with_their_times(lab, index, shared_data):
    import wave

    clips = sorted((shared_data / "speech").glob("*.wav"))
    with wave.open(str(lab.write("docs/reading.wav", "")), "wb") as out:
        out.setparams((1, 2, 16_000, 0, "NONE", ""))
        for clip in clips:  # at 0, 40 and 80 s
            with wave.open(str(clip)) as sound:
                out.writeframes(sound.readframes(sound.getnframes()).ljust(40 * 32_000, b"\0"))
    shutil.copyfile(clips[0], "docs/subtitled.wav")
    lab.write("docs/subtitled.srt", "1\n00:00:03,000 --> 00:00:05,000\nastrolabio\n")
    first = index("--speech-model", "openai/whisper-tiny")
    assert steps(first)[:2] == ["extract", "transcribe"]
    assert first.result["skipped"] == []
    times = [arno.search("c", word, mode="keyword")[0].label for word in ("leisure", "selfish", "respectable")]
    seconds = [60 * int(time[2:4]) + int(time[5:]) for time in times]
    assert [start - 1 <= found <= start + 7 for found, start in zip(seconds, (0, 40, 80), strict=True)] == [True] * 3, (
        times
    )
    assert [(hit.id, hit.label) for hit in arno.search("c", "astrolabio", mode="keyword")] == [
        ("subtitled.wav", "0:00:03")
    ]
    assert steps(lab.arno("run", "index", "--name", "c")) == []
