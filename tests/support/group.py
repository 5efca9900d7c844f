"""A group is a site that several ordinary users share, with folders for a store and its own PostgreSQL database."""

import os
import secrets
import shutil
from contextlib import contextmanager

import pytest

from infra.testbed import users
from support import people
from support.lab import Lab

ADDRESS = "127.0.0.1:15432"


class Group:
    def __init__(self, campus, folder):
        self.campus = campus
        self.folder = folder
        self.store = folder / "store"
        self.labs = {}
        self.database = f"d{secrets.token_hex(4)}"
        self.admin = f"admin_{self.database}"
        self.site = folder / "site.toml"
        self.catalog = f"postgresql://{self.admin}@{ADDRESS}/{self.database}"
        self.project = f"p{secrets.token_hex(4)}"

    def sql(self, *statements, login="arno", database=None):
        """Run SQL statements through psql as `login`, by default in the group's database, and return what psql prints."""
        words = []
        for statement in statements:
            words += ["--command", statement]
        url = f"postgresql://{login}@{ADDRESS}/{database or self.database}"
        return self.campus.run("psql", "--quiet", "--tuples-only", "--no-align", "-v", "ON_ERROR_STOP=1", url, *words)

    def make_database(self):
        """Create the group's database, owned by its administrator and closed to everyone else."""
        self.sql(f"CREATE DATABASE {self.database} OWNER {self.admin}", database="arno")
        self.sql(f"REVOKE ALL ON DATABASE {self.database} FROM PUBLIC")

    @users.as_root()
    def lay_out(self):
        """Make the administrator's login, the store, the site file and each user's folder, but no database or project."""
        self.sql(f"CREATE ROLE {self.admin} LOGIN CREATEROLE CREATEDB PASSWORD '{self.campus.secret}'", database="arno")
        (self.store / "keys").mkdir(parents=True)
        text = self.campus.site.read_text().replace(f"{ADDRESS}/arno", f"{ADDRESS}/{self.database}")
        self.site.write_text(f'trusted_keys = "{self.store}/keys"\n' + text.replace("s3://arno-", f"{self.store}/"))
        for name in users.UMASKS:
            (self.folder / name).mkdir(0o700)
            shutil.chown(self.folder / name, name)

    def trust_everyone(self):
        """Make each member's signing key, and add it to the site's trusted keys."""
        for name in users.MEMBERS:
            with self.acting(name) as lab:
                key = lab.arno("site", "key").json["file"]
            with users.as_root():
                shutil.copy(key, self.store / f"keys/{name}.pub")

    @contextmanager
    def acting(self, name):
        """Act as the user `name` during the block, and yield that user's Lab, whose folder nobody else can enter."""
        lab = self.labs.setdefault(name, Lab(self.folder / name / "work", self.folder / name / "arno"))
        variables = {"ARNO_HOME": str(lab.home), "ARNO_PROJECT": self.project}
        earlier = os.open(".", os.O_PATH)
        try:
            with people.acting_as(name, self.campus, **variables), pytest.MonkeyPatch.context() as patch:
                patch.setenv("ARNO_SITE", str(self.site))
                lab.folder.mkdir(exist_ok=True)
                os.chdir(lab.folder)
                yield lab
        finally:
            os.chdir(earlier)
            os.close(earlier)

    def administer(self, *words, expect=0):
        """Run an `arno` command as root with the administrator's login to the catalog, and return its Answer."""
        with self.acting("root") as lab:
            return lab.arno(*words, "--catalog", self.catalog, expect=expect)

    def set_project_up(self):
        """Run `arno site project` for the group's project, and return its Answer."""
        return self.administer("site", "project", self.project, "--group", users.GROUP)

    def settings(self, text):
        """Append `text` to the project's own file of settings."""
        with users.as_root(), (self.folder / f"site.d/{self.project}.toml").open("a") as file:
            file.write(text)


@pytest.fixture
def bare_group(site_lab, campus, tmp_path):
    """Yield a Group that is laid out, but has no database yet."""
    group = Group(campus, tmp_path / "group")
    group.lay_out()
    with users.as_root():
        (group.folder / "root").mkdir()
    yield group
    with users.as_root():
        for lab in group.labs.values():
            lab.close()


@pytest.fixture
def group(bare_group):
    """Return a Group that is ready for use, with its database, its project and its members' keys."""
    bare_group.make_database()
    bare_group.set_project_up()
    bare_group.trust_everyone()
    return bare_group
