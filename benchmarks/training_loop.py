"""Four steps of `finetune`'s own loop on SciFact's passages, against the library's trainer. Both load the model."""

import random
from pathlib import Path
from unittest.mock import Mock

from arno.models import embedding_models, hub
from arno.tasks.research import training
from arno.tasks.shared.passages import cut
from benchmarks import scifact
from benchmarks.models import ENGLISH
from benchmarks.timing import in_turn, ratios, seconds_of

REPEATS, EXAMPLES, BATCH, TOKENS = 1, 64, 16, 254


def run(folder: Path, repeats: int) -> None:
    from datasets import Dataset
    from sentence_transformers import SentenceTransformerTrainer, SentenceTransformerTrainingArguments
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    base, records = hub.download(ENGLISH), random.Random(0).sample(scifact.records("corpus.jsonl"), 2 * EXAMPLES)
    tokenizer = embedding_models.Model(base).tokenizer
    passages = [text for record in records for text, _ in cut(record["text"], tokenizer, TOKENS)]
    random.Random(0).shuffle(passages)
    examples = [
        training.Example(records[n]["title"], [str(n)], str(n), passages[n], "other", passages[EXAMPLES + n])
        for n in range(EXAMPLES)
    ]
    embedding_models.load(base)  # so that neither pays for the imports

    def own() -> None:
        ctx = Mock(gpus=0, checkpoint_due=False, scratch=folder, out=folder / "out")
        training.train(ctx, training.TrainingPlan(str(base), "", 1, False, 6e-5, BATCH, 0), examples)

    def library() -> None:
        model = embedding_models.load(base)
        options = {"num_train_epochs": 1, "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
        settings = SentenceTransformerTrainingArguments(str(folder), per_device_train_batch_size=BATCH, **options)
        rows = Dataset.from_list([{"query": e.query, "right": e.positive, "wrong": e.negative} for e in examples])
        SentenceTransformerTrainer(model, settings, rows, loss=MultipleNegativesRankingLoss(model)).train()

    ratios(in_turn({"Arno": lambda _: seconds_of(own), "The library": lambda _: seconds_of(library)}, repeats), "Arno")
