"""Training, validation and test queries: from judgments, or made from the corpus where there are none."""

import hashlib
import heapq
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

SPLITS = ("train", "validation", "test")
HELD_OUT = 0.15
MAX_SYNTHETIC = 1500


@dataclass(frozen=True)
class JudgedQuery:
    """A query, with the score of each document that was judged for it."""

    id: str
    text: str
    relevant: Mapping[str, int]
    synthetic: bool = False


def _order(text: str) -> str:
    """Return a hash of `text`, which gives texts an order that looks random and is the same in every run."""
    return hashlib.sha256(text.encode()).hexdigest()


def _plain(text: str) -> str:
    """Return `text` with case and spacing evened out, for comparing queries."""
    return " ".join(text.casefold().split())


def _apart(queries: Iterable[JudgedQuery], held: list[JudgedQuery]) -> list[JudgedQuery]:
    """Return the queries that share neither an id nor a wording with a held-out query."""
    ids = {query.id for query in held}
    texts = {_plain(query.text) for query in held}
    return [query for query in queries if query.id not in ids and _plain(query.text) not in texts]


def split(judged: Mapping[str, list[JudgedQuery]], synthetic: list[JudgedQuery]) -> dict[str, list[JudgedQuery]]:
    """Return three disjoint splits. One that `judged` lacks is drawn from the training or `synthetic` queries."""
    pool = sorted(judged.get("train") or synthetic, key=lambda query: _order(query.text))
    size = max(1, int(len(pool) * HELD_OUT))
    test = judged.get("test") or judged.get("validation") or pool[-size:]
    pool = _apart(pool, test)
    validation = _apart(judged.get("validation", []), test) or (pool[:size] if len(pool) > 2 else [])
    return {"train": _apart(pool, validation), "validation": validation, "test": test}


class Sampler:
    """An even, repeatable sample of the corpus's sentences. Each sentence is to be a query for its own document."""

    def __init__(self) -> None:
        self.kept: list[tuple[str, str, str]] = []

    def offer(self, document: str, passage: str) -> None:
        """Enter up to three sentences of a passage in the draw for the sample, as queries for `document`.

        A passage with only one sentence, or with none of a fitting length, enters its opening words instead.
        """
        pieces = (" ".join(piece.split()) for piece in re.split(r"(?<=[.!?])\s+|\n\s*\n", passage))
        sentences = [piece for piece in pieces if piece]
        fitting = [sentence for sentence in sentences if 4 <= len(sentence.split()) <= 40]
        if len(sentences) < 2 or not fitting:
            words = passage.split()
            fitting = [" ".join(words[: max(1, min(12, len(words) // 2))])[:200]]
        for entry in heapq.nlargest(3, ((_order(f"sample {text}"), text, document) for text in fitting)):
            if len(self.kept) < MAX_SYNTHETIC:
                heapq.heappush(self.kept, entry)
            else:
                heapq.heappushpop(self.kept, entry)

    def queries(self) -> list[JudgedQuery]:
        """Return a synthetic query for each sampled sentence, with the documents that it came from as relevant."""
        found: dict[str, dict[str, int]] = {}
        for _, text, document in sorted(self.kept):
            found.setdefault(text, {})[document] = 1
        return [
            JudgedQuery(f"synthetic-{_order(text)[:12]}", text, relevant, synthetic=True)
            for text, relevant in found.items()
        ]
