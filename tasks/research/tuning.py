"""The finetune step: contrastive training on the training queries, and on no others."""

import json
import re
from dataclasses import asdict
from typing import Any

from arno import Context, Ref, Refused, step
from arno.tasks import tables
from arno.tasks.research import training
from arno.tasks.research.keywords import Keywords
from arno.tasks.research.training import Example, TrainingPlan
from arno.tasks.shared import languages, sizing

MAX_NEGATIVE_POOL = 200_000
_NEGATIVE_RANK = 2  # BM25's very best wrong answers are too often right ones that nobody judged


@step(id="arno.tasks.tuning.finetune", version=2, needs=sizing.for_finetune)
def finetune(
    ctx: Context,
    corpus: Ref,
    model: Ref,
    epochs: int = 1,
    lora: bool = False,
    learning_rate: float | None = None,
    batch_size: int = 16,
    seed: int = 0,
) -> dict[str, Any]:
    """Fine-tune a model on the training queries, and write it as a sentence-transformers folder.

    A LoRA adapter is merged into the model. With several GPUs the training is data-parallel.
    """
    if epochs < 1 or batch_size < 1 or not (learning_rate is None or learning_rate > 0):
        raise Refused("epochs, batch_size and learning_rate must be above 0.")
    examples = _examples(ctx, corpus)
    if len(examples) < 2:
        raise Refused(f"There are {len(examples)} training pairs, too few to tune on. Run with --epochs 0.")
    restored = ctx.restore()  # once, so that every rank starts from the same checkpoint
    rate = learning_rate or (5e-4 if lora else 6e-5)
    plan = TrainingPlan(
        model=str(ctx.path(model)),
        checkpoint=str(restored or ""),
        epochs=epochs,
        lora=lora,
        learning_rate=rate,
        batch_size=batch_size,
        seed=seed,
    )
    if ctx.nodes > 1 or ctx.gpus > 1:
        file = ctx.scratch / "plan.json"
        file.write_text(json.dumps([asdict(plan), examples]))
        ctx.run(["-m", "arno.tasks.research.training_rank", file], launcher="torchrun")
    else:
        training.train(ctx, plan, examples)
    return {"pairs": len(examples), "epochs": epochs, "lora": lora, "synthetic": corpus.value["synthetic"]["train"]}


def _examples(ctx: Context, corpus: Ref) -> list[Example]:
    """Return, for each judgment, the document's best passage for the query, and a wrong one that BM25 ranks high."""
    import numpy as np

    queries = tables.read_queries(ctx, corpus, "train")
    judged = {document for query in queries for document in query.relevant}
    ids: list[str] = []
    texts: list[str] = []
    rows: dict[str, list[int]] = {}
    for shard in tables.shards(ctx, corpus, "passages"):
        for document, text in zip(shard["id"].to_pylist(), shard["text"].to_pylist(), strict=True):
            if document in judged or len(ids) < MAX_NEGATIVE_POOL:
                rows.setdefault(document, []).append(len(ids))
                ids.append(document)
                texts.append(text)
    keywords = Keywords([texts], languages.of_corpus(ctx, corpus))
    examples = []
    for query in queries:
        scores = keywords.scores(query.text)
        right = [document for document, score in query.relevant.items() if score > 0 and document in rows]
        right_passages = sum(len(rows[document]) for document in right)
        top = np.argsort(-scores, kind="stable")[: _NEGATIVE_RANK + 1 + right_passages]
        wrong = [row for row in top if ids[row] not in right][: _NEGATIVE_RANK + 1]
        for document in right:
            positive = texts[max(rows[document], key=lambda row: scores[row])]
            if query.synthetic:  # Otherwise the model would learn only to match a sentence with itself.
                positive = re.sub(r"\s+".join(map(re.escape, query.text.split())), "", positive).strip() or positive
            example = Example(
                query=query.text,
                relevant=right,
                positive_id=document,
                positive=positive,
                negative_id=ids[wrong[-1]] if wrong else document,
                negative=texts[wrong[-1]] if wrong else positive,
            )
            examples.append(example)
    return examples
