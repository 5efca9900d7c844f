"""Ordering the first hits again with a cross-encoder, which reads the query and a passage together."""

import os
import threading
from dataclasses import replace
from functools import lru_cache
from typing import Any

from arno.collection.search.hits import Hit
from arno.errors import Refused
from arno.models import hub

DEFAULT_MODEL = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"  # for 14 languages, under Apache 2.0
DEPTH = 20
_lock = threading.Lock()  # the library sets its tokenizer's options at each call


def reranked(model: bool | str, query: str, hits: list[Hit]) -> list[Hit]:
    """Return the hits with the first ones ranked by the model's score, from 0 to 1. The rest follow, and score 0."""
    import torch

    if not (first := hits[:DEPTH]):
        return []
    with _lock:
        reranker = _loaded(model if isinstance(model, str) else DEFAULT_MODEL)
        pairs = [(query, hit.text) for hit in first]
        scores = reranker.predict(pairs, batch_size=4, activation_fn=torch.nn.Identity(), convert_to_tensor=True)
    order = scores.argsort(descending=True, stable=True).tolist()
    best = [replace(first[place], score=float(scores[place].sigmoid())) for place in order]
    return best + [replace(hit, score=0.0) for hit in hits[DEPTH:]]


@lru_cache(maxsize=1)
def _loaded(model: str) -> Any:
    """Load a cross-encoder from a folder, or by its name on the hub, downloading the model if need be.

    Raise Refused if the model cannot be loaded or does not give one score. The last model is kept in memory.
    """
    folder = hub.download(model) if hub.is_name(model) else os.path.expanduser(model)
    from sentence_transformers import CrossEncoder
    from transformers import AutoConfig

    hub.quiet()
    try:
        config = AutoConfig.from_pretrained(folder, local_files_only=True)
        # The library would give any other model a head of random weights.
        if config.num_labels != 1 or not any("SequenceClassification" in name for name in config.architectures or ()):
            raise ValueError("it is not a cross-encoder that gives one score")
        return CrossEncoder(str(folder), local_files_only=True)
    except (OSError, ValueError) as error:
        raise Refused(f"The model {model} cannot rerank: {error}") from None
