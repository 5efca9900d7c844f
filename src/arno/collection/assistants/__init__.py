"""An assistant: a release that says which collections answer, through which service, and for whom."""
