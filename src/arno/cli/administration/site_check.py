"""`arno site check`: trying each zone, the catalog and each target, and saying how to mend what fails."""

import argparse
import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from arno.backends.protocol import Barred
from arno.catalog.database import NotAMember
from arno.cli.printing import output
from arno.engine.errands import run_errand
from arno.engine.probe import probe
from arno.engine.workspace import Workspace
from arno.errors import ArnoError
from arno.namespace import approvals, sharing
from arno.namespace.documents import read_bytes
from arno.namespace.permissions import NoAccess
from arno.namespace.s3 import s3_options
from arno.namespace.storage import Storage
from arno.needs import Needs
from arno.placement.policy import Request
from arno.site.site_file import Site, Target
from arno.system.waiting import Away
from arno.text import printable
from arno.values import LEVELS, Level, show_size, within

QUEUE_SECONDS = 120


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mend", action="store_true", help="give your files in each zone the access of its root")


class Fault(Exception):
    def __init__(self, detail: str, mend: str) -> None:
        super().__init__(detail)
        self.mend = mend


def _bucket(site: Site, url: str) -> None:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import ClientError

    bucket, config = url.split("/")[2], Config(**s3_options())
    session = boto3.Session(profile_name=site.s3.profile, region_name=site.s3.region)
    try:
        versioning = session.client("s3", endpoint_url=site.s3.endpoint, config=config).get_bucket_versioning(
            Bucket=bucket
        )
    except ClientError:
        return  # a project's keys may not ask this, and the round trip shows any other fault
    if versioning.get("Status") == "Enabled":
        why = "so what Arno deletes or withdraws stays, and VAST cannot serve it over NFS"
        raise Fault(f"the bucket {bucket} is versioned, {why}", "Use an unversioned bucket.")


def _zone(workspace: Workspace, level: Level, mends: bool) -> str:
    mended = 0
    if root := workspace.storage.local(workspace.root(level)):
        mended = sharing.mend(str(root)) if mends else 0
        if fault := sharing.fault_of(str(root)):
            raise Fault(*fault)
    return _round_trip(workspace, level) + f"; {mended:,} of its files and folders were mended" * bool(mended)


def _round_trip(workspace: Workspace, level: Level) -> str:
    direct = Storage(workspace.access.model_copy(update={"mounts": {}}))
    address, data = f"{workspace.root(level)}/checks/{secrets.token_hex(8)}", secrets.token_bytes(100_000)
    if (mount := workspace.access.mounted(address)) is None and (gone := _absent_mount(workspace, address)):
        note = f"; {gone} is not there, so S3 is used"
    else:
        note = ""
    if (url := workspace.site.zones[level]).startswith("s3://"):
        _bucket(workspace.site, url)
    try:
        direct.write(f"{address}/a", data)
        if direct.read(f"{address}/a") != data:
            raise Fault(
                "what was read back is not what was written",
                "The store may keep checksum trailers in objects; look for a proxy in between.",
            )
        if mount:
            wait = workspace.access.visibility_seconds
            if read_bytes(workspace.storage, f"{address}/a", wait) != data:
                raise Fault(
                    f"{mount} does not show what was written to the bucket",
                    "Correct [mounts]: the folder must be a view of that bucket.",
                )
            workspace.storage.write(f"{address}/b", data[::-1])
            if read_bytes(direct, f"{address}/b", wait) != data[::-1]:
                raise Fault(f"the bucket does not show what was written to {mount}", "Correct [mounts].")
    finally:
        with suppress(Exception):
            direct.remove(address)
    return (
        f"{workspace.site.zones[level]} is written and read{', and its mount shows the same bytes' if mount else note}"
    )


def _absent_mount(workspace: Workspace, address: str) -> str | None:
    declared = workspace.access.model_copy(update={"mounts": workspace.site.mounts})
    return declared.mounted(address.partition("/checks/")[0])


def _catalog(workspace: Workspace) -> str:
    workspace.index.touch("site check", cancel=False)
    return f"{workspace.site.catalog} can be written"


def _key(workspace: Workspace) -> str:
    keyring = workspace.keyring
    keyring.require_in_force()
    if workspace.site.approvers or workspace.site.approver_periods:
        approvals.approvers(workspace.site, keyring, time.time())  # which refuses one who has no key
    if keyring.key_id in keyring.site_keys:
        return f"yours is trusted, as that of {keyring.person(keyring.key_id)}"
    return f"colleagues will not reuse your results until {keyring.public_file} is copied into trusted_keys"


def _target(workspace: Workspace, name: str, env: str) -> str:
    """Send a job through each zone that the target is cleared for, as a step would go."""
    target, backend = workspace.site.target(name), workspace.backend(name)
    if down := (load := backend.load()).down:
        if load.login:
            raise Fault(down, load.login.removeprefix(down).strip())
        raise Fault(down, f"Check targets.{name}.{target.traits.reached_by}, and that the service is up.")
    levels = [level for level in LEVELS if level in workspace.site.zones and within(level, target.clearance)]
    with ThreadPoolExecutor() as pool:
        found = [*pool.map(partial(_probe, workspace, name, env), levels if env == "default" else levels[-1:])][-1]
    if found["arch"] != target.arch:
        raise Fault(f"it is {found['arch']}, and the site file says {target.arch}", f"Set targets.{name}.arch.")
    ran = f"a job ran with Arno {found['arno']} on Python {found['python']}"
    return f"{ran}, {_gpu(name, target, found)}" if target.gpus else ran


def _gpu(name: str, target: Target, found: dict[str, Any]) -> str:
    if target.nominal_gpus:
        return f"and was given the nominal GPU {found['visible_gpus']}"
    if "cuda_fault" not in found:
        raise Fault("its Arno is too old to check CUDA", "Upgrade Arno in that environment.")
    if found["cuda_fault"]:
        raise Fault(found["cuda_fault"], "Load CUDA in the environment's setup, or install a build of torch for it.")
    if (size := found["gpu_sizes"][0]) and target.gpu_memory > size * 1.05:
        said = f"its GPU has {show_size(size)}, and the site file says {show_size(target.gpu_memory)}"
        raise Fault(said, f"Set targets.{name}.gpu_memory.")
    return "and CUDA works on its GPU" + f" of {show_size(size)}" * bool(size)


def _probe(workspace: Workspace, name: str, env: str, level: Level) -> dict[str, Any]:
    request = Request(Needs(minutes=2, gpus=min(1, workspace.site.target(name).gpus)), level, env)
    end = run_errand(workspace, name, probe, {}, request, QUEUE_SECONDS)
    state, outcome = end.state, end.outcome
    if end.delivery:
        return end.delivery.value
    if state.phase != "ended":
        raise Fault(
            f"the job did not end in {QUEUE_SECONDS} s ({state.phase}: {state.detail})",
            "Try again when the target is less busy.",
        )
    last_line = printable(state.detail).strip().rpartition("\n")[2]
    detail = outcome.message if outcome else last_line or "the job left no result"
    mend = _how_to_start(name, workspace.site.target(name), env)
    zone = f"cannot use the {level} zone: check targets.{name}.mounts, and its S3 keys."
    if outcome and outcome.ending == "unfit":
        mend = f"Check targets.{name}.gpus, and the GPU's driver there."
    elif state.status not in (2, 126, 127):
        is_running = end.has_started or state.status != 1
        mend = f"It {zone}" if is_running else f"{mend} If that is right already, the job {zone}"
    raise Fault(str(detail), mend)


def _how_to_start(name: str, target: Target, env: str) -> str:
    if not (env in target.envs and target.envs[env].image):
        return f"Set targets.{name}.envs.{env}.python to a Python with this Arno: see docs/guides/site.md."
    table = "container_options" if target.traits.containers else target.traits.reached_by
    return (
        f"If the container did not start, check targets.{name}.{table}. Otherwise check that targets.{name}.envs.{env} "
        "names an image with bash, and a Python in it with this Arno: see docs/guides/images.md."
    )


def _try(what: str, check: Callable[[], str], mend: str) -> dict[str, Any]:
    try:
        return {"check": what, "ok": True, "detail": check(), "mend": None}
    except Exception as error:
        mend = "See docs/guides/projects.md." if isinstance(error, NoAccess | NotAMember) else mend
        detail = str(error) if isinstance(error, ArnoError | Fault) else f"{type(error).__name__}: {error}"
        return {
            "check": what,
            "ok": False,
            "detail": error.fault if isinstance(error, Away) else detail,
            "mend": "Correct that in the site file." if isinstance(error, Barred) else getattr(error, "mend", mend),
        }


def site_check(arguments: argparse.Namespace) -> int:
    workspace = Workspace(arguments.site)
    site = workspace.site
    storage_mend = (
        "Check the zone's URL and s3.endpoint, that the bucket exists, and your keys or the folder's permissions."
    )
    checks = [(f"zone {level}", partial(_zone, workspace, level, arguments.mend), storage_mend) for level in site.zones]
    checks.append(("catalog", partial(_catalog, workspace), "Check its URL, that the database exists, and ~/.pgpass."))
    if site.trusted_keys:
        checks.append(("key", partial(_key, workspace), "See docs/guides/keys.md."))
    for name, target in site.targets.items():
        for env in dict.fromkeys(["default", *target.envs]):
            what = f"target {name}" + f", environment {env}" * (env != "default")
            checks.append(
                (what, partial(_target, workspace, name, env), f"Mend the zones first, then check targets.{name}.")
            )
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda check: _try(*check), checks))
    if arguments.json:
        output.document({"ok": all(result["ok"] for result in results), "checks": results})
    for result in [] if arguments.json else results:
        print(printable(f"{'ok    ' if result['ok'] else 'FAILED'} {result['check']}: {result['detail']}"))
        if result["mend"]:
            print(f"       {result['mend']}")
    return 0 if all(result["ok"] for result in results) else 1
