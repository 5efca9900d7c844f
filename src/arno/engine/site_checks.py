"""Trying each zone, the catalog and each target of a site, and saying how to mend what fails."""

import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from arno.backends.protocol import Barred
from arno.catalog.database import NotAMember
from arno.engine.errands import run_errand
from arno.engine.probe import probe
from arno.engine.workspace import Workspace
from arno.errors import ArnoError
from arno.namespace import approvals, sharing
from arno.namespace.documents import read_bytes
from arno.namespace.packages import Platform
from arno.namespace.permissions import NoAccess
from arno.namespace.s3 import s3_options
from arno.namespace.storage import Storage
from arno.needs import Needs
from arno.placement.policy import PlacementRequest
from arno.site.site_file import Site, Target
from arno.system.waiting import Away
from arno.text import printable
from arno.values import LEVELS, Level, show_size, within

QUEUE_SECONDS = 120


@dataclass(frozen=True)
class SiteCheck:
    """The result of one check. Its fields are those of `arno site check --json`."""

    check: str
    ok: bool
    detail: str
    mend: str | None = None


class SiteFault(Exception):
    """A check has failed, and `mend` says what to do about it."""

    def __init__(self, detail: str, mend: str) -> None:
        super().__init__(detail)
        self.mend = mend


def _require_unversioned(site: Site, url: str) -> None:
    """Raise SiteFault if the S3 bucket of `url` has, or has had, versioning on. Pass if the store will not say."""
    import boto3
    from botocore.config import Config
    from botocore.exceptions import ClientError

    bucket = url.split("/")[2]
    session = boto3.Session(profile_name=site.s3.profile, region_name=site.s3.region)
    client = session.client("s3", endpoint_url=site.s3.endpoint, config=Config(**s3_options()))
    try:
        versioning = client.get_bucket_versioning(Bucket=bucket)
    except ClientError:
        return  # A project's keys may not ask this, and the round trip shows any other fault.
    if versioning.get("Status") == "Enabled":
        why = "so what Arno deletes or withdraws stays, and VAST cannot serve it over NFS"
        raise SiteFault(f"the bucket {bucket} is versioned, {why}", "Use an unversioned bucket.")
    if versioning.get("Status") == "Suspended":
        why = "so its old versions stay when Arno deletes or withdraws a file"
        raise SiteFault(f"the bucket {bucket} was versioned, {why}", "Use a bucket that has never been versioned.")


def check_zone(workspace: Workspace, level: Level, mends: bool) -> str:
    """Check how a zone's folder is shared, try a round trip through the zone, and return a line for the report.

    With `mends`, first correct the sharing of a local zone's files. Raise SiteFault if the sharing is still wrong.
    """
    mended = 0
    if root := workspace.storage.local(workspace.root(level)):
        mended = sharing.mend(str(root)) if mends else 0
        if fault := sharing.fault_of(str(root)):
            raise SiteFault(*fault)
    detail = round_trip(workspace, level)
    return f"{detail}; {mended:,} of its files and folders were mended" if mended else detail


def round_trip(workspace: Workspace, level: Level) -> str:
    """Write to a zone and read it back, both directly and through this machine's mount if it has one.

    Return a line for the report. Raise SiteFault if the bytes differ, if the zone's bucket is versioned, or if what
    S3 wrote has other modes than the zone allows.
    """
    direct = Storage(workspace.access.without_mounts())
    address = f"{workspace.root(level)}/checks/{secrets.token_hex(8)}"
    data = secrets.token_bytes(100_000)
    mount = workspace.access.mounted(address)
    if (url := workspace.site.zones[level]).startswith("s3://"):
        _require_unversioned(workspace.site, url)
    try:
        direct.write(f"{address}/a", data)
        if direct.read(f"{address}/a") != data:
            raise SiteFault(
                "what was read back is not what was written",
                "The store may keep checksum trailers in objects; look for a proxy in between.",
            )
        if mount:
            wait = workspace.access.visibility_seconds
            if read_bytes(workspace.storage, f"{address}/a", wait) != data:
                raise SiteFault(
                    f"{mount} does not show what was written to the bucket",
                    "Correct [mounts]: the folder must be a view of that bucket.",
                )
            root = str(workspace.storage.local(workspace.root(level)))
            if fault := sharing.fault_of_written(root, [mount, f"{mount}/a"]):
                raise SiteFault(
                    f"of what S3 writes, {fault}",
                    "Have the storage's administrator set the modes and the group that the view gives to what S3 "
                    "writes. On VAST, they follow from the view's policy and its security flavour.",
                )
            workspace.storage.write(f"{address}/b", data[::-1])
            if read_bytes(direct, f"{address}/b", wait) != data[::-1]:
                raise SiteFault(f"the bucket does not show what was written to {mount}", "Correct [mounts].")
    finally:
        with suppress(Exception):
            direct.remove(address)
    if mount:
        return f"{url} is written and read, and its mount shows the same bytes"
    if absent := _declared_mount(workspace, level):
        return f"{url} is written and read; {absent} is not there, so S3 is used"
    return f"{url} is written and read"


def _declared_mount(workspace: Workspace, level: Level) -> str | None:
    """Return the folder in which the site file says that this machine sees a zone, whether or not it is there."""
    declared = workspace.access.model_copy(update={"mounts": workspace.site.mounts})
    return declared.mounted(workspace.root(level))


def check_catalog(workspace: Workspace) -> str:
    """Write to the catalog to prove that writing works, and return a line for the report."""
    workspace.index.touch("site check", cancel=False)
    return f"{workspace.site.catalog} can be written"


def check_key(workspace: Workspace) -> str:
    """Refuse unless the user's signing key is in force and each approver has a key. Say if the key is trusted."""
    keyring = workspace.keyring
    keyring.require_in_force()
    if workspace.site.approvers or workspace.site.approver_periods:
        approvals.approvers(workspace.site, keyring, time.time())  # This refuses an approver who has no key.
    if keyring.key_id in keyring.site_keys:
        return f"yours is trusted, as that of {keyring.person(keyring.key_id)}"
    return f"colleagues will not reuse your results until {keyring.public_file} is copied into trusted_keys"


def check_target(workspace: Workspace, name: str, env: str) -> str:
    """Send a job through each zone that the target is cleared for, as a step would go.

    An environment other than the default is tried only in the highest such zone. Return a line for the report, or raise
    SiteFault. The platform that the job finds is noted, for building environments.
    """
    target = workspace.site.target(name)
    load = workspace.backend(name).load()
    if down := load.down:
        if load.login:
            raise SiteFault(down, load.login.removeprefix(down).strip())
        raise SiteFault(down, f"Check targets.{name}.{target.traits.reached_by}, and that the service is up.")
    levels = [level for level in LEVELS if level in workspace.site.zones and within(level, target.clearance)]
    if env != "default":  # The default environment has tried every zone already.
        levels = levels[-1:]
    with ThreadPoolExecutor() as pool:
        *_, found = pool.map(partial(_probe, workspace, name, env), levels)
    if found["arch"] != target.arch:
        raise SiteFault(f"it is {found['arch']}, and the site file says {target.arch}", f"Set targets.{name}.arch.")
    if "platform" in found:  # An earlier Arno does not report it.
        workspace.environments.notes.amend(name, env, platform=Platform(**found["platform"]))
    along = ", which came along," if found.get("came_along") else ""
    ran = f"a job ran with Arno {found['arno']}{along} on Python {found['python']}"
    if target.staged:
        ran = f"files went to {target.staged.folder_of(workspace.site.project)} and came back; {ran}"
    line = f"{ran}, {check_gpu(name, target, found)}" if target.gpus else ran
    if len(target.nodes_with_own_homes) < 2:
        return line
    if len(load.free) < target.nodes:
        answering = f"only {len(load.free)} of its {target.nodes} hosts can be used"
        raise SiteFault(answering, f"Check that ssh reaches each of targets.{name}.hosts, and that each has Python.")
    _probe(workspace, name, env, levels[-1], target.nodes)
    return f"{line}; its {target.nodes} hosts joined in one job"


def check_gpu(name: str, target: Target, found: dict[str, Any]) -> str:
    """Return a phrase on the GPU that a probe `found`. Raise SiteFault if CUDA fails or the GPU is too small."""
    if target.nominal_gpus:
        return f"and was given the nominal GPU {found['visible_gpus']}"
    if "cuda_fault" not in found:
        raise SiteFault("its Arno is too old to check CUDA", "Upgrade Arno in that environment.")
    if found["cuda_fault"]:
        raise SiteFault(
            found["cuda_fault"], "Load CUDA in the environment's setup, or install a build of torch for it."
        )
    if (size := found["gpu_sizes"][0]) and target.gpu_memory > size * 1.05:
        said = f"its GPU has {show_size(size)}, and the site file says {show_size(target.gpu_memory)}"
        raise SiteFault(said, f"Set targets.{name}.gpu_memory.")
    return f"and CUDA works on its GPU of {show_size(size)}" if size else "and CUDA works on its GPU"


def _probe(workspace: Workspace, name: str, env: str, level: Level, nodes: int = 1) -> dict[str, Any]:
    """Run the probe as a job in one zone, and return what it found.

    Raise SiteFault, with advice, if the job fails or does not end in time.
    """
    needs = Needs(minutes=2, gpus=min(1, workspace.site.target(name).gpus), nodes=nodes)
    request = PlacementRequest(needs, level, env)
    end = run_errand(workspace, name, probe, {}, request, QUEUE_SECONDS)
    state = end.state
    outcome = end.outcome
    if end.delivery:
        return end.delivery.value
    if state.phase != "ended":
        raise SiteFault(
            f"the job did not end in {QUEUE_SECONDS} s ({state.phase}: {state.detail})",
            "Try again when the target is less busy.",
        )
    last_line = printable(state.detail).strip().rpartition("\n")[2]
    detail = outcome.message if outcome else last_line or "the job left no result"
    mend = _how_to_start(name, workspace.site.target(name), env)
    zone = f"cannot use the {level} zone: check targets.{name}.mounts, and its S3 keys."
    if workspace.site.target(name).staged:
        zone = f"cannot use the staging folder: check that the nodes see targets.{name}.staging.folder."
    if outcome and outcome.ending == "unfit":
        mend = f"Check targets.{name}.gpus, and the GPU's driver there."
    elif nodes > 1:
        mend = f"Check targets.{name}.interface and workdir, and that each host has the same environment."
    elif state.status not in (2, 126, 127):
        is_running = end.has_started or state.status != 1
        mend = f"It {zone}" if is_running else f"{mend} If that is right already, the job {zone}"
    raise SiteFault(str(detail), mend)


def _how_to_start(name: str, target: Target, env: str) -> str:
    """Return advice on which settings to check when a job in a target's environment does not start."""
    if not (env in target.envs and target.envs[env].image):
        return f"Set targets.{name}.envs.{env}.python to a Python of version 3.11 or later: see docs/guides/site.md."
    table = "container_options" if target.traits.containers else target.traits.reached_by
    return (
        f"If the container did not start, check targets.{name}.{table}. Otherwise check that targets.{name}.envs.{env} "
        "names an image with bash, and Python 3.11 or later: see docs/guides/images.md."
    )


def _try(what: str, check: Callable[[], str], usual_mend: str) -> SiteCheck:
    """Run one check and return the result. An error gives a failed result, with specific advice or `usual_mend`."""
    try:
        return SiteCheck(what, ok=True, detail=check())
    except Exception as error:
        return SiteCheck(what, ok=False, detail=_detail_of(error), mend=_mend_for(error) or usual_mend)


def _detail_of(error: Exception) -> str:
    """Return an error's text for the report, with the name of the type if the error is not one of Arno's."""
    if isinstance(error, Away):
        return error.fault
    return str(error) if isinstance(error, ArnoError | SiteFault) else f"{type(error).__name__}: {error}"


def _mend_for(error: Exception) -> str | None:
    """Return the advice that belongs to this kind of error, or None if there is none."""
    if isinstance(error, SiteFault):
        return error.mend
    if isinstance(error, Barred):
        return "Correct that in the site file."
    if isinstance(error, NoAccess | NotAMember):
        return "See docs/guides/projects.md."
    return None


def check_site(workspace: Workspace, mends: bool = False) -> list[SiteCheck]:
    """Make every check, several at a time. With `mends`, the user's files first get the access of their zone's root."""
    site = workspace.site
    storage_mend = (
        "Check the zone's URL and s3.endpoint, that the bucket exists, and your keys or the folder's permissions."
    )
    checks = [(f"zone {level}", partial(check_zone, workspace, level, mends), storage_mend) for level in site.zones]
    catalog_mend = "Check its URL, that the database exists, and ~/.pgpass."
    checks.append(("catalog", partial(check_catalog, workspace), catalog_mend))
    if site.trusted_keys:
        checks.append(("key", partial(check_key, workspace), "See docs/guides/keys.md."))
    for name, target in site.targets.items():
        target_mend = f"Check targets.{name}. If a zone has failed, mend that first."
        for env in dict.fromkeys(["default", *target.envs]):
            what = f"target {name}" if env == "default" else f"target {name}, environment {env}"
            checks.append((what, partial(check_target, workspace, name, env), target_mend))
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda check: _try(*check), checks))
