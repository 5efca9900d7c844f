"""The commands that start, continue and stop runs."""
