"""The flows and readers that installed packages register, Arno's own among them."""

from functools import cache
from importlib import metadata
from typing import Any

from arno.errors import Refused

FLOWS = "arno.flows"
READERS = "arno.readers"


@cache
def registered(group: str, may_be_empty: bool = False) -> dict[str, metadata.EntryPoint]:
    """Return the entry points of a group by name, in alphabetical order. This imports none of them.

    Refuse if two packages register different objects under one name, or if the group is empty and `may_be_empty` is
    False.
    """
    found: dict[str, metadata.EntryPoint] = {}
    for entry in sorted(metadata.entry_points(group=group), key=lambda entry: entry.name):
        other = found.setdefault(entry.name, entry)
        if other.value != entry.value:
            raise Refused(
                f"The packages {package_of(other)} and {package_of(entry)} both register {entry.name} in {group}. "
                "Uninstall one of them, or rename its entry point."
            )
    if not (found or may_be_empty):
        raise Refused(f"No package registers anything in {group}, not even Arno. Install Arno here with pip.")
    return found


def load(entry: metadata.EntryPoint) -> Any:
    """Import the object that an entry point names, or refuse with the name of the package that is at fault."""
    try:
        return entry.load()
    except Refused:
        raise
    except Exception as error:
        raise unusable(entry, f"{entry.value} cannot be imported ({type(error).__name__}: {error})") from error


def unusable(entry: metadata.EntryPoint, cause: str) -> Refused:
    """Return the refusal of an entry point that cannot be used."""
    return Refused(
        f"The package {package_of(entry)} registers {entry.name} in {entry.group}, but {cause}. "
        "Mend that package, or uninstall it."
    )


def package_of(entry: metadata.EntryPoint) -> str:
    """Return the name of the package that registered an entry point or, failing that, the entry point's module."""
    return entry.dist.name if entry.dist else entry.module
