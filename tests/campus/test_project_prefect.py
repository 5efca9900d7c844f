"""Each project has a Prefect server of its own, which outsiders cannot use."""

import stat
import sys
from pathlib import Path

import httpx
import pytest
import sqlalchemy as sa

from infra.testbed.users import ADA, BEN, GROUP, OUTSIDER, as_root
from support.group import bare_group as bare_group
from support.group import group as group

URL = "http://127.0.0.1:14277"


@as_root()
def give_address(group, url):
    group.site.write_text(f'prefect_url = "{url}"\n{group.site.read_text()}')


@as_root()
def variables_of(prefect):
    return dict(line.split("=", 1) for line in Path(prefect["variables_file"]).read_text().splitlines())


@pytest.fixture
def server(group, campus):
    """The project's server, started with nothing but the variables that `arno site project` wrote."""
    give_address(group, URL)
    prefect = group.set_project_up().json["prefect"]
    quiet = {"PREFECT_SERVER_ANALYTICS_ENABLED": "false", "PREFECT_SERVER_UI_ENABLED": "false"}
    env = campus.env(PREFECT_HOME=str(group.folder / "prefect"), **quiet, **variables_of(prefect))
    campus.daemons.start("own-prefect", [sys.executable, "-m", "prefect", "server", "start"], env)
    campus.daemons.wait_until("own-prefect", lambda: campus.run("curl", "-fs", f"{URL}/api/health"))
    yield prefect
    campus.daemons.stop("own-prefect")


def test_a_members_run_goes_to_the_projects_server_and_an_outsider_is_kept_out(group, campus, server):
    with group.acting(ADA) as lab:
        lab.code("@flow\ndef main(): return 1")
        run = lab.run().json
        assert lab.arno("ui").json == {"url": URL, "password_file": server["password_file"]}
        login = tuple(Path(server["password_file"]).read_text().strip().split(":"))
    page = f"{URL}/api/flow_runs/{run['prefect_id']}"
    assert httpx.get(page, auth=login).json()["state_name"] == "Completed"
    assert httpx.get(page, auth=("arno", campus.secret)).status_code == 401
    with group.acting(OUTSIDER) as lab:
        lab.code("@flow\ndef main(): return 1")
        assert "Prefect server cannot be read" in lab.run(expect=2).err
        with pytest.raises(PermissionError):
            Path(server["password_file"]).read_text()


def test_projects_get_ports_passwords_and_databases_of_their_own(group, campus):
    give_address(group, "https://{project}.prefect.example.org")
    first = group.set_project_up().json["prefect"]
    second = group.administer("site", "project", "other", "--group", GROUP).json["prefect"]
    assert first["port"] == 4201
    assert second["port"] == 4202
    assert second["url"] == "https://other.prefect.example.org"
    own = variables_of(first)
    others = variables_of(second)
    assert own["PREFECT_SERVER_API_AUTH_STRING"] != others["PREFECT_SERVER_API_AUTH_STRING"]
    assert stat.S_IMODE(Path(first["variables_file"]).stat().st_mode) == 0o600
    trespass = "postgresql+psycopg://{USER}:{PASSWORD}@{HOST}:{PORT}/".format_map(
        {name.removeprefix("PREFECT_SERVER_DATABASE_"): value for name, value in own.items()}
    )
    for database in (others["PREFECT_SERVER_DATABASE_NAME"], group.database):
        with pytest.raises(sa.exc.OperationalError, match="permission denied for database"):
            sa.create_engine(trespass + database).connect()


def test_the_password_stays_on_a_repeat_and_changes_when_a_member_leaves(group):
    give_address(group, URL)
    before = variables_of(group.set_project_up().json["prefect"])
    assert variables_of(group.set_project_up().json["prefect"]) == before
    after = variables_of(group.administer("site", "project", group.project, "--remove", BEN).json["prefect"])
    assert [name for name in before if before[name] != after[name]] == ["PREFECT_SERVER_API_AUTH_STRING"]


def test_two_projects_cannot_share_an_address(group):
    give_address(group, URL)
    group.set_project_up()
    refusal = group.administer("site", "project", "other", "--group", GROUP, expect=2)
    assert "Another project has its Prefect server" in refusal.err
