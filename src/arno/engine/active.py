"""The state that the steps of a run in progress share."""

import itertools
import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from arno.encoding import Json
from arno.engine.definitions import Definitions
from arno.engine.keys import Keys
from arno.errors import Cancelled, Refused
from arno.namespace.history import Pinned, Run, Start
from arno.namespace.jobs import Progress
from arno.ref import Ref
from arno.values import Level, highest

if TYPE_CHECKING:  # a worker imports this module, and has no database library
    from arno.engine.page import Page
    from arno.engine.replaying import Replay
    from arno.engine.workspace import Workspace


@dataclass
class Launch:
    """How the command line wants the next run to go. `run_id` is filled in when it starts."""

    on: dict[str, str] = field(default_factory=dict)
    needs: dict[str, dict[str, Json]] = field(default_factory=dict)
    recorded: Start | None = None  # of the run that is resumed or rerun
    replay: "Replay | None" = None
    code_folder: str | None = None  # where a recorded flow's snapshot was unpacked
    progress: Callable[[str, str, Progress | None], None] | None = None
    plan: list[dict[str, Any]] | None = None  # collects what would happen, in place of running
    served: bool = False  # for someone in Prefect's UI
    withdrawals: tuple[str, ...] = ()  # those whose data the run takes out of a collection
    run_id: str | None = None

    @property
    def resumes(self) -> Start | None:
        return None if self.replay else self.recorded


launch: ContextVar[Launch | None] = ContextVar("launch", default=None)
current: ContextVar["ActiveRun | None"] = ContextVar("run", default=None)


under_way: list["ActiveRun"] = []


def concerned() -> list["ActiveRun"]:
    """The run of this thread. A thread that a flow starts is not told its run, so it may be that of any."""
    return [run] if (run := current.get()) else list(under_way)


def find() -> "ActiveRun | None":
    if len(runs := concerned()) > 1:
        raise Refused(
            "Several flows are running in this process, and this thread belongs to none. "
            "Start it with contextvars.copy_context().run."
        )
    return runs[0] if runs else None


def require(what: str) -> "ActiveRun":
    if not (run := current.get()):
        raise Refused(f"{what} was called outside a flow. Call it within a function decorated with arno.flow.")
    return run


class ActiveRun:
    def __init__(self, workspace: "Workspace", entry: Run, options: Launch, page: "Page") -> None:
        self.page = page
        self.workspace, self.entry, self.options, self.id = workspace, entry, options, entry.id
        self.definitions = Definitions(workspace.site, workspace.storage, workspace.keyring, bool(options.recorded))
        self.record_start: Callable[[], None] = lambda: None
        self.floor: Level = "public"  # the most sensitive data that the flow itself has read
        self.sources: list[Pinned] = []
        self.published: dict[str, str] = {}
        self.releases: dict[str, str | None] = {}
        self.reads = dict(entry.reads)
        self.positions = itertools.count()
        self.futures: list[Any] = []
        self.step_names: set[str] = set()
        self.submitted: set[str] = set()  # the jobs that one of this process's threads is looking after
        self.cancelled = threading.Event()
        self.lock = threading.RLock()
        self.admission: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self.earlier = {(c.key, c.occurrence): c for c in workspace.index.calls(self.id)} if options.resumes else {}
        self.keys = Keys(workspace, self.definitions, {key for key, _ in self.earlier})
        self.outputs: set[str] = set()  # the addresses that its calls gave
        self._occurrences: Counter[str] = Counter()
        self._process = os.getpid()
        self.closed = False

    def has_read(self, ref: Ref) -> None:
        if os.getpid() != self._process:
            if ref.sensitivity == "restricted" != self.floor:
                raise Refused(f"{ref!r} was read in a process that the flow forked. Read it in the flow, or in a step.")
            return
        with self.lock:
            self.floor = highest([self.floor, ref.sensitivity])
            if ref.address in self.reads:
                return
            self.reads[ref.address] = time.time()
            # A run that is killed is taken to have read its own outputs. Of the rest, a withdrawal must find word.
            if ref.address not in self.outputs and self.options.plan is None and not self.closed:
                entry = self.entry.model_copy(update={"reads": dict(self.reads)})
                self.workspace.save_run(entry)
                self.workspace.index.save(entry)

    def occurrence(self, key: str) -> int:
        with self.lock:
            self._occurrences[key] += 1
            return self._occurrences[key]

    def check(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled(f"Run {self.id} was cancelled. Its checkpoints are kept: arno resume {self.id}")
