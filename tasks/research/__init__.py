"""The steps of the flows `research` and `sweep`."""
