"""Searching several collections for one answer."""

from collections.abc import Iterable
from itertools import chain, zip_longest

from arno.collection.search.hits import Hit
from arno.collection.search.searcher import Searcher


def search(searchers: Iterable[Searcher], query: str, limit: int) -> list[Hit]:
    """Return the best passages of the collections in turn, since the scores of two cannot be compared."""
    found = [searcher.search(query, limit, mode="hybrid", passages=True) for searcher in searchers]
    return [hit for hit in chain.from_iterable(zip_longest(*found)) if hit][:limit]
