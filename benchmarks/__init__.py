"""The benchmarks compare Arno with its peers and with the plain libraries. See docs/reference/benchmarks.md."""
