"""How sensitive a place is: by the site's rules for it, for what it holds, and for wherever its links lead."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePosixPath

from arno.namespace.access import Access, beneath
from arno.namespace.sources import normalise
from arno.site import Site
from arno.values import Level, highest

_MOST_LINKS = 40  # as in Linux


def of_place(given: str, site: Site, access: Access, enters: Callable[[str], bool] = bool) -> Level:
    """The least sensitivity of a source. A folder in it is looked into if `enters` is true of its relative path."""
    location = normalise(given, access)
    path = access.mounted(location) or (location if location.startswith("/") else None)
    passed, reached = {location}, set[str]()
    if path:
        spelt = path if "://" in given.removeprefix("file://") else os.path.expanduser(given.removeprefix("file://"))
        for link in [os.path.join(os.getcwd(), spelt), *_links(path, "", enters, set())]:
            *hops, end = map(access.unmounted, _hops(link))
            passed.update(hops)
            (passed if beneath(end, location) is not None else reached).add(end)
    zones = {url.removesuffix(f"/{site.project}"): level for level, url in site.zones.items()}
    levels: list[Level] = ["public"]
    for prefix, level in [*site.sensitivity.items(), *zones.items()]:
        ruled = normalise(prefix, access)
        # Arno's own zones are left out of a folder that holds them, and not out of one that a link leads to.
        holders = reached | ({location} if prefix in site.sensitivity or ruled.startswith("s3://") else set())
        if any(beneath(place, ruled) is not None for place in passed | reached) or any(
            beneath(ruled, place) is not None for place in holders
        ):
            levels.append(level)
    return highest(levels)


def _links(folder: str, prefix: str, enters: Callable[[str], bool], seen: set[str]) -> Iterator[str]:
    """Those beneath a folder, and beneath the folders that they lead to."""
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    with suppress(OSError), os.scandir(real) as entries:  # pinning it says what cannot be read
        for entry in entries:
            if entry.is_symlink():
                yield entry.path
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            if is_folder and entry.name != ".snapshot" and enters(prefix + entry.name):
                yield from _links(entry.path, f"{prefix}{entry.name}/", enters, seen)


def _hops(path: str) -> list[str]:
    """Where each link on the way to an absolute path lies, and last where the way ends."""
    hops: list[str] = []
    here, ahead = "/", list(PurePosixPath(path).parts)
    while ahead:
        there = os.path.normpath(os.path.join(here, ahead.pop(0)))
        if os.path.islink(there) and len(hops) < _MOST_LINKS:
            hops.append(there)
            ahead[:0] = PurePosixPath(os.readlink(there)).parts
        else:
            here = there
    return [*hops, here]


class RestrictedPlaces:
    """The places that the site rules restricted, for telling quickly whether a path lies in one."""

    def __init__(self, site: Site, access: Access) -> None:
        ruled = [prefix for prefix, level in site.sensitivity.items() if level == "restricted"]
        if zone := site.zones.get("restricted"):
            ruled.append(zone.removesuffix(f"/{site.project}"))
        self.locations = tuple(normalise(prefix, access) for prefix in ruled)
        paths = (access.mounted(location) or location for location in self.locations)
        self._paths = [os.path.realpath(path) for path in paths if path.startswith("/")]
        self._real_folder = lru_cache(maxsize=4096)(os.path.realpath)

    def holds(self, path: str) -> bool:
        """Whether an absolute path of this machine, or the place that it leads to, is restricted."""
        if not self._paths:
            return False
        folder, name = os.path.split(path)
        own = os.path.join(self._real_folder(folder), name)
        real = os.path.realpath(path) if os.path.islink(path) else own
        return any(beneath(each, place) is not None for each in (own, real) for place in self._paths)
