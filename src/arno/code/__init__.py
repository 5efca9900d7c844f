"""The user's code: what a step can reach, the snapshot that ships it, and the libraries around it."""
