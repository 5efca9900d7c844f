"""The image that each environment stands for. It is looked up once, so that all the steps of a run get the same."""

import logging
import threading
import time

from arno.backends import registry
from arno.errors import Refused
from arno.namespace.jobs import Image
from arno.site.site_file import Site
from arno.system.waiting import Away

_PAUSES = (2, 0)  # after each try. They are few, since failed logins may lock an account


class Images:
    def __init__(self, site: Site) -> None:
        self.site = site
        self._known: dict[tuple[str, str], Image | Refused | None] = {}
        self._lock = threading.Lock()

    def of(self, target: str, env: str, recorded: Image | None = None) -> Image | None:
        """Return the pinned image of an environment on a target, or None if there is none that can be pinned.

        A rerun gives `recorded`, which is looked up in place of the image that the site file names. Raise Refused if
        the image cannot be used. The answer is remembered, even if it is a refusal.
        """
        settings = self.site.targets.get(target)
        if not (settings and env in settings.envs and (given := settings.envs[env].image)):
            return None
        key = recorded.listed if recorded else given, settings.arch
        with self._lock:
            if key not in self._known:
                try:
                    self._known[key] = self._pin(*key)
                except Refused as error:
                    self._known[key] = error
        if isinstance(found := self._known[key], Refused):
            raise Refused(f"The environment {env!r} of {target} cannot be used. {found}")
        return found

    def is_in_registry(self, target: str, env: str) -> bool:
        """Tell whether an environment has an image that is named in a registry, and is not a file."""
        settings = self.site.targets.get(target)
        environment = settings.envs.get(env) if settings else None
        return bool(environment and environment.image and registry.parse(environment.image))

    def _pin(self, given: str, arch: str) -> Image | None:
        """Look up an image's digest in its registry, and check the signature if the site requires signed images.

        Return None if the image is in no registry, or is named by a tag in a registry that cannot be reached. Raise
        Refused if a required signature cannot be checked.
        """
        key = self.site.cosign_key
        if not (name := registry.parse(given)):
            if key:
                raise Refused(
                    f"The site requires signed images, and {given} is not in a registry, where they are signed."
                )
            return None
        for pause in _PAUSES:
            try:
                image = registry.resolve(name, arch)
                break
            except Away as error:
                cause = error
                time.sleep(pause)
        else:
            if key:
                raise Refused(f"{cause} Its signature cannot be checked.")
            if name.version.startswith("sha256:"):
                return Image(pinned=name.at(name.version), listed=name.at(name.version))
            # The target may reach a registry that this machine does not.
            logging.getLogger("arno").warning("%s It runs by its tag, and no digest is recorded.", cause)
            return None
        if key:
            registry.require_signed(name, image, key)
        return image
