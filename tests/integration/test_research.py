"""The research flow: with a tiny model for its plumbing, and a real one for its quality."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import arno
from arno.models import embedding_models
from support.corpora import WORDS, write_beir
from support.lab import REAL_MODEL, unavailable


def research(lab, model, *words, expect=0):
    return lab.arno("run", "research", "--source", "data", "--name", "r", "--model", model, *words, expect=expect)


@pytest.mark.slow
def test_from_documents_to_search(lab, tiny_model):
    texts = write_beir(lab.folder / "data")
    with (lab.folder / "data/qrels/test.tsv").open("a") as file:
        file.write("qd0\tnowhere\t1\n")

    # With no epochs, nothing is tuned.
    base = research(lab, tiny_model, "--epochs", 0)
    assert "1 judgment(s) in qrels/test.tsv point at no document" in base.err
    assert base.result["scores"]["tuned"] is None
    assert base.result["scores"]["bm25"]["ndcg@10"] > 0.9

    # Tuning reuses the base model's work, and a repeat reuses everything.
    tuned = research(lab, tiny_model)
    assert [(step["name"], step["state"]) for step in tuned.steps] == [
        ("ingest", "reused"),
        ("embed", "reused"),
        *((name, "done") for name in ("finetune", "embed", "evaluate", "publish")),
    ]
    assert tuned.result["scores"]["base"] == base.result["scores"]["base"]
    assert set(tuned.result["scores"]["tuned"]) == {"ndcg@10", "recall@100", "mrr@10"}
    again = research(lab, tiny_model)
    assert set(again.states) == {"reused"}
    assert again.result["release"] == "r@2"

    # The release holds the scores that chose the winner, and a card.
    parts = arno.release("r")
    validation = parts["scores"].value["validation"]["ndcg@10"]
    assert validation[tuned.result["winner"]] == max(validation.values())
    assert len(pq.read_table(parts["scores"].path() / "per_query.parquet")) == 3 * 20
    assert "95% interval" in parts["card"].path().read_text()

    # The vectors are the library's own, with the model's prompts.
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(tiny_model))
    stored = pq.read_table(f"{base.step('embed')['output']['uri']}/vectors")
    expected = model.encode([f"p: {text}" for text in texts.values()], normalize_embeddings=True)
    np.testing.assert_allclose(stored["vector"].to_pylist(), expected, atol=1e-5)
    scores = expected @ model.encode(f"q: {texts['d5']}", normalize_embeddings=True)
    hits = lab.arno("search", "r@1", texts["d5"], "-k", 3).json["hits"]
    assert [hit["id"] for hit in hits] == [f"d{row}" for row in np.argsort(-scores)[:3]]
    assert hits[0]["score"] == pytest.approx(scores.max(), abs=1e-4)
    assert hits[0]["text"] == texts[hits[0]["id"]]
    assert hits[0]["source"] == "corpus.jsonl"

    # A search filters by field, and takes a filter's value as plain text.
    assert {hit.metadata["year"] for hit in arno.search("r", "bapa", 100, where={"year": [2001, 2002]})} == {2001, 2002}
    assert arno.search("r", "bapa", where={"id": "x' OR '1'='1"}) == []

    # The released model loads in the library.
    lab.text("get", "r", "model", "--to", "got")
    assert SentenceTransformer("got/model").encode("bapa").shape == (32,)


def test_a_folder_of_text_gets_synthetic_scores_and_lora_changes_the_model(lab, tiny_model):
    texts = list(write_beir(lab.folder / "unused", 60).values())
    for number in range(6):
        lab.write(f"data/part {number}/notes.md", " ".join(texts[number::6]))
    answer = research(lab, tiny_model, "--lora")
    assert all(scores["synthetic"] for scores in answer.result["scores"].values())
    for shown in (lab.text("show", "last").out, lab.text("releases").out, arno.release("r")["card"].path().read_text()):
        assert "synthetic" in shown.lower()

    # The passages hold a document's whole text, and a search gives each document once.
    rows = pq.read_table(f"{answer.step('ingest')['output']['uri']}/passages").to_pylist()
    assert " ".join(row["text"] for row in rows if row["id"] == "part 0/notes.md") == " ".join(texts[::6])
    assert len(rows) > 6
    assert len({hit.id for hit in arno.search("r", "bapa", 6)}) == 6

    # LoRA changes some weights, and none of the embeddings.
    from safetensors.numpy import load_file

    before, after = (
        load_file(Path(f, "model.safetensors")) for f in (tiny_model, answer.step("finetune")["output"]["uri"])
    )
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert before.keys() == after.keys()
    assert changed
    assert not any("embeddings" in name for name in changed)


@pytest.mark.slow
def test_a_sweep_shares_the_base_and_publishes_the_best_on_validation(lab, tiny_model):
    write_beir(lab.folder / "data")
    grid = ("--learning-rates", 1e-6, 0.003, "--epochs", "[3]")
    answer = lab.arno("run", "sweep", "--source", "data", "--name", "s", "--model", tiny_model, *grid)
    names = Counter(step["name"] for step in answer.steps)
    assert names == {"ingest": 1, "finetune": 2, "embed": 3, "evaluate": 1, "publish": 1}
    validation = arno.release("s")["scores"].value["validation"]["ndcg@10"]
    assert answer.result["winner"] == max(validation, key=validation.get) == "rate 0.003, epochs 3, batch 16"
    tuned = [step["output"]["digest"] for step in answer.steps if step["name"] == "finetune"]
    assert arno.release("s")["model"].digest == tuned[1]


def test_training_that_continues_from_a_checkpoint_ends_with_the_same_weights(lab, tiny_model):
    write_beir(lab.folder / "data", 80)
    lab.overlay("policy.checkpoint_minutes = 0")
    lab.code(f"""
        from arno import tasks
        @step
        def tune(ctx, corpus, model, stumble):
            saved, real = [], ctx.checkpoint
            def checkpoint(folder):
                real(folder)
                saved.append(folder)
                assert len(saved) != stumble
            ctx.checkpoint = checkpoint
            import sentence_transformers
            return tasks.finetune.body(ctx, corpus, model, epochs=2)
        @flow
        def main():
            corpus = tasks.ingest(source("data"), model := source({str(tiny_model)!r}))
            return [tune.with_options(retries=9)(corpus, model, n).digest for n in (0, 5)]
    """)
    answer = lab.run()
    assert "Continuing after step 5" in answer.err
    assert answer.result[0] == answer.result[1]


def test_batches_by_token_budget_give_the_librarys_vectors(tiny_model, monkeypatch):
    monkeypatch.setattr(embedding_models, "_BLOCK", 16)
    monkeypatch.setattr(embedding_models, "_TOKENS_A_BATCH", (100, 100))
    model = embedding_models.load(tiny_model)
    texts = [" ".join(WORDS[: n * 7 % 60]) for n in range(50)]
    expected = model.encode_query(texts, normalize_embeddings=True)
    np.testing.assert_allclose(embedding_models.encode(model, texts, "query"), expected, atol=1e-5)
    assert embedding_models.encode(model, [], "query").shape == (0, 32)


@pytest.mark.parametrize(
    ("line", "words", "message"),
    [
        ("{broken", (), "corpus.jsonl, line 151 is not JSON"),
        ('{"_id": "d3", "text": "other"}', (), "id d3 has two different texts: in corpus.jsonl, line 4 and in"),
        ("", ("--chunk-tokens", 500), "at most 44 for this model"),
        ("", ("--source", "nowhere"), "nowhere does not exist"),
        ("", ("--model", "nobody/no-such-model"), "The model nobody/no-such-model"),
        ("", ("--model", "data"), "is not a model"),
    ],
)
def test_bad_input_is_refused_before_any_expensive_step(lab, tiny_model, line, words, message):
    write_beir(lab.folder / "data")
    with (lab.folder / "data/corpus.jsonl").open("a") as file:
        file.write(line)
    answer = research(lab, tiny_model, *words, expect=2)
    assert message in answer.err
    assert {step["name"] for step in answer.steps} <= {"ingest"}


@pytest.mark.slow
def test_a_real_model_from_the_hub_ranks_real_abstracts(lab, shared_data, request):
    if not request.config.has_real_model:
        unavailable(f"{REAL_MODEL} could not be downloaded")
    scifact = shared_data / "scifact"
    data = lab.folder / "data"
    (data / "qrels").mkdir(parents=True)
    rows = (scifact / "qrels/test.tsv").read_text().splitlines()[1:81]
    wanted = {row.split()[1] for row in rows}
    (data / "qrels/test.tsv").write_text("\n".join(rows))
    shutil.copy(scifact / "queries.jsonl", data)
    with (scifact / "corpus.jsonl").open() as lines:
        (data / "corpus.jsonl").write_text("".join(line for line in lines if json.loads(line)["_id"] in wanted))
    scores = research(lab, REAL_MODEL, "--epochs", 0, "--chunk-tokens", 0).result["scores"]
    # Among these few abstracts, chance is below 0.1.
    assert min(scores["base"]["ndcg@10"], scores["bm25"]["ndcg@10"]) > 0.8
    model = arno.release("r")["model"]
    assert model.path().is_relative_to(lab.home / "namespace/public")
    assert lab.workspace.artifacts.manifest(model).copy_of.startswith(f"hf://{REAL_MODEL}@")


def test_the_demo_splits_by_module(tmp_path):
    from arno.cli.running.demo_command import write_corpus

    write_corpus(tmp_path)
    records = map(json.loads, (tmp_path / "corpus.jsonl").read_text().splitlines())
    modules = {record["_id"]: record["module"] for record in records}
    splits = [{modules[row.split()[1]] for row in file.read_text().splitlines()} for file in tmp_path.glob("qrels/*")]
    assert len(splits) == 3
    assert sum(map(len, splits)) == len(set().union(*splits)) > 50
    assert "calendar.isleap" in modules


@pytest.mark.slow
def test_the_keyword_baseline_is_in_the_language_of_the_corpus(lab, tiny_model):
    """Each query has the plural of its document's noun, which only an Italian stemmer takes for the same word."""
    nouns = ["gatt", "cavall", "libr", "alber", "quadr", "giardin", "palazz", "tavol", "ragazz", "mercat"]
    documents = [{"_id": noun, "text": f"Questo è il {noun}o che abbiamo visto ieri nella città."} for noun in nouns]
    lab.write("data/corpus.jsonl", "\n".join(map(json.dumps, documents)))
    lab.write("data/queries.jsonl", "\n".join(json.dumps({"_id": f"q{noun}", "text": f"{noun}i"}) for noun in nouns))
    for split, judged in (("test", nouns[:6]), ("dev", nouns[6:8]), ("train", nouns[8:])):
        rows = "".join(f"q{noun}\t{noun}\t1\n" for noun in judged)
        lab.write(f"data/qrels/{split}.tsv", "query-id\tcorpus-id\tscore\n" + rows)
    done = lab.arno("run", "research", "--source", "data", "--name", "r", "--model", tiny_model, "--epochs", 0)
    assert done.result["scores"]["bm25"]["ndcg@10"] == 1
    assert arno.release("r")["scores"].value["bm25_language"] == "italian"
