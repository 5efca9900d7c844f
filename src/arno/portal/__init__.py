"""`arno portal`: pages, an HTTP API and tools for agents, over the releases and the catalog of one project."""
