"""The HTML page of a release or a run, and their cells in a notebook."""
