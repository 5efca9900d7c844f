"""Runs one attempt of one step, on any backend. It needs the namespace and nothing else."""
