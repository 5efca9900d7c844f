"""Keeps an attempt's log, metrics and status current in the namespace."""

import json
import os
import threading
import time
from contextlib import suppress

from arno import host
from arno.errors import ArnoError
from arno.namespace.jobs import CheckpointNote, Progress, Status
from arno.namespace.storage import Storage
from arno.worker.job import Events, Job

MAX_LOG_BYTES = 20_000_000
_TAIL_BYTES = 1_000_000
BEAT_SECONDS = 5.0


class Reporter:
    def __init__(self, job: Job, storage: Storage) -> None:
        self.job, self.storage, self.events = job, storage, Events(job)
        self.status = self.saved = Status(started=time.time(), beat=time.time(), host=host.name())
        self.log, self.tail, self.metrics = bytearray(), b"", bytearray()
        self.sent = {job.attempt.log: 0, job.attempt.metrics: 0}
        self.checkpoints: dict[int, CheckpointNote] = {}
        self.finished, self.stop_asked = threading.Event(), threading.Event()
        self.thread = threading.Thread(target=self._keep_reporting, daemon=True)

    def write(self, output: bytes) -> None:
        """Past the limit, only the end is kept, and it is added when the step ends."""
        if len(self.log) < MAX_LOG_BYTES:
            self.log += output
        else:
            self.tail = (self.tail + output)[-_TAIL_BYTES:]

    def _keep_reporting(self) -> None:
        # An object cannot be appended to, so a long log is rewritten less often.
        while not self.finished.wait(0.5 + len(self.log) / 2e6):
            with suppress(OSError, ArnoError):  # a report that is missed is made up for by the next
                self._update(peak_memory=max(self.status.peak_memory, host.tree_memory(os.getpid())))
                if self.storage.stat(self.job.attempt.stop):
                    self.stop_asked.set()
                self._flush()
                if self.status != self.saved or time.time() - self.status.beat > BEAT_SECONDS:
                    self._update(beat=time.time())
                    self.status.save(self.storage, self.job.attempt.status)
                    self.saved = self.status

    def finish(self, peak_memory: int) -> Status:
        self.finished.set()
        self.thread.join()
        if self.tail:
            self.log += b"\n[the middle of this log is left out]\n" + self.tail
        self._update(beat=time.time(), peak_memory=max(self.status.peak_memory, peak_memory))
        self._flush()
        return self.status

    def _update(self, **changes: object) -> None:
        self.status = self.status.model_copy(update=changes)

    def _flush(self) -> None:
        for kind, data in self.events.fresh():
            if kind == "progress":
                self._update(progress=Progress(**data))
            elif kind == "metrics":
                finite = {name: value for name, value in data.items() if abs(value) < float("inf")}
                self.metrics += json.dumps(dict.fromkeys(data) | finite).encode() + b"\n"
                self._update(metrics=self.status.metrics | finite)
            elif kind == "checkpoint":
                self.checkpoints[data["number"]] = CheckpointNote(**data)
            elif kind == "pruned":
                self.checkpoints.pop(data, None)
            elif kind == "shard":
                before = self.checkpoints.get(0)
                self.checkpoints[0] = CheckpointNote(
                    kind="shards",
                    number=before.number + 1 if before else 1,
                    size=data + (before.size if before else 0),
                    address=self.job.attempt.shards,
                    created=time.time(),
                )
        self._update(checkpoints=tuple(self.checkpoints.values()))
        for address, content in ((self.job.attempt.log, self.log), (self.job.attempt.metrics, self.metrics)):
            if len(content) != self.sent[address]:
                self.storage.write(address, copy := bytes(content))
                self.sent[address] = len(copy)
        self._update(log_size=self.sent[self.job.attempt.log])
