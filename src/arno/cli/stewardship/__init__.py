"""The commands that approve, withdraw, audit and delete data."""
