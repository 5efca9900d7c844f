"""These modules hold what several test files share."""
