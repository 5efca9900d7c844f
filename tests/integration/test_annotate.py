"""`arno run annotate`. The server stands for a model whose answers are known, and that fails on request."""

import json
import os
import threading
from collections import Counter

import pyarrow.parquet as pq
import pytest
from PIL import Image

import arno
from arno.engine import releasing
from support import portals
from support.chats import chat_server
from support.indexing import index as index
from support.indexing import sentence
from support.pdfs import pdf
from support.withdrawing import everywhere

SCHEMA = {
    "properties": {"topic": {"enum": ["river", "bread"]}, "words": {"type": "array", "items": {"type": "string"}}}
}
ASK = ("--prompt", "What is it about?", "--schema", "schema.json", "--server", "chat")


@pytest.fixture
def server(lab):
    tries = Counter()

    def reply(content):
        text = content.rpartition("about?")[2] if isinstance(content, str) else "river"
        tries[text] += 1
        if "busy" in text and tries[text] == 1:
            return 503
        if "huge" in text:
            return 400
        if "stubborn" in text or ("shaky" in text and tries[text] == 1):
            return '{"topic": "other", "words": []}'
        return (
            f"```json\n{json.dumps({'topic': 'river' if 'river' in text else 'bread', 'words': text.split()[:1]})}\n```"
        )

    lab.write("schema.json", json.dumps(SCHEMA))
    with chat_server(reply) as (url, bodies):
        lab.overlay(f'inference.chat = {{url = "{url}", model = "served", revision = "r1"}}')
        yield bodies


def table_of(label):
    return pq.read_table((arno.release(label)["annotations"] / "annotations.parquet").path()).to_pylist()


@pytest.mark.slow
def test_a_guessed_encoding_is_named_and_can_be_settled(lab, server):
    (lab.folder / "rows.txt").write_bytes("id\ttext\r\n1\triver città\r\n2\tbread\r\n".encode("cp850"))
    words = ("run", "annotate", "--source", "rows.txt", "--name", "rows", *ASK)
    assert "rows.txt: It is not UTF-8" in lab.arno(*words).json["attention"][0]
    settled = lab.arno(*words, "--encoding", "cp850")
    assert settled.json["attention"] == []
    assert [row["text"] for row in table_of(settled.result["release"])] == ["river città", "bread"]


@pytest.mark.slow
def test_each_row_is_labelled_or_listed_and_only_what_is_new_is_sent_again(lab, server):
    texts = ["river one", "river one", "busy bread", "shaky river", "stubborn", "huge", "", "bread " * 20]
    rows = [f"r{n},{text},River,Fiat\n" for n, text in enumerate(texts)]
    lab.write("rows.csv", "id,text,topic,model\n" + "".join(rows))
    words = ("run", "annotate", "--source", "rows.csv", *ASK, "--truth-column", "topic", "--max-characters", 50)

    # A sample gives an estimate and publishes nothing.
    tried = lab.arno(*words, "--sample", 3).result
    assert tried["release"] is None
    assert len(tried["sample"]) == 3
    assert tried["estimate"]["to_send"] == 6
    assert lab.arno("releases").json["releases"] == []

    # The whole run labels each row, or says why it could not.
    done = lab.arno(*words)
    table = table_of(done.result["release"])
    assert [row["predicted_topic"] for row in table] == ["river", "river", "bread", "river", None, None, None, "bread"]
    assert "3 tries" in table[4]["error"]
    assert "status 400" in table[5]["error"]
    assert table[6]["error"] == "It has no text."
    assert table[7]["note"] == "The text was cut to --max-characters."
    assert table[0]["words"] == ["river"]
    about = {name: table[0][name] for name in ("id", "source_model", "labelled_by", "model", "revision", "prompt")}
    assert list(about.values()) == ["r0", "Fiat", "model", "served", "r1", "What is it about?\n\n{text}"]
    assert [each["id"] for each in done.result["failures"]] == ["r4", "r5", "r6"]
    assert done.result["scores"]["accuracy"] == 3 / 8
    assert {"true": "River", "labelled": "bread", "count": 2} in done.result["confusions"]

    # Every request carries the schema, and none carries the true label.
    assert all(body["response_format"]["json_schema"]["schema"]["required"] for body in server)
    assert not any("River" in json.dumps(body) for body in server)

    # A later run sends only the new row.
    server.clear()
    assert lab.arno(*words).steps == []
    lab.write("rows.csv", "id,text,topic,model\nnew,river two,,\n" + "".join(rows))
    again = lab.arno("run", "annotate", "--name", "rows-topic").result
    assert again["release"] == "rows-topic@2"
    assert again["sent"] == 1
    assert again["items"] == 9
    assert len(server) == 1

    # Failed rows are sent again on request, and all texts are when the model's revision changes.
    assert lab.arno(*words, "--retry-failed").result["sent"] == 2
    lab.overlay((lab.home / "site.toml").read_text().replace("r1", "r2"))
    assert lab.arno(*words).result["sent"] == 7


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--sensitivity", "restricted"), "cleared for internal data"),
        (("--prompt", "About {txet}?"), "no column txet"),
        (("--prompt", "Is {text} {topic}?", "--truth-column", "topic"), "holds the true labels"),
        (("--collection", "c"), "not both"),
        (("--per", "passage"), "Only a collection has passages"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_sent(lab, server, words, cause):
    lab.write("rows.csv", "text,topic\nriver,river\n")
    assert cause in lab.text("run", "annotate", "--source", "rows.csv", *ASK, *words, expect=2).err
    assert server == []


def test_a_server_is_asked_many_at_a_time_and_one_that_rejects_everything_fails_the_run(lab):
    together = threading.Barrier(4, timeout=60)
    lab.write("rows.csv", "text\n" + "".join(f"row {n}\n" for n in range(8)))
    words = ("run", "annotate", "--source", "rows.csv", "--server", "chat", "--prompt")
    with chat_server(lambda text: f"as number {together.wait()}" if "Count" in text else 400) as (url, _):
        lab.overlay(f'inference.chat = {{url = "{url}", model = "m", concurrency = 4}}')
        release = lab.arno(*words, "Count.").result["release"]
        assert Counter(row["answer"] for row in table_of(release)) == {f"as number {n}": 2 for n in range(4)}
        assert "its own words" in lab.text(*words, "Other.", expect=2).err


def found(**where):
    return sorted(hit.id for hit in arno.search("c", "", where=where))


@pytest.mark.slow
def test_labels_are_fields_of_a_collection_that_follow_its_index_and_its_withdrawals(lab, server, index):
    lab.write("docs/a.txt", f"river bapa. {sentence(1)}\n\n{sentence(2)}")
    lab.write("docs/b.txt", "PLANTEDWORD river bapa")
    lab.write("docs/c.txt", "<b>loaf</b> bapa")
    index()

    # Labels become fields, by which a search can filter and count.
    done = lab.arno("run", "annotate", "--collection", "c", *ASK).result
    assert done["release"] == "c-topic@1"
    assert done["collection"] == "c@2"
    assert done["fields"] == ["topic", "words"]
    assert found(topic="river") == ["a.txt", "b.txt"]
    for mode in ("keyword", "vector", "hybrid"):
        assert [hit.id for hit in arno.search("c", "bapa", where={"Topic": "bread"}, mode=mode)] == ["c.txt"]
    hits = arno.search("c", "bapa", where={"words": "PLANT*"}, facets=["topic"])
    assert hits.facets == {"topic": {"river": 1}}
    assert hits[0].annotations["topic"] == {
        "value": "river",
        "model": "served",
        "revision": "r1",
        "prompt": "What is it about?\n\n{text}",
    }
    assert "Model-labelled: topic=bread" in lab.text("search", "c", "bapa", "--where", "topic=bread").out

    # Passages can be labelled too, under a name of their own.
    by_passage = lab.arno("run", "annotate", "--collection", "c", *ASK, "--per", "passage", "--name", "fine").result
    assert by_passage["fields"] == ["fine.topic", "fine.words"]
    assert arno.search("c", "", facets=["fine.topic"]).facets == {"fine.topic": {"bread": 2, "river": 2}}
    assert {hit.passage for hit in arno.search("c", "", where={"fine.topic": "river"}, passages=True)} == {0}

    # An edited document loses its label, and --annotate sends only the texts that lack one.
    lab.write("docs/c.txt", "river now bapa")
    index()
    assert found(topic="river") == ["a.txt", "b.txt"]
    assert found(topic="bread") == []  # its old label is not the new text's
    server.clear()
    lab.write("docs/d.txt", "<b>loaf</b> bapa cepa")
    followed = index("--annotate").result["annotations"]
    assert {name: each["sent"] for name, each in followed.items()} == {"c-topic": 2, "fine": 2}
    assert len(server) == 4
    assert index("--annotate").steps == []

    # The portal marks labels as a model's, and escapes the documents' text.
    base, link = portals.start(lab)
    api = portals.client(base, link.partition("token=")[2])
    page = api.get("/collections/c", params={"where": "topic=bread"}).text
    assert "Model-labelled" in page
    assert "&lt;b&gt;loaf" in page
    assert "<b>loaf" not in page
    assert "a.txt" not in page
    assert "What is it about?" in api.get("/collections/c/document", params={"id": "a.txt"}).text

    # A withdrawn document leaves no trace, and the other documents keep their labels.
    lab.arno("withdraw", "docs/b.txt", "--yes")
    assert everywhere(lab, "PLANTEDWORD") == []
    assert found(topic="river") == ["a.txt", "c.txt"]
    assert lab.arno("run", "annotate", "--collection", "c", *ASK).result["sent"] == 0

    # Withdrawing the labels leaves the documents searchable.
    lab.arno("withdraw", arno.release("c")["labels.c-topic"].uri, "--yes")
    assert "topic" not in arno.Searcher("c").fields()
    assert len(arno.search("c", "bapa")) == 3


@pytest.mark.slow
def test_pages_and_pictures_go_to_the_model_and_a_restricted_schema_does_not(lab, server, index):
    (lab.folder / "docs").mkdir()
    (lab.folder / "docs/two.pdf").write_bytes(
        pdf([(72, 700, "bapa on the first page")], [(72, 700, "cepa on the second page")])
    )
    Image.new("RGB", (40, 40), "red").save(lab.folder / "docs/red.png")
    lab.write("docs/broken.jpg", "not a picture")
    done = lab.arno("run", "annotate", "--source", "docs", *ASK).result
    places = [(row["id"], row["page"], row["topic"]) for row in table_of(done["release"])]
    assert places == [
        ("broken.jpg", 1, None),
        ("red.png", 1, "river"),
        ("two.pdf", 1, "river"),
        ("two.pdf", 2, "river"),
    ]
    assert all(body["messages"][0]["content"][0]["image_url"]["url"].startswith("data:image/jpeg") for body in server)

    # A collection can be labelled page by page.
    index()
    assert lab.arno("run", "annotate", "--collection", "c", *ASK, "--per", "page").result["items"] == 4
    assert [hit.page for hit in arno.search("c", "cepa", where={"topic": "river"}, mode="keyword")] == [2]

    # A restricted schema is not sent to a server that is not cleared for it.
    lab.write("secret/schema.json", json.dumps(SCHEMA))
    settings = (lab.home / "site.toml").read_text()
    lab.overlay(f'{settings}\nsensitivity."{lab.folder}/secret" = "restricted"')
    server.clear()
    refusal = lab.text("run", "annotate", "--collection", "c", *ASK, "--schema", "secret/schema.json", expect=2)
    assert "cleared for internal data" in refusal.err
    assert server == []


@pytest.mark.slow
def test_the_labels_of_a_server_that_states_no_revision_are_asked_for_at_each_run(lab, index):
    lab.write("docs/a.txt", "river bapa")
    index()
    answer = "old"
    words = ("run", "annotate", "--collection", "c", "--prompt", "Say.", "--server", "chat")
    with chat_server(lambda _: answer) as (url, _):
        lab.overlay(f'inference.chat = {{url = "{url}", model = "served"}}')
        lab.arno(*words)
        answer = "new"
        again = lab.arno(*words)
        assert [row["answer"] for row in table_of(again.result["release"])] == ["new"]
        assert "states no revision" in again.json["attention"][0]
        answer = "newest"
        index("--annotate")
        assert found(answer="newest") == ["a.txt"]


@pytest.mark.slow
def test_labels_are_kept_only_for_the_precision_that_they_were_made_in(lab, tiny_chat_model):
    lab.write("rows.csv", "text\nbapa\nceqe\n")
    words = ("run", "annotate", "--source", "rows.csv", "--model", tiny_chat_model, "--prompt", "Which?")
    words += ("--choices", "red", "green")
    lab.arno(*words, "--precision", "bfloat16")
    assert lab.arno(*words, "--precision", "float32").result["sent"] == 2
    lab.write("rows.csv", "text\nbapa\nceqe\ndiri\n")
    assert lab.arno(*words, "--precision", "float32").result["sent"] == 1


def overtake_once(monkeypatch, name, other_run):
    """Have another run end just as the next one to publish `name` is about to number its version."""
    append = releasing.append
    waiting = [other_run]

    def overtaken(workspace, draft, replacing=None):
        if draft.name == name and waiting:
            waiting.pop()()
        return append(workspace, draft, replacing)

    monkeypatch.setattr(releasing, "append", overtaken)


@pytest.mark.slow
def test_a_run_that_is_overtaken_undoes_nothing_and_a_damaged_annotation_is_named(lab, server, index, monkeypatch):
    def in_another_process(*words):
        return lambda: lab.start("run", *words).wait()

    def ids():
        return sorted(hit.id for hit in arno.search("c", "", facets=["id"]))

    def change_and_index():
        os.remove("docs/deleted.txt")
        lab.write("docs/added.txt", "bread added")
        in_another_process("index", "--name", "c")()

    lab.write("docs/deleted.txt", "river deleted")
    lab.write("docs/a.txt", "river")
    index("--language", "none")
    lab.write("docs/b.txt", "bread")
    overtake_once(monkeypatch, "c", change_and_index)
    index()
    assert ids() == ["a.txt", "added.txt", "b.txt"]

    lab.write("docs/late.txt", "river late")
    overtake_once(monkeypatch, "c", in_another_process("index", "--name", "c"))
    lab.arno("run", "annotate", "--collection", "c", "--name", "topics", *ASK)
    assert ids() == ["a.txt", "added.txt", "b.txt", "late.txt"]
    assert "topic" in arno.Searcher("c").fields()

    table = (arno.release("topics")["annotations"] / "annotations.parquet").path()
    table.chmod(0o644)
    table.write_bytes(b"damaged")
    assert index().json["attention"][0].startswith("The annotation topics is damaged or gone")
    lab.arno("run", "annotate", "--name", "topics")
    assert "topic" in arno.Searcher("c").fields()
