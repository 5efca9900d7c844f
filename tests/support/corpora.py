"""These helpers write a made-up corpus, and a tiny model for it, for tests of plumbing."""

import json
import random
import string
import sys
from pathlib import Path

_FIRST_SYLLABLES = ("ba", "ce", "di", "fo", "gu", "ha", "ki", "lo", "mu", "ne")
_SECOND_SYLLABLES = ("pa", "qe", "ri", "so", "tu", "va", "wi", "xo", "yu", "ze")
WORDS = [first + second for first in _FIRST_SYLLABLES for second in _SECOND_SYLLABLES]


def write_beir(folder, documents=150, seed=0):
    """Write a corpus in BEIR's layout with one query for each document, and return the documents' texts by id.

    The first twenty queries are for testing, and the others are for training.
    """
    generator = random.Random(seed)
    texts = {f"d{n}": " ".join(generator.choices(WORDS, k=12)) + "." for n in range(documents)}
    queries = {f"q{name}": " ".join(text.split()[2:7]) for name, text in texts.items()}
    (folder / "qrels").mkdir(parents=True, exist_ok=True)
    records = [
        {"_id": name, "text": text, "metadata": {"year": 2000 + int(name[1:]) % 3}} for name, text in texts.items()
    ]
    (folder / "corpus.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    query_lines = (json.dumps({"_id": name, "text": text}) + "\n" for name, text in queries.items())
    (folder / "queries.jsonl").write_text("".join(query_lines))
    for split, names in (("test", list(texts)[:20]), ("train", list(texts)[20:])):
        rows = "".join(f"q{name}\t{name}\t1\n" for name in names)
        (folder / "qrels" / f"{split}.tsv").write_text("query-id\tcorpus-id\tscore\n" + rows)
    return texts


def write_model(folder):
    """Write a tiny sentence-transformers model with random weights to `folder`. Its window is 48 tokens."""
    import torch
    from sentence_transformers import SentenceTransformer
    from transformers import BertConfig, BertModel, BertTokenizerFast

    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *letters, *(f"##{c}" for c in letters), ".", ":"]
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    BertModel(BertConfig(vocab_size=len(tokens), max_position_embeddings=64, **sizes)).save_pretrained(folder / "raw")
    vocabulary = {token: number for number, token in enumerate(tokens)}
    BertTokenizerFast(vocab=vocabulary, model_max_length=48).save_pretrained(folder / "raw")
    prompts = {"query": "q: ", "passage": "p: "}
    SentenceTransformer(str(folder / "raw"), prompts=prompts).save(str(folder), create_model_card=False)


if __name__ == "__main__":
    write_model(Path(sys.argv[1]))
