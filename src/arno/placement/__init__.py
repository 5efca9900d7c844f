"""Where a step runs. Pure functions: the caller brings the load and the history."""
