"""`arno site check`."""

import os

import boto3
import pytest

from arno import Site
from arno.engine import site_checks
from arno.namespace import sharing
from arno.namespace.permissions import Rights


def test_check_makes_a_round_trip_through_each_zone_and_target(site_lab, campus):
    site_lab.overlay(f'mounts."s3://arno-internal" = "{campus.mount}/arno-internal"')
    checks = {check["check"]: check["detail"] for check in site_lab.arno("site", "check").json["checks"]}
    assert len(checks) == 3 + 1 + 4
    assert "its mount shows the same bytes" in checks["zone internal"]
    assert all("was given the nominal GPU" in checks[f"target {name}"] for name in ("gb10", "xe7745", "xe9640", "dgx"))


@pytest.mark.parametrize(
    ("found", "message"),
    [
        ({"cuda_fault": "the CUDA driver does not start"}, "does not start"),
        ({"cuda_fault": None, "gpu_sizes": [40 * 10**9]}, "its GPU has 40 GB, and the site file says 80 GB"),
    ],
)
def test_check_judges_what_a_gpu_job_reports(on_campus, found, message):
    target = Site.load().targets["dgx"].model_copy(update={"nominal_gpus": False})
    with pytest.raises(site_checks.SiteFault, match=message):
        site_checks.check_gpu("dgx", target, found)


def test_check_finds_a_versioned_bucket(site_lab):
    client = boto3.Session().client("s3", endpoint_url=Site.load().s3.endpoint)
    client.create_bucket(Bucket="versioned")
    client.put_bucket_versioning(Bucket="versioned", VersioningConfiguration={"Status": "Enabled"})
    site_lab.overlay('zones.public = "s3://versioned"')
    with pytest.raises(site_checks.SiteFault, match="is versioned"):
        site_checks.round_trip(site_lab.workspace, "public")
    client.put_bucket_versioning(Bucket="versioned", VersioningConfiguration={"Status": "Suspended"})
    with pytest.raises(site_checks.SiteFault, match="its old versions stay"):
        site_checks.round_trip(site_lab.workspace, "public")


def test_check_compares_the_modes_of_what_s3_wrote_with_the_zones(site_lab, campus, monkeypatch):
    site_lab.overlay(f'mounts."s3://arno-public" = "{campus.mount}/arno-public"')
    assert "its mount shows the same bytes" in site_checks.round_trip(site_lab.workspace, "public")
    # The testbed's view gives one mode to everything, so the zone's own mode is made narrower here.
    monkeypatch.setattr(Rights, "of", lambda root: Rights(root, 0o711, 0, 0))
    with pytest.raises(site_checks.SiteFault, match="of what S3 writes, some is more open than the zone"):
        site_checks.round_trip(site_lab.workspace, "public")


@pytest.mark.parametrize(
    ("zone", "file", "fault"),
    [(0o2770, 0o660, ""), (0o2770, 0o666, ""), (0o2770, 0o600, "colleagues cannot"), (0o2775, 0o666, "more open")],
)
def test_a_mode_that_the_storage_chose_must_serve_the_group_and_no_more(tmp_path, zone, file, fault):
    os.chown(tmp_path, -1, os.getegid())
    (tmp_path / "a").touch()
    (tmp_path / "a").chmod(file)
    tmp_path.chmod(zone)
    found = sharing.fault_of_written(str(tmp_path), [str(tmp_path / "a")])
    assert fault in found if fault else found is None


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
