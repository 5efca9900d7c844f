"""Arno against its peers and the plain libraries. See docs/reference/benchmarks.md."""
