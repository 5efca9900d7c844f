"""Slurm, through its own commands, here or over ssh."""

from arno.backends.slurm.backend import SlurmBackend

__all__ = ["SlurmBackend"]
