"""A collection of documents, and searching it."""
