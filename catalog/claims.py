"""Who computes a key, and which attempt wins. Every method takes a batch of calls.

No run owns a claim. Every run that holds a lease on a generation watches its newest attempt, and each change is a
transaction that only one of them can make, so any of them may die at any point.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal, NamedTuple, TypeVar

import sqlalchemy as sa

from arno.catalog import schema
from arno.catalog.database import batches, put
from arno.catalog.index import Index, alive, store
from arno.namespace.history import Attempt, Call
from arno.ref import Ref

S = TypeVar("S")
T = TypeVar("T")
# `shared` may be reused by anyone. `own` is for a step that is never reused, but takes over what a dead run began.
Mode = Literal["shared", "own", "fresh"]
Place = tuple[str, int | None]  # a key and a generation

_KEYS: Any = sa.bindparam("keys", expanding=True)
_GENERATIONS = (
    sa.select(schema.generations)
    .where(schema.generations.c.key.in_(_KEYS))
    .order_by(schema.generations.c.generation.desc())
)
_ATTEMPTS = (
    sa.select(schema.attempts.c.document).where(schema.attempts.c.key.in_(_KEYS)).order_by(schema.attempts.c.number)
)
_LEASES = sa.select(*schema.calls.c["key", "generation", "run", "occurrence"]).where(
    schema.calls.c.key.in_(_KEYS), schema.calls.c.state == "running"
)


@dataclass(frozen=True)
class Generation:
    number: int
    private: bool
    output: Ref | None


class Claim(NamedTuple):
    call: Call
    mode: Mode
    rejected: Collection[int]  # the generations that cannot be used; one that was committed since is taken
    stored: int  # the highest generation in the namespace, which a catalog that was lost does not know of


class Commit(NamedTuple):
    attempt: Attempt
    output: Ref
    inputs: Sequence[Ref]


def _generations(connection: sa.Connection, keys: Iterable[str]) -> defaultdict[str, list[Generation]]:
    found = defaultdict(list)
    for row in connection.execute(_GENERATIONS, {"keys": list(set(keys))}):
        found[row.key].append(Generation(row.generation, row.private, row.address and Ref(row.address, row.digest)))
    return found


def _attempts(connection: sa.Connection, keys: Iterable[str]) -> list[dict[str, Any]]:
    return list(connection.scalars(_ATTEMPTS, {"keys": list(set(keys))}))


def _newest(connection: sa.Connection, places: Collection[Place]) -> dict[Place, Attempt]:
    found = {(data["key"], data["generation"]): data for data in _attempts(connection, (key for key, _ in places))}
    return {place: Attempt.parse(found[place], "The catalog") for place in places if place in found}


def _stored(connection: sa.Connection, attempts: Sequence[Attempt]) -> list[Attempt]:
    found = {data["address"]: data for data in _attempts(connection, (attempt.key for attempt in attempts))}
    return [Attempt.parse(found[attempt.address], "The catalog") for attempt in attempts]


def _holders(connection: sa.Connection, keys: Iterable[str]) -> defaultdict[Place, set[tuple[str, int]]]:
    """The run and the occurrence of each lease whose run is alive."""
    found, is_alive = defaultdict(set), cache(partial(alive, connection))
    for key, generation, run, occurrence in connection.execute(_LEASES, {"keys": list(set(keys))}).all():
        if is_alive(run):
            found[key, generation].add((run, occurrence))
    return found


def link(connection: sa.Connection, output: str, inputs: Iterable[str]) -> None:
    put(connection, schema.edges, *({"output": output, "input": address} for address in set(inputs)))


def _claim(claims: Sequence[Claim], connection: sa.Connection) -> list[tuple[Call, Attempt | None]]:
    generations = _generations(connection, (claim.call.key for claim in claims))
    own = [claim.call.key for claim in claims if claim.mode == "own" and generations[claim.call.key]]
    holders = _holders(connection, own) if own else defaultdict(set)
    old = {key for key, known in generations.items() if known}
    leases, opened = [], []
    for call, mode, rejected, stored in claims:
        known, me = generations[call.key], (call.run, call.occurrence)
        usable = [each for each in known if each.number not in rejected]
        fitting = [each for each in usable if each.number == call.generation and not each.output]
        if mode == "shared":
            fitting += [each for each in usable if not each.private]
        elif mode == "own":
            fitting += [g for g in usable if g.private and not g.output and holders[call.key, g.number] <= {me}]
        if fitting:
            number = fitting[0].number
        else:
            number, private = max([stored, *(each.number for each in known)]) + 1, mode != "shared"
            known.insert(0, Generation(number, private, None))
            opened.append({"key": call.key, "generation": number, "project": call.project, "private": private})
        holders[call.key, number].add(me)
        leases.append(call.model_copy(update={"generation": number}))
    put(connection, schema.generations, *opened)
    store(connection, *leases)
    begun = {(call.key, call.generation) for call in leases if call.key in old}
    newest = _newest(connection, begun) if begun else {}
    return [(call, newest.get((call.key, call.generation))) for call in leases]


def _begin(attempts: Sequence[tuple[Attempt, Call]], connection: sa.Connection) -> list[bool]:
    newest = _newest(connection, {(attempt.key, attempt.generation) for attempt, _ in attempts})
    won = []
    for attempt, _ in attempts:
        last = newest.get(place := (attempt.key, attempt.generation))
        if not last or (last.number < attempt.number and last.state not in ("live", "done")):
            newest[place] = attempt
        won.append(newest[place] == attempt)  # also if this very transaction is repeated after an outage
    winners = [pair for pair, has_won in zip(attempts, won, strict=True) if has_won]
    store(connection, *(attempt for attempt, _ in winners))
    store(connection, *(call for _, call in winners))
    return won


def _amend(run_id: str, changes: Sequence[tuple[Attempt, dict[str, Any]]], connection: sa.Connection) -> list[Attempt]:
    found, changed = _stored(connection, [attempt for attempt, _ in changes]), []
    is_alive = cache(partial(alive, connection))
    for number, (stored, (_, fields)) in enumerate(zip(found, changes, strict=True)):
        sealed = stored.sealed_by not in (None, run_id) and is_alive(stored.sealed_by)
        if stored.state == "live" and not sealed:
            found[number] = stored.model_copy(update=fields)
            changed.append(found[number])
    store(connection, *changed)
    return found


def _commit(commits: Sequence[Commit], connection: sa.Connection) -> list[bool]:
    stored = {data["address"]: data for data in _attempts(connection, (each.attempt.key for each in commits))}
    won = [stored[each.attempt.address]["state"] in ("live", "done") for each in commits]
    winners = [each for each, has_won in zip(commits, won, strict=True) if has_won]
    store(connection, *(each.attempt for each in winners))
    rows = (
        {"key": a.key, "generation": a.generation, "project": a.project, "private": a.private}
        | {"address": output.address, "digest": output.digest}
        for a, output, _ in winners
    )
    put(connection, schema.generations, *rows)
    edges = {(each.output.address, ref.address) for each in winners for ref in each.inputs}
    put(connection, schema.edges, *({"output": output, "input": origin} for output, origin in edges))
    return won


def _release(calls: Sequence[Call], connection: sa.Connection) -> list[Attempt]:
    store(connection, *calls)
    ended = {(call.key, call.generation): call.ended for call in calls}
    holders = _holders(connection, (call.key for call in calls))
    unwanted = [
        attempt.model_copy(update={"state": "cancelled", "ended": attempt.ended or ended[place]})
        for place, attempt in _newest(connection, ended).items()
        if attempt.state == "cancelled" or (attempt.state == "live" and not holders[place])
    ]
    store(connection, *unwanted)
    return unwanted


class Claims:
    def __init__(self, index: Index) -> None:
        self.index = index

    def _write(self, items: Sequence[S], key: Callable[[S], str], change: Callable[..., list[T]]) -> list[T]:
        return [each for some in batches(items) for each in self.index.write(map(key, some), partial(change, some))]

    def generations(self, keys: Sequence[str]) -> dict[str, list[Generation]]:
        """Of each key that has been claimed, the newest first."""
        found: dict[str, list[Generation]] = {}
        for some in batches(keys):
            found |= self.index.read(partial(_generations, keys=some))
        return found

    def newest(self, places: Sequence[Place]) -> dict[Place, Attempt]:
        found: dict[Place, Attempt] = {}
        for some in batches(places):
            found |= self.index.read(partial(_newest, places=some))
        return found

    def reload(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        return [each for some in batches(attempts) for each in self.index.read(partial(_stored, attempts=some))]

    def live_jobs(self) -> set[str]:
        live = self.index.documents(
            Attempt, schema.attempts.c.state == "live", schema.attempts.c.project == self.index.project
        )
        return {data["job"] for data in live}

    def claim(self, claims: Sequence[Claim]) -> list[tuple[Call, Attempt | None]]:
        """Take a lease on the open generation of each key, opening one if need be. Also gives its newest attempt."""
        return self._write(claims, lambda claim: claim.call.key, _claim)

    def begin(self, attempts: Sequence[tuple[Attempt, Call]]) -> list[bool]:
        """Record the intent to submit. False for each that another call was first to begin."""
        return self._write(attempts, lambda pair: pair[0].key, _begin)

    def amend(self, run_id: str, changes: Sequence[tuple[Attempt, dict[str, Any]]]) -> list[Attempt]:
        """Change attempts, and give them as they now stand. One that has ended or that another has sealed stays."""
        return self._write(changes, lambda pair: pair[0].key, partial(_amend, run_id))

    def seal(self, run_id: str, attempts: Sequence[Attempt]) -> list[bool]:
        """Take the right to write their records. No other run gives one up after that, while this one lives."""
        sealed = self.amend(run_id, [(attempt, {"sealed_by": run_id}) for attempt in attempts])
        return [attempt.state == "live" and attempt.sealed_by == run_id for attempt in sealed]

    def commit(self, commits: Sequence[Commit]) -> list[bool]:
        """Make each attempt its generation's result. A driver that dies before this leaves that to the next."""
        return self._write(commits, lambda each: each.attempt.key, _commit)

    def release(self, calls: Sequence[Call]) -> list[Attempt]:
        """Give leases up. The live attempts that nobody else holds are marked cancelled, and given to be stopped."""
        return self._write(calls, lambda call: call.key, _release)
