"""Who computes a key, and which attempt wins.

No run owns a claim. Every run that holds a lease on a generation watches its newest attempt, and each change is a
transaction that only one of them can make, so any of them may die at any point.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from arno.catalog import schema
from arno.catalog.database import put
from arno.catalog.index import Index, alive, select, store
from arno.namespace.history import Attempt, Call
from arno.ref import Ref

# `shared` may be reused by anyone. `own` is for a step that is never reused, but takes over what a dead run began.
Mode = Literal["shared", "own", "fresh"]


@dataclass(frozen=True)
class Generation:
    number: int
    private: bool
    output: Ref | None


def _generations(connection: sa.Connection, key: str, *where: Any) -> list[Generation]:
    table = schema.generations
    rows = connection.execute(sa.select(table).where(table.c.key == key, *where).order_by(table.c.generation.desc()))
    return [Generation(row.generation, row.private, row.address and Ref(row.address, row.digest)) for row in rows]


def _newest(connection: sa.Connection, key: str, generation: int | None) -> Attempt | None:
    table = schema.attempts
    where = table.c.key == key, table.c.generation == generation
    return next(iter(select(connection, Attempt, *where, order=[table.c.number.desc()], limit=1)), None)


def _held_by_others(connection: sa.Connection, call: Call, generation: int | None) -> bool:
    table = schema.calls
    holders = select(
        connection, Call, table.c.key == call.key, table.c.generation == generation, table.c.state == "running"
    )
    others = (other for other in holders if (other.run, other.occurrence) != (call.run, call.occurrence))
    return any(alive(connection, other.run) for other in others)


def link(connection: sa.Connection, output: str, inputs: Iterable[str]) -> None:
    for address in set(inputs):
        put(connection, schema.edges, {"output": output, "input": address})


class Claims:
    def __init__(self, index: Index) -> None:
        self.index, self.read, self.write = index, index.read, index.write

    def committed(self, key: str) -> list[Generation]:
        """What could be reused, newest first."""
        table = schema.generations
        return self.read(lambda c: _generations(c, key, table.c.address.is_not(None), ~table.c.private))

    def generations(self, key: str) -> list[Generation]:
        """The newest first."""
        return self.read(lambda c: _generations(c, key))

    def known(self, keys: list[str]) -> dict[str, bool]:
        """Those that have been claimed, each with whether it has a generation that any run may use."""
        table = schema.generations
        query = sa.select(table.c.key, table.c.private).where(table.c.key.in_(keys)).order_by(table.c.private.desc())
        return {key: not private for key, private in self.read(lambda c: c.execute(query).all())}

    def generation(self, key: str, number: int | None) -> Generation | None:
        return next(iter(self.read(lambda c: _generations(c, key, schema.generations.c.generation == number))), None)

    def claim(self, call: Call, mode: Mode, rejected: set[int], stored: int) -> Call:
        """Take a lease on the open generation of a key, opening one if need be.

        `rejected` holds the generations that cannot be used; one that was committed since is taken.
        `stored` is the highest generation in the namespace, which a catalog that was lost does not know of.
        """

        def claim(connection: sa.Connection) -> Call:
            known = _generations(connection, call.key)
            own = [g for g in known if g.number == call.generation and not g.output and g.number not in rejected]
            if mode == "shared":
                fitting = [g for g in known if not g.private and g.number not in rejected]
            else:
                abandoned = (g for g in known if g.private and not g.output and mode == "own")
                fitting = [g for g in abandoned if not _held_by_others(connection, call, g.number)]
            if own or fitting:
                number = (own or fitting)[0].number
            else:
                number = max([stored, *(g.number for g in known)]) + 1
                row = {"key": call.key, "generation": number, "project": call.project, "private": mode != "shared"}
                put(connection, schema.generations, row)
            store(connection, leased := call.model_copy(update={"generation": number}))
            return leased

        return self.write(call.key, claim)

    def newest(self, key: str, generation: int | None) -> Attempt | None:
        return self.read(lambda c: _newest(c, key, generation))

    def reload(self, attempt: Attempt) -> Attempt:
        return self.read(lambda c: self._reload(c, attempt))

    def begin(self, attempt: Attempt) -> bool:
        """Record the intent to submit. False if another run was first."""

        def begin(connection: sa.Connection) -> bool:
            newest = _newest(connection, attempt.key, attempt.generation)
            if newest and (newest.number >= attempt.number or newest.state in ("live", "done")):
                return newest == attempt  # this very transaction, repeated after an outage
            store(connection, attempt)
            return True

        return self.write(attempt.key, begin)

    def amend(self, attempt: Attempt, **changes: Any) -> Attempt:
        """Change an attempt that is live, and give it as it now stands. One that has ended stays as it is."""

        def amend(connection: sa.Connection) -> Attempt:
            stored = self._reload(connection, attempt)
            if stored.state == "live":
                store(connection, stored := stored.model_copy(update=changes))
            return stored

        return self.write(attempt.key, amend)

    def commit(self, attempt: Attempt, output: Ref, inputs: Iterable[Ref], sign: Callable[[], None]) -> bool:
        """Make an attempt its generation's result, unless it was given up. `sign` writes the record of the winner.

        The record is written within the transaction: a driver that dies after it leaves the attempt live, and the
        next one commits it again.
        """

        def commit(connection: sa.Connection) -> bool:
            if (state := self._reload(connection, attempt).state) != "live":
                return state == "done"
            sign()
            store(connection, attempt)
            row = {"key": attempt.key, "generation": attempt.generation, "private": attempt.private}
            put(connection, schema.generations, row | {"address": output.address, "digest": output.digest})
            link(connection, output.address, (ref.address for ref in inputs))
            return True

        return self.write(attempt.key, commit)

    def release(self, call: Call) -> Attempt | None:
        """Give a lease up. If it was the last, the live attempt is marked cancelled, and given back to be stopped."""

        def release(connection: sa.Connection) -> Attempt | None:
            store(connection, call)
            attempt = _newest(connection, call.key, call.generation)
            if not attempt or attempt.state not in ("live", "cancelled"):
                return None
            if attempt.state == "live" and _held_by_others(connection, call, call.generation):
                return None
            store(
                connection,
                attempt := attempt.model_copy(update={"state": "cancelled", "ended": attempt.ended or call.ended}),
            )
            return attempt

        return self.write(call.key, release)

    @staticmethod
    def _reload(connection: sa.Connection, attempt: Attempt) -> Attempt:
        table = schema.attempts
        same = table.c.key == attempt.key, table.c.generation == attempt.generation, table.c.number == attempt.number
        return select(connection, Attempt, *same)[0]
