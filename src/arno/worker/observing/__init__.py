"""Observing what a step reads and starts, and showing it the user's own folder.

`observer.py` ties the parts together, and is the place to start.
"""
