"""Withdrawing data. `procedure.py` has the whole use case in order, and `catalog/withdrawal` finds and erases."""
