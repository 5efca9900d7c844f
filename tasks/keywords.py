"""BM25 over passages, with English stop words and stemming."""

from collections.abc import Iterable
from typing import Any


class Keywords:
    def __init__(self, passages: Iterable[list[str]]) -> None:
        """`passages` comes in batches, whose text is not kept."""
        import bm25s
        import Stemmer

        self.stemmer = Stemmer.Stemmer("english")
        self.vocabulary: dict[str, int] = {"": 0}
        tokens = [
            [self.vocabulary.setdefault(word, len(self.vocabulary)) for word in words] or [0]
            for batch in passages
            for words in self._words(batch)
        ]
        self.index = bm25s.BM25()
        self.index.index((tokens, self.vocabulary), show_progress=False)

    def _words(self, texts: list[str]) -> list[list[str]]:
        import bm25s

        return bm25s.tokenize(texts, stopwords="en", stemmer=self.stemmer, return_ids=False, show_progress=False)

    def scores(self, query: str) -> Any:
        """One for each passage, in order."""
        known = [self.vocabulary[word] for word in self._words([query])[0] if word and word in self.vocabulary]
        return self.index.get_scores_from_ids(known)
