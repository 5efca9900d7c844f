"""A run from its start to its end: its state, its records and what it tells people."""
