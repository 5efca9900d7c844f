"""The life of a step: key, reuse or claim, place, submit, follow, commit."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from arno import ref
from arno.catalog.claims import Generation, Mode
from arno.encoding import Json, decode, encode, fingerprint, identity, refs_in
from arno.engine import cancelling, notices, placing, reuse
from arno.engine.active import ActiveRun
from arno.engine.failures import failure_of
from arno.engine.following import Follower
from arno.engine.loads import decide
from arno.engine.steps import Step
from arno.engine.submitting import Work, submit
from arno.errors import ArnoError, Cancelled, Refused, StepFailed
from arno.namespace import layout
from arno.namespace.history import Attempt, Call, CallState, Record
from arno.placement import learning
from arno.placement.policy import Request
from arno.ref import Ref, Unknown
from arno.values import Level, highest, show_size

MAX_ATTEMPTS = 200  # of one call, even if each makes progress


class Life:
    def __init__(
        self,
        run: ActiveRun,
        step: Step,
        arguments: Callable[[], dict[str, Any]],
        shared: placing.SharedPlacement | None,
    ) -> None:
        """`arguments` waits for the steps that this one depends on."""
        run.check()
        self.run, self.step, self.shared, self.workspace = run, step, shared, run.workspace
        self.floor, self._arguments = run.floor, arguments
        self.definition = run.definitions.of(step)
        self.errors = self.interruptions = 0
        self.followed = False
        self.position = next(run.positions)
        run.step_names.add(step.name)
        run.record_start()

    @cached_property
    def arguments(self) -> dict[str, Json]:
        return {
            name: encode(value, f"Argument {name} of {self.step.name}") for name, value in self._arguments().items()
        }

    @cached_property
    def inputs(self) -> list[Ref]:
        found = list(refs_in([list(self.arguments.values()), list(self.definition.function.closure.values())]))
        for each in found:
            self.workspace.storage.uri(each.address)  # refuses a Ref of another project
        return found

    @property
    def sensitivity(self) -> Level:
        return highest(
            [self.floor, *(each.sensitivity for each in self.inputs)] if self.inputs else [self.floor, "internal"]
        )

    @cached_property
    def key(self) -> str:
        return self.run.keys.choose(self.definition, self.sensitivity, self.step.options.env, self.arguments)

    def request(self) -> Request:
        """What the step declares, with the command line's overrides."""
        options, name = self.run.options, self.step.name
        quiet = ref.on_read.set(lambda _: None)  # sizing a step from its inputs tells the flow nothing
        try:
            needs = self.step.needs_for({name: decode(value) for name, value in self.arguments.items()})
        finally:
            ref.on_read.reset(quiet)
        on = options.on.get(name, self.step.options.on)
        return Request(needs.but(**options.needs.get(name, {})), self.sensitivity, self.step.options.env, on)

    def live(self) -> Ref:
        self.run.check()
        call = Call(
            run=self.run.id,
            key=self.key,
            occurrence=self.run.occurrence(self.key),
            position=self.position,
            project=self.workspace.site.project,
            name=self.step.name,
            sensitivity=self.sensitivity,
            inputs=tuple(dict.fromkeys(each.whole() for each in self.inputs)),
            started=time.time(),
        )
        earlier = self.run.earlier.get((call.key, call.occurrence))
        self.call = (
            call.model_copy(update={"generation": earlier.generation, "started": earlier.started}) if earlier else call
        )
        try:
            record, state = self._obtain()
        except Cancelled:
            raise  # the run gives up all its leases at once
        except Exception as error:
            failure = self._safe(error)
        else:
            self.run.outputs.add(record.output.address)
            self._finish(
                state, target=record.attempt.target, generation=record.attempt.generation, output=record.output
            )
            if state == "reused":
                self.run.page.placed(call.name, record.attempt.decision, reused=True)
            took = f"done in {time.time() - call.started:.1f} s" if state == "done" else "reused"
            notices.say(f"{call.name}: {took}")
            if state == "done" and record.outcome.unkeyed:
                notices.warn(f"{call.name} will not be reused: {record.outcome.unkeyed}")
            return record.output
        with suppress(ArnoError, OSError):
            self._finish("failed", error=str(failure)[:2000])
        raise failure

    def _safe(self, error: Exception) -> Exception:
        """An error that may be shown outside the step's zone."""
        if getattr(error, "step", None) or not (self.sensitivity == "restricted" or isinstance(error, OSError)):
            safe = error
        elif self.sensitivity != "restricted":
            safe = StepFailed(f"{self.step.name} failed: {error}")
        elif type(error).__name__ in ("Refused", "Away", "SourceChanged"):
            safe = error  # these name no restricted file or value
        else:
            safe = StepFailed(f"{self.step.name} failed with {type(error).__name__}; the details are restricted.")
        if isinstance(safe, ArnoError):
            safe.step = self.step.name
        return safe

    def _finish(self, state: CallState, **changes: Any) -> None:
        call = self.call.model_copy(update={"state": state, "ended": time.time(), **changes})
        if state == "failed":
            cancelling.release(self.workspace, [call])
        else:
            self.workspace.save_call(call)
            self.workspace.index.save(call)

    def _recorded(self, rejected: set[int]) -> Record | None:
        claims = self.workspace.claims
        own = claims.generation(self.key, self.call.generation) if self.call.generation else None
        candidates = [own] if own and own.output else []
        for generation in candidates + (claims.committed(self.key) if self.mode == "shared" else []):
            if generation.number not in rejected:
                wait = self.workspace.access.visibility_seconds if generation is own and self.followed else 0
                # Said before the files are looked at, so that a collection under way spares them.
                self.workspace.index.save(self.call.model_copy(update={"output": generation.output}))
                if isinstance(verdict := self._assess(generation, wait), Record):
                    return verdict
                if not rejected:
                    notices.say(f"{self.step.name} is computed again: {verdict}")
                rejected.add(generation.number)
        return None

    def _assess(self, generation: Generation, wait: float = 0) -> Record | str:
        verdict = reuse.assess(self.workspace, generation, wait)
        if isinstance(verdict, Record) and not (
            verdict.spec.key == self.key and self.run.keys.same_call(verdict.spec, self.definition, self.arguments)
        ):
            return "the recorded result is of another call"
        return verdict

    @property
    def mode(self) -> Mode:
        return "fresh" if self.run.options.replay else "shared" if self.step.options.reuse else "own"

    def _obtain(self) -> tuple[Record, CallState]:
        workspace, rejected = self.workspace, set[int]()
        if replay := self.run.options.replay:
            if (kept := replay.kept(self.step.name, self.position)) and kept.output:
                self.call = self.call.model_copy(update={"key": kept.key})  # a later Arno may key it otherwise
                recorded = workspace.record(kept.output, trusted=True)
                if identity(recorded.spec.arguments) != identity(self.arguments):
                    raise Refused(f"{kept.name} would get other arguments, so the rerun cannot start after it.")
                return recorded, "reused"
            replay.require_inputs(workspace, self.step.name, self.position, self.inputs)
        while not (record := self._recorded(rejected)):
            stored = layout.numbered(workspace.storage.names(layout.step(workspace.root(self.sensitivity), self.key)))
            if stored:  # another call's checkpoints are not to be continued
                fitting = self.run.keys.fitting(self.key, self.definition, self.arguments, only_open=True)
                rejected.update(number for number, fits in fitting.items() if not fits)
            self.call = workspace.claims.claim(self.call, self.mode, rejected, max(stored, default=0))
            if made := self._compute():
                return made, "done"
        return record, "reused"

    def _compute(self) -> Record | None:
        """See the claimed generation through. None if another run committed it."""
        workspace, request = self.workspace, None
        for _ in range(MAX_ATTEMPTS):
            self.run.check()
            attempt = workspace.claims.newest(self.key, self.call.generation)
            if attempt and attempt.state == "done":
                return None
            owned = not attempt or attempt.state != "live"
            if owned:
                request = request or self._refined()
                place = self.shared.decide if self.shared and not self.followed else placing.place
                work = Work(
                    self.call,
                    self.step,
                    self.definition,
                    self.arguments,
                    self.inputs,
                    self.shape,
                    self.mode != "shared",
                )
                attempt = submit(self.run, work, request, place(self.run, self.step.name, request), attempt)
                if not attempt:
                    continue
            assert attempt
            self.call = self.call.model_copy(update={"target": attempt.target})
            workspace.index.save(self.call)
            workspace.save_call(self.call)
            self.followed = True
            follower = Follower(self.run, attempt, self.call, owned)
            attempt = follower.follow()
            if attempt.state == "done":
                return follower.record
            request = self._retry(attempt, request or self._refined())
        raise StepFailed(f"{self.step.name} did not finish in {MAX_ATTEMPTS} attempts.")

    @cached_property
    def shape(self) -> str:
        declared = self.request().needs.model_dump()
        module = self.definition.id.rpartition(".")[0]
        return fingerprint("shape", [self.workspace.site.project, module, self.step.name, declared])

    def _refined(self) -> Request:
        return learning.refine(self.request(), self.workspace.site, self.workspace.index.history(self.shape))

    def _retry(self, attempt: Attempt, request: Request) -> Request:
        """The request for the next attempt. Raises the step's failure if there is to be none."""
        site, state = self.workspace.site, attempt.state
        progressed = bool(attempt.checkpoints)
        if state == "error":
            self.errors += 1
            again: Request | None = request if self.errors <= self.step.options.retries else None
        elif state in ("interrupted", "lost", "cancelled") or (
            state == "timeout" and request.needs.resumable and progressed
        ):
            self.interruptions = 0 if progressed else self.interruptions + 1
            again = request if self.interruptions <= site.policy.max_interruptions else None
        elif state in ("memory", "gpu_memory", "timeout"):
            self.interruptions += 1
            again = (
                learning.escalate(request, site, attempt)
                if self.interruptions <= site.policy.max_interruptions
                else None
            )
        else:
            again = None
        if not again:
            raise failure_of(self.workspace, attempt, self.sensitivity)
        more = f" with {show_size(getattr(again.needs, state))}" if state.endswith("memory") else ""
        notices.warn(
            f"{self.step.name}: attempt {attempt.number} on {attempt.target} ended ({state}); trying again{more}"
        )
        return again

    def plan(self) -> Ref:
        """Note what `live` would do, as far as is known without running."""
        row: dict[str, Any] = {"name": self.step.name, "state": "run", "target": None, "reason": "", "output": None}
        assert self.run.options.plan is not None
        self.run.options.plan.append(row)
        if any(not each.digest for each in self.inputs):
            row["state"] = "pending"  # it is reused if the steps before it give what they gave before
        elif self.mode == "shared":
            for generation in self.workspace.claims.committed(self.key):
                if isinstance(record := self._assess(generation), Record):
                    row |= {"state": "reused", "target": record.attempt.target, "output": record.output}
                    return record.output
        try:
            decision, _ = decide(self.workspace, self._refined())
            reasons = "; ".join(f"{verdict.target}: {verdict.reason}" for verdict in decision.considered)
            row |= {"target": decision.target, "reason": decision.reason or reasons}
            row["state"] = row["state"] if decision.target else "refused"
        except Unknown:
            row["reason"] = "its needs depend on a step that has not run"
        return Ref(f"{self.workspace.root(self.sensitivity)}/unknown", "")
