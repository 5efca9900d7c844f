"""`python -m infra.manual` writes the manual's reference pages from the code."""
