"""The fourth stage: follow the jobs that are under way, and say how each attempt has ended."""

import statistics
import time
from collections import defaultdict, deque
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

from arno.backends.protocol import JobState
from arno.engine.runs import cancel
from arno.engine.runs.active_run import ActiveRun
from arno.engine.scheduler import job_states, worker_reports
from arno.engine.scheduler.board import Board, Delivered, ScheduledCall
from arno.engine.scheduler.call_states import Ended, Overtaken, State
from arno.engine.scheduler.endings import end_attempt
from arno.engine.scheduler.job_states import Action, Beat, Drained, Emptied, Halted, Phase, Polled, TurnEnded
from arno.engine.scheduler.live_jobs import Followed, LiveJob
from arno.errors import ArnoError
from arno.namespace.history import Attempt
from arno.namespace.jobs import Outcome, Status
from arno.values import counted

_LEAST_PATIENCE_SECONDS = 120  # A target may be silent for at least this long before its jobs are given up.


class Poller:
    def __init__(self, run: ActiveRun, board: Board, jobs: dict[str, LiveJob]) -> None:
        self.run = run
        self.board = board
        self.jobs = jobs
        self.workspace = run.workspace
        self.storage = run.workspace.storage
        self.site = run.workspace.site
        self.followed: dict[str, Followed] = {}  # by the attempt's address
        self.next_poll: defaultdict[str, float] = defaultdict(float)
        self.changed: dict[str, float] = {}  # when each target's jobs last did anything
        self.endings: list[tuple[Followed, dict[str, Any]]] = []
        self.amendments: list[tuple[Followed, dict[str, Any]]] = []
        self.stopping: list[LiveJob] = []

    @property
    def next_due(self) -> float:
        """The monotonic time of the next look at any job's results or status, or infinity if there is no job."""
        return min((min(job.next_look, job.next_status) for job in self.jobs.values()), default=float("inf"))

    def processes(self) -> list[str]:
        """Return the tokens of the jobs that are processes of this machine, whose end wakes the scheduler."""
        by_target = defaultdict(list)
        for job in self.jobs.values():
            if job.target in self.site.targets and not job.is_over and not job.submitter:
                by_target[job.target].append(job.id)
        return [token for target, ids in by_target.items() for token in self.workspace.backend(target).processes(ids)]

    def poll(self, a_process_ended: bool) -> bool:
        """Look at the jobs that are due, and return whether any job or attempt has ended."""
        self._attach(self.board.take(State.SUBMITTED))
        now = time.monotonic()
        is_alive = cache(self.workspace.index.is_alive)
        for job in self.jobs.values():
            if job.submitter and job.next_look <= now and (job.submitter == self.run.id or not is_alive(job.submitter)):
                job.submitter = None  # The job is this run's to judge now.
                job.share = None
        ended = self._ask_backends(a_process_ended)
        due = [job for job in self.jobs.values() if min(job.next_look, job.next_status) <= now]
        self._reload([job for job in due if job.submitter or 0 < job.next_status <= now])
        for job, words in zip(due, self.storage.each(self._read, due), strict=True):
            ended |= self._look(job, *words)
        ended |= bool(self.endings)
        self._record()
        return ended

    def _attach(self, works: list[ScheduledCall]) -> None:
        """Start to follow the attempts of newly submitted calls, whether this run or another began their jobs.

        A call whose attempt has ended since the claim goes back to be looked up.
        """
        for work in works:
            attempt = work.attempt
            work.followed_until = 0
            job = self.jobs.get(attempt.job)
            if job and not job.submitter and job.share and attempt.address not in self.followed:
                # The job has just been submitted.
                self.followed |= {each.attempt.address: each for each in job.pending}
                self.changed[job.target] = time.monotonic()
                self.next_poll[job.target] = 0
            if followed := self.followed.get(attempt.address):
                if work not in followed.works:
                    followed.works.append(work)
                continue
            if attempt.run == self.run.id and job and job.share:  # The attempt has ended since the claim.
                self.board.move(work, Overtaken())
                continue
            job = self.jobs.setdefault(
                attempt.job, LiveJob(attempt.job, attempt.target, attempt.job_folder, attempt.run)
            )
            job.handle = job.handle or attempt.handle
            job.next_look = 0
            self.followed[attempt.address] = followed = Followed(attempt, [work])
            job.pending.append(followed)
            self.run.note([work.amend_row(target=attempt.target)])
            work.task.say_once(f"{work.task.name} attaches to job {job.name} on {job.target}")
        for job in {self.jobs[name] for work in works if (name := work.attempt.job) in self.jobs}:
            job.pending = deque(sorted(job.pending, key=lambda each: each.attempt.slot or 0))

    def _ask_backends(self, a_process_ended: bool) -> bool:
        """Send one request to each target that is due, and return whether any job has ended."""
        now = time.monotonic()
        ended = False
        by_target = defaultdict(list)
        for job in self.jobs.values():
            if not job.submitter and not job.is_over:
                by_target[job.target].append(job)
        for target, jobs in by_target.items():
            if self.next_poll[target] > now or not (a_process_ended or any(job.next_look <= now for job in jobs)):
                continue
            if target not in self.site.targets:
                states = [JobState("unknown", detail="this site has no such target")] * len(jobs)
                pause = 1.0
            else:
                backend = self.workspace.backend(target)
                states = backend.poll([job.id for job in jobs])
                if any(job.phase is not Phase(state.phase) for job, state in zip(jobs, states, strict=True)):
                    self.changed[target] = now
                pause = backend.poll_pause(len(jobs), now - self.changed.setdefault(target, now))
            self.next_poll[target] = time.monotonic() + pause
            for job, state in zip(jobs, states, strict=True):
                self._note(job, state)
                ended |= job.is_over
        return ended

    def _note(self, job: LiveJob, report: JobState) -> None:
        """Take in what a target says of a job, and tell the user why a job has not started."""
        job.advance(Polled(report, patience=max(_LEAST_PATIENCE_SECONDS, self.workspace.access.outage_seconds)))
        if report.handle and not job.handle:
            job.handle = report.handle
            if job.pending:
                self.amendments.append((job.pending[0], {"handle": report.handle}))
        if job.pending and job.phase is Phase.RUNNING:
            for work in job.pending[0].works:
                work.future.running_since = work.future.running_since or time.time()
        if job.pending and report.transfer:
            task = job.pending[0].works[0].task
            task.say_once(f"{task.name} {report.transfer}")
        if job.is_over:
            job.next_look = 0
        elif job.pending and job.phase is not Phase.RUNNING:
            task = job.pending[0].works[0].task
            if report.awaits_login:
                task.warn(report.detail)
            elif time.monotonic() - job.since > 5:
                news = f"{report.phase} ({report.detail})" if report.detail else report.phase
                task.say_once(f"{task.name} on {job.target} is {news}")

    def _reload(self, jobs: list[LiveJob]) -> None:
        """Read pending attempts from the catalog, since another run may have committed, given up or cancelled them.

        An attempt that is no longer live is dropped from its job, and its calls move on. Of a job that this run judges,
        only the first pending attempt is read.
        """
        pairs = [(job, each) for job in jobs for each in islice(job.pending, None if job.submitter else 1)]
        for (job, followed), stored in zip(
            pairs, self.workspace.claims.reload([f.attempt for _, f in pairs]), strict=True
        ):
            if stored.state != "live":
                job.pending.remove(followed)
                self._relay(followed, None)
                self._conclude(followed, stored)

    def _read(self, job: LiveJob) -> tuple[list[Delivered | Outcome], Status | None]:
        """Return the final reports of a job's next attempts, and the status of the first attempt that has none.

        This only reads, and changes nothing.
        """
        words: list[Delivered | Outcome] = []
        if not job.submitter and job.phase is Phase.QUEUED:
            return words, None
        for followed in () if job.submitter else job.pending:
            if not (word := worker_reports.last_word(self.storage, followed.attempt)):
                break
            words.append(word)
        wanted = len(words) < len(job.pending) and (job.is_over or 0 < job.next_status <= time.monotonic())
        return words, worker_reports.status_of(self.storage, job.pending[len(words)].attempt) if wanted else None

    def _look(self, job: LiveJob, words: list[Delivered | Outcome], status: Status | None) -> bool:
        """Act on what a job's worker has written, set the next look, and return whether an attempt has ended."""
        now = time.monotonic()
        for word in words:
            self._take(job, word)
        if status and job.pending:
            self._update(job, job.pending[0], status)
        if not job.submitter:
            self._judge(job)
        age = now - (job.standing.turn_since or job.since)
        if job.next_status <= now:
            job.next_status = now + min(5, 0.5 + (now - job.since) / 60)
        awaited = job.target in self.site.targets and self.workspace.backend(job.target).processes([job.id])
        if awaited and not job.submitter and not job.is_over:  # The end of the job's process wakes the scheduler.
            job.next_look = job.next_status
        else:
            gathering = 0.1 if len(job.pending) > 1 else 0  # Results of a shared job are taken several at a time.
            job.next_look = now + min(1.0, 0.01 * len(self.jobs) + gathering + age / 25)
        return bool(words)

    def _take(self, job: LiveJob, word: Delivered | Outcome) -> None:
        """Act on the final report of a job's first pending attempt, which is a result or a failure."""
        if not job.pending:  # The remaining attempts were taken back, along with one that was never started.
            return
        followed = job.pending.popleft()
        job.advance(TurnEnded())
        if isinstance(word, Outcome) and word.ending == "unstarted":
            job.pending.appendleft(followed)
            self._take_back(job, kept=0)
            return
        self._end_failed(job, cause=None)  # The job went on, so its end has nothing to do with an earlier failure.
        outcome = word if isinstance(word, Outcome) else word.outcome
        self._relay(followed, outcome)
        if outcome.status and outcome.ending in ("done", "error"):
            followed.works[0].group.durations.append(outcome.status.beat - outcome.status.started)
        if isinstance(word, Outcome):
            followed.outcome = word
            followed.reported = time.monotonic()
            job.failed = followed
            return
        self._forget(followed)
        attempt = followed.attempt.model_copy(update=self._figures(job, followed, outcome) | {"state": "done"})
        for work in followed.waiting:
            work.delivered = word
            job.delivered.append(work)
            self.board.move(work, Ended(attempt))

    def _update(self, job: LiveJob, followed: Followed, status: Status) -> None:
        """Take in a running attempt's new status, and show its log, warnings and progress."""
        if status == followed.status:
            return
        followed.status = status
        job.advance(Beat())
        attempt = followed.attempt
        work = followed.works[0]
        if not job.submitter and (status.checkpoints != attempt.checkpoints or not attempt.started):
            self.amendments.append((followed, worker_reports.figures(status) | {"handle": job.handle}))
        if status.log_size > followed.relayed:
            self._relay(followed, None)
        for warning in status.warnings:
            work.warn(warning)
        if (status.progress or status.metrics) and work.sensitivity != "restricted" and not work.group.task:
            work.task.progress(progress := followed.curve.shown(status))
            if self.run.options.display.progress:
                self.run.options.display.progress(attempt.address, work.task.name, progress)
        if (minutes := attempt.needs.minutes) and status.beat - status.started > 2 * 60 * minutes + 5:
            is_users_own = not work.group.definition.is_built_in
            advice = " To end a step that hangs, give it timeout_minutes." if is_users_own else ""
            work.task.warn(
                f"{work.task.name} has run for over twice the {minutes:g} min that it was expected to take.{advice}"
            )

    def _judge(self, job: LiveJob) -> None:
        """Carry out what `job_states.judge` decides about a job."""
        if job.is_finishing:
            job.advance(Emptied())
        actions = job_states.judge(
            job.standing,
            pending=len(job.pending),
            failure=job.held_failure,
            now=time.monotonic(),
            visibility_seconds=self.workspace.access.visibility_seconds,
        )
        for action in actions:
            match action:
                case Action.RECORD_FAILURE:
                    self._end_failed(job, cause=None)
                case Action.RECORD_FAILURE_WITH_CAUSE:
                    self._end_failed(job, cause=job.standing.report)
                case Action.STOP:
                    self.stopping.append(job)
                case Action.END_PENDING:
                    self._end_pending(job)
                case Action.CHECK_PACE:
                    self._free_those_held_up(job)

    def _end_failed(self, job: LiveJob, cause: JobState | None) -> None:
        """End the attempt whose failure a job has held back, if there is one, with the target's report as `cause`."""
        if job.failed:
            self._end(job, job.failed, cause)
            job.failed = None

    def _end_pending(self, job: LiveJob) -> None:
        """End the attempts of a job that is over.

        If the worker never ran, all the attempts end alike. Otherwise the first one ends with the job's cause, and the
        others end as unstarted.
        """
        report = job.standing.report
        assert report
        if worker_reports.never_started(self.storage, job.pending[0].attempt, report):
            ending = {
                "state": "barred" if report.ending == "barred" else "unfit",
                "detail": report.detail.strip()[-1000:] or f"exit status {report.status}",
                "ended": time.time(),
            }
            if self._was_prepared_wrongly(job.pending[0].attempt, report):
                ending["state"] = "unstarted"
                for work in (work for each in job.pending for work in each.works):
                    work.forget_request()
            self.endings += [(each, ending) for each in job.pending]
            job.pending.clear()
            return
        first = job.pending.popleft()
        self._relay(first, None)
        self._end(job, first, report)
        self._take_back(job, kept=0)

    def _was_prepared_wrongly(self, attempt: Attempt, report: JobState) -> bool:
        """Tell whether a job did not start because its target has another Python than was thought, or has no Arno.

        If so, what the failure shows is noted, for the target's later jobs.
        """
        notes = self.workspace.environments.notes
        is_known = attempt.target in self.site.targets
        return is_known and notes.explains(attempt.target, attempt.env, report.detail, attempt.submitted)

    def _free_those_held_up(self, job: LiveJob) -> None:
        """If the running call of a job that this driver submitted is slow, move the calls behind it to other jobs."""
        if not (job.share and job.standing.turn_since):
            return
        if self.site.targets[job.target].staged:  # There, a call that seems slow may only be on its way back.
            return
        seconds = time.monotonic() - job.standing.turn_since
        work = job.pending[0].works[0]
        durations = work.group.durations
        declared = 60 * (work.attempt.needs.minutes or 0)
        pace = max(declared, statistics.median(durations) if durations else 0)
        if not job_states.is_held_up(seconds, pace, has_chosen_packing=bool(work.group.step.options.calls_per_job)):
            return
        durations.append(seconds)
        self.storage.write(job.folder.drain, b"")
        job.advance(Drained())
        behind = counted(len(job.pending) - 1, "call")
        work.task.say_once(f"{work.task.name}: a call is slow, so Arno moves the {behind} behind it")
        self._take_back(job, kept=1)

    def _take_back(self, job: LiveJob, kept: int) -> None:
        """End as unstarted all but the first `kept` pending attempts of a job, so that they are placed again."""
        while len(job.pending) > kept:
            self.endings.append((job.pending.pop(), {"state": "unstarted", "ended": time.time()}))

    def _figures(self, job: LiveJob, followed: Followed, outcome: Outcome | None) -> dict[str, Any]:
        """Return the fields to record for an attempt that ends now: the job's handle and nodes, and measurements."""
        report = job.standing.report
        where = {"nodes": report.nodes, "span": report.span} if report else {}
        return where | {"handle": job.handle, "ended": time.time()} | worker_reports.figures(followed.status, outcome)

    def _end(self, job: LiveJob, followed: Followed, cause: JobState | None) -> None:
        """Diagnose why an attempt has ended, and add the attempt to the endings that are yet to be recorded."""
        changes = self._figures(job, followed, followed.outcome)
        secret = followed.works[0].sensitivity == "restricted"
        diagnosis = worker_reports.diagnose(
            followed.attempt.model_copy(update=changes), cause, followed.outcome, secret
        )
        self.endings.append((followed, changes | diagnosis))

    def _record(self) -> None:
        """Store this pass's changes to attempts, stop the jobs that are to stop, and then move the calls on."""
        amendments, self.amendments = self.amendments, []
        endings, self.endings = self.endings, []
        ending = {followed for followed, _ in endings}
        changes = [each for each in amendments if each[0] not in ending] + endings
        stored = self.workspace.claims.amend(self.run.id, [(followed.attempt, fields) for followed, fields in changes])
        worth_keeping = [each for each in stored if each.state != "done" and (each.checkpoints or each.state != "live")]
        self.storage.each(self.workspace.save_attempt, worth_keeping)
        stopping = [job for job in dict.fromkeys(self.stopping) if not job.standing.is_stopped]
        self.stopping = []
        cancel.stop_jobs(self.workspace, [(job.target, job.id, job.folder) for job in stopping])
        for job in stopping:
            job.advance(Halted())
        for (followed, _), attempt in zip(changes, stored, strict=True):
            followed.attempt = attempt
            if followed in ending:
                self._conclude(followed, attempt)

    def _conclude(self, followed: Followed, attempt: Attempt) -> None:
        """Stop following an attempt, and move its calls on according to the state that the catalog holds for it."""
        self._forget(followed)
        for work in followed.waiting:
            if attempt.state in ("live", "done"):
                work.followed_until = time.monotonic() + self.workspace.access.visibility_seconds
                self.board.move(work, Overtaken())
            else:
                with self.board.failing(work):
                    end_attempt(self.run, self.board, work, attempt)

    def _forget(self, followed: Followed) -> None:
        """Stop following an attempt, and take the attempt's progress off the display."""
        self.followed.pop(followed.attempt.address, None)
        if self.run.options.display.progress and followed.status:
            self.run.options.display.progress(followed.attempt.address, followed.works[0].name, None)

    def _relay(self, followed: Followed, outcome: Outcome | None) -> None:
        """Show an attempt's warnings, and also its progress and new log lines.

        Only the warnings are shown for a call that is restricted, or is part of a large map.
        """
        work = followed.works[0]
        last = outcome.status if outcome else None
        for warning in last.warnings if last else ():
            work.warn(warning)
        if work.sensitivity == "restricted" or work.group.task:
            return
        if last and last.progress:
            work.task.progress(last.progress)
        if not last or last.log_size > followed.relayed:
            lines, followed.relayed = worker_reports.new_lines(
                self.storage, followed.attempt, followed.relayed, outcome
            )
            for line in lines:
                work.task.say(f"{work.task.name} │ {line}")

    def tidy(self, closing: bool = False) -> None:
        """Forget the jobs that have nothing left to do, and delete the folder of each that ended in good order.

        With `closing`, such a job is forgotten even if it has not ended yet. The backends are told to forget the jobs
        too. Errors in that, and in deleting the folders, are ignored.
        """
        spent = []
        over = defaultdict(list)
        for job in list(self.jobs.values()):
            if job.pending or job.failed or any(work.call.state is State.DELIVERED for work in job.delivered):
                continue
            if job.is_over or job.submitter or closing or job_states.has_lingered(job.standing, time.monotonic()):
                del self.jobs[job.name]
                if job.share and not job.standing.is_stopped and not job.standing.is_drained:
                    spent.append(job.folder.address)
                if not job.submitter and (job.is_over or job.share) and job.target in self.site.targets:
                    over[job.target].append(job.id)
        for target, ids in over.items():
            with suppress(ArnoError):  # The target forgets the jobs by itself in time.
                self.workspace.backend(target).forget(ids)
        with suppress(ArnoError, OSError):  # `arno gc` takes what stays
            self.storage.each(self.storage.remove, spent)
