"""The use cases of a data steward, each whole and callable from Python."""
