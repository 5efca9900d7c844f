"""This module loads the example of a campus site."""

from arno import Site
from support.lab import REPOSITORY

FILE = REPOSITORY / "infra/sites/campus.toml"

CAMPUS = Site.load(FILE)
