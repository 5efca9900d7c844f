"""Alembic's scripts. They run whenever a catalog is opened."""
