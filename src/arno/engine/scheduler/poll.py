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
from arno.engine.scheduler import worker_reports
from arno.engine.scheduler.board import Board, Delivered, Work
from arno.engine.scheduler.call_states import Ended, Overtaken, State
from arno.engine.scheduler.endings import end_attempt
from arno.engine.scheduler.live_jobs import Followed, Job
from arno.errors import ArnoError
from arno.namespace.history import Attempt
from arno.namespace.jobs import REPORTED, Outcome, Status
from arno.values import counted

_CAUSE_SECONDS = 3  # how long a scheduler gets to say why a job ended, once its worker has
_FINISHING_SECONDS = 30
_HELD_UP_SECONDS = 5  # and ten times its map's pace: a call that takes longer no longer keeps those behind it


class Poller:
    def __init__(self, run: ActiveRun, board: Board, jobs: dict[str, Job]) -> None:
        self.run, self.board, self.jobs = run, board, jobs
        self.workspace, self.storage, self.site = run.workspace, run.workspace.storage, run.workspace.site
        self.followed: dict[str, Followed] = {}  # by the attempt's address
        self.next_poll: defaultdict[str, float] = defaultdict(float)
        self.changed: dict[str, float] = {}  # when each target's jobs last did anything
        self.endings: list[tuple[Followed, dict[str, Any]]] = []
        self.amendments: list[tuple[Followed, dict[str, Any]]] = []
        self.stopping: list[Job] = []

    @property
    def next_due(self) -> float:
        return min((min(job.next_look, job.next_status) for job in self.jobs.values()), default=float("inf"))

    def processes(self) -> list[str]:
        """Those of this machine, whose end is to wake the scheduler."""
        by_target = defaultdict(list)
        for job in self.jobs.values():
            if job.target in self.site.targets and not job.is_over and not job.submitter:
                by_target[job.target].append(job.id)
        return [token for target, ids in by_target.items() for token in self.workspace.backend(target).processes(ids)]

    def poll(self, a_process_ended: bool) -> bool:
        """Whether anything has ended."""
        self._attach(self.board.take(State.SUBMITTED))
        now, is_alive = time.monotonic(), cache(self.workspace.index.is_alive)
        for job in self.jobs.values():
            if job.submitter and job.next_look <= now and (job.submitter == self.run.id or not is_alive(job.submitter)):
                job.submitter, job.share = None, None  # it is this run's to judge now
        ended = self._ask_backends(a_process_ended)
        due = [job for job in self.jobs.values() if min(job.next_look, job.next_status) <= now]
        self._reload([job for job in due if job.submitter or 0 < job.next_status <= now])
        for job, words in zip(due, self.storage.each(self._read, due), strict=True):
            ended |= self._look(job, *words)
        ended |= bool(self.endings)
        self._record()
        return ended

    def _attach(self, works: list[Work]) -> None:
        for work in works:
            attempt = work.attempt
            work.followed_until = 0
            job = self.jobs.get(attempt.job)
            if job and not job.submitter and job.share and attempt.address not in self.followed:
                self.followed |= {each.attempt.address: each for each in job.pending}  # it has just been submitted
                self.changed[job.target], self.next_poll[job.target] = time.monotonic(), 0
            if followed := self.followed.get(attempt.address):
                followed.works += [work] * (work not in followed.works)
                continue
            if attempt.run == self.run.id and job and job.share:  # it has ended since the claim
                self.board.move(work, Overtaken())
                continue
            job = self.jobs.setdefault(attempt.job, Job(attempt.job, attempt.target, attempt.job_folder, attempt.run))
            job.handle, job.next_look = job.handle or attempt.handle, 0
            self.followed[attempt.address] = followed = Followed(attempt, [work])
            job.pending.append(followed)
            self.run.note([work.amend_row(target=attempt.target)])
            work.task.say_once(f"{work.task.name} attaches to job {job.name} on {job.target}")
        for job in {self.jobs[name] for work in works if (name := work.attempt.job) in self.jobs}:
            job.pending = deque(sorted(job.pending, key=lambda each: each.attempt.slot or 0))

    def _ask_backends(self, a_process_ended: bool) -> bool:
        """One request to each target that is due. Whether any job has ended."""
        now, by_target, ended = time.monotonic(), defaultdict(list), False
        for job in self.jobs.values():
            if not job.submitter and not job.is_over:
                by_target[job.target].append(job)
        for target, jobs in by_target.items():
            if self.next_poll[target] > now or not (a_process_ended or any(job.next_look <= now for job in jobs)):
                continue
            if target not in self.site.targets:
                states, pause = [JobState("unknown", detail="this site has no such target")] * len(jobs), 1.0
            else:
                backend = self.workspace.backend(target)
                states = backend.poll([job.id for job in jobs])
                if any(job.phase != state.phase for job, state in zip(jobs, states, strict=True)):
                    self.changed[target] = now
                pause = backend.poll_pause(len(jobs), now - self.changed.setdefault(target, now))
            self.next_poll[target] = time.monotonic() + pause
            for job, state in zip(jobs, states, strict=True):
                self._note(job, state)
                ended |= job.is_over
        return ended

    def _note(self, job: Job, state: JobState) -> None:
        now = time.monotonic()
        if state.awaits_login:
            job.heard = now
        if state.phase == "unknown" and now - job.heard > max(120, self.workspace.access.outage_seconds):
            state = JobState("absent", detail=state.detail)
        job.state = state
        job.heard = job.heard if state.phase == "unknown" else now
        if state.handle and not job.handle and job.pending:
            self.amendments.append((job.pending[0], {"handle": state.handle}))
        job.handle = job.handle or state.handle
        if job.is_over:
            job.ended, job.next_look = now, 0
        elif state.phase == "running":
            job.turn_since = job.turn_since or now
        elif job.pending and state.awaits_login:
            job.pending[0].works[0].task.warn(state.detail)
        elif job.pending and now - job.since > 5:
            first, news = job.pending[0].works[0], f"{state.phase} ({state.detail})" if state.detail else state.phase
            first.task.say_once(f"{first.task.name} on {job.target} is {news}")

    def _reload(self, jobs: list[Job]) -> None:
        """Another run may have committed an attempt, given it up or cancelled it."""
        pairs = [(job, each) for job in jobs for each in islice(job.pending, None if job.submitter else 1)]
        for (job, followed), stored in zip(
            pairs, self.workspace.claims.reload([f.attempt for _, f in pairs]), strict=True
        ):
            if stored.state != "live":
                job.pending.remove(followed)
                self._relay(followed, None)
                self._conclude(followed, stored)

    def _read(self, job: Job) -> tuple[list[Delivered | Outcome], Status | None]:
        """The last words of its next attempts, and the status of the one after those. This only reads."""
        words: list[Delivered | Outcome] = []
        if not job.submitter and job.phase == "queued":
            return words, None
        for followed in () if job.submitter else job.pending:
            if not (word := worker_reports.last_word(self.storage, followed.attempt)):
                break
            words.append(word)
        wanted = len(words) < len(job.pending) and (job.is_over or 0 < job.next_status <= time.monotonic())
        return words, worker_reports.status_of(self.storage, job.pending[len(words)].attempt) if wanted else None

    def _look(self, job: Job, words: list[Delivered | Outcome], status: Status | None) -> bool:
        """Whether it has delivered anything."""
        now = time.monotonic()
        for word in words:
            self._take(job, word)
        if status and job.pending:
            self._update(job, job.pending[0], status)
        if not job.submitter:
            self._judge(job)
        age = now - (job.turn_since or job.since)
        if job.next_status <= now:
            job.next_status = now + min(5, 0.5 + (now - job.since) / 60)
        awaited = job.target in self.site.targets and self.workspace.backend(job.target).processes([job.id])
        if awaited and not job.submitter and not job.is_over:  # its end wakes the scheduler
            job.next_look = job.next_status
        else:
            job.next_look = now + min(1.0, 0.01 * len(self.jobs) + 0.1 * (len(job.pending) > 1) + age / 25)
        return bool(words)

    def _take(self, job: Job, word: Delivered | Outcome) -> None:
        if not job.pending:  # they went with one that was never started
            return
        followed = job.pending.popleft()
        job.heard = job.turn_since = time.monotonic()
        if isinstance(word, Outcome) and word.ending == "unstarted":
            job.pending.appendleft(followed)
            return self._take_back(job, 0)
        for earlier in job.failed:  # the job went on, so its end has nothing to do with theirs
            self._end(job, earlier, None)
        job.failed.clear()
        outcome = word if isinstance(word, Outcome) else word.outcome
        self._relay(followed, outcome)
        if outcome.status and outcome.ending in ("done", "error"):
            followed.works[0].group.durations.append(outcome.status.beat - outcome.status.started)
        if isinstance(word, Outcome):
            followed.outcome, followed.reported = word, time.monotonic()
            return job.failed.append(followed)
        self._forget(followed)
        attempt = followed.attempt.model_copy(update=self._figures(job, followed, outcome) | {"state": "done"})
        for work in followed.waiting:
            work.delivered = word
            job.delivered.append(work)
            self.board.move(work, Ended(attempt))

    def _update(self, job: Job, followed: Followed, status: Status) -> None:
        if status == followed.status:
            return
        followed.status, job.heard = status, time.monotonic()
        attempt, work = followed.attempt, followed.works[0]
        if not job.submitter and (status.checkpoints != attempt.checkpoints or not attempt.started):
            self.amendments.append((followed, worker_reports.figures(status) | {"handle": job.handle}))
        if status.log_size > followed.relayed:
            self._relay(followed, None)
        for warning in status.warnings:
            work.warn(warning)
        if (status.progress or status.metrics) and work.sensitivity != "restricted" and not work.group.task:
            work.task.progress(progress := followed.curve.shown(status))
            if self.run.options.progress:
                self.run.options.progress(attempt.address, work.task.name, progress)
        if (minutes := attempt.needs.minutes) and status.beat - status.started > 2 * 60 * minutes + 5:
            work.task.warn(
                f"{work.task.name} has run for over twice the {minutes:g} minutes that it was expected to take. "
                "To end a step that hangs, give it timeout_minutes."
            )

    def _judge(self, job: Job) -> None:
        now = time.monotonic()
        # A worker that exited in good order has written its outcomes, which a mount may be slow to show.
        in_order = job.state and job.state.status in (0, REPORTED)
        if (
            job.is_over
            and job.pending
            and in_order
            and now - (job.ended or now) < self.workspace.access.visibility_seconds
        ):
            return
        if job.failed and (job.is_over or job.phase == "unknown" or now - job.failed[0].reported > _CAUSE_SECONDS):
            was_last = job.is_over and (not job.pending or job.failed[0].outcome.ending != "error")  # type: ignore[union-attr]
            self._end(job, job.failed.pop(), job.state if was_last else None)
            if not job.pending and not job.is_over:
                self.stopping.append(job)
        if job.is_over and job.pending:
            assert job.state
            self.stopping.append(job)  # a node that was given up for lost may be running it still
            if worker_reports.never_started(self.storage, job.pending[0].attempt, job.state):
                detail = job.state.detail.strip()[-1000:] or f"exit status {job.state.status}"
                ending = {
                    "state": "barred" if job.state.ending == "barred" else "unfit",
                    "detail": detail,
                    "ended": time.time(),
                }
                self.endings += [(each, ending) for each in job.pending]
                return job.pending.clear()
            self._relay(first := job.pending.popleft(), None)
            self._end(job, first, job.state)
            self._take_back(job, 0)
        elif len(job.pending) > 1 and job.turn_since and job.share:
            self._free_those_held_up(job, now - job.turn_since)
        elif not job.pending and not job.is_over:
            job.ended = job.ended or now
            self.stopping += [job] * (job.drained and not job.stopped)

    def _free_those_held_up(self, job: Job, seconds: float) -> None:
        work = job.pending[0].works[0]
        durations, declared = work.group.durations, 60 * (work.attempt.needs.minutes or 0)
        pace = max(declared, statistics.median(durations) if durations else 0)
        if seconds > _HELD_UP_SECONDS + 10 * pace and (pace or not work.group.step.options.calls_per_job):
            durations.append(seconds)
            self.storage.write(job.folder.drain, b"")
            job.drained = True
            work.task.say_once(
                f"{work.task.name}: a call is slow, so Arno moves the {counted(len(job.pending) - 1, 'call')} behind it"
            )
            self._take_back(job, 1)

    def _take_back(self, job: Job, kept: int) -> None:
        while len(job.pending) > kept:
            self.endings.append((job.pending.pop(), {"state": "unstarted", "ended": time.time()}))

    def _figures(self, job: Job, followed: Followed, outcome: Outcome | None) -> dict[str, Any]:
        where = {"nodes": job.state.nodes, "span": job.state.span} if job.state else {}
        return where | {"handle": job.handle, "ended": time.time()} | worker_reports.figures(followed.status, outcome)

    def _end(self, job: Job, followed: Followed, cause: JobState | None) -> None:
        changes = self._figures(job, followed, followed.outcome)
        secret = followed.works[0].sensitivity == "restricted"
        diagnosis = worker_reports.diagnose(
            followed.attempt.model_copy(update=changes), cause, followed.outcome, secret
        )
        self.endings.append((followed, changes | diagnosis))

    def _record(self) -> None:
        amendments, endings, self.amendments, self.endings = self.amendments, self.endings, [], []
        ending = {followed for followed, _ in endings}
        changes = [each for each in amendments if each[0] not in ending] + endings
        stored = self.workspace.claims.amend(self.run.id, [(followed.attempt, fields) for followed, fields in changes])
        worth_keeping = [each for each in stored if each.state != "done" and (each.checkpoints or each.state != "live")]
        self.storage.each(self.workspace.save_attempt, worth_keeping)
        stopping, self.stopping = [job for job in dict.fromkeys(self.stopping) if not job.stopped], []
        cancel.stop_jobs(self.workspace, [(job.target, job.id, job.folder) for job in stopping])
        for job in stopping:
            job.stopped = True
        for (followed, _), attempt in zip(changes, stored, strict=True):
            followed.attempt = attempt
            if followed in ending:
                self._conclude(followed, attempt)

    def _conclude(self, followed: Followed, attempt: Attempt) -> None:
        self._forget(followed)
        for work in followed.waiting:
            if attempt.state in ("live", "done"):
                work.followed_until = time.monotonic() + self.workspace.access.visibility_seconds
                self.board.move(work, Overtaken())
            else:
                with self.board.failing(work):
                    end_attempt(self.run, self.board, work, attempt)

    def _forget(self, followed: Followed) -> None:
        self.followed.pop(followed.attempt.address, None)
        if self.run.options.progress and followed.status:
            self.run.options.progress(followed.attempt.address, followed.works[0].name, None)

    def _relay(self, followed: Followed, outcome: Outcome | None) -> None:
        work, last = followed.works[0], outcome.status if outcome else None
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
        """Forget the jobs that nothing is left of, and delete the folders of those that ended in good order."""
        now, spent, over = time.monotonic(), [], defaultdict(list)
        for job in list(self.jobs.values()):
            if job.pending or job.failed or any(work.call.state is State.DELIVERED for work in job.delivered):
                continue
            if job.is_over or job.submitter or closing or now - (job.ended or now) > _FINISHING_SECONDS:
                del self.jobs[job.name]
                spent += [job.folder.address] * bool(job.share and not job.stopped and not job.drained)
                if not job.submitter and (job.is_over or job.share) and job.target in self.site.targets:
                    over[job.target].append(job.id)
        for target, ids in over.items():
            with suppress(ArnoError):  # it forgets them by itself in time
                self.workspace.backend(target).forget(ids)
        with suppress(ArnoError, OSError):  # `arno gc` takes what stays
            self.storage.each(self.storage.remove, spent)
