"""Fetching and loading models, and the clients of model servers."""
