import pytest
from hypothesis import given
from hypothesis import strategies as st

from arno import Refused
from arno.documents.decoding import Decoder
from arno.tasks.research import evaluation, ingestion, judgments, queries, ranking_measures
from arno.tasks.research.judgments import Judgment
from arno.tasks.research.queries import JudgedQuery
from arno.tasks.shared import passages
from support.corpora import WORDS, write_beir

NAMES = [f"d{number}" for number in range(30)]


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
    assert list(judgments.judgments(tmp_path / "test.tsv", "test.tsv", Decoder())) == [Judgment("q 1", "d1", 2)]


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    from tokenizers import Tokenizer

    inner = Tokenizer.from_file(str(tiny_model / "tokenizer.json"))
    inner.no_truncation()
    return inner


pieces = st.sampled_from([*WORDS[:5], " ", " ", ". ", "\n\n", "x" * 60, "東京", "é", "\u200b"])


@given(st.lists(pieces, max_size=120).map("".join).map(str.strip), st.integers(1, 30))
def test_passages_fit_the_window_and_lose_no_text(tokenizer, text, limit):
    cut = list(passages.cut(text, tokenizer, limit))
    assert "".join("".join(piece.split()) for piece, _ in cut) == "".join(text.split())
    assert all(length == len(tokenizer.encode(piece, add_special_tokens=False)) <= limit for piece, length in cut)


some_queries = st.lists(
    st.builds(JudgedQuery, st.text("123", max_size=2), st.text("aA b", max_size=3), st.just({"d": 1}))
)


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
    asked = [
        JudgedQuery("a", "", {"d3": 1}),
        JudgedQuery("b", "", {"d11": 1, "absent": 1}),
        JudgedQuery("c", "", {"d1": 1}),
    ]
    scores = evaluation.measure(asked, [ranking, ranking, {}])
    assert scores == {"ndcg@10": [0.5, 0, 0], "recall@100": [1, 0.5, 0], "mrr@10": [pytest.approx(1 / 3), 0, 0]}


def test_the_interval_is_paired():
    base = [n / 100 for n in range(60)]
    gain = evaluation.interval([score + 0.01 + n % 2 / 100 for n, score in enumerate(base)], base, seed=0)
    assert 0.01 < gain["low"] < gain["mean"] == pytest.approx(0.015)
    assert gain["high"] < 0.02


def test_queries_and_judgments_are_found_under_names_in_any_case(tmp_path):
    texts = write_beir(tmp_path)
    (tmp_path / "queries.jsonl").rename(tmp_path / "Queries.JSONL")
    (tmp_path / "qrels/test.tsv").rename(tmp_path / "qrels/TEST.TSV")
    assert len(ingestion._judged(tmp_path, texts, tmp_path, None, [])["test"]) == 20


def test_an_empty_file_of_judgments_is_refused(tmp_path):
    texts = write_beir(tmp_path)
    (tmp_path / "queries.jsonl").rename(tmp_path / "Queries.JSONL")
    file = (tmp_path / "qrels/test.tsv").rename(tmp_path / "qrels/TEST.TSV")
    file.write_text("")
    with pytest.raises(Refused, match=r"No judgment in qrels/TEST\.TSV"):
        ingestion._judged(tmp_path, texts, tmp_path, None, [])


@given(
    st.dictionaries(st.sampled_from(NAMES), st.integers(0, 3), min_size=1),
    st.dictionaries(st.sampled_from(NAMES), st.integers(-8, 8).map(lambda score: score / 4), min_size=1),
)
def test_the_measures_are_those_of_trec_eval(judged, scores):
    pytrec_eval = pytest.importorskip("pytrec_eval", reason="it has no wheel for arm64")
    wanted = {"ndcg_cut.10", "recall.5", "recip_rank"}
    order = ranking_measures.ranked(scores)
    assert {
        "ndcg_cut_10": ranking_measures.ndcg(order, judged, 10),
        "recall_5": ranking_measures.recall(order, judged, 5),
        "recip_rank": ranking_measures.reciprocal_rank(order, judged),
    } == pytest.approx(pytrec_eval.RelevanceEvaluator({"q": judged}, wanted).evaluate({"q": scores})["q"], abs=1e-9)
