"""Keep work local unless concurrency, memory, throughput or interconnect forces it out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import takewhile

from arno.namespace.history import Decision, Verdict
from arno.needs import Needs
from arno.placement.budget import Balance, Rate
from arno.placement.load import Load, is_busy, share
from arno.placement.moves import Move
from arno.site.site_file import Site, Target
from arno.values import Level, counted, show_size, within

OVER_BUDGET = "over budget"


@dataclass(frozen=True)
class PlacementRequest:
    needs: Needs
    sensitivity: Level = "internal"
    env: str = "default"
    on: str | None = None  # the target that was asked for, which must still be able and cleared to take the step
    barred: tuple[str, ...] = ()  # the targets that have shown that they cannot hold the step
    balances: tuple[Balance, ...] = ()  # how the project's budgets stand
    unserved: tuple[tuple[str, str], ...] = ()  # each target that the step avoids, with the reason
    moves: tuple[Move, ...] = ()  # what would have to be sent to each staged target
    lacks_packages: tuple[tuple[str, str], ...] = ()  # each target that the step's packages bar, with the reason

    def move_to(self, name: str) -> Move | None:
        return next((move for move in self.moves if move.target == name), None)


def place(request: PlacementRequest, site: Site, loads: Mapping[str, Load] = {}) -> Decision:
    """Choose a target for a request. A target whose load is not given is taken to be idle.

    The best target that has room is chosen. If none has, one is chosen all the same, and the decision is `waiting`. If
    no target can serve the request, the decision has no target. A step waits for a busy target rather than make a slow
    move to a free one. Refuse a `request.on` that the site does not have.
    """
    if request.on:
        site.target(request.on)
    needs = request.needs
    barred = {name: why for name, target in site.targets.items() if (why := obstacle(request, name, target))}
    ranked = eligible(request, site)
    down = {name: load.down for name, load in loads.items() if load.down}
    busy = {name for name in ranked if name in loads and is_busy(share(needs, site.targets[name]), loads[name])}
    slow = {move.target for move in request.moves if move.is_slow}
    best_up = next((name for name in ranked if name not in down), None)
    passed_over = busy if best_up in slow else busy | slow
    free = [name for name in ranked if name not in passed_over]
    chosen = next(iter([*free, *(name for name in ranked if name not in down), *ranked]), None)

    def reason(name: str) -> str:
        state = f"down ({down[name]})" if name in down else "busy" if name in busy else None
        if name in barred:
            return barred[name]
        move = request.move_to(name)
        if name != chosen:
            why = f"{request.on} was asked for" if request.on else f"it could serve, but ranks after {chosen}"
            return (state or why) + (f"; {move.in_words()}" if move and not request.on else "")
        before = (other for other in ranked[: ranked.index(name)] if other in busy)
        passed = [f"{other} is {'down' if other in down else 'busy'}" for other in before]
        if request.balances:
            preferred = takewhile(lambda other: other != name, eligible(replace(request, balances=()), site))
            passed += [f"{other} is {OVER_BUDGET}" for other in preferred if other in barred]
        notes = [*passed] or [_merit(request, site, name)]
        if state:
            sooner = " sooner" if slow.intersection(ranked) - {name} else ""
            notes.append(f"it is {state} and no other target can take the step{sooner}, so it waits")
        notes += _notes_on_moves(request, site, name)
        return "; ".join([*notes, *_caveats(request, site, name)])

    return Decision(
        target=chosen,
        nodes=share(needs, site.targets[chosen]).nodes if chosen else 0,
        waiting=chosen in busy,
        considered=tuple(
            Verdict(target=name, eligible=name not in barred, reason=reason(name)) for name in site.targets
        ),
    )


def eligible(request: PlacementRequest, site: Site) -> list[str]:
    """Return the targets that can serve a request, the best first."""
    names = (name for name, target in site.targets.items() if not obstacle(request, name, target))
    return sorted((name for name in names if request.on in (None, name)), key=lambda name: _order(request, site, name))


def _order(request: PlacementRequest, site: Site, name: str) -> tuple[int, ...]:
    """Return a target's rank, with its move: a slow one puts the target behind, and any other settles a tie."""
    without_gpu, *rest = _rank(request, site, name)
    move = request.move_to(name)
    return without_gpu, bool(move and move.is_slow), *rest, int(move.seconds) if move else 0


def _notes_on_moves(request: PlacementRequest, site: Site, name: str) -> list[str]:
    """Return what would be sent to the chosen target `name`, and to each that would otherwise have come before it."""
    if not request.moves:
        return []
    before = takewhile(lambda other: other != name, eligible(replace(request, moves=()), site))
    overtaken = (request.move_to(other) for other in before)
    notes = [f"for {move.target}, {move.in_words()}" for move in overtaken if move and move.size]
    return [*notes, own.in_words()] if (own := request.move_to(name)) else notes


def obstacle(request: PlacementRequest, name: str, target: Target) -> str | None:
    """Return why a target cannot serve a request, or None if it can."""
    needs = request.needs
    wanted = share(request.needs, target)
    if not within(request.sensitivity, target.clearance):
        return f"not cleared for {request.sensitivity} data"
    if name in request.barred:
        return "an earlier attempt showed that it cannot hold the step"
    if needs.arch and needs.arch != target.arch:
        return f"it is {target.arch}, not {needs.arch}"
    if needs.gpus > target.gpus * target.nodes and (target.gpus or not needs.cpu_ok):
        return f"it has {counted(target.gpus * target.nodes, 'GPU')}, not {needs.gpus}"
    if wanted.nodes > target.nodes:
        return f"it has {counted(target.nodes, 'node')}, not {wanted.nodes}"
    if wanted.nodes > 1 and needs.one_node:
        return f"it has {counted(target.gpus, 'GPU')} a node, not {needs.gpus}"
    if wanted.nodes > 1 and not target.traits.spans_nodes:
        return f"a job has one node there, not {wanted.nodes}"
    if wanted.gpus and not target.unified_memory and needs.gpu_memory > target.gpu_memory:
        return f"its GPUs have {show_size(target.gpu_memory)}, not {show_size(needs.gpu_memory)}"
    if wanted.each.memory > target.memory:
        where = "shared by CPU and GPU" if target.unified_memory else "a node"
        return f"it has {show_size(target.memory)} {where}, not {show_size(wanted.each.memory)}"
    if wanted.each.cpus > target.cpus:
        return f"it has {counted(target.cpus, 'core')} a node, not {wanted.each.cpus}"
    if needs.interconnect and not target.interconnect:
        return "it has no dense interconnect"
    if target.max_users and needs.users > target.max_users:
        return f"it serves at most {counted(target.max_users, 'user')}, not {needs.users}"
    if target.max_minutes and (needs.minutes or 0) > target.max_minutes and not needs.resumable:
        return f"its time limit is {target.max_minutes} minutes, and the step is not resumable"
    if request.env != "default" and request.env not in target.envs:
        return f"it has no environment named {request.env}"
    if reason := dict(request.unserved).get(name) or dict(request.lacks_packages).get(name):
        return reason
    if target.premium and not (needs.premium or (needs.interconnect and needs.gpus) or request.on == name):
        return "reserved for premium work"
    for balance in (each for each in request.balances if each.target == name):
        if not balance.affords(rate := Rate.of_share(wanted), needs.minutes):
            return f"{OVER_BUDGET}: {balance.in_words(rate, needs.minutes)}"
    return None


def _is_long(needs: Needs, site: Site) -> bool:
    """Tell whether a step is expected to take longer than the site's `long_minutes`. An unknown length is not long."""
    return (needs.minutes or 0) > site.policy.long_minutes


def _rank(request: PlacementRequest, site: Site, name: str) -> tuple[int, ...]:
    """Return a target's sort key for a request. Lower is better, and ties keep the order of the site file."""
    needs = request.needs
    target = site.targets[name]
    without_gpu = bool(needs.gpus and not target.gpus)
    idle_gpus = bool(target.gpus and not needs.gpus)
    if needs.interconnect or needs.premium:
        nodes = share(needs, target).nodes
        return (
            without_gpu,
            needs.premium and not target.premium,
            not target.interconnect,
            idle_gpus,
            nodes,
            target.premium,
        )
    stays = needs.interactive or request.sensitivity == "restricted" or not _is_long(needs, site)
    order = ("desk", "pool", "batch") if stays else ("pool", "batch", "desk")
    return without_gpu, order.index(target.traits.tier), target.traits.tier == "batch" and idle_gpus


def _merit(request: PlacementRequest, site: Site, name: str) -> str:
    """Return, in words, why the target `name` is the best one for a request."""
    needs = request.needs
    target = site.targets[name]
    if request.on:
        return "it was asked for"
    if len(site.targets) == 1:
        return "it is the only target"
    if needs.premium and target.premium:
        return "the step is premium"
    if needs.interconnect:
        return f"the step needs a dense interconnect, and fits in {counted(share(needs, target).nodes, 'node')}"
    desks = {desk: obstacle(request, desk, t) for desk, t in site.targets.items() if t.traits.tier == "desk"}
    if target.traits.tier == "desk":
        earlier = takewhile(lambda desk: desk != name, desks)
        if barred := [f"{desk} cannot take it ({desks[desk]})" for desk in earlier if desks[desk]]:
            return "; ".join(barred)
        if request.sensitivity == "restricted" or needs.interactive:
            return f"the step fits on the desk and is {'interactive' if needs.interactive else 'restricted'}"
        return (
            "only the desk can serve"
            if _is_long(needs, site)
            else "the step fits on the desk and is not known to be long"
        )
    if desks and all(desks.values()):
        return "the step cannot stay on the desk (" + "; ".join(f"{desk}: {why}" for desk, why in desks.items()) + ")"
    if _is_long(needs, site):
        return f"the step is long ({needs.minutes:.0f} minutes), so it leaves the desk"
    return "it ranks first among those that can serve"


def _caveats(request: PlacementRequest, site: Site, name: str) -> list[str]:
    """Return what the user should know about running a request on the target `name`."""
    needs = request.needs
    target = site.targets[name]
    notes = []
    if needs.gpus and not target.gpus:
        notes.append("it has no GPU, and a CPU will do")
    for balance in (each for each in request.balances if each.target == name):
        notes += filter(None, [balance.in_words(Rate.of_share(share(needs, target)), needs.minutes)])
    notes += target.ignored_needs(needs)
    switches = math.ceil(share(needs, target).nodes / target.nodes_per_switch) if target.nodes_per_switch else 1
    if switches > 1:
        notes.append(f"it spans {'two switches' if switches == 2 else counted(switches, 'switch')}")
    if request.sensitivity == "restricted" and not request.on:
        freely = place(PlacementRequest(needs, "internal", request.env), site).target
        if freely and not within("restricted", site.targets[freely].clearance):
            notes.append(f"clearance costs it {freely}, where it would otherwise run, probably sooner")
    return notes


def refusal(step: str, request: PlacementRequest, site: Site, decision: Decision) -> str:
    """Return the message for a step that no target can serve."""
    shown = [verdict for verdict in decision.considered if request.on in (None, verdict.target)]
    advice = (
        "De-identify the data and have that approved, or have a target cleared for it."
        if request.sensitivity == "restricted" and any(site.targets[v.target].clearance != "restricted" for v in shown)
        else "See: arno place --help"
    )
    not_avoided = {(verdict.target, verdict.reason) for verdict in shown}.difference(request.unserved)
    if not_avoided and not_avoided.issubset(request.lacks_packages):
        advice = "Declare other versions of the packages. See docs/guides/packages.md."
    if any(verdict.reason.startswith(OVER_BUDGET) for verdict in shown):
        advice = "Have the budget raised, or resume the run next month. See: arno usage"
    lines = "".join(f"\n  {verdict.target}: {verdict.reason}" for verdict in shown)
    return f"{step} cannot run {f'on {request.on}' if request.on else 'anywhere'}:{lines}\n{advice}"
