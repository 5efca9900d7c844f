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
# A `shared` result may be reused by anyone. `own` is for a step that is never reused, but takes over what a dead run
# began. `fresh` is for a rerun, which takes no generation but the one that its call already has.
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
    """One computing of a key. `output` is None until an attempt has been committed."""

    number: int
    private: bool
    output: Ref | None


class Claim(NamedTuple):
    """A call's request for a lease on a generation of its key."""

    call: Call
    mode: Mode
    rejected: Collection[int]  # the generations that cannot be used; one that was committed since is taken
    stored: int  # the highest generation in the namespace, which a catalog that was lost does not know of


class Commit(NamedTuple):
    """An attempt that is to become its generation's result, with what it made and what it was made from."""

    attempt: Attempt
    output: Ref
    inputs: Sequence[Ref]


def _generations(connection: sa.Connection, keys: Iterable[str]) -> defaultdict[str, list[Generation]]:
    """Return the generations that the catalog has for each key, the newest first."""
    found = defaultdict(list)
    for row in connection.execute(_GENERATIONS, {"keys": list(set(keys))}):
        output = row.address and Ref(row.address, row.digest)
        found[row.key].append(Generation(row.generation, row.private, output))
    return found


def _attempts(connection: sa.Connection, keys: Iterable[str]) -> list[dict[str, Any]]:
    """Return every attempt at these keys as plain JSON, in the order of the attempts' numbers."""
    return list(connection.scalars(_ATTEMPTS, {"keys": list(set(keys))}))


def _newest(connection: sa.Connection, places: Collection[Place]) -> dict[Place, Attempt]:
    """Return the newest attempt of each of these generations that has an attempt."""
    found = {(data["key"], data["generation"]): data for data in _attempts(connection, (key for key, _ in places))}
    return {place: Attempt.parse(found[place], "The catalog") for place in places if place in found}


def _stored(connection: sa.Connection, attempts: Sequence[Attempt]) -> list[Attempt]:
    """Return the catalog's present version of each attempt."""
    found = {data["address"]: data for data in _attempts(connection, (attempt.key for attempt in attempts))}
    return [Attempt.parse(found[attempt.address], "The catalog") for attempt in attempts]


def _holders(connection: sa.Connection, keys: Iterable[str]) -> defaultdict[Place, set[tuple[str, int]]]:
    """Return, for each generation of these keys, the run and the occurrence of each lease whose run is alive."""
    found = defaultdict(set)
    is_alive = cache(partial(alive, connection))
    for key, generation, run, occurrence in connection.execute(_LEASES, {"keys": list(set(keys))}).all():
        if is_alive(run):
            found[key, generation].add((run, occurrence))
    return found


def link(connection: sa.Connection, output: str, inputs: Iterable[str]) -> None:
    """Record that the artifact at `output` was made from, or refers to, those at `inputs`."""
    put(connection, schema.edges, *({"output": output, "input": address} for address in set(inputs)))


def _claim(claims: Sequence[Claim], connection: sa.Connection) -> list[tuple[Call, Attempt | None]]:
    """Store a lease for each call on a generation that fits the call's mode, opening a generation if none fits.

    Return each call with the number of its generation, and that generation's newest attempt or None.
    """
    generations = _generations(connection, (claim.call.key for claim in claims))
    own_keys = [claim.call.key for claim in claims if claim.mode == "own" and generations[claim.call.key]]
    holders = _holders(connection, own_keys) if own_keys else defaultdict(set)
    claimed_before = {key for key, known in generations.items() if known}
    leases = []
    opened = []
    for call, mode, rejected, stored in claims:
        known = generations[call.key]
        holder = (call.run, call.occurrence)
        usable = [each for each in known if each.number not in rejected]
        fitting = [each for each in usable if each.number == call.generation and not each.output]
        if mode == "shared":
            fitting += [each for each in usable if not each.private]
        elif mode == "own":
            unfinished = [each for each in usable if each.private and not each.output]
            fitting += [each for each in unfinished if holders[call.key, each.number] <= {holder}]
        if fitting:
            number = fitting[0].number
        else:
            number = max([stored, *(each.number for each in known)]) + 1
            private = mode != "shared"
            known.insert(0, Generation(number, private, None))
            opened.append({"key": call.key, "generation": number, "project": call.project, "private": private})
        holders[call.key, number].add(holder)
        leases.append(call.model_copy(update={"generation": number}))
    put(connection, schema.generations, *opened)
    store(connection, *leases)
    begun = {(call.key, call.generation) for call in leases if call.key in claimed_before}
    newest = _newest(connection, begun) if begun else {}
    return [(call, newest.get((call.key, call.generation))) for call in leases]


def _begin(attempts: Sequence[tuple[Attempt, Call]], connection: sa.Connection) -> list[bool]:
    """Store each attempt that may begin, with its call, and return for each attempt whether it may.

    An attempt may begin if it is the first of its generation, or follows one that is neither live nor done.
    """
    newest = _newest(connection, {(attempt.key, attempt.generation) for attempt, _ in attempts})
    won = []
    for attempt, _ in attempts:
        place = (attempt.key, attempt.generation)
        last = newest.get(place)
        if not last or (last.number < attempt.number and last.state not in ("live", "done")):
            newest[place] = attempt
        won.append(newest[place] == attempt)  # It also wins if this very transaction is repeated after an outage.
    winners = [pair for pair, has_won in zip(attempts, won, strict=True) if has_won]
    store(connection, *(attempt for attempt, _ in winners))
    store(connection, *(call for _, call in winners))
    return won


def _amend(run_id: str, changes: Sequence[tuple[Attempt, dict[str, Any]]], connection: sa.Connection) -> list[Attempt]:
    """Change the fields of each live attempt that no other living run has sealed, and return all as now stored."""
    found = _stored(connection, [attempt for attempt, _ in changes])
    changed = []
    is_alive = cache(partial(alive, connection))
    for number, (stored, (_, fields)) in enumerate(zip(found, changes, strict=True)):
        sealed = stored.sealed_by not in (None, run_id) and is_alive(stored.sealed_by)
        if stored.state == "live" and not sealed:
            found[number] = stored.model_copy(update=fields)
            changed.append(found[number])
    store(connection, *changed)
    return found


def _commit(commits: Sequence[Commit], connection: sa.Connection) -> list[bool]:
    """Store each attempt as its generation's result, with the edges to its inputs, and return which were stored.

    An attempt is passed over if the catalog has it as neither live nor done.
    """
    stored = {data["address"]: data for data in _attempts(connection, (each.attempt.key for each in commits))}
    won = [stored[each.attempt.address]["state"] in ("live", "done") for each in commits]
    winners = [each for each, has_won in zip(commits, won, strict=True) if has_won]
    store(connection, *(each.attempt for each in winners))
    rows = (
        {"key": attempt.key, "generation": attempt.generation, "project": attempt.project, "private": attempt.private}
        | {"address": output.address, "digest": output.digest}
        for attempt, output, _ in winners
    )
    put(connection, schema.generations, *rows)
    edges = {(each.output.address, ref.address) for each in winners for ref in each.inputs}
    put(connection, schema.edges, *({"output": output, "input": origin} for output, origin in edges))
    return won


def _release(calls: Sequence[Call], connection: sa.Connection) -> list[Attempt]:
    """Store calls that have ended, cancel the live attempts that no call now holds, and return the cancelled ones.

    An attempt that was cancelled earlier is returned again.
    """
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
        """Apply `change` to the items, with one transaction for each batch, and return all the results in order.

        `key` gives the key that an item's transaction has to lock.
        """
        return [each for batch in batches(items) for each in self.index.write(map(key, batch), partial(change, batch))]

    def generations(self, keys: Sequence[str]) -> dict[str, list[Generation]]:
        """Return the generations of each key that has been claimed, the newest first."""
        found: dict[str, list[Generation]] = {}
        for batch in batches(keys):
            found |= self.index.read(partial(_generations, keys=batch))
        return found

    def newest(self, places: Sequence[Place]) -> dict[Place, Attempt]:
        """Return the newest attempt of each generation that has one."""
        found: dict[Place, Attempt] = {}
        for batch in batches(places):
            found |= self.index.read(partial(_newest, places=batch))
        return found

    def reload(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        """Return the catalog's present version of each attempt."""
        return [each for batch in batches(attempts) for each in self.index.read(partial(_stored, attempts=batch))]

    def live_jobs(self) -> set[str]:
        """Return the names of the project's jobs that have a live attempt."""
        live = self.index.documents(
            Attempt, schema.attempts.c.state == "live", schema.attempts.c.project == self.index.project
        )
        return {data["job"] for data in live}

    def claim(self, claims: Sequence[Claim]) -> list[tuple[Call, Attempt | None]]:
        """Take a lease on the open generation of each key, opening one if need be.

        Return each call with the number of its generation, and that generation's newest attempt, if it has one.
        """
        return self._write(claims, lambda claim: claim.call.key, _claim)

    def begin(self, attempts: Sequence[tuple[Attempt, Call]]) -> list[bool]:
        """Record the intent to submit each attempt. Return False for each that another call was first to begin."""
        return self._write(attempts, lambda pair: pair[0].key, _begin)

    def amend(self, run_id: str, changes: Sequence[tuple[Attempt, dict[str, Any]]]) -> list[Attempt]:
        """Change fields of attempts, and return the attempts as they now stand.

        An attempt stays unchanged if it has ended, or if another run that is still alive has sealed it.
        """
        return self._write(changes, lambda pair: pair[0].key, partial(_amend, run_id))

    def seal(self, run_id: str, attempts: Sequence[Attempt]) -> list[bool]:
        """Take the right to write the records of attempts, and return for each whether this run now has that right.

        No other run can give up a sealed attempt while this run is alive.
        """
        sealed = self.amend(run_id, [(attempt, {"sealed_by": run_id}) for attempt in attempts])
        return [attempt.state == "live" and attempt.sealed_by == run_id for attempt in sealed]

    def commit(self, commits: Sequence[Commit]) -> list[bool]:
        """Make each attempt its generation's result, and return False for each that has meanwhile ended otherwise.

        If a driver dies before this, the next driver commits the attempt.
        """
        return self._write(commits, lambda each: each.attempt.key, _commit)

    def release(self, calls: Sequence[Call]) -> list[Attempt]:
        """Give up the leases of calls, and return the cancelled attempts, whose jobs the caller is to stop.

        A live attempt is marked as cancelled if no other call holds a lease on its generation.
        """
        return self._write(calls, lambda call: call.key, _release)
