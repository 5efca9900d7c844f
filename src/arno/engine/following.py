"""Watching one attempt to its end, and committing it if it is whole."""

import time
from contextlib import suppress
from typing import Any

from arno.backends.protocol import JobState
from arno.encoding import refs_in
from arno.engine import notices
from arno.engine.active import ActiveRun
from arno.engine.cancelling import figures, stop
from arno.errors import Damaged
from arno.namespace import layout
from arno.namespace.history import Attempt, Call, Record
from arno.namespace.jobs import DISK_FULL, REPORTED, Installed, Outcome, Progress, Spec, Status
from arno.namespace.layout import AttemptFolder
from arno.namespace.manifests import Manifest
from arno.patience import pauses
from arno.ref import Ref

# With these and no sign of life in the namespace, the worker itself could not be started.
_NEVER_STARTED = (1, 2, 126, 127, 255)
_BRIEF_SECONDS = 20  # for a longer job, the moment that a scheduler takes to notice its end is nothing
_MAX_RELAYED_LINES = 200  # at one look; the rest stay in the log


class Follower:
    def __init__(self, run: ActiveRun, attempt: Attempt, call: Call, owned: bool) -> None:
        """`owned` is true if this very call submitted the attempt."""
        self.run, self.attempt, self.call, self.owned = run, attempt, call, owned
        self.workspace, self.storage = run.workspace, run.workspace.storage
        self.folder = AttemptFolder(attempt.address)
        self.secret = call.sensitivity == "restricted"
        self.status: Status | None = None
        self.record: Record | None = None
        self.relayed, self.heard = 0, time.monotonic()
        self.bar = notices.ProgressArtifact(call.name)

    def follow(self) -> Attempt:
        """The attempt as it ended. `record` is set if this call committed it."""
        if not self.owned:
            notices.say(f"{self.call.name} attaches to job {self.attempt.job} on {self.attempt.target}")
        try:
            return self._follow()
        finally:
            self._show(None)
            if self.owned:
                self.run.submitted.discard(self.attempt.job)

    def _follow(self) -> Attempt:
        looked, said, reported = 0.0, "", None
        for waited in pauses(longest=1):
            self.run.check()
            if look := waited - looked >= min(0.5 + waited / 60, 5):
                looked = waited
                self._look()
            if look or not self.owned:
                self._amend()
            if self.attempt.state != "live":
                self._relay(None)
                return self.attempt
            if self._looked_after():
                continue
            job = self._poll()
            if job.phase in ("ended", "absent"):
                return self._end(job)
            if job.handle and not self.attempt.handle:
                self._amend(handle=job.handle)
            if job.phase != "unknown":
                self.heard = time.monotonic()
            elif time.monotonic() - self.heard > max(120, self.workspace.access.outage_seconds):
                return self._end(job)
            if job.phase != "running" and waited > 5 and said != (news := f"{job.phase} ({job.detail})"):
                notices.say(f"{self.call.name} on {self.attempt.target} is {(said := news).removesuffix(' ()')}")
            if job.phase == "running" and waited < _BRIEF_SECONDS and self._delivered():
                return self._end(job)
            # The worker's own word is enough when the scheduler has none, or is slow to give it.
            if look and reported is None and self.storage.stat(self.folder.outcome):
                reported = waited
            if reported is not None and waited - reported > (0 if job.phase == "unknown" else 3):
                return self._end(job)
        raise AssertionError

    def _delivered(self) -> bool:
        """Not of a job that holds a desk, GPUs or several nodes: the next placement must find those free again."""
        needs = self.attempt.needs
        if needs.gpus or needs.nodes > 1 or self.workspace.site.target(self.attempt.target).kind == "process":
            return False
        with suppress(Damaged):
            return bool(self.storage.stat(self.folder.manifest) and Outcome.find(self.storage, self.folder.outcome))
        return False

    def _looked_after(self) -> bool:
        """Whether the call that submitted the attempt is still there to judge it."""
        if self.owned:
            return False
        if self.attempt.run == self.run.id:
            return self.attempt.job in self.run.submitted
        return self.workspace.index.is_alive(self.attempt.run)

    def _poll(self) -> JobState:
        if self.attempt.target not in self.workspace.site.targets:
            return JobState("unknown", detail="this site has no such target")
        return self.workspace.backend(self.attempt.target).poll(self.attempt.job, self.attempt.handle)

    def _amend(self, **changes: Any) -> None:
        claims = self.workspace.claims
        self.attempt = claims.amend(self.attempt, **changes) if changes else claims.reload(self.attempt)

    def _look(self) -> None:
        with suppress(Damaged):  # a mount may show a file while it is being replaced
            status = Status.find(self.storage, self.folder.status)
            if status and status != self.status:
                self.status, self.heard = status, time.monotonic()
                if status.checkpoints != self.attempt.checkpoints or not self.attempt.started:
                    self._amend(**figures(status))
                    if not self._looked_after():
                        self.workspace.save_attempt(self.attempt)
                if status.log_size > self.relayed:
                    self._relay(None)
                if status.progress:
                    self._show(status.progress)

    def _show(self, progress: Progress | None) -> None:
        if self.secret:
            return
        if progress or (self.status and self.status.progress):
            self.bar.show(progress or self.status.progress, last=not progress)  # type: ignore[union-attr, arg-type]
        if self.run.options.progress:
            self.run.options.progress(self.attempt.job, self.call.name, progress)

    def _relay(self, outcome: Outcome | None) -> None:
        """Pass on the new lines of the log. The traceback at its end is left for the error to show."""
        if self.secret:
            return
        with suppress(FileNotFoundError):
            data = self.storage.read(self.folder.log, self.relayed)
            data = data if outcome else data[: data.rfind(b"\n") + 1]
            self.relayed += len(data)
            text = data.decode(errors="replace").removesuffix(
                (outcome and (outcome.traceback or f"{outcome.message}\n")) or ""
            )
            lines = [shown[:2000] for line in text.split("\n") if (shown := line.rstrip().rpartition("\r")[2])]
            if (extra := len(lines) - _MAX_RELAYED_LINES) > 0:
                lines[:extra] = [f"({extra} lines are only in the log)"]
            for line in lines:
                notices.say(f"{self.call.name} │ {line}")

    def _end(self, job: JobState) -> Attempt:
        # A worker that exited in good order has written its outcome, which a mount may be slow to show.
        patience = self.workspace.access.visibility_seconds
        wait = patience if job.status in (0, REPORTED) else 0
        outcome = None
        with suppress(Damaged):
            outcome = Outcome.find(self.storage, self.folder.outcome, wait)
        if outcome:
            self.status = outcome.status
            with suppress(Damaged):
                installed = Installed.load(self.storage, self.folder.installed)
                self.workspace.index.saw(self.attempt.target, self.attempt.env, installed.libraries)
        else:
            self._look()
        self._relay(outcome)
        changes = figures(self.status) | {"nodes": job.nodes, "span": job.span, "ended": time.time()}
        changes |= {"handle": self.attempt.handle or job.handle}
        if outcome and outcome.status:
            changes |= {"peak_gpu_memory": outcome.peak_gpu_memory, "ended": outcome.status.beat}
        detail: str | None
        if outcome and outcome.ending == "done":
            try:
                return self._commit(self.attempt.model_copy(update=changes | {"state": "done"}), outcome, patience)
            except Damaged:
                ending, detail = "lost", "its manifest or its files never showed whole"
        else:
            ending, detail = self._diagnose(job, outcome)
        self._amend(**changes, state=ending, detail=detail)
        self.workspace.save_attempt(self.attempt)
        if not outcome or job.phase != "ended":
            stop(self.workspace, self.attempt)  # a node that was given up for lost may be running it still
        return self.attempt

    def _diagnose(self, job: JobState, outcome: Outcome | None) -> tuple[str, str | None]:
        if job.status == DISK_FULL:
            return "disk", None
        if job.ending == "unfit" or (not outcome and not self.status and job.status in _NEVER_STARTED):
            return "unfit", job.detail.strip()[-1000:] or f"exit status {job.status}"
        # When the scheduler ends a job, whatever the step then died of is only a symptom.
        ending = job.ending or (outcome.ending if outcome else "lost")
        # Not every scheduler says that memory is why it did.
        over = self.status and 0 < self.attempt.needs.memory < self.status.peak_memory
        if over and ending in ("interrupted", "lost"):
            return "memory", None
        return ending, outcome.error_type if outcome else None if self.secret else job.detail.strip()[-300:] or None

    def _commit(self, attempt: Attempt, outcome: Outcome, patience: float) -> Attempt:
        workspace = self.workspace
        manifest = Manifest.load(self.storage, self.folder.manifest, patience)
        if manifest.digest != outcome.digest:
            raise Damaged(f"{self.storage.uri(self.folder.manifest)} is not the manifest that the worker wrote.")
        workspace.artifacts.await_files(self.folder.out, manifest.files, patience)
        output, spec = Ref(self.folder.address, manifest.digest), Spec.load(self.storage, self.folder.spec)
        attempt = attempt.model_copy(update={"private": bool(outcome.unkeyed or attempt.private)})
        entry = self.run.entry
        pinned = [ref for ref in self.call.inputs if layout.is_source(ref.address)]
        origins = filter(None, (workspace.artifacts.manifest(ref).copy_of for ref in pinned))
        record = Record(
            output=output,
            user=entry.user,
            committed=time.time(),
            conversation=entry.conversation,
            tool=entry.tool,
            route=tuple(f"{origin} on {attempt.target}" for origin in origins),
            manifests={
                ref.address: self.storage.sha256(AttemptFolder(ref.address).manifest, 0) for ref in (output, *pinned)
            },
            spec=spec,
            attempt=attempt,
            outcome=outcome,
        )

        def sign() -> None:
            workspace.keyring.save(
                self.storage, layout.record(self.folder.parent), record, {output.address: output.digest}
            )

        if workspace.claims.commit(attempt, output, [*record.inputs, *refs_in(manifest.value)], sign):
            self.record = record
            workspace.save_attempt(attempt)
            return attempt
        return workspace.claims.reload(attempt)
