"""The steps that define an assistant and score it."""
