"""The loop that takes a run's calls from their keys to their results, and its stages."""
