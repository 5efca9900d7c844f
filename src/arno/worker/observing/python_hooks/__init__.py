"""This folder is put on PYTHONPATH for the programs that a step starts."""
