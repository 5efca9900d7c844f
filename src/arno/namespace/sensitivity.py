"""How sensitive a place is: by the site's rules, by what was pinned there, and by wherever its links lead."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePosixPath

from arno.namespace.access import Access, beneath
from arno.namespace.restrictions import Restrictions
from arno.namespace.sources import normalise
from arno.ref import File
from arno.site.site_file import Site
from arno.values import Level, highest

_MOST_LINKS = 40  # Linux follows no more links than this in one path.


def of_place(given: str, site: Site, access: Access, enters: Callable[[str], bool] = bool) -> Level:
    """Return the lowest sensitivity that the site's rules allow for a source, wherever its links lead.

    A folder within the source is searched for links only if `enters` is true of the folder's relative path.
    """
    location = normalise(given, access)
    path = access.mounted(location) or (location if location.startswith("/") else None)
    passed = {location}  # The source, the links on the way, and the ends of links that stay within the source.
    reached: set[str] = set()  # The places outside the source that links lead to.
    if path:
        spelt = path if "://" in given.removeprefix("file://") else os.path.expanduser(given.removeprefix("file://"))
        for link in [os.path.join(os.getcwd(), spelt), *_links(path, "", enters, set())]:
            *hops, end = map(access.unmounted, _hops(link))
            passed.update(hops)
            if beneath(end, location) is not None:
                passed.add(end)
            else:
                reached.add(end)
    zones = {url.removesuffix(f"/{site.project}"): level for level, url in site.zones.items()}
    levels: list[Level] = ["public"]
    for prefix, level in [*site.sensitivity.items(), *zones.items()]:
        ruled = normalise(prefix, access)
        # Arno's own zones are left out of a folder that holds them, and not out of one that a link leads to.
        holders = set(reached)
        if prefix in site.sensitivity or ruled.startswith("s3://"):
            holders.add(location)
        lies_in_ruled_place = any(beneath(place, ruled) is not None for place in passed | reached)
        if lies_in_ruled_place or any(beneath(ruled, place) is not None for place in holders):
            levels.append(level)
    return highest(levels)


def _links(folder: str, prefix: str, enters: Callable[[str], bool], seen: set[str]) -> Iterator[str]:
    """Yield the symbolic links beneath a folder, and beneath the folders that those links lead to.

    `prefix` is the folder's path within the source, and a subfolder is searched only if `enters` accepts its path.
    `seen` collects the real folders that were visited. A folder that cannot be read is skipped.
    """
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    with suppress(OSError), os.scandir(real) as entries:  # Pinning the source will report what cannot be read.
        for entry in entries:
            if entry.is_symlink():
                yield entry.path
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            if is_folder and entry.name != ".snapshot" and enters(prefix + entry.name):
                yield from _links(entry.path, f"{prefix}{entry.name}/", enters, seen)


def _hops(path: str) -> list[str]:
    """Follow an absolute path, and return the place of each link on the way, and last the place where the way ends."""
    hops: list[str] = []
    here = "/"
    ahead = list(PurePosixPath(path).parts)
    while ahead:
        there = os.path.normpath(os.path.join(here, ahead.pop(0)))
        if os.path.islink(there) and len(hops) < _MOST_LINKS:
            hops.append(there)
            ahead[:0] = PurePosixPath(os.readlink(there)).parts
        else:
            here = there
    return [*hops, here]


def ruled_restricted(site: Site, access: Access) -> tuple[str, ...]:
    """Return the locations that the site rules restricted, of which its restricted zone is one."""
    ruled = [prefix for prefix, level in site.sensitivity.items() if level == "restricted"]
    if zone := site.zones.get("restricted"):
        ruled.append(zone.removesuffix(f"/{site.project}"))
    return tuple(normalise(prefix, access) for prefix in ruled)


class RestrictedPlaces:
    """Tells quickly whether a path of this machine is restricted, by the site's rules or by an earlier pin."""

    def __init__(self, locations: Sequence[str], access: Access, restrictions: Restrictions | None) -> None:
        """`locations` are those that the site rules restricted."""
        self.locations = tuple(locations)
        self.restrictions = restrictions
        as_seen_here = (access.mounted(location) or location for location in locations)
        paths = [path for path in as_seen_here if path.startswith("/")]
        self._paths = {*paths, *map(os.path.realpath, paths)}
        self._real_folder = lru_cache(maxsize=4096)(os.path.realpath)
        self._location_of_folder = lru_cache(maxsize=4096)(access.unmounted)
        self._sha256 = lru_cache(maxsize=65_536)(_sha256_of)

    def holds(self, path: str, by_contents: bool = True) -> bool:
        """Tell whether an absolute path, or the place that it leads to, is restricted.

        With `by_contents`, a copy of a restricted file counts too.
        """
        has_pins = self.restrictions and not self.restrictions.is_empty
        if not (self._paths or has_pins):
            return False
        folder, name = os.path.split(path)
        own = os.path.join(self._real_folder(folder), name)
        real = os.path.realpath(path) if os.path.islink(path) else own
        if any(beneath(each, place) is not None for each in (path, own, real) for place in self._paths):
            return True
        return bool(has_pins) and any(self._was_pinned(each, by_contents) for each in {own, real})

    def _was_pinned(self, path: str, by_contents: bool) -> bool:
        """Tell whether an earlier pin makes a path restricted. A file that has been declassified is not restricted."""
        assert self.restrictions
        folder, name = os.path.split(path)
        location = self._location_of_folder(folder)
        is_in_pinned_place = self.restrictions.holds_place(f"{location.removesuffix('/')}/{name}")
        if is_in_pinned_place and not self.restrictions.has_declassified_files:
            return True
        if not (is_in_pinned_place or by_contents):
            return False
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                return is_in_pinned_place
            if not (is_in_pinned_place or self.restrictions.has_file_of_size(status.st_size)):
                return False
            sha256 = self._sha256(path, status.st_mtime_ns, status.st_ctime_ns)
        except OSError:  # What cannot be read here cannot be read by a step either.
            return is_in_pinned_place
        return self.restrictions.holds_file(location, File(name, status.st_size, sha256))


def _sha256_of(path: str, *times: int) -> str:
    """Hash a file. Its `times` only tell a cache when the file has changed."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
