"""The testbed is a small campus on one machine, for tests and for trying Arno."""
