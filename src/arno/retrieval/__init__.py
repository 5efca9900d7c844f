"""Searching a release: queries, the index, and the model that encodes both. `arno.search` is its entry."""
