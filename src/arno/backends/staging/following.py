"""Following the jobs on a staged target: their reports come back as they run, and their results as they finish."""

import base64
import hashlib
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from arno.backends.protocol import JobState
from arno.backends.ssh import LoginNeeded
from arno.backends.staging.downloading import Download, NotAsListed, spooling
from arno.backends.staging.link import FolderFault, Session
from arno.backends.staging.parcels import address_of, path_of
from arno.backends.staging.progress import TransferProgress
from arno.backends.staging.returning import Return
from arno.backends.staging.upkeep import Upkeep
from arno.errors import ArnoError, is_disk_full
from arno.namespace import layout
from arno.namespace.documents import read_bytes
from arno.namespace.jobs import REPORTED, JobSpec
from arno.namespace.layout import AttemptFolder, JobFolder
from arno.system.threads import start_thread
from arno.system.waiting import Away

_AT_ONCE = 3
_FORGOTTEN_SECONDS = 300  # A job that the scheduler has not asked about for this long is followed no further.
_CONCLUDING_SECONDS = 5
_LONGEST_PAUSE = 30
_LEAST_USEFUL_ROOM = 10**6  # Each attempt leaves a few small files, and freeing those is no reason for another.


@dataclass(eq=False)
class FollowedJob:
    name: str
    is_own: bool = False  # This process has submitted it, so it is sure to have had a ticket.
    asked: float = field(default_factory=time.monotonic)  # when the scheduler last asked about it
    is_active: bool = False  # It may have written something, and the scheduler is waiting for that.
    end: JobState | None = None  # what the target has said of its end
    ended: float = 0  # when the target said so
    folder: JobFolder | None = None
    attempts: list[AttemptFolder] = field(default_factory=list)
    stamps: dict[str, str] = field(default_factory=dict)  # of the reports that are back, by their paths
    finished: int = 0  # how many of the attempts have ended, and have had their last reports stored
    returned: int = 0  # how many of those are back
    is_returning: bool = False
    is_back: bool = False  # Nothing more is to come.
    has_vanished: bool = False
    progress: TransferProgress | None = None
    trouble: str = ""
    failures: int = 0
    next_try: float = 0


class Follower:
    """One thread looks at all the jobs in turn, and hands those with finished attempts to threads of their own."""

    def __init__(self, upkeep: Upkeep, scratch: Path, pause_seconds: float) -> None:
        """Files pass through folders in `scratch`, on this machine. `pause_seconds` is the time between two looks."""
        self.upkeep = upkeep
        self.link = upkeep.link
        self.storage = upkeep.storage
        self.scratch = scratch
        self.pause_seconds = pause_seconds
        self.jobs: dict[str, FollowedJob] = {}
        self.outage: Away | None = None  # why the login host does not answer
        self._thread: threading.Thread | None = None
        # The jobs whose last results are being stored. The scheduler may end the run before the target has been told.
        self._concluding: set[FollowedJob] = set()
        self._woken = threading.Event()
        self._changed = threading.Condition()
        self._turns = threading.Semaphore(_AT_ONCE)

    def wake(self, at_once: bool) -> None:
        """Make sure that the active jobs are being looked at."""
        with self._changed:
            if at_once:
                self._woken.set()
            if not self._thread and self._active():
                self._thread = start_thread(self._keep_looking)

    def forget(self, names: Iterable[str]) -> None:
        """Follow some jobs no further. After the last, give the target a moment to hear that their results are back."""
        for name in names:
            self.jobs.pop(name, None)
        with self._changed:
            self._changed.wait_for(lambda: self.jobs or not self._concluding, _CONCLUDING_SECONDS)

    def _active(self) -> list[FollowedJob]:
        since = time.monotonic() - _FORGOTTEN_SECONDS
        return [job for job in list(self.jobs.values()) if job.is_active and not job.is_back and job.asked > since]

    def _keep_looking(self) -> None:
        while True:
            with self._changed:
                self._woken.clear()
                if not (jobs := self._active()):
                    self._thread = None
                    self.outage = None
                    return
            try:
                with self.link.session() as session:
                    self._look(session, [job for job in jobs if job.next_try <= time.monotonic()])
                    self.outage = None
                    self.upkeep.when_due(session)
            except Away as error:
                self.outage = error
            except Exception as error:
                for job in jobs:
                    self._note_failure(job, error)
            self._woken.wait(max(self.pause_seconds, 2 if self.outage else 0))

    def _look(self, session: Session, jobs: list[FollowedJob]) -> None:
        """Store the new reports of some jobs, and start to bring back the attempts that have finished."""
        # These two are noted before the look, so that what it finds is not older than they are.
        ends = {job: job.end for job in jobs}
        idle = {job for job in jobs if not job.is_returning}
        answers = session.ask("look", jobs={job.name: job.stamps for job in jobs})

        def take(job: FollowedJob) -> None:
            news = answers[job.name]
            try:
                if news:
                    self._take(job, news, ends[job], job in idle)
                elif job in idle and ends[job]:
                    job.has_vanished = job.is_own and not job.is_back
                    job.is_back = True
            except Exception as error:
                self._note_failure(job, error)

        self.storage.each(take, jobs)
        for job in jobs:
            if job in idle and job.is_returning:
                start_thread(partial(self._bring_back, job))

    def _take(self, job: FollowedJob, news: dict[str, Any], end: JobState | None, is_idle: bool) -> None:
        """Store a job's reports, and mark the job as returning if some of its attempts are ready for that."""
        if not job.folder:
            folder = JobFolder(address_of(self.storage.access.project, news["folder"]))
            spec = JobSpec.find(self.storage, folder.spec)  # The scheduler deletes it once it needs nothing more.
            job.attempts = [AttemptFolder(each["address"]) for each in spec.attempts] if spec else []
            job.folder = folder
        stored = [self._store_report(job, path, report) for path, report in news["reports"].items()]
        if news["has_more"] or not all(stored):
            self._woken.set()
        if not (is_idle and all(stored)):
            return
        is_final = end is not None and not news["has_more"] and not self._may_yet_show(job, end)
        job.returned = news["returned"]
        job.finished = len(job.attempts) if is_final else news["finished"]
        job.is_returning = job.finished > job.returned or job.returned >= len(job.attempts)

    def _may_yet_show(self, job: FollowedJob, end: JobState) -> bool:
        """Tell whether a job that exited in good order may have written what the login host does not see yet."""
        return end.status in (0, REPORTED) and time.monotonic() - job.ended < self.storage.access.visibility_seconds

    def _store_report(self, job: FollowedJob, path: str, report: dict[str, Any] | None) -> bool:
        """Store a log, a status or the like. Return False if it does not fit what is stored, and must come whole."""
        assert job.folder
        address = address_of(self.storage.access.project, path)
        attempt = AttemptFolder(address.rpartition("/")[0])
        is_of_attempt = attempt in job.attempts and address in (attempt.log, attempt.metrics, attempt.status)
        # A spec that is gone has been erased, or is of a job that the scheduler has done with.
        is_wanted = (is_of_attempt or address == job.folder.installed) and self.storage.stat(attempt.spec)
        if not report:
            job.stamps.pop(path, None)
            if is_wanted and address == attempt.status:  # The builder of an environment takes its status back.
                self.storage.remove(address)
            return True
        if is_wanted:
            before = read_bytes(self.storage, address) if report["start"] else None
            data = (before or b"")[: report["start"]] + base64.b64decode(report["data"])
            if hashlib.sha256(data).hexdigest() != report["sha256"]:
                job.stamps.pop(path, None)
                return False
            self.storage.write(address, data)
        job.stamps[path] = report["stamp"]
        return True

    def _bring_back(self, job: FollowedJob) -> None:
        """Bring back a job's finished attempts. After an error, a later look starts this again."""
        assert job.folder
        level = layout.level_of(job.folder.address)
        try:
            with self._turns, spooling(self.scratch, job.name, level) as spool, self.link.session() as session:
                try:
                    self._bring_attempts(session, job, Download(session, self.storage, spool, self.upkeep.holdings))
                except NotAsListed as damage:
                    session.ask("doubt", files=[file.to_json() for file in damage.files])
                    raise
            job.trouble = ""
            job.failures = 0
        except Exception as error:
            self._note_failure(job, error)
            if isinstance(error, FolderFault) and is_disk_full(error):
                with suppress(ArnoError):
                    self.upkeep.clear(keep_seconds=0)
        with self._changed:
            job.progress = None
            job.is_returning = False
            self._concluding.discard(job)
            self._changed.notify_all()

    def _bring_attempts(self, session: Session, job: FollowedJob, download: Download) -> None:
        def show(progress: TransferProgress) -> None:
            job.progress = progress
            job.trouble = ""

        while job.returned < job.finished and (offered := session.ask("offer", name=job.name, finished=job.finished)):
            crowded_out = [each for each in offered if each["filled_disk"]]
            if crowded_out and self.upkeep.clear(keep_seconds=0) >= _LEAST_USEFUL_ROOM:
                for each in crowded_out:
                    each["fault"] = "room"
            coming = Return(download, offered, job.attempts)
            coming.bring_files(show)
            if job.returned + len(offered) >= len(job.attempts):
                self._concluding.add(job)
            coming.bring_last_words()
            kept = [path_of(file.address) for offer in coming.offers for file in offer.lists]
            session.ask("returned", name=job.name, count=len(offered), kept=kept)
            job.returned += len(offered)
        if job.returned >= len(job.attempts):
            job.is_own = False  # From here on, a missing ticket is no loss.
            session.ask("release", names=[job.name])
            job.is_back = True

    def _note_failure(self, job: FollowedJob, error: Exception) -> None:
        """Say why a job's files do not come back, and pause before the next try. The files stay on the target."""
        job.failures += 1
        pause = 2 if isinstance(error, LoginNeeded) else min(_LONGEST_PAUSE, 0.5 * 2 ** min(job.failures, 10))
        job.next_try = time.monotonic() + pause
        if isinstance(error, NotAsListed):
            job.trouble = "a file has arrived damaged"
        elif isinstance(error, ArnoError):
            job.trouble = str(error)
        elif is_disk_full(error):
            job.trouble = f"the zone, or the disk that holds {self.scratch}, is full"
        else:
            job.trouble = getattr(error, "strerror", None) or type(error).__name__  # No file is named.
