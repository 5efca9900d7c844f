"""The steps of the index flow.

A collection keeps three layers of write-once shards, each keyed by what made it: the texts of a file's contents, the
passages of those texts, and the vector of a passage's words. A run adds only the keys that a layer lacks.
"""
