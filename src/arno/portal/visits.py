"""One request to the portal: who the reader is, what they may see, and the record of what they saw."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import SlidingWindowCounterRateLimiter
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

from arno.collection.search.messages import Message
from arno.collection.search.searcher import Searcher
from arno.engine.workspace import Workspace
from arno.errors import Withdrawn
from arno.namespace.audit import Event, Unrecorded
from arno.namespace.history import Release
from arno.namespace.manifests import Manifest
from arno.portal import readers, refusals
from arno.portal.assistants.directory import Directory
from arno.portal.library import Library, Version
from arno.portal.readers import PortalReader
from arno.portal.refusals import Forbidden, Gone, NotFound, NotSignedIn, TooOften
from arno.portal.sessions import Sessions
from arno.site.portal_settings import ANYONE, OWNER
from arno.site.site_file import Site
from arno.values import Level, highest

T = TypeVar("T")
REQUESTS_PER_MINUTE = 600
UNCHANGED = "unchanged"  # the outcome of a request for a live page that the reader has already
# The audit trail's action for each tool. That of any other tool is "read".
_ACTIONS = {
    "search": "search",
    "ask": "search",
    "ask_assistant": "ask",
    "start_run": "start",
    "get_original": "get",
    "get_files": "get",
    "get_labels": "get",
}
log = logging.getLogger("arno")


class Service:
    """What all the requests of one portal share."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.settings = site.portal
        self.workspace = Workspace(site)
        self.library = Library(self.workspace)
        self.assistants = Directory(self.library)
        self.sessions = Sessions(self.workspace.storage)
        # Build the models now, so that several threads do not build them at once.
        for kind in (Event, Release, Manifest):
            kind.model_rebuild()
        self.metrics = CollectorRegistry()
        ProcessCollector(registry=self.metrics)
        self.calls = Counter("arno_portal_calls", "Calls", ["route", "tool", "outcome"], registry=self.metrics)
        self.seconds = Histogram("arno_portal_seconds", "The time of a call", ["tool"], registry=self.metrics)
        self.unrecorded = Counter("arno_portal_unrecorded", "Calls that could not be recorded", registry=self.metrics)
        self._limiter = SlidingWindowCounterRateLimiter(MemoryStorage())

    def admit(self, reader: PortalReader, address: str) -> None:
        """Count a request against its reader's limit, and raise `TooOften` if the limit is passed."""
        most = self.settings.requests_per_minute
        if most or OWNER not in reader.groups:
            limit = RateLimitItemPerMinute(most or REQUESTS_PER_MINUTE)
            asker = (str(reader.token), reader.name) if reader.is_known else (address,)
            if not self._limiter.hit(limit, *asker):
                raise TooOften(
                    Message("The limit is {most} requests a minute. Wait a minute, and try again.", most=limit.amount)
                )


@dataclass
class Visit:
    """One request, with its reader and the facts that its audit event will record."""

    service: Service
    reader: PortalReader
    route: str  # page, api or mcp
    base: str = ""  # the portal's address, for links
    address: str = ""  # the reader's network address
    conversation: str | None = None
    has_found: bool = False  # a release was asked for that this reader may read
    # These fields go into the audit event.
    level: Level = "internal"
    outcome: str = "ok"  # a page may show a refusal, and not raise it
    release: str | None = None
    run: str | None = None
    query: str | None = None
    detail: str = ""
    digests: list[str] = field(default_factory=list)

    @contextmanager
    def recorded(self, tool: str) -> Iterator[None]:
        """Admit the reader, and record the use of a tool in the audit trail when the block ends.

        A reader who is not signed in, or asks too often, is only counted, and leaves no file that could fill the
        storage.
        """
        start = time.time()
        try:
            self.service.admit(self.reader, self.address)
            settings = self.service.settings
            if not self.reader.is_known and ANYONE not in settings.groups:
                raise NotSignedIn("Sign in, or send a token as Authorization: Bearer TOKEN.")
            yield
        except Exception as error:
            self.outcome = refusals.kind_of(error)[1]
            if self.outcome == "failed":
                log.error("%s failed: %s", tool, error if self.level != "restricted" else type(error).__name__)
            raise
        finally:
            self.service.calls.labels(self.route, tool, self.outcome).inc()
            if self.outcome not in ("not signed in", "too often", UNCHANGED):
                self._record(tool, start)
            self.service.seconds.labels(tool).observe(time.time() - start)

    def _record(self, tool: str, start: float) -> None:
        """Write this visit's event to the audit trail.

        A failure is logged, and raises `Unrecorded` if the data is restricted or the site requires an audit.
        """
        event = Event(
            time=start,
            user=self.reader.name,
            action=_ACTIONS.get(tool, "read"),
            what=self.release or self.run or tool,
            detail=self.detail,
            token=self.reader.token,
            conversation=self.conversation and self.conversation[:200],
            route=self.route,
            tool=tool,
            outcome=self.outcome,
            run=self.run,
            # A search that found no release has no zone to keep its query in.
            query=self.query if self.release or _ACTIONS.get(tool) != "search" else None,
            digests=tuple(self.digests),
        )
        try:
            self.service.workspace.trail.record(event, self.level, "read")
        except refusals.FAILURES as error:
            self.service.unrecorded.inc()
            log.error("A call of %s could not be recorded: %s", tool, error)
            if self.level == "restricted":
                raise Unrecorded("Each read of restricted data is recorded, and this could not be.") from None
            if self.service.site.require_audit:
                raise Unrecorded("The site requires a record of each read.") from None

    @property
    def sees_runs(self) -> bool:
        """Whether the site lets this visit's reader see runs."""
        return readers.may_see_runs(self.service.settings, self.reader)

    def require_runs(self) -> None:
        """Raise `Forbidden`, or `NotSignedIn` for an unknown reader, unless the reader may see runs."""
        if not self.sees_runs and self.reader.is_known:
            raise Forbidden("The site does not let your groups see runs.")
        if not self.sees_runs:
            raise NotSignedIn("Sign in to see runs.")

    @property
    def sees_results(self) -> bool:
        """Whether the site lets this visit's reader see the logs and the files of calls."""
        return readers.may_see_results(self.service.settings, self.reader)

    def require_results(self) -> None:
        """Raise an error unless the reader may see the logs and the files of calls."""
        self.require_runs()
        if not self.sees_results:
            raise Forbidden(Message("The site does not let your groups read the logs and files of calls."))

    def may_read(self, release: Release) -> bool:
        """Tell whether the reader may read a release. If a name is now restricted, so are its earlier versions."""
        level = highest([release.sensitivity, self.service.library.newest(release.name).sensitivity])
        return readers.may_read(self.service.settings, self.reader, release.name, level)

    def find(self, label: str, afresh: bool = False) -> Release:
        """Return the release that a label names.

        If the reader may not read the release, the refusal does not reveal that it exists.
        """
        library = self.service.library
        found = None
        try:
            found = library.named(label) if "@" in label else library.newest(label, afresh)
        except NotFound:
            if self.reader.is_known:
                raise
        if found:
            self.release = found.label
            self.level = highest([found.sensitivity, library.newest(found.name).sensitivity])
            if self.may_read(found):
                self.has_found = True
                return found
        if self.reader.is_known:
            raise NotFound(f"There is nothing named {label[:120]} that you may read.")
        raise NotSignedIn("Sign in to see whether this is there for you.")

    def using(self, label: str, work: Callable[[Version, Searcher], T], afresh: bool = False) -> T:
        """Call `work` with the release that a label names, opened for searching, and return its result.

        With `afresh`, the newest version of a name is looked up now, even if that was done a moment ago. What an
        assistant hides until a date is left out for all but its teachers.
        """

        def with_what_is_shown(version: Version, searcher: Searcher) -> T:
            return work(version, self.service.assistants.without_hidden(version, searcher, self.reader))

        try:
            return self.service.library.using(self.find(label, afresh), with_what_is_shown)
        except (Gone, Withdrawn):
            if "@" in label:
                raise
        # The newest version has only just been replaced.
        return self.service.library.using(self.find(label, afresh=True), with_what_is_shown)
