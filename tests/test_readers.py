import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from arno import Refused
from arno.tasks import evaluation, ingestion, passages, queries, readers
from arno.tasks.queries import Query
from arno.tasks.readers import Judgment
from corpora import WORDS, write_beir

RECORD = '{"_id": "7", "title": "Città", "text": "però sì"}'


def read(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    return [(document.id, document.text) for document in readers.documents(tmp_path / name, name)]


@pytest.mark.parametrize(
    "data",
    [
        f"{RECORD}\n".encode(),
        f"\r\n{RECORD}\r\n\r\n".encode("utf-8-sig"),
        f"{RECORD}\r\n".encode("utf-16"),
        '{"ID": 7, "Title": "Città", "Text": "però sì"}'.encode(),
        '{"id": 7.0, "title": null, "contents": "Città però sì"}'.encode(),
    ],
)
def test_jsonl_as_people_save_it(tmp_path, data):
    assert read(tmp_path, "c.jsonl", data) == [("7", "Città però sì")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
def test_text_as_people_save_it(tmp_path, encoding):
    assert read(tmp_path, "a.TXT", "Città\r\nperò sì\r\n".encode(encoding)) == [("a.TXT", "Città\nperò sì")]


def test_parquet(tmp_path):
    pq.write_table(pa.Table.from_pylist([json.loads(RECORD) | {"year": 1999}]), tmp_path / "c.parquet")
    [document] = readers.documents(tmp_path / "c.parquet", "c.parquet")
    assert (document.id, document.text, document.metadata) == ("7", "Città però sì", {"title": "Città", "year": 1999})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"_id": "1", "text": ', "is not JSON"),
        (b"[1]", "is a list"),
        (b'{"_id": "1", "abstract": "x"}', "has no text field"),
        (b'{"_id": null, "text": "x"}', "_id must be"),
        (b'{"_id": "1", "text": 5}', "must be a string"),
        (RECORD.encode("latin-1"), "Save the file as UTF-8"),
    ],
)
def test_a_malformed_record_is_refused_with_its_file_and_line(tmp_path, line, message):
    with pytest.raises(Refused, match=rf"c\.jsonl, line 3.*{message}"):
        read(tmp_path, "c.jsonl", RECORD.encode() + b"\n\n" + line)


@pytest.mark.parametrize(
    "text",
    [
        "query-id\tcorpus-id\tscore\nq 1\td1\t2\n",
        "q 1\td1\t2",
        '\ufeff"Query-ID";"Corpus-ID";"Score"\r\n;;\r\n"q 1";d1;2,0\r\n',
        "score,query-id,corpus-id\n2,q 1,d1\n",
        "q 1\t0\td1\t2\n",
    ],
)
def test_judgments_as_people_save_them(tmp_path, text):
    (tmp_path / "test.tsv").write_bytes(text.encode())
    assert list(readers.judgments(tmp_path / "test.tsv", "test.tsv")) == [Judgment("q 1", "d1", 2)]


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    from tokenizers import Tokenizer

    inner = Tokenizer.from_file(str(tiny_model / "tokenizer.json"))
    inner.no_truncation()
    return lambda text, **_: {"offset_mapping": inner.encode(text, add_special_tokens=False).offsets}


pieces = st.sampled_from([*WORDS[:5], " ", " ", ". ", "\n\n", "x" * 60, "東京", "é", "\u200b"])


@given(st.lists(pieces, max_size=120).map("".join).map(str.strip), st.integers(1, 30))
def test_passages_fit_the_window_and_lose_no_text(tokenizer, text, limit):
    cut = list(passages.cut(text, tokenizer, limit))
    assert "".join("".join(piece.split()) for piece, _ in cut) == "".join(text.split())
    assert all(length == len(tokenizer(piece)["offset_mapping"]) <= limit for piece, length in cut)


some_queries = st.lists(st.builds(Query, st.text("123", max_size=2), st.text("aA b", max_size=3), st.just({"d": 1})))


@given(st.fixed_dictionaries({}, optional=dict.fromkeys(queries.SPLITS, some_queries)), some_queries)
def test_test_queries_never_reach_training_or_validation(judged, synthetic):
    split = queries.split(judged, synthetic)
    if judged.get("test"):
        assert split["test"] == judged["test"]
    for held, others in (("test", split["train"] + split["validation"]), ("validation", split["train"])):
        assert not {q.id for q in split[held]} & {q.id for q in others}
        assert not {tuple(q.text.lower().split()) for q in split[held]} & {
            tuple(q.text.lower().split()) for q in others
        }


def test_measures_have_their_textbook_values():
    ranking = {f"d{n}": 1 / n for n in range(1, 21)}
    asked = [Query("a", "", {"d3": 1}), Query("b", "", {"d11": 1, "absent": 1}), Query("c", "", {"d1": 1})]
    scores = evaluation.measure(asked, [ranking, ranking, {}])
    assert scores == {"ndcg@10": [0.5, 0, 0], "recall@100": [1, 0.5, 0], "mrr@10": [pytest.approx(1 / 3), 0, 0]}


def test_the_interval_is_paired():
    base = [n / 100 for n in range(60)]
    gain = evaluation.interval([score + 0.01 + n % 2 / 100 for n, score in enumerate(base)], base, seed=0)
    assert 0.01 < gain["low"] < gain["mean"] == pytest.approx(0.015)
    assert gain["high"] < 0.02


def test_judgments_are_found_in_any_case_and_an_empty_file_is_refused(tmp_path):
    texts = write_beir(tmp_path)
    (tmp_path / "queries.jsonl").rename(tmp_path / "Queries.JSONL")
    file = (tmp_path / "qrels/test.tsv").rename(tmp_path / "qrels/TEST.TSV")
    assert len(ingestion._judged(tmp_path, texts)["test"]) == 20
    file.write_text("")
    with pytest.raises(Refused, match=r"No judgment in qrels/TEST\.TSV"):
        ingestion._judged(tmp_path, texts)
