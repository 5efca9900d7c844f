"""The placement task: the policy, with live load, waiting until there is somewhere to go."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from prefect import Task
from prefect.cache_policies import NO_CACHE

from arno.engine import notices
from arno.engine.active import ActiveRun
from arno.engine.loads import decide
from arno.errors import Refused
from arno.namespace.history import Decision
from arno.needs import envelope
from arno.patience import pauses
from arno.placement import policy
from arno.placement.policy import Request
from arno.values import highest


def place(run: ActiveRun, step: str, request: Request) -> Decision:
    return _task(lambda: _place(run, step, request), step)


def _place(run: ActiveRun, step: str, request: Request) -> Decision:
    site, said = run.workspace.site, None
    for _ in pauses(longest=5):
        run.check()
        decision, loads = decide(run.workspace, request)
        if decision.target is None:
            raise Refused(policy.refusal(step, request, decision))
        # A scheduler keeps a queue. At a full desk, it is worth looking again in case another target frees first.
        alone = request.on or sum(verdict.eligible for verdict in decision.considered) == 1
        queues = site.targets[decision.target].kind != "process" or alone
        if not decision.waiting or (queues and not loads[decision.target].down):
            break
        if said != decision:
            notices.say(f"{step} waits for {decision.target}: {(said := decision).reason}")
    run.page.placed(step, decision)
    notices.say(f"{step} → {decision.target}: {decision.reason}")
    return decision


def _decided(decide: Callable[[], Decision], step: str) -> Decision:
    return decide()


_task = Task(
    _decided, name="place", task_run_name="place {step}", cache_policy=NO_CACHE, persist_result=False, retries=0
)


class SharedPlacement:
    """One decision for all the items of a `.map`, made when the first of them needs it."""

    def __init__(self) -> None:
        self.requests: list[Callable[[], Request]] = []
        self.decision: Decision | None = None
        self.lock = threading.Lock()

    def decide(self, run: ActiveRun, step: str, own: Request) -> Decision:
        site = run.workspace.site
        with self.lock:
            if not self.decision:
                requests = [own]
                for request in self.requests:
                    with suppress(Refused):  # that item is refused when its turn comes
                        requests.append(request())
                requests = [request for request in set(requests) if policy.place(request, site).target] or [own]
                most = replace(
                    own,
                    needs=envelope([request.needs for request in requests]),
                    sensitivity=highest(request.sensitivity for request in requests),
                )
                self.decision = place(run, step, most if policy.place(most, site).target else own)
        target = str(self.decision.target)
        return place(run, step, own) if policy.obstacle(own, target, site.targets[target]) else self.decision
