"""Building an environment on a target, and running the worker that came along with it."""
