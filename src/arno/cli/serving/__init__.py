"""The commands `arno service ...`."""
