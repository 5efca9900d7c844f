"""What an administrator does to a shared catalog and its store."""

import json
import os
import shutil
import subprocess
import sys
from importlib import import_module

import pytest
import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations

from arno import Site
from arno.catalog.database import Database
from infra.testbed.users import ADA, BEN, MEMBERS, OUTSIDER, as_root
from support.counting import COUNTER
from support.group import ADDRESS
from support.group import bare_group as bare_group
from support.group import group as group
from support.lab import REPOSITORY, until
from support.manual import blocks

FLOW = """
    @step
    def work(ctx, n):
        (ctx.out / "n").write_text(str(n))
        return n
    @flow
    def main(n: int = 1): return publish("result", {"n": work(n)})
"""


@pytest.fixture
def one_role(bare_group):
    """A database as the first release's guide made it, with every login acting as its owner."""
    group = bare_group
    if not group.sql("SELECT 1 FROM pg_roles WHERE rolname = 'arno_users'", database="arno"):
        group.sql("CREATE ROLE arno_users", database="arno")
    logins = ", ".join(f'"{name}"' for name in (*MEMBERS, OUTSIDER, group.admin))
    group.sql(f"GRANT arno_users TO {logins}", f"CREATE DATABASE {group.database} OWNER arno_users", database="arno")
    group.sql(f"ALTER DATABASE {group.database} SET role = arno_users")
    group.sql(f"REVOKE ALL ON DATABASE {group.database} FROM PUBLIC")
    return group


def test_a_shared_catalog_is_migrated_by_a_command_and_then_divided(one_role):
    group = one_role

    def first_release(connection):
        with Operations.context(MigrationContext.configure(connection)):
            import_module("arno.catalog.migrations.versions.0001_first").upgrade()
        connection.execute(sa.text("CREATE TABLE alembic_version AS SELECT '0001' AS version_num"))

    Database(f"postgresql://{ADA}@{ADDRESS}/{group.database}", 0, checks_revision=False).write("", first_release)
    assert OUTSIDER in group.set_project_up().json["bypassing"]
    with group.acting(ADA) as lab:
        assert "arno catalog migrate" in lab.text("runs", expect=1).err
    migrated = group.administer("catalog", "migrate").json
    assert (migrated["was"], migrated["now"], migrated["isolated"]) == ("0001", "0002", False)
    with group.acting(ADA) as lab:
        lab.code(FLOW)
        lab.run()
        assert lab.arno("table").json["rows"][0]["value"] == 1
    assert group.sql("SELECT version_num FROM alembic_version", login=BEN) == "0001\n"
    as_the_first_release = "UPDATE calls SET document = document::jsonb - 'error'"
    assert group.sql(as_the_first_release, "SELECT count(facts) FROM calls", login=BEN) == "0\n"

    assert group.sql("SELECT count(*) FROM runs", login=OUTSIDER) == "1\n"
    assert group.administer("catalog", "migrate", "--isolate").json["isolated"]
    with pytest.raises(subprocess.CalledProcessError):
        group.sql("SELECT count(*) FROM runs", login=OUTSIDER)
    with group.acting(ADA) as lab:
        Database(Site.load().catalog, 0, checks_revision=False).engine.dispose()  # its sessions act as the old role
        assert lab.run().states == ["reused"]
        group.sql("UPDATE arno_version SET version_num = '0003'")
        assert len(lab.arno("runs").json["runs"]) == 2
        group.sql("UPDATE alembic_version SET version_num = '0003'")
        assert "Upgrade Arno" in lab.text("runs", expect=1).err


@pytest.mark.long
def test_the_first_release_goes_on_after_a_migration_and_its_queued_job_is_collected(one_role, campus):
    """It needs the project's history."""
    group, old = one_role, one_role.folder / "first"
    with as_root():
        old.mkdir()
        subprocess.run(f"git archive 4d39ad0 src flows tasks catalog | tar -x -C {old}", shell=True, cwd=REPOSITORY)
        for name in ("flows", "tasks", "catalog"):
            (old / name).rename(old / "src/arno" / name)
        (group.store / "internal").mkdir()
        shutil.chown(group.store / "internal", ADA)
        group.site.write_text(group.site.read_text().replace("poll_seconds = 0.2\n", ""))
    group.trust_everyone()

    def first(lab, *words):
        return lab.spawn(sys.executable, "-m", "arno", *words, "--json", env=os.environ | {"PYTHONPATH": f"{old}/src"})

    blocker = campus.run("sbatch", "--parsable", "-N4", "--exclusive", "-o", "/dev/null", "--wrap", "sleep 600").strip()
    try:
        with group.acting(ADA) as lab:
            lab.code(FLOW)
            lab.code(COUNTER, "slow.py")
            driver = first(lab, "run", "flow.py:main", "--on", "work=xe9640")
            until(lambda: campus.run("squeue", "-hu", ADA).strip() or driver.process.poll() is not None)
            assert driver.process.poll() is None, driver.err
            driver.kill()
        group.set_project_up()
        assert group.administer("catalog", "migrate", "--isolate").json["was"] == "0001"
    finally:
        campus.run("scancel", blocker)
    until(lambda: not campus.run("squeue", "-h").strip())
    with group.acting(BEN) as lab:
        resumed = lab.arno("resume", "last")
        assert (resumed.result, resumed.endings("work")) == ("result@1", ["done"])
        assert [(e["action"], e["user"]) for e in lab.arno("audit").json["events"]][:2] == [
            ("run", ADA),
            ("resume", BEN),
        ]
    with group.acting(ADA) as lab:
        slow = lab.start("run", "slow.py:main")
        until(lambda: "counting from" in slow.err)
        assert [run["state"] for run in first(lab, "runs").wait().json["runs"]] == ["running", "done"]
        first(lab, "cancel", "last").wait()
        assert json.loads(slow.wait(expect=1).out)["state"] == "cancelled"
        assert first(lab, "run", "flow.py:main", "--n", 5).wait().result == "result@2"


def test_the_guide_to_backup_restore_and_upgrade_works(group):
    back_up, restore, check, upgrade = (text for _, text in blocks("docs/guides/backup.md", "sh"))
    places = {"STORE": group.store, "BACKUP": group.folder, "CATALOG": group.catalog, "PROJECT": group.project}

    def follow(text, user="root"):
        with group.acting(user):
            env = os.environ | {name: str(value) for name, value in places.items()}
            done = subprocess.run(["bash", "-ec", text], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def publish(n):
        with group.acting(BEN) as lab:
            lab.code(FLOW)
            return lab.run("--n", n)

    publish(1)
    dump, copy = back_up.splitlines()
    follow(dump)
    publish(2)  # which only the store's copy has
    follow(copy)
    publish(3)
    with as_root():
        shutil.rmtree(group.store)
        group.store.mkdir()
    group.sql(f"DROP DATABASE {group.database} WITH (FORCE)", database="arno")
    group.make_database()
    follow(restore)
    assert "verifies" in follow(check, ADA)
    assert "already" in follow(upgrade)
    again = publish(2)
    assert (again.result, again.states) == ("result@2", ["reused"])
    with group.acting(ADA) as lab:
        assert lab.arno("verify", again.json["id"]).json["ok"]
        assert "Events 5 to 6 are missing" in lab.text("verify", expect=1).out
        assert lab.arno("verify", "--since", again.json["started"]).json["ok"]
    with pytest.raises(subprocess.CalledProcessError):
        group.sql("SELECT count(*) FROM runs", login=OUTSIDER)
