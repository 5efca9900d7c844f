"""The second stage: where each claimed call goes, and which calls share a job."""

import statistics
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from arno.catalog import usage
from arno.engine.keys import arguments
from arno.engine.runs.active_run import ActiveRun
from arno.engine.scheduler.board import Board, Group, ScheduledCall
from arno.engine.scheduler.budgets import Budgets
from arno.engine.scheduler.bytes_to_move import with_moves
from arno.engine.scheduler.call_states import State
from arno.engine.scheduler.job_states import Phase
from arno.engine.scheduler.live_jobs import LiveJob
from arno.engine.scheduler.staging import Staging
from arno.engine.workspace import Workspace
from arno.errors import Refused
from arno.namespace.history import Attempt, Decision
from arno.needs import envelope
from arno.placement import packing, policy
from arno.placement.load import Load, Room, Share, less, share, slots
from arno.placement.policy import PlacementRequest
from arno.ref import Ref
from arno.values import highest

# A map of unknown pace first sends a few calls to a target with a queue, and waits this long to learn from them.
_PROBES = 2
_PROBED_FROM = 16
_PROBE_SECONDS = 20.0
_SPILL_SECONDS = 10.0  # a map that its target would finish sooner than this stays there
_SPILL_PAUSE = 5.0


def with_budgets(workspace: Workspace, request: PlacementRequest) -> PlacementRequest:
    """Return a copy of a request that carries what is now left of the project's budgets."""
    return replace(request, balances=usage.balances(workspace))


def decide(workspace: Workspace, request: PlacementRequest, loads: dict[str, Load] | None = None) -> Decision:
    """Choose a target, and ask as few targets as possible for their load. Their answers are added to `loads`."""
    loads = {} if loads is None else loads
    request = request if request.balances else with_budgets(workspace, request)
    while (decision := policy.place(request, workspace.site, loads)).target and decision.target not in loads:
        loads[decision.target] = workspace.backend(decision.target).load()
    return decision


@dataclass(frozen=True)
class JobBatch:
    """Jobs that are alike and go to one target together. Each job is given as the list of its calls."""

    decision: Decision
    jobs: list[list[ScheduledCall]]


@dataclass(eq=False)
class _Queue:
    """Calls that ask the same of a target: those of one map, or single calls of one step."""

    request: PlacementRequest
    group: Group | None
    works: deque[ScheduledCall] = field(default_factory=deque)
    decision: Decision | None = None  # for the map, or for the first single call
    said: Decision | None = None
    since: float = field(default_factory=time.monotonic)  # when a target last had room for this queue
    next_try: float = 0
    next_spill: float = 0
    probed: float = 0
    probes: list[ScheduledCall] = field(default_factory=list)


class Placing:
    def __init__(self, run: ActiveRun, board: Board, jobs: dict[str, LiveJob], staging: Staging) -> None:
        self.run = run
        self.board = board
        self.jobs = jobs
        self.staging = staging
        self.workspace = run.workspace
        self.site = run.workspace.site
        self.queues: dict[Any, _Queue] = {}
        self.budgets = Budgets(run.workspace)
        self.refined: dict[tuple[Group, PlacementRequest, int], tuple[PlacementRequest, str]] = {}
        self.loads: dict[str, Load] = {}  # each target's load in this pass, less what the pass has given out
        self.given: dict[str, int] = {}  # the jobs of this pass, by target
        self.reserved: set[str] = set()  # targets held for a step that others have overtaken for long enough

    @property
    def next_due(self) -> float:
        """The monotonic time at which a queue is next to be tried, or infinity if there is no queue."""
        return min((queue.next_try for queue in self.queues.values()), default=float("inf"))

    def look_again(self) -> None:
        """Make every queue due, since a job that has ended may have left room or a duration to learn from."""
        for queue in self.queues.values():
            queue.next_try = 0

    def place(self) -> list[JobBatch]:
        """Queue the newly claimed calls, and return the jobs for which the targets have room now.

        If a queue is refused, as when no target can serve it, the calls of that queue fail and nothing is raised.
        """
        for work in self.board.take(State.CLAIMED):
            with self.board.failing(work):
                self._enqueue(work)
        self.loads = {}
        self.given = {}
        self.reserved = set()
        batches = []
        # If one queue is due, all are looked at, in the order that they came.
        is_due = self.next_due <= time.monotonic()
        if is_due:
            self.budgets.refresh()
        for name, queue in list(self.queues.items()) if is_due else ():
            try:
                while self._has_work(queue) and (more := self._turn(queue)):
                    batches += more
                    queue.since = time.monotonic()
            except Refused as error:
                with self.board.failing(*queue.works):
                    raise error
            queue.next_try = time.monotonic() + min(5, 0.2 + (time.monotonic() - queue.since) / 25)
            if not self._has_work(queue):
                del self.queues[name]
        return batches

    def _has_work(self, queue: _Queue) -> bool:
        """Drop the calls at the front of a queue that no longer need a place, and tell whether any call is left."""
        while queue.works and queue.works[0].call.state is not State.CLAIMED:
            queue.works.popleft()
        return bool(queue.works)

    def _enqueue(self, work: ScheduledCall) -> None:
        """Work out what a call needs, and add the call to the queue of calls that are placed alike."""
        group = work.group
        if work.call.tries.attempts and work.attempt.state == "lacking":
            self.staging.provide(work)
        if not work.request:
            declared = arguments.declared(self.run, group.step, work.arguments, work.sensitivity, work.label)
            size = work.input_bytes
            if not (known := self.refined.get(alike_in_size := (group, declared, (size >> 20).bit_length()))):
                request, shape, history = arguments.refined(self.run, group.step, group.definition, declared, size)
                group.durations.extend(filter(None, map(seconds_of, history)) if not group.durations else ())
                known = request, shape
                if group.is_map:
                    self.refined[alike_in_size] = known
            work.request, work.shape = known
        work.request = request = work.call.request or work.request
        # A call that has failed goes alone, and may go elsewhere. So does one that `--on` names by its label.
        is_singled_out = request.on != self.run.options.overrides.on.get(work.name, group.step.options.on)
        shared = group if group.is_map and not work.call.tries.has_failed and not is_singled_out else None
        alike = _without_minutes(request) if shared else request
        queue = self.queues.setdefault((shared or work.name, alike), _Queue(request, shared))
        work.ready = time.time()
        queue.works.append(work)
        queue.next_try = 0

    def _turn(self, queue: _Queue) -> list[JobBatch]:
        """Take from a queue the calls that have room now, and return their jobs. Choose the target if need be."""
        if queue.decision and not self._affords(queue, str(queue.decision.target)):
            queue.decision = None
        if not (decision := queue.decision or self._decide(queue)):
            return []
        queue.decision = decision
        name = str(decision.target)
        if not queue.group:
            batches = self._batch(queue, decision, min(1, self._room(queue, name)), 1)
            queue.decision = None if batches else decision
        else:
            batches = self._of_map(queue, decision)
        if not batches and not self.site.targets[name].traits.keeps_queue:
            self._wait_for_room(queue, name)
        return batches

    def _affords(self, queue: _Queue, name: str) -> bool:
        """Tell whether the budget for the target `name` can pay for the first call of a queue."""
        return self.budgets.affords(name, queue.works[0].request or queue.request)

    def _decide(self, queue: _Queue) -> Decision | None:
        """Choose the target of a queue's calls, or return None if they should wait. Refuse if no target can serve.

        The choice, or the reason for waiting, is shown to the user. A map keeps the choice for its later calls.
        """
        first = queue.works[0]
        group = queue.group
        request = self._envelope(queue) if group else self.budgets.on(queue.request)
        if group and (known := group.decision):
            name = str(known.target)
            if not policy.obstacle(request, name, self.site.targets[name]):
                return known
            request = self.budgets.on(_covering(queue.works))
        works = queue.works if group else [first]
        request = with_moves(self.workspace, request, _inputs(works), 60 * (request.needs.minutes or 0) * len(works))
        decision = decide(self.workspace, request, self.loads)
        ranked = policy.eligible(request, self.site)
        if not (name := decision.target or ""):
            title = group.step.title if group and len(queue.works) > 1 else first.task.name  # they all get this error
            raise Refused(policy.refusal(title, request, self.site, decision))
        if name != ranked[0] and any(job.is_finishing and job.target == ranked[0] for job in self.jobs.values()):
            return None
        # A scheduler keeps a queue. At a full desk, it is worth looking again in case another target frees first.
        stays = (self.site.targets[name].traits.keeps_queue or len(ranked) == 1) and not self.loads[name].down
        if decision.waiting and not stays:
            if queue.said != decision:
                first.task.say(f"{first.task.name} waits for {name}: {self.loads[name].login or decision.reason}")
            queue.said = decision
            self._wait_for_room(queue, name)
            return None
        first.task.placed(decision, group.step.title if group else first.task.name)
        was = str(group.decision.target) if group and group.decision else None
        if group and (not was or was in request.barred or not self._affords(queue, was)):
            group.decision = decision
        return decision

    def _envelope(self, queue: _Queue) -> PlacementRequest:
        """Return the least request that covers all the waiting calls of a map.

        If no target can serve that request, or the map is already placed, return the request of this queue alone.
        """
        own = self.budgets.on(_covering(queue.works))
        others = (_covering(each.works) for each in self.queues.values() if each.group is queue.group and each.works)
        requests = [request for request in others if policy.eligible(request, self.site)]
        if not requests or not policy.eligible(own, self.site) or (queue.group and queue.group.decision):
            return own
        level = highest(request.sensitivity for request in requests)
        most = replace(own, needs=envelope([request.needs for request in requests]), sensitivity=level)
        return most if policy.eligible(most, self.site) else own

    def _load(self, name: str) -> Load:
        """Return how busy the target `name` is, asking the backend only if no answer is remembered."""
        if name not in self.loads:
            self.loads[name] = self.workspace.backend(name).load()
        return self.loads[name]

    def _share(self, queue: _Queue, name: str) -> Share:
        """Return how much of the target `name` one job of a queue would take."""
        return share(queue.request.needs, self.site.targets[name])

    def _free(self, queue: _Queue, name: str) -> int:
        """Return how many of a queue's jobs could start on a target at once."""
        if name in self.reserved:
            return 0
        queued = sum(job.target == name and job.phase is Phase.QUEUED for job in self.jobs.values())
        waiting = queued if self.site.targets[name].traits.keeps_queue else 0
        return max(0, slots(self._share(queue, name), self._load(name)) - waiting)

    def _room(self, queue: _Queue, name: str) -> int:
        """Return how many of a queue's jobs a target may be given now."""
        if not self.site.targets[name].traits.keeps_queue:
            return self._free(queue, name)
        there = sum(job.target == name and bool(job.pending) for job in self.jobs.values()) + self.given.get(name, 0)
        most = max(self.workspace.backend(name).most_jobs(), self.run.page.most_calls or 0)
        return most - there if there <= most * 0.9 or not queue.group else 0  # so that arrays stay large

    def _wait_for_room(self, queue: _Queue, name: str) -> None:
        """Reserve a target for a queue that smaller jobs have overtaken long enough, and report a long wait.

        Do nothing for a target that keeps a queue of its own.
        """
        if self.site.targets[name].traits.keeps_queue:
            return
        own = (job for job in self.jobs.values() if job.target == name and not job.is_over)
        passed = [job.share for job in own if job.share and job.since > queue.since]
        if passed and not packing.may_pass(self._share(queue, name), self._load(name), passed):
            self.reserved.add(name)
        if time.monotonic() - queue.since > 10 and queue.decision:
            queue.works[0].task.say_once(f"{queue.works[0].task.name} waits for free cores, memory or GPUs on {name}")

    def _of_map(self, queue: _Queue, decision: Decision) -> list[JobBatch]:
        """Return the jobs of a map that can be submitted now, to the chosen target or spilled over to others."""
        assert queue.group
        name = str(decision.target)
        waiting = len(queue.works)
        options = queue.group.step.options
        traits = self.site.targets[name].traits
        room = self._room(queue, name)
        pace = self._pace(queue)
        if traits.keeps_queue and pace is None and waiting > _PROBED_FROM and not options.calls_per_job:
            if all(map(_is_back_unstarted, queue.probes)):  # None has been sent, or none got as far as starting.
                queue.probed = time.monotonic()
                batches = self._batch(queue, decision, min(room, _PROBES), 1)
                queue.probes = [work for batch in batches for job in batch.jobs for work in job]
                return batches
            if any(work.call.state is State.PLACED for work in queue.probes):  # Their inputs are still on the way.
                queue.probed = time.monotonic()
            if time.monotonic() - queue.probed < _PROBE_SECONDS:
                return []
        if not traits.keeps_queue:
            return self._batch(queue, decision, room, self._per_job(queue, name)) or self._spill(queue, decision)
        if room and (spilled := self._spill(queue, decision)):
            return spilled
        return self._batch(queue, decision, room, self._per_job(queue, name)) if room else []

    def _pace(self, queue: _Queue) -> float | None:
        """Return the seconds that a call of a map takes, as declared or else as the latest calls took."""
        assert queue.group
        declared = queue.works[0].request and queue.works[0].request.needs.minutes
        return 60 * declared if declared else statistics.fmean(queue.group.durations) if queue.group.durations else None

    def _lanes(self, queue: _Queue, name: str) -> int:
        """Return how many of a queue's jobs run side by side on a target, or could start there now."""
        own = (job for job in self.jobs.values() if job.target == name and job.phase is Phase.RUNNING and job.pending)
        return self._free(queue, name) + sum(job.pending[0].works[0].group is queue.group for job in own)

    def _per_job(self, queue: _Queue, name: str) -> int:
        """Return how many of a map's calls go in one job: the step's own choice, or a number that fits their pace."""
        assert queue.group
        if chosen := queue.group.step.options.calls_per_job:
            return chosen
        if (pace := self._pace(queue)) is None or len(queue.works) == 1:
            return 1
        return packing.calls_per_job(len(queue.works), pace, self._lanes(queue, name), self.site.targets[name].traits)

    def _spill(self, queue: _Queue, decision: Decision) -> list[JobBatch]:
        """Return jobs for the other targets that have room now, made of calls that would wait long at the first."""
        home = str(decision.target)
        now = time.monotonic()
        if now < queue.next_spill or len(policy.eligible(queue.request, self.site)) < 2:
            return []
        own = (job for job in self.jobs.values() if job.pending and job.pending[0].works[0].group is queue.group)
        turns = [job.standing.turn_since for job in own if job.standing.turn_since]
        pace = self._pace(queue) or now - min(turns, default=now)
        lanes = max(1, self._lanes(queue, home))
        excess = len(queue.works) - self._free(queue, home) * self._per_job(queue, home)
        if excess <= 0 or excess * pace / lanes < _SPILL_SECONDS:
            return []
        queue.next_spill = now + _SPILL_PAUSE
        request = self.budgets.on(_covering(queue.works))
        request = with_moves(self.workspace, request, _inputs(queue.works), excess * pace / lanes)
        unhelpful = {home, *(move.target for move in request.moves if move.is_slow)}
        batches = []
        for name in (name for name in policy.eligible(request, self.site) if name not in unhelpful):
            if excess > 0 and (room := min(self._free(queue, name), self._room(queue, name))) > 0:
                busy = dict.fromkeys(set(self.site.targets) - {name}, Load())
                elsewhere = policy.place(request, self.site, busy)
                per_job = self._per_job(queue, name)
                task = queue.works[0].task
                step = queue.works[0].group.step.title
                if not (spilled := self._batch(queue, elsewhere, min(room, -(-excess // per_job)), per_job)):
                    queue.next_spill = 0  # Try again as soon as the call's sources are copied there.
                    break
                task.placed(elsewhere, name=step)
                excess -= sum(map(len, spilled[0].jobs))
                batches += spilled
        return batches

    def _batch(self, queue: _Queue, decision: Decision, jobs: int, per_job: int) -> list[JobBatch]:
        """Take calls from the front of a queue for up to `jobs` jobs, and count the room that the jobs will use.

        The calls' expected cost is taken from the budget. The taking stops at a call that the budget cannot pay for, or
        whose sources or environment are not ready yet.
        """
        name = str(decision.target)
        chosen = []
        for work in list(islice(queue.works, max(0, jobs) * per_job)):
            with self.board.failing(work):
                if work.call.state is State.CLAIMED:
                    if not (self._affords(queue, name) and self.staging.is_ready(work, name)):
                        break
                    self.budgets.take(name, work.request or queue.request)
            queue.works.popleft()
            if work.call.state is State.CLAIMED:
                chosen.append(work)
        if not chosen:
            return []
        count = -(-len(chosen) // per_job)
        taken = self._share(queue, name)
        if self.site.targets[name].unified_memory:  # the target's one GPU is shared
            taken = replace(taken, each=Room(taken.each.cpus, taken.each.memory, 0))
        for _ in range(count if name in self.loads else 0):
            self.loads[name] = less(self.loads[name], taken)
        self.given[name] = self.given.get(name, 0) + count
        size = -(-len(chosen) // count)
        return [JobBatch(decision, [chosen[start : start + size] for start in range(0, len(chosen), size)])]


def seconds_of(attempt: Attempt) -> float | None:
    """Return how long a successful attempt ran, or None for any other attempt or for one that lacks times."""
    return attempt.ended - attempt.started if attempt.state == "done" and attempt.started and attempt.ended else None


def _is_back_unstarted(work: ScheduledCall) -> bool:
    """Tell whether a call waits to be placed again since its job never ran it, as on a target that lacked Arno."""
    return work.call.state is State.CLAIMED and bool(work.call.attempt) and work.attempt.state == "unstarted"


def _inputs(works: Iterable[ScheduledCall]) -> Iterator[Ref]:
    return (ref for work in works for ref in work.inputs)


def _without_minutes(request: PlacementRequest) -> PlacementRequest:
    """Return a request with no estimate of minutes, so that calls which differ only in that share a queue."""
    minutes = request.needs.minutes
    return replace(request, needs=request.needs.model_copy(update={"minutes": None})) if minutes else request


def _covering(works: deque[ScheduledCall]) -> PlacementRequest:
    """Return the longest request of a queue, which covers the others since they differ only in their minutes."""
    return max((work.request for work in works if work.request), key=lambda request: request.needs.minutes or 0)
