"""The backend of a staged target. A job waits until its inputs are there, and its end until its results are back."""

import time
from collections.abc import Sequence
from dataclasses import replace

from arno.backends.protocol import Backend, Busy, JobId, JobState, Submission
from arno.backends.staging.following import FollowedJob, Follower
from arno.backends.staging.holdings import Holdings
from arno.backends.staging.link import Link
from arno.backends.staging.sending import Sender
from arno.backends.staging.upkeep import Upkeep
from arno.errors import ArnoError
from arno.namespace.artifacts import Artifacts
from arno.placement.load import Load
from arno.site.site_file import Site
from arno.system import host
from arno.system.waiting import Away

_RETURNING_PAUSE = 0.5


class StagedBackend:
    """Adds the staging of files to another backend. Transfers run on threads, so that no method waits for one."""

    def __init__(self, site: Site, name: str, artifacts: Artifacts, scheduler: Backend) -> None:
        """`scheduler` is the backend of the target's kind, which knows nothing of staging."""
        target = site.target(name)
        assert target.staged
        self.name = name
        self.scheduler = scheduler
        self.holdings = Holdings(site.project, target)
        link = Link(name, target, target.staged.folder_of(site.project))
        self.upkeep = Upkeep(link, artifacts.storage, target.staged, self.holdings)
        workdir = next((each.workdir for each in site.targets.values() if each.here), None)
        self.follower = Follower(self.upkeep, host.work_folder(workdir) / "scratch", target.staged.report_seconds)
        self.sender = Sender(self.upkeep, artifacts, target.clearance, self._has_jobs)

    def submit(self, jobs: Sequence[Submission]) -> list[str | ArnoError]:
        """Submit the jobs whose inputs are there, and answer `Transferring` for the others."""
        self.sender.start(jobs)
        obstacles = {job.name: self.sender.obstacle(job.name) for job in jobs}
        answers: dict[str, str | ArnoError] = {name: error for name, error in obstacles.items() if error}
        if ready := [job for job in jobs if job.name not in answers]:
            answers.update(zip((job.name for job in ready), self.scheduler.submit(ready), strict=True))
        for name, answer in answers.items():
            if isinstance(answer, str | Away):
                del self.sender.shipments[name]
                self.follower.jobs[name] = FollowedJob(name, is_own=True)
        self.sender.abandon([name for name, answer in answers.items() if not isinstance(answer, Busy)])
        return [answers[job.name] for job in jobs]

    def poll(self, jobs: Sequence[JobId]) -> list[JobState]:
        """Return the state of each job. One that has ended counts as running until all that it has left is back."""
        unsent = {job.name for job in jobs if job.name in self.sender.shipments}
        followed = {job.name: self._follow(job.name) for job in jobs if job.name not in unsent}
        to_ask = [job for job in jobs if job.name in followed and not followed[job.name].end]
        said = dict(zip((job.name for job in to_ask), self.scheduler.poll(to_ask) if to_ask else (), strict=True))
        has_an_end = False
        for name, state in said.items():
            job = followed[name]
            job.is_active = job.is_active or (job.is_own and state.phase != "queued")
            if state.phase in ("ended", "absent"):
                job.ended = time.monotonic()
                job.end = state
                has_an_end = True
        self.follower.wake(at_once=has_an_end)
        sending = JobState("queued", detail="what it needs is being sent")
        return [sending if job.name in unsent else self._state(followed[job.name], said.get(job.name)) for job in jobs]

    def _follow(self, name: str) -> FollowedJob:
        """Note that the scheduler has asked about a job, and return what is known of the job.

        The job of another process is followed only from the second time, so that a single question changes nothing.
        """
        if job := self.follower.jobs.get(name):
            job.is_active = job.is_active or not job.is_own
            job.asked = time.monotonic()
        return self.follower.jobs.setdefault(name, FollowedJob(name))

    def _state(self, job: FollowedJob, said: JobState | None) -> JobState:
        """Return what the scheduler is to know of a job, given what the target's own backend has just said of it."""
        state = job.end or said
        assert state
        if job.has_vanished and not state.ending:
            return replace(state, status=None, ending="lost", detail=f"its files were deleted on {self.name}")
        if job.is_back:
            return state
        if (outage := self.follower.outage) and state.phase != "queued":
            # No sign of life can come from the job meanwhile, so its silence says nothing.
            return JobState("unknown", state.handle, detail=str(outage), awaits_login=True)
        transfer = job.progress.news if job.progress else ""
        if job.trouble:
            transfer = f"waits for its files from {self.name}: {job.trouble}"
        if job.end:
            state = JobState("running", state.handle, is_returning=True)
        return replace(state, transfer=transfer, is_moving=job.is_returning and not job.trouble)

    def cancel(self, jobs: Sequence[JobId]) -> None:
        submitted = [job for job in jobs if job.name not in self.sender.shipments]
        self.sender.abandon([job.name for job in jobs])
        if submitted:
            self.scheduler.cancel(submitted)

    def forget(self, jobs: Sequence[JobId]) -> None:
        self.sender.abandon([job.name for job in jobs])
        self.follower.forget(job.name for job in jobs)
        self.scheduler.forget(jobs)

    def load(self) -> Load:
        return self.scheduler.load()

    def most_jobs(self) -> int:
        return self.scheduler.most_jobs()

    def most_alike(self) -> int:
        return self.scheduler.most_alike()

    def poll_pause(self, jobs: int, quiet_seconds: float) -> float:
        if all(job.end for job in self.follower.jobs.values()):  # The target's scheduler is not asked about those.
            return _RETURNING_PAUSE
        return self.scheduler.poll_pause(jobs, quiet_seconds)

    def processes(self, jobs: Sequence[JobId]) -> list[str]:
        return []

    def _has_jobs(self) -> bool:
        """Tell whether any job of this process has files on the target that it will later give up."""
        is_any_ready = any(shipment.is_ready for shipment in list(self.sender.shipments.values()))
        return is_any_ready or any(not job.is_back for job in list(self.follower.jobs.values()))
