"""What an administrator does to a shared catalog and its store."""

import os
import shutil
import subprocess
from importlib import import_module

import pytest
import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations

from arno import Site
from arno.catalog.database import Database
from infra.testbed.users import ADA, BEN, MEMBERS, OUTSIDER, as_root
from support.group import ADDRESS
from support.group import bare_group as bare_group
from support.group import group as group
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

    # A catalog of the first release is refused until it is migrated.
    assert OUTSIDER in group.set_project_up().json["bypassing"]
    with group.acting(ADA) as lab:
        assert "arno catalog migrate" in lab.text("runs", expect=1).err
    migrated = group.administer("catalog", "migrate").json
    assert migrated["was"] == "0001"
    assert migrated["now"] == "0003"
    assert not migrated["isolated"]
    with group.acting(ADA) as lab:
        lab.code(FLOW)
        lab.run()
        assert lab.arno("table").json["rows"][0]["value"] == 1
    assert group.sql("SELECT version_num FROM alembic_version", login=BEN) == "0003\n"

    # An outsider can read the catalog until it is isolated.
    assert group.sql("SELECT count(*) FROM runs", login=OUTSIDER) == "1\n"
    assert group.administer("catalog", "migrate", "--isolate").json["isolated"]
    with pytest.raises(subprocess.CalledProcessError):
        group.sql("SELECT count(*) FROM runs", login=OUTSIDER)
    with group.acting(ADA) as lab:
        Database(Site.load().catalog, 0, checks_revision=False).engine.dispose()  # its sessions act as the old role
        assert lab.run().states == ["reused"]

        # A catalog that is newer than Arno is refused.
        group.sql("UPDATE alembic_version SET version_num = '0004'")
        assert "Upgrade Arno" in lab.text("runs", expect=1).err


def test_a_catalog_of_format_2_loses_its_second_version_table_and_keeps_its_rows(group):
    with group.acting(ADA) as lab:
        lab.code(FLOW)
        lab.run()
    group.sql(
        "UPDATE alembic_version SET version_num = '0001'",
        "CREATE TABLE arno_version AS SELECT '0002' AS version_num",
        "CREATE FUNCTION forget_facts() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.facts = NULL; RETURN NEW; END'",
        "CREATE TRIGGER forget_facts BEFORE UPDATE OF document ON calls FOR EACH ROW EXECUTE FUNCTION forget_facts()",
        login=group.admin,
    )
    assert group.administer("catalog", "migrate").json["now"] == "0003"
    assert group.sql("SELECT to_regclass('arno_version'), to_regproc('forget_facts')") == "|\n"
    with group.acting(ADA) as lab:
        assert lab.run().states == ["reused"]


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

    # The backup is made between releases.
    publish(1)
    dump, copy = back_up.splitlines()
    follow(dump)
    publish(2)  # which only the store's copy has
    follow(copy)
    publish(3)

    # The store and the database are lost, and then restored.
    with as_root():
        shutil.rmtree(group.store)
        group.store.mkdir()
    group.sql(f"DROP DATABASE {group.database} WITH (FORCE)", database="arno")
    group.make_database()
    follow(restore)
    assert "verifies" in follow(check, ADA)
    assert "already" in follow(upgrade)

    # Work in the store's copy is reused, and the audit trail shows the gap.
    again = publish(2)
    assert again.result == "result@2"
    assert again.states == ["reused"]
    with group.acting(ADA) as lab:
        assert lab.arno("verify", again.json["id"]).json["ok"]
        assert "Events 5 to 6 are missing" in lab.text("verify", expect=1).out
        assert lab.arno("verify", "--since", again.json["started"]).json["ok"]

    # The restored catalog still keeps outsiders out.
    with pytest.raises(subprocess.CalledProcessError):
        group.sql("SELECT count(*) FROM runs", login=OUTSIDER)
