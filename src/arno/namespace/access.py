"""How one host reaches the namespace, and how it translates between addresses, URLs and local paths."""

import os

from arno.address import Address, is_address
from arno.errors import Refused
from arno.site.site_file import S3, Cache, Site, Target
from arno.values import Level, Value


def beneath(location: str, prefix: str) -> str | None:
    """Return what follows the folder `prefix` in a location, with its leading slash.

    Return an empty text if the location is the folder itself, and None if the location lies outside the folder.
    """
    prefix = prefix.removesuffix("/")  # "s3://" is the prefix of every bucket
    return location[len(prefix) :] if location == prefix or location.startswith(prefix + "/") else None


def _translate(location: str, pairs: dict[str, str]) -> str | None:
    """Replace the longest key of `pairs` that begins a location with its value. Return None if no key does."""
    for prefix in sorted(pairs, key=len, reverse=True):
        if (rest := beneath(location, prefix)) is not None:
            return pairs[prefix].removesuffix("/") + rest
    return None


class Access(Value):
    """The settings with which one host reaches the namespace. They hold no secret, so a command line can carry them."""

    project: str
    zones: dict[Level, str]
    s3: S3
    mounts: dict[str, str]
    cache: Cache
    outage_seconds: float
    visibility_seconds: float
    trusted_keys: str | None = None
    untrusted_releases: str = "warn"
    require_audit: bool = False

    @classmethod
    def of(cls, site: Site, target: Target | None = None, patient: bool = True) -> "Access":
        """Return the access of a target's workers, or else of this machine. A `patient` access waits out an outage.

        The zones of a staged target are the folders of its own partial copy of the namespace.
        """
        staged = target and target.staged
        folder = staged and staged.folder_of(site.project)
        mounts = {url: path for url, path in site.mounts.items() if os.path.isdir(path)}
        cache = site.cache
        if target:
            mounts = (mounts if target.here else {}) | target.mounts
            cache = cache if target.here and target.cache == Cache() else target.cache
        return cls(
            project=site.project,
            zones={level: f"{folder}/{level}" for level in site.zones} if staged else site.zones,
            s3=S3() if staged else site.s3,
            mounts=mounts,
            cache=cache,
            outage_seconds=site.policy.outage_minutes * 60 if patient else 0,
            visibility_seconds=site.policy.visibility_seconds,
            trusted_keys=site.trusted_keys,
            untrusted_releases=site.untrusted_releases,
            require_audit=site.require_audit,
        )

    def without_mounts(self) -> "Access":
        """Return this access with no mounts, so that a bucket is reached through S3 itself."""
        return self.model_copy(update={"mounts": {}})

    def root(self, level: Level) -> str:
        """Return this project's address in the zone of `level`, and refuse if the site has no such zone.

        Stored documents hold addresses, so a namespace can be moved.
        """
        if level not in self.zones:
            raise Refused(f"The site has no zone for {level} data. Add zones.{level} to the site file.")
        return str(Address(self.project, level))

    def uri(self, location: str) -> str:
        """Return the URL or path, valid across the site, of an address. Any other location is returned unchanged.

        Refuse an address in another project, or in a zone that the site lacks.
        """
        if not is_address(location):
            return location
        project, level, path = Address.parse(location)
        if project == self.project and level in self.zones:
            return "/".join([self.zones[level].removesuffix("/"), *path])
        raise Refused(
            f"A Ref into the {level} zone of project {project} cannot be used in project {self.project} of this site. "
            "Projects share data only through source()."
        )

    def mounted(self, location: str) -> str | None:
        """Return the path at which this host's mounts show a location, or None if no mount covers the location."""
        return _translate(self.uri(location), self.mounts) if self.mounts else None

    def unmounted(self, path: str) -> str:
        """Return the location that a path under one of this host's mounts stands for, or else the path itself."""
        return _translate(path, {os.path.realpath(folder): url for url, folder in self.mounts.items()}) or path
