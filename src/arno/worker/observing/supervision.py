"""The supervisor's part in observing one attempt: starting the observer, and putting its findings in the outcome."""

import socket

from arno.code import libraries
from arno.namespace.jobs import Outcome
from arno.namespace.observations import Lack, Observed
from arno.namespace.storage import Storage
from arno.system.waiting import pauses
from arno.worker.job import Job
from arno.worker.observing.conclusion import AttemptFindings
from arno.worker.observing.inheritance import inherit
from arno.worker.observing.observer import Observer, environment_of
from arno.worker.reporter import Reporter
from arno.worker.step_errors import lacking_outcome, outcome_of
from arno.worker.step_process import StepReport


class Supervision:
    """Observes an attempt. Make one before the step's process is forked, and hand that process the `channel`."""

    def __init__(self, job: Job, storage: Storage) -> None:
        """Make the observer, and give it the findings of earlier attempts. Do nothing if the job has no watch."""
        self.job = job
        self.observer: Observer | None = None
        self.channel: socket.socket | None = None
        watch = job.spec.watch
        if not watch:
            return
        self.environment = environment_of(job)
        self.observer = Observer(job, self.environment)
        job.note_outdated(inherit(self.observer, storage))
        if watch.unobservable:
            self.observer.recorder.blind_spot = watch.unobservable
        else:
            self._own_end, self.channel = socket.socketpair()

    def start(self) -> None:
        """Start the observer, if there is one, and close this process's copy of `channel`. Call this after the fork."""
        if self.observer and self.channel:
            self.channel.close()
            self.observer.start(self._own_end)

    def must_end(self, reporter: Reporter) -> bool:
        """Tell whether the step waits in a call that will never be answered, and is to be killed."""
        return bool(self.observer and (self.observer.fault or self._lack(reporter)))

    def _lack(self, reporter: Reporter) -> Lack | None:
        """Return what the attempt lacked, as this observer or else a watcher reported, or None."""
        assert self.observer
        lacks = (Lack.model_validate(data) for kind, data in reporter.from_watchers if kind == "lack")
        return self.observer.lack or next(lacks, None)

    def conclude(self, report: StepReport, reporter: Reporter) -> StepReport:
        """Stop the observer and the reporter's thread, and return the step's report with the findings added.

        If the step lacked something, or observing failed, return a report that says so instead.
        """
        observer = self.observer
        if not observer:
            reporter.settle()
            return report
        observer.stop()
        try:
            report = self._with_findings(observer, report, reporter)
        except OSError as error:
            observer.fault = observer.fault or error
        reporter.settle()
        if lack := self._lack(reporter):
            return StepReport(outcome=lacking_outcome(lack))
        if fault := observer.fault:
            outcome = outcome_of(fault, self.job)
            is_plain_error = outcome.ending == "error"  # It is not the step's own, so it is not retried as one.
            return StepReport(outcome=outcome.model_copy(update={"ending": "unfit"}) if is_plain_error else outcome)
        return report

    def _with_findings(self, observer: Observer, report: StepReport, reporter: Reporter) -> StepReport:
        """Return the report with the findings in its outcome, unless the job was told to stop.

        The reporter must still be running, since large files may take long to hash.
        """
        parts = [observer.so_far(), *self._from_watchers(observer, reporter, is_needed=bool(report.manifest))]
        if report.drew_random:
            parts.append(Observed(drew_random=True))
        if report.outcome.ending in ("interrupted", "timeout", "cancelled"):  # It has only seconds left.
            return report
        conclusion = AttemptFindings(self.job, self.environment, parts)
        observed = conclusion.draw(report.outcome.libraries, report.module_files)
        changes = {"observed": observed}
        outcome: Outcome = report.outcome.model_copy(update=changes)
        if report.manifest:
            unkeyed = outcome.unkeyed or observed.blind_spot
            unindexed = tuple(filter(libraries.is_unindexed, conclusion.libraries))
            outcome = outcome.model_copy(
                update={"libraries": conclusion.libraries, "unindexed": unindexed, "unkeyed": unkeyed}
            )
        return report.model_copy(update={"outcome": outcome})

    def _from_watchers(self, observer: Observer, reporter: Reporter, is_needed: bool) -> list[Observed]:
        """Return what the watchers on other nodes have found, with a blind spot if one of them has not reported.

        With `is_needed`, wait for them, since a mount may take a while to show what they have written.
        """
        is_whole = False
        for _ in pauses(self.job.access.visibility_seconds if is_needed else 0):
            reporter.take_events()
            finished_watchers = sum(kind == "watched" for kind, _ in reporter.from_watchers)
            is_whole = finished_watchers >= observer.expected_watchers
            if is_whole:
                break
        parts = [Observed.model_validate(data) for kind, data in reporter.from_watchers if kind == "observed"]
        return parts if is_whole else [*parts, Observed(blind_spot="not all of its ranks said what they had read")]
