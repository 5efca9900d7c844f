"""Searching a release by words, by meaning, or by both."""
