"""The same on SQLite and on PostgreSQL."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import arno
from arno import Needs, Ref, Refused
from arno.catalog import schema
from arno.catalog.claims import Claim, Commit
from arno.engine.workspace import Workspace
from arno.namespace.history import Attempt, Call, Decision, Run


@pytest.fixture(params=["sqlite", "postgresql"])
def space(request, home):
    if request.param == "postgresql":
        request.getfixturevalue("on_campus")
    workspace = Workspace(patient=True)
    assert workspace.index.database.engine.dialect.name == request.param
    return workspace


def lease(space, key, mode="shared"):
    run = Run(id=secrets.token_hex(6), project=space.site.project, flow="f", user="u", started=1)
    space.index.start(run)
    call = Call(
        run=run.id, key=key, occurrence=1, project=run.project, name="s", sensitivity="internal", inputs=(), started=1
    )
    [(call, _)] = space.claims.claim([Claim(call, mode, set(), 0)])
    return call


def attempt(call, number=1):
    names = dict.fromkeys(("job", "step", "shape", "env", "target"), "x")
    names["address"] = f"arno://p/internal/steps/{call.key}/1/{number}"
    ids = call.model_dump(include={"project", "key", "generation", "run"})
    return Attempt(
        **names, **ids, number=number, needs=Needs(), decision=Decision(target="x", considered=()), submitted=1
    )


def begin(space, call, each):
    [won] = space.claims.begin([(each, call)])
    return won


def race(function, items):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(function, items))


def test_the_migrations_give_the_schema(space):
    ours = {"include_name": lambda name, kind, _: kind != "table" or name in schema.metadata.tables}
    assert space.index.read(lambda c: compare_metadata(MigrationContext.configure(c, opts=ours), schema.metadata)) == []


def test_racing_runs_share_one_generation_and_one_attempt(space):
    key = secrets.token_hex()
    calls = race(lambda _: lease(space, key), range(8))
    assert {call.generation for call in calls} == {1}
    assert sum(race(lambda call: begin(space, call, attempt(call)), calls)) == 1
    assert lease(space, key, "fresh").generation == 2


def test_of_two_live_attempts_exactly_one_is_committed(space):
    call = lease(space, secrets.token_hex())
    signed = []
    first = attempt(call)
    second = attempt(call, 2)
    assert begin(space, call, first)
    space.claims.amend(call.run, [(first, {"state": "lost"})])
    assert begin(space, call, second)
    others = [lease(space, call.key) for _ in range(8)]

    def commit(pair):
        holder, each = pair
        if space.claims.seal(holder.run, [each]) == [False]:
            return False
        signed.append(each.number)
        done = each.model_copy(update={"state": "done"})
        return space.claims.commit([Commit(done, Ref(each.address, "d"), [])]) == [True]

    won = race(commit, zip(others, [first, second] * 4, strict=True))
    assert sum(won[::2]) == 0
    assert sum(won[1::2]) == 1
    assert signed == [2]
    assert space.claims.generations([call.key])[call.key][0].output.address.endswith("/2")


def test_only_the_last_holder_cancels(space):
    key = secrets.token_hex()
    first, second = (lease(space, key) for _ in range(2))
    begin(space, first, attempt(first))
    first, second = (call.model_copy(update={"state": "cancelled"}) for call in (first, second))
    assert space.claims.release([first]) == []
    assert [each.state for each in space.claims.release([second])] == ["cancelled"]


def test_publishers_of_one_name_get_distinct_versions(space, tmp_path):
    for number in range(6):
        (tmp_path / str(number)).write_text(str(number))
    labels = race(lambda n: arno.publish("same", {"part": arno.source(tmp_path / str(n))}), range(6))
    assert sorted(labels) == [f"same@{n}" for n in range(1, 7)]
    assert [arno.release(label)["part"].path().read_text() for label in labels] == list("012345")


def test_a_run_is_found_by_prefix_and_a_pattern_is_text(space):
    call = lease(space, secrets.token_hex())
    assert space.index.run(call.run[:6]).id == space.index.run("last").id == call.run
    with pytest.raises(Refused, match="has no run"):
        space.index.run("%")
