"""This package makes the HTML page of a release or a run, and the cells that show a run in a notebook."""
