"""The small models that read passages for an answer. They run in this process, so no text leaves it for them."""

import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

from arno.collection.search import reranking
from arno.errors import Refused
from arno.models import embedding_models, hub

RANKER = reranking.DEFAULT_MODEL
CHECKER = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"  # for 15 languages, under the MIT licence
NAMES = (RANKER, CHECKER)
_WINDOW = 512  # tokens
_BATCH = 8
_lock = threading.Lock()  # A tokenizer's options are set at each call, and one model already uses all the cores.


def relevance(question: str, texts: Sequence[str]) -> list[float]:
    """Return how well each text answers a question, as a logit: above 0, it more likely does than not."""
    scores: list[float] = []
    for first in range(0, len(texts), _BATCH):
        batch = list(texts[first : first + _BATCH])
        with _lock:
            tokenizer, model = _loaded(RANKER, "AutoModelForSequenceClassification")
            scores += model(**_encoded(tokenizer, [question] * len(batch), batch)).logits[:, 0].tolist()
    return scores


def entailment(evidence: str, claim: str) -> float:
    """Return the probability that a claim follows from some evidence."""
    with _lock:
        tokenizer, model = _loaded(CHECKER, "AutoModelForSequenceClassification")
        if len(tokenizer.tokenize(claim)) > _WINDOW // 2:  # Its end would be cut off, and pass unchecked.
            return 0.0
        probabilities = model(**_encoded(tokenizer, [evidence], [claim])).logits[0].softmax(0)
    return float(probabilities[model.config.label2id["entailment"]])


def load_checker() -> None:
    """Load the model that checks statements, so that its absence is known before a chat model is asked."""
    with _lock:
        _loaded(CHECKER, "AutoModelForSequenceClassification")


def _encoded(tokenizer: Any, firsts: list[str], seconds: list[str], **options: Any) -> Any:
    return tokenizer(firsts, seconds, padding=True, truncation=True, max_length=_WINDOW, return_tensors="pt", **options)


@cache
def _loaded(name: str, kind: str) -> tuple[Any, Any]:
    """Return the tokenizer and the model with a name on the hub, downloading them if need be.

    `kind` names the class of transformers that loads the model.
    """
    embedding_models.require_stack()
    folder = hub.download(name)
    import torch
    import transformers

    hub.quiet()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, local_files_only=True)
        model = getattr(transformers, kind).from_pretrained(folder, local_files_only=True, dtype=torch.float32)
    except (OSError, ValueError) as error:
        raise Refused(f"The model {name}, which answers need, cannot be loaded: {error}") from None
    return tokenizer, model.eval().requires_grad_(False)
