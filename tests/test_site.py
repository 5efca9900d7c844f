import getpass
import re

import boto3
import pytest

from arno import Refused, Site
from arno.cli import checking
from arno.site import Policy, Target
from lab import REPOSITORY

CAMPUS = REPOSITORY / "infra/sites/campus.toml"


def test_a_users_file_overlays_the_site(lab):
    lab.overlay('[targets.xe9640]\naccount = "physics"')
    site = Site.load(CAMPUS, "survey")
    assert (site.targets["xe9640"].account, site.targets["dgx"].account) == ("physics", "survey")
    assert site.targets["dgx"].workdir == f"/vast/scratch/{getpass.getuser()}/arno"
    assert site.zones["internal"] == "s3://arno-internal/survey"
    assert list(Site.load().targets) == ["local"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_users", "max_user", "targets.gb10.max_user is not a known key. Did you mean max_users"),
        ("[policy]", "[polcy]", "Did you mean policy"),
        ('"100GB"', '"lots"', "targets.gb10.memory"),
        ('"100GB"', "100", "targets.gb10.memory.*give a unit"),
        ("{user}@catalog", "me:hunter2@catalog", "holds a password"),
        ("s3://arno-restricted/{project}", "s3://arno-internal/{project}/x", "lies inside another"),
        ("cpus = 20", "cpus = ", "is not TOML"),
    ],
)
def test_a_mistake_is_named(home, tmp_path, old, new, message):
    (file := tmp_path / "site.toml").write_text(CAMPUS.read_text().replace(old, new))
    with pytest.raises(Refused, match=message) as refusal:
        Site.load(file)
    assert "hunter2" not in str(refusal.value)


def test_the_file_that_init_writes_works_and_shows_every_key(lab):
    lab.text("site", "init")
    assert lab.arno("site", "check", "--site", "site.toml").json["ok"]
    text = (lab.folder / "site.toml").read_text()
    assert Site.load("site.toml").policy == Policy()
    assert all(re.search(rf"\b{key}\b", text) for model in (Site, Target) for key in model.model_fields)
    lab.write("full.toml", re.sub(r"(?m)^# (?=\[|[\w.\"/:-]+ =)", "", text))
    assert list(Site.load("full.toml").targets) == ["gb10", "xe7745", "xe9640"]
    assert "is there already" in lab.text("site", "init", expect=2).err


def test_row_7_check_makes_a_round_trip_through_each_zone_and_target(site_lab, campus):
    site_lab.overlay(f'mounts."s3://arno-internal" = "{campus.mount}/arno-internal"')
    checks = {check["check"]: check["detail"] for check in site_lab.arno("site", "check").json["checks"]}
    assert len(checks) == 3 + 1 + 4
    assert "its mount shows the same bytes" in checks["zone internal"]


def test_check_finds_a_versioned_bucket(site_lab):
    client = boto3.Session().client("s3", endpoint_url=Site.load().s3.endpoint)
    client.create_bucket(Bucket="versioned")
    client.put_bucket_versioning(Bucket="versioned", VersioningConfiguration={"Status": "Enabled"})
    site_lab.overlay('zones.public = "s3://versioned"')
    with pytest.raises(checking.Fault, match="is versioned"):
        checking._zone(site_lab.workspace, "public")


def test_check_says_how_to_mend_what_fails(site_lab, campus):
    site_lab.overlay(f"""
        catalog = "postgresql://arno@127.0.0.1:15432/absent"
        zones.restricted = "s3://no-such-bucket"
        mounts."s3://arno-public" = "{campus.mount}/data"
        policy.visibility_seconds = 3
        targets.xe7745.address = "http://127.0.0.1:9"
        targets.dgx.envs.default.python = "/usr/bin/python3"
    """)
    failed = {
        c["check"]: f"{c['detail']} {c['mend']}"
        for c in site_lab.arno("site", "check", expect=1).json["checks"]
        if not c["ok"]
    }
    assert "must be a view of that bucket" in failed["zone public"]
    assert "bucket exists" in failed["zone restricted"]
    assert '"absent" does not exist' in failed["catalog"]
    assert "targets.xe7745.address" in failed["target xe7745"]
    assert "targets.dgx.envs.default.python" in failed["target dgx"]
    assert "zone internal" not in failed
