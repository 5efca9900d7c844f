"""Compare four steps of `finetune`'s own loop on SciFact's passages with the library's trainer. Both load the model."""

import random
from pathlib import Path
from unittest.mock import Mock

from arno.models import embedding_models, hub
from arno.tasks.research import training
from arno.tasks.shared.passages import cut
from benchmarks import public_data
from benchmarks.models import ENGLISH
from benchmarks.timing import in_turn, ratios, seconds_of

REPEATS = 1
EXAMPLES = 64
BATCH = 16
TOKENS = 254


def run(folder: Path, repeats: int) -> None:
    from datasets import Dataset
    from sentence_transformers import SentenceTransformerTrainer, SentenceTransformerTrainingArguments
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    base = hub.download(ENGLISH)
    records = random.Random(0).sample(public_data.records("scifact/corpus.jsonl"), 2 * EXAMPLES)
    tokenizer = embedding_models.Model(base).tokenizer
    passages = [text for record in records for text, _ in cut(record["text"], tokenizer, TOKENS)]
    random.Random(0).shuffle(passages)
    examples = [
        training.Example(
            query=records[number]["title"],
            relevant=[str(number)],
            positive_id=str(number),
            positive=passages[number],
            negative_id="other",
            negative=passages[EXAMPLES + number],
        )
        for number in range(EXAMPLES)
    ]
    embedding_models.load(base)  # Loading once beforehand means that neither contender pays for the imports.

    def own() -> None:
        ctx = Mock(gpus=0, checkpoint_due=False, scratch=folder, out=folder / "out")
        plan = training.TrainingPlan(
            model=str(base), checkpoint="", epochs=1, lora=False, learning_rate=6e-5, batch_size=BATCH, seed=0
        )
        training.train(ctx, plan, examples)

    def library() -> None:
        model = embedding_models.load(base)
        options = {"num_train_epochs": 1, "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
        settings = SentenceTransformerTrainingArguments(str(folder), per_device_train_batch_size=BATCH, **options)
        rows = Dataset.from_list(
            [{"query": example.query, "right": example.positive, "wrong": example.negative} for example in examples]
        )
        SentenceTransformerTrainer(model, settings, rows, loss=MultipleNegativesRankingLoss(model)).train()

    contenders = {"Arno": lambda _: seconds_of(own), "The library": lambda _: seconds_of(library)}
    ratios(in_turn(contenders, repeats), "Arno")
