"""Keeping projects apart in PostgreSQL. Each has a role, and a login sees only the rows of those that it is in.

The owner of the tables, who is the administrator, sees all. Anyone can list roles, so their names are random.
"""

import secrets
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from arno.catalog import revisions, schema

_OWN = "IN (SELECT name FROM project_roles)"
_POLICIES = {
    **dict.fromkeys(("runs", "generations", "attempts", "releases", "environments"), f"project {_OWN}"),
    "calls": "EXISTS (SELECT FROM runs WHERE runs.id = calls.run)",
    "edges": f"split_part(output, '/', 3) {_OWN}",
}
_EARLIER_OWNER = "arno_users"  # whom every login acted as, in the first release's guide
_IS_OUTSIDE = sa.text("SELECT NOT EXISTS (SELECT FROM project_roles WHERE name = :project)")
_BYPASSING = sa.text(
    "SELECT rolname FROM pg_roles WHERE rolcanlogin AND NOT rolsuper AND rolname <> session_user AND (rolbypassrls OR "
    "pg_has_role(oid, (SELECT relowner FROM pg_class WHERE oid = 'runs'::regclass), 'MEMBER')) ORDER BY 1"
)
_MEMBERS = sa.text(
    "SELECT DISTINCT pg_get_userbyid(member) FROM pg_auth_members "
    "WHERE roleid = (SELECT oid FROM pg_roles WHERE rolname = :role) AND NOT admin_option ORDER BY 1"
)


def _run(connection: sa.Connection, statement: str, *names: str) -> None:
    """Run a statement in which each `{}` stands for one of the names, which is quoted."""
    from psycopg import sql

    raw: Any = connection.connection.driver_connection
    composed = sql.SQL(statement).format(*map(sql.Identifier, names)).as_string(raw)
    connection.exec_driver_sql(composed.replace("%", "%%"))


def _exists(connection: sa.Connection, role: str) -> bool:
    """Tell whether the PostgreSQL server has a role or a login of this name."""
    return bool(connection.scalar(sa.text("SELECT count(*) FROM pg_roles WHERE rolname = :role"), {"role": role}))


def is_outside(connection: sa.Connection, project: str) -> bool:
    """Whether the catalog keeps this login from a project, or has no such project."""
    is_subject = connection.scalar(sa.text("SELECT row_security_active('runs')"))
    return bool(is_subject and connection.scalar(_IS_OUTSIDE, {"project": project}))


def has_policies(connection: sa.Connection) -> bool:
    """Tell whether the catalog has been set up to keep projects apart, as `install` does."""
    return sa.inspect(connection).has_table("project_roles")


def install(connection: sa.Connection) -> None:
    """Add any missing row policies that keep projects apart, and grant each project's role the tables again.

    This is repeated after each migration. The policies do not apply to the owner of the tables.
    """
    _run(connection, "SET LOCAL ROLE NONE")
    _run(connection, "CREATE TABLE IF NOT EXISTS project_roles (name text PRIMARY KEY, role text NOT NULL)")
    policies = _POLICIES | {"project_roles": "pg_has_role(to_regrole(quote_ident(role)), 'USAGE')"}
    assert policies.keys() >= schema.metadata.tables.keys()
    guarded = set(connection.scalars(sa.text("SELECT tablename FROM pg_policies WHERE policyname = 'members'")))
    for table in (table for table in policies if table not in guarded):
        _run(connection, "ALTER TABLE {} ENABLE ROW LEVEL SECURITY", table)
        _run(connection, f"CREATE POLICY members ON {{}} USING ({policies[table]})", table)
    for role in connection.scalars(sa.text("SELECT role FROM project_roles")).all():
        if _exists(connection, role):
            _grant(connection, role)


def _grant(connection: sa.Connection, role: str) -> None:
    """Let a project's role connect, read and write the catalog's tables, and read the tables of roles and revisions."""
    _run(connection, "GRANT CONNECT ON DATABASE {} TO {}", str(connection.engine.url.database), role)
    for table in schema.metadata.tables:
        _run(connection, "GRANT SELECT, INSERT, UPDATE, DELETE ON {} TO {}", table, role)
    for table in ("project_roles", revisions.TABLE):
        if sa.inspect(connection).has_table(table):
            _run(connection, "GRANT SELECT ON {} TO {}", table, role)


def role_of(connection: sa.Connection, project: str) -> str:
    """Return the name of a project's role, after making the role if need be and granting it the tables."""
    values = {"name": project, "role": f"arno_{secrets.token_hex(6)}"}
    connection.execute(sa.text("INSERT INTO project_roles VALUES (:name, :role) ON CONFLICT DO NOTHING"), values)
    role = connection.scalar(sa.text("SELECT role FROM project_roles WHERE name = :name"), {"name": project})
    if not _exists(connection, role):
        _run(connection, "CREATE ROLE {} NOLOGIN", role)
    _grant(connection, role)
    return role


def admit(connection: sa.Connection, role: str, users: Iterable[str]) -> list[str]:
    """Add users to a role, and return those whose logins had to be made and so have no password yet."""
    new = []
    for user in users:
        if not _exists(connection, user):
            _run(connection, "CREATE ROLE {} LOGIN", user)
            new.append(user)
        _run(connection, "GRANT {} TO {}", role, user)
    return new


def make_own_database(engine: sa.Engine, name: str, password: str) -> None:
    """Make a login and a database that are both called `name`, and close the database to other logins.

    A login or a database that exists already is kept, and such a login keeps its password. The present user becomes a
    member of the login's role.
    """
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        raw: Any = connection.connection.driver_connection
        # The server may log a statement, so it is given the password's hash.
        verifier = raw.pgconn.encrypt_password(password.encode(), name.encode(), b"scram-sha-256").decode()
        if not _exists(connection, name):
            _run(connection, f"CREATE ROLE {{}} LOGIN PASSWORD '{verifier}'", name)
        _run(connection, "GRANT {} TO SESSION_USER", name)  # Only a member can give the login a database.
        if not connection.scalar(sa.text("SELECT count(*) FROM pg_database WHERE datname = :name"), {"name": name}):
            _run(connection, "CREATE DATABASE {} OWNER {}", name, name)
        _run(connection, "REVOKE ALL ON DATABASE {} FROM PUBLIC", name)


def remove(connection: sa.Connection, role: str, user: str) -> None:
    """Take a login out of a project's role. The login itself stays."""
    _run(connection, "REVOKE {} FROM {}", role, user)


def members(connection: sa.Connection, role: str) -> list[str]:
    """Return the logins that are in a project's role, except the role's administrators."""
    return list(connection.scalars(_MEMBERS, {"role": role}))


def bypassing(connection: sa.Connection) -> list[str]:
    """Return the logins that see every project, other than superusers and the present one."""
    return list(connection.scalars(_BYPASSING))


def without_role(connection: sa.Connection) -> list[str]:
    """Return the projects that have runs and no role, so that only the administrator can open them."""
    return list(connection.scalars(sa.text(f"SELECT DISTINCT project FROM runs WHERE NOT project {_OWN} ORDER BY 1")))


def take_over(connection: sa.Connection) -> None:
    """Make the present user the owner of the catalog's tables, and stop other logins from creating tables.

    The database changes its owner too if it belongs to `arno_users`, the role that all users once acted as.
    """
    database = str(connection.engine.url.database)
    owner = sa.text("SELECT pg_get_userbyid(datdba) FROM pg_database WHERE datname = current_database()")
    if connection.scalar(owner) == _EARLIER_OWNER:
        _run(connection, "ALTER DATABASE {} RESET role", database)
        _run(connection, "ALTER DATABASE {} OWNER TO SESSION_USER", database)
    for table in sa.inspect(connection).get_table_names():
        _run(connection, "ALTER TABLE {} OWNER TO SESSION_USER", table)
    _run(connection, "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
