"""The choice of where a step runs. These are pure functions, to which the caller brings the load and the history."""
