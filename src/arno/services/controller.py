"""The loop of a service's run. It compares the plan with the replicas, and submits and cancels their calls."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from arno.catalog import usage
from arno.engine.futures import StepFuture
from arno.engine.runs import active_run
from arno.errors import ArnoError, Refused
from arno.namespace import services
from arno.namespace.services import ReplicaEntry, ReplicaNote, ServedModel, ServicePlan, ServiceState, UnsignedRequests
from arno.placement.budget import Rate
from arno.placement.load import share
from arno.services import changes, objectives, replica_calls, request_log, scaling
from arno.services.replica_calls import ServiceSteps
from arno.services.reports import Reports
from arno.services.scaling import Demand

TURN_SECONDS = 0.5
# A model is given up when its failures in a row weigh this much. The failure of a replica that had been ready weighs
# only 1, since a single bad request may have ended it.
_WEIGHT_TO_GIVE_UP = 12
_WEIGHT_IF_NEVER_READY = 4
_LASTING_SECONDS = 30  # A replica that has answered for this long clears its model's earlier failures.
_CHORE_SECONDS = 30
_SILENT_SECONDS = 30  # A replica writes its note every few seconds.
_NOTICE_SECONDS = 3  # The callers get this long to learn that a replica is retiring.
_MOST_DRAINING_SECONDS = 900
_RETRY_SECONDS = 60  # A model that has a replica, and could not get another, waits this long before the next try.


class GivenUp(ArnoError):
    """A service has no replica of its main model, and cannot get one."""

    def __init__(self, cause: ArnoError) -> None:
        super().__init__(str(cause))
        self.cause = cause


@dataclass
class _Replica:
    """One replica as the controller follows it: its stored entry, its call, and the last note that it wrote."""

    entry: ReplicaEntry
    future: StepFuture
    note: ReplicaNote | None = None
    heard: float = 0  # When its note last changed.

    def amend(self, **changes: object) -> None:
        self.entry = self.entry.model_copy(update=changes)


class Controller:
    """Keeps one service as its plan says, within the current run."""

    def __init__(self, name: str, steps: ServiceSteps) -> None:
        self.run = active_run.require("A service")
        self.workspace = self.run.workspace
        self.storage = self.workspace.storage
        self.steps = steps
        self.plan = services.load_plan(self.storage, self.workspace.keyring, name)
        self.folder = services.folder_of(self.storage, self.plan)
        self.reports = Reports(self.storage, self.folder)
        self.replicas: dict[str, _Replica] = {}
        self.demands: dict[str, Demand] = {}
        self.failures: defaultdict[str, list[int]] = defaultdict(list)
        self.paused_until: dict[str, float] = {}
        self.trouble = ""
        self.saved: ServiceState | None = None
        self._next_chores = 0.0

    def keep(self, is_over: Callable[[], bool] = bool, chore: Callable[[], object] = bool) -> None:
        """Keep the service until it is stopped or `is_over`, and then end its replicas.

        `chore` is called now and then. Raise `GivenUp` if the main model cannot be served at all.
        """
        if self.plan.sensitivity == "restricted":
            self.run.restrict()
            self.run.floor = "restricted"  # Even a public model is sent restricted text.
        self._take_up()
        try:
            while not (self.plan.is_stopped or is_over()):
                self._turn(chore)
                self.run.cancelled.wait(TURN_SECONDS)
                self.run.check()
            self._drain()
        except BaseException as error:
            self.trouble = str(error)[:4000] if isinstance(error, GivenUp) else ""
            raise
        finally:
            for replica in list(self.replicas.values()):
                self._end(replica)
            self._save()
            self._sign_requests()

    def _take_up(self) -> None:
        """Find again the replicas that this run had before its driver was restarted."""
        earlier = services.find_state(self.storage, self.folder)
        if earlier and earlier.run == self.run.id:
            for entry in self.workspace.keyring.load(self.storage, self.folder.state, ServiceState).replicas:
                self.replicas[entry.id] = _Replica(entry, replica_calls.submit(self.steps, entry))
            return
        if earlier and earlier.replicas and self.workspace.index.is_alive(earlier.run):
            raise Refused(f"Run {earlier.run} keeps the service {self.plan.name} already.")
        self.storage.remove(self.folder.replicas)
        self._save()

    def _turn(self, chore: Callable[[], object]) -> None:
        """Read the plan, the replicas and the callers' reports once, and start or retire replicas to fit them."""
        self.plan = self.workspace.keyring.load(self.storage, self.folder.plan, ServicePlan)
        if self.plan.is_stopped:
            return
        self._follow_replicas()
        reports = self.reports.refresh()
        candidate = self.plan.candidate
        if candidate and (miss := objectives.miss(objectives.total(reports, candidate.id), self.plan.objective)):
            self._roll_back(candidate, miss)
        if time.monotonic() > self._next_chores:
            self._next_chores = time.monotonic() + _CHORE_SECONDS
            self._leave_spent_targets()
            self.reports.delete_old()
            chore()
        self._sign_requests()
        entries = [replica.entry for replica in self.replicas.values()]
        moves = scaling.moves(self.plan, self._wanted(), entries, time.time())
        for replica_id in moves.retire:
            self._retire(self.replicas[replica_id])
        for model in self.plan.models:
            if model.id in moves.start and time.monotonic() > self.paused_until.get(model.id, 0):
                self._start(model)
        self._save()

    def _wanted(self) -> dict[str, int]:
        """Return how many replicas the main model and the candidate should have."""
        now = time.monotonic()
        pace = self.workspace.site.serving
        models = [model for model in (self.plan.main, self.plan.candidate) if model]
        self.demands = {
            model.id: self.demands.get(model.id) or Demand(len(self._lasting(model)), since=now, last_request=now)
            for model in models
        }
        for model in models:
            self.demands[model.id].add(now, self.reports.open_requests(model.id), pace)
            if any(entry.phase == "starting" for entry in self._lasting(model)):
                self.demands[model.id].last_request = now  # It is not idle before it has had a chance to answer.
        return {model.id: self.demands[model.id].wanted(now, model, self.plan, pace) for model in models}

    def _lasting(self, model: ServedModel) -> list[ReplicaEntry]:
        """Return a model's replicas that are neither retiring nor near their time limit."""
        own = (replica.entry for replica in self.replicas.values() if replica.entry.model == model.id)
        return [each for each in own if each.phase != "retiring" and not scaling.needs_successor(each, time.time())]

    def _start(self, model: ServedModel) -> None:
        """Submit one more replica of a model.

        The new replica avoids any single machine that has one already, since a second there would add nothing.
        """
        targets = self.workspace.site.targets
        in_use = (str(each.target) for each in self._lasting(model) if each.target in targets)
        full = [name for name in in_use if targets[name].traits.one_machine or targets[name].nodes_with_own_homes]
        avoids = dict.fromkeys(full, "it has a replica, and demand is greater")
        try:
            entry = replica_calls.new_replica(self.workspace, self.plan, model, avoids)
        except Refused as refusal:
            self._give_up(model, refusal)
            return
        self.replicas[entry.id] = _Replica(entry, StepFuture())
        self._save()  # A driver that is killed next must still find the call.
        self.replicas[entry.id].future = replica_calls.submit(self.steps, entry)

    def _follow_replicas(self) -> None:
        """Bring each replica's entry up to date, and drop those whose calls have ended or that have drained."""
        for replica in list(self.replicas.values()):
            if replica.future.outcome.done():
                self._take_in_ended(replica)
                continue
            self._follow_call(replica)
            self._follow_note(replica)
            if replica.entry.phase == "retiring" and self._is_drained(replica):
                self._end(replica)

    def _follow_call(self, replica: _Replica) -> None:
        """Take in where the scheduler has put a replica. A new attempt starts from nothing."""
        attempt = replica.future.attempt
        if not attempt:
            return
        if replica.entry.attempt not in (None, attempt.address):
            self.storage.remove(self.folder.note(replica.entry.id))
            replica.amend(endpoint=None, began=None, ready=None, ends=None, asked=attempt.submitted)
        replica.amend(attempt=attempt.address, target=attempt.target, reason=attempt.decision.reason)
        replica.amend(job=attempt.job, handle=attempt.handle)
        if not replica.entry.began and replica.future.running_since:
            target = self.workspace.site.targets.get(attempt.target)
            minutes = target and target.time_limit(attempt.needs.minutes)
            began = replica.future.running_since
            replica.amend(began=began, ends=began + 60 * minutes if minutes else None)

    def _follow_note(self, replica: _Replica) -> None:
        """Take in what a replica says of itself. One that has fallen silent gets no more requests."""
        note = ReplicaNote.find(self.storage, self.folder.note(replica.entry.id))
        if note != replica.note:
            replica.note = note
            replica.heard = time.monotonic()
        is_silent = time.monotonic() - replica.heard > _SILENT_SECONDS + self.workspace.access.visibility_seconds
        endpoint = note.endpoint if note and replica.entry.target and not is_silent else None
        replica.amend(endpoint=endpoint, runtime=note.runtime if note else None)
        if replica.entry.phase == "retiring":
            return
        replica.amend(phase="ready" if endpoint else "starting")
        if endpoint and not replica.entry.ready:
            replica.amend(ready=time.time())
            self.trouble = ""
            self._say(f"Replica {replica.entry.id} of {replica.entry.label} answers on {replica.entry.target}")

    def _retire(self, replica: _Replica) -> None:
        self._say(f"Replica {replica.entry.id} of {replica.entry.label} takes no more requests")
        replica.amend(phase="retiring", retired=time.time())

    def _is_drained(self, replica: _Replica) -> bool:
        """Tell whether a retiring replica has finished the requests that it had, or has had long enough to."""
        waited = time.time() - (replica.entry.retired or 0)
        if not (replica.note and replica.entry.endpoint) or waited > _MOST_DRAINING_SECONDS:
            return True
        return replica.note.is_idle and waited > _NOTICE_SECONDS

    def _drain(self) -> None:
        """Retire every replica, and wait until each has finished its requests."""
        for replica in self.replicas.values():
            replica.amend(phase="retiring", retired=time.time())
        while self.replicas:
            self._save()
            self._follow_replicas()
            self.run.cancelled.wait(TURN_SECONDS / 2)
            self.run.check()

    def _end(self, replica: _Replica) -> None:
        """Cancel a replica's call, and forget the replica."""
        replica.future.cancel()
        del self.replicas[replica.entry.id]
        self.storage.remove(self.folder.note(replica.entry.id))

    def _take_in_ended(self, replica: _Replica) -> None:
        """Forget a replica whose call has ended. If a model's replicas keep failing, give it up."""
        entry = replica.entry
        error = replica.future.result(raise_on_failure=False)
        self._end(replica)
        model = next((model for model in self.plan.models if model.id == entry.model), None)
        if not model or entry.phase == "retiring":
            return
        if model not in (self.plan.main, self.plan.candidate):
            self._say(f"Replica {entry.id} of {entry.label}, which only stood in, has failed", logging.WARNING)
            return
        failures = self.failures[model.id]
        if entry.ready and time.time() - entry.ready > _LASTING_SECONDS:
            failures.clear()
        failures.append(1 if entry.ready else _WEIGHT_IF_NEVER_READY)
        if isinstance(error, Refused):
            self._give_up(model, error)
        elif sum(failures) >= _WEIGHT_TO_GIVE_UP:
            cause = f"{len(failures)} replicas of {model.label} failed in a row. The last one said: {error}"
            self._give_up(model, ArnoError(cause))
        else:
            self._say(f"Replica {entry.id} of {entry.label} has failed, and is replaced", logging.WARNING)

    def _give_up(self, model: ServedModel, cause: ArnoError) -> None:
        """Pause the starting of a model's replicas if it still has one, and otherwise roll that model back.

        Raise `GivenUp` if the service has nothing to fall back on.
        """
        headline = " ".join(str(cause).split())[:600]
        has_replica = any(
            each.entry.model == model.id and each.entry.phase != "retiring" for each in self.replicas.values()
        )
        self.failures[model.id].clear()
        if has_replica:
            self.paused_until[model.id] = time.monotonic() + _RETRY_SECONDS
            if headline != self.trouble:
                self._say(headline, logging.WARNING)
            self.trouble = headline
        elif model.id != self.plan.main.id or self._has_ready(self.plan.previous):
            self._roll_back(model, headline)
        else:
            raise GivenUp(cause)

    def _has_ready(self, model: ServedModel | None) -> bool:
        entries = (replica.entry for replica in self.replicas.values())
        return any(model and entry.model == model.id and entry.phase == "ready" for entry in entries)

    def _roll_back(self, model: ServedModel, reason: str) -> None:
        self.plan = changes.roll_back_model(self.workspace, self.plan.name, model.id, reason)
        self._say(self.plan.news, logging.WARNING)

    def _leave_spent_targets(self) -> None:
        """Retire each replica whose target's budget is used up, so that it is replaced on another target."""
        balances = {balance.target: balance for balance in usage.balances(self.workspace)}
        for replica in self.replicas.values():
            attempt = replica.future.attempt
            if attempt and attempt.target in balances and replica.entry.phase != "retiring":
                balance = balances[attempt.target]
                rate = Rate.of_share(share(attempt.needs, self.workspace.site.targets[attempt.target]))
                # A replica with a time limit was paid for in advance, and its successor is placed like any step.
                if not attempt.needs.minutes and not balance.affords(rate, None):
                    self._retire(replica)

    def _sign_requests(self) -> None:
        """Add to the audit trail the requests that steps have made."""
        for name in self.storage.names(self.folder.unsigned):
            address = f"{self.folder.unsigned}/{name}"
            if name[0] != "." and (found := UnsignedRequests.find(self.storage, address)):
                request_log.record(self.workspace.trail, self.plan.name, self.plan.sensitivity, found.requests)
                self.storage.remove(address)

    def _save(self) -> None:
        """Store the service's signed state, if it has changed."""
        entries = tuple(replica.entry for replica in self.replicas.values())
        state = ServiceState(run=self.run.id, replicas=entries, trouble=self.trouble)
        if state != self.saved:
            self.workspace.keyring.save(self.storage, self.folder.state, state)
            self.saved = state

    def _say(self, text: str, level: int = logging.INFO) -> None:
        self.run.page.say(text, level)
