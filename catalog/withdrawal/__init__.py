"""Erasing data and all that was made from it. It goes by the namespace, which a catalog may lag behind."""
