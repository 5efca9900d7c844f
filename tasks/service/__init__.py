"""The steps of a service: a replica with its runtime, making a GGUF, and comparing two models."""
