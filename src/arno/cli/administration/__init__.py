"""The commands that set a site up and serve it."""
