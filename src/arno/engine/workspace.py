"""One user's connections to one project of a site."""

import getpass
import threading
from functools import cached_property

from arno import backends
from arno.backends.protocol import Backend
from arno.catalog.claims import Claims
from arno.catalog.index import Index
from arno.namespace.access import Access
from arno.namespace.artifacts import Artifacts
from arno.namespace.signing import Keyring
from arno.site import Site


class Workspace:
    def __init__(self, site: Site | None = None, patient: bool = False) -> None:
        """A run is `patient`: it waits out an outage, where a command reports it."""
        self.site, self.patient = site or Site.load(), patient
        self.user = getpass.getuser()
        access = Access.of(self.site)
        self.access = access if patient else access.model_copy(update={"outage_seconds": 0})
        self.artifacts = Artifacts(self.access)
        self.storage, self.root = self.artifacts.storage, access.root
        self.keyring = Keyring(self.site.trusted_keys)
        self._backends: dict[str, Backend] = {}
        self._lock = threading.Lock()

    @cached_property
    def index(self) -> Index:
        return Index(self.site, self.patient)

    @cached_property
    def claims(self) -> Claims:
        return Claims(self.index)

    def backend(self, target: str) -> Backend:
        with self._lock:
            if target not in self._backends:
                self._backends[target] = backends.connect(target, self.site.target(target))
            return self._backends[target]
