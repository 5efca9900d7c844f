"""What one user can read of one project: its namespace, its catalog, and the keys to check them with."""

import getpass
from contextlib import suppress
from functools import cached_property

from arno.catalog.index import Index
from arno.errors import Damaged
from arno.namespace import layout
from arno.namespace.access import Access
from arno.namespace.artifacts import Artifacts
from arno.namespace.history import Attempt, Call, Record, Result, Run, Start
from arno.namespace.layout import AttemptFolder, Folder
from arno.namespace.signing import Keyring, peek
from arno.ref import Ref
from arno.site import Site


class Archive:
    def __init__(self, site: Site | None = None, patient: bool = False) -> None:
        """A run is `patient`: it waits out an outage, where a command reports it."""
        self.site, self.patient = site or Site.load(), patient
        self.user = getpass.getuser()
        self.access = Access.of(self.site, patient=patient)
        self.artifacts = Artifacts(self.access)
        self.storage, self.root = self.artifacts.storage, self.access.root
        self.keyring = Keyring(self.site.trusted_keys)

    @cached_property
    def index(self) -> Index:
        return Index(self.site, self.patient)

    def save_run(self, run: Run) -> None:
        self.keyring.save(self.storage, layout.run_entry(self.root("internal"), run.id), run)

    def save_call(self, call: Call) -> None:
        self.keyring.save(self.storage, layout.call(self.root("internal"), call.run, call.key, call.occurrence), call)

    def save_attempt(self, attempt: Attempt) -> None:
        self.keyring.save(self.storage, AttemptFolder(attempt.address).entry, attempt)

    def start(self, run_id: str, trusted: bool = False) -> Start:
        return (self.keyring.load if trusted else peek)(
            self.storage, layout.run_start(self.root("internal"), run_id), Start
        )

    def result(self, run: Run) -> Result:
        """Empty while the run has none, or where this user may not read it."""
        if run.state != "running":
            with suppress(Damaged, PermissionError):
                return peek(self.storage, layout.run_result(self.root(run.sensitivity), run.id), Result)
        return Result()

    def record(self, output: Ref, trusted: bool = False, wait: float = 0) -> Record:
        address = layout.record(Folder(output.address).parent)
        record = (self.keyring.load if trusted else peek)(self.storage, address, Record, wait)
        if record.output != output.whole():
            raise Damaged(f"{self.storage.uri(address)} is the record of another artifact.")
        return record

    def listed(self, folder: str) -> list[str]:
        """The addresses of the files under one of the project's folders, in each zone that this user may read."""
        found = []
        for top in (f"{self.root(level)}/{folder}" for level in self.site.zones):
            with suppress(PermissionError):
                found += [f"{top}/{name}" for name in sorted(self.storage.walk(top))]
        return found
