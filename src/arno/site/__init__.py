"""The site file, with a module for each of its larger tables."""
