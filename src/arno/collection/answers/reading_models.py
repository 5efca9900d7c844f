"""The small models that read passages for an answer. They run in this process, so no text leaves it for them."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from arno.collection.search import reranking
from arno.collection.search.words import Span
from arno.errors import Refused
from arno.models import embedding_models, hub

RANKER = reranking.DEFAULT_MODEL
CHECKER = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"  # for 15 languages, under the MIT licence
READER = "deepset/roberta-base-squad2"  # for English, under CC BY 4.0
NAMES = (RANKER, READER, CHECKER)
_WINDOW = 512  # tokens
_LONGEST_ANSWER = 40  # tokens
_lock = threading.Lock()  # A tokenizer's options are set at each call, and one model already uses all the cores.


@dataclass(frozen=True)
class Reading:
    """Where a text answers a question, by a model that was taught to tell when a text does not.

    `starts` has each offset at which an answer may start, with the logit of the best such answer. `confidence` is the
    logit of the best of them all, less that of there being no answer.
    """

    confidence: float
    starts: Sequence[tuple[int, float]]

    def best_within(self, span: Span) -> float:
        """Return the logit of the best answer that starts within a span of the text."""
        within = (logit for offset, logit in self.starts if span[0] <= offset < span[1])
        return max(within, default=min(logit for _, logit in self.starts))


def relevance(question: str, texts: Sequence[str]) -> list[float]:
    """Return how well each text answers a question, as a logit: above 0, it more likely does than not."""
    scores: list[float] = []
    for text in texts:  # On a CPU, the padding of a batch costs more than the batch saves.
        with _lock:
            tokenizer, model = _loaded(RANKER, "AutoModelForSequenceClassification")
            scores.append(float(model(**_encoded(tokenizer, question, text)).logits[0, 0]))
    return scores


def read(question: str, text: str) -> Reading | None:
    """Return where an English text answers an English question, or None if the model sees no word in the text."""
    with _lock:
        tokenizer, model = _loaded(READER, "AutoModelForQuestionAnswering")
        encoded = _encoded(tokenizer, question.rstrip("?. ") + "?", text, return_offsets_mapping=True)
        offsets = encoded.pop("offset_mapping")[0].tolist()
        output = model(**encoded)
    start_logits = output.start_logits[0].tolist()
    end_logits = output.end_logits[0].tolist()
    text_tokens = [token for token, part in enumerate(encoded.sequence_ids()) if part == 1]
    if not text_tokens:
        return None
    ends_in_text = end_logits[: text_tokens[-1] + 1]
    starts = []
    for token in text_tokens:
        best_end = max(ends_in_text[token : token + _LONGEST_ANSWER])
        starts.append((offsets[token][0], start_logits[token] + best_end))
    # The model says that there is no answer by pointing at the first token.
    return Reading(max(logit for _, logit in starts) - start_logits[0] - end_logits[0], starts)


def entailment(evidence: str, claim: str) -> float:
    """Return the probability that a claim follows from some evidence."""
    with _lock:
        tokenizer, model = _loaded(CHECKER, "AutoModelForSequenceClassification")
        if len(tokenizer.tokenize(claim)) > _WINDOW // 2:  # Its end would be cut off, and pass unchecked.
            return 0.0
        probabilities = model(**_encoded(tokenizer, evidence, claim)).logits[0].softmax(0)
    return float(probabilities[model.config.label2id["entailment"]])


def load_checker() -> None:
    """Load the model that checks statements, so that its absence is known before a chat model is asked."""
    with _lock:
        _loaded(CHECKER, "AutoModelForSequenceClassification")


def _encoded(tokenizer: Any, first: str, second: str, **options: Any) -> Any:
    return tokenizer(first, second, truncation=True, max_length=_WINDOW, return_tensors="pt", **options)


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
