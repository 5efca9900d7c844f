"""What the steps of several built-in flows have in common."""
