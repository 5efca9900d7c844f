"""Repeating a recorded run, and judging the repeat against it."""
