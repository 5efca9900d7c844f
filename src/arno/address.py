"""Addresses, which name things in the namespace wherever that is mounted, as in `arno://survey/internal/runs/7f3a`."""

from typing import NamedTuple, cast

from arno.values import Level

_SCHEME = "arno://"


class Address(NamedTuple):
    """An address, split into its parts. Stored documents hold addresses as text, which `str` gives back."""

    project: str
    level: Level
    path: tuple[str, ...] = ()  # The names of the folders and the file within the project's zone.

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Split the text of an `arno://` address into a project, a level and a path, without validating the parts."""
        project, level, *path = text.removeprefix(_SCHEME).split("/")
        return cls(project, cast(Level, level), tuple(path))

    def __str__(self) -> str:
        return "/".join([prefix_of(self.project) + self.level, *self.path])

    @property
    def root(self) -> str:
        """The address of the project's folder in this zone."""
        return self.ancestor(0)

    @property
    def section(self) -> str:
        """The folder at the top of the zone that holds this address, such as `steps`, `sources` or `runs`."""
        return self.path[0] if self.path else ""

    def ancestor(self, depth: int) -> str:
        """Return this address, cut to the first `depth` names of its path within the zone."""
        return str(Address(self.project, self.level, self.path[:depth]))


def is_address(location: str) -> bool:
    """Tell whether a location is an `arno://` address, as opposed to a path or another URI."""
    return location.startswith(_SCHEME)


def prefix_of(project: str) -> str:
    """Return the text that every address of a project starts with."""
    return f"{_SCHEME}{project}/"
