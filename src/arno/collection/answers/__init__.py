"""Answering a question from a collection, with a checked citation for each statement."""
