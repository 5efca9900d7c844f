"""BM25 over passages, with the stop words and the stemming of their language."""

from collections.abc import Iterable
from typing import Any

from arno.collection.search.words import Language


class Keywords:
    """A BM25 index of passages, held in memory."""

    def __init__(self, passages: Iterable[list[str]], language: dict[str, Any]) -> None:
        """Index some passages, which come in batches whose text is not kept.

        `language` is what `languages.choose` returns.
        """
        import bm25s

        self.is_english = language["name"] == "english"
        self.language = Language(language["name"], language["stop_words"])
        self.vocabulary: dict[str, int] = {"": 0}
        tokens = []
        for batch in passages:
            for words in self._words(batch):
                numbers = [self.vocabulary.setdefault(word, len(self.vocabulary)) for word in words]
                tokens.append(numbers or [0])
        self.index = bm25s.BM25()
        self.index.index((tokens, self.vocabulary), show_progress=False)

    def _words(self, texts: list[str]) -> list[list[str]]:
        """Split texts into terms. English is split as bm25s does it, so that its scores compare with published ones.

        Any other language is split as the keyword index does it, since bm25s breaks words at their combining marks,
        and takes a sentence of Chinese for one word.
        """
        import bm25s
        import Stemmer

        if self.is_english:
            stemmer = Stemmer.Stemmer("english")
            return bm25s.tokenize(texts, stopwords="en", stemmer=stemmer, return_ids=False, show_progress=False)
        return [" ".join(map(self.language.terms_of, self.language.telling(text))).split() for text in texts]

    def scores(self, query: str) -> Any:
        """Return a query's score for each passage, in the order of the passages."""
        known = [self.vocabulary[word] for word in self._words([query])[0] if word and word in self.vocabulary]
        return self.index.get_scores_from_ids(known)
