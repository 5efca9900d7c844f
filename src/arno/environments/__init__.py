"""Resolving the packages that a step declares, and preparing all that a target needs to build their environment."""
