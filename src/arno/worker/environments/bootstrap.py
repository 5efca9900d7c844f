"""Starts a worker in an environment that Arno builds, on a target that has only a Python.

The text of this file is sent in the job's script, so it uses only the standard library. It unpacks the worker that
came along, has that build the environment unless it is built already, and becomes the environment's Python.
Slow modules are imported where they are used, since most jobs find everything built.
"""

from __future__ import annotations

import json
import os
import sys
import time
import zlib
from collections.abc import Callable, MutableMapping

WORKER_FOLDER = "ARNO_WORKER"  # Each Python of an environment finds the worker through this variable.
IMPORT_HOOK = "_arno_private_imports"  # The worker's zip holds `private_imports.py` under this name.
OTHER_PLATFORM = "The job was prepared for another platform than this one: "
_BEAT_SECONDS = 5
_SILENCE_SECONDS = 90  # This is longer than NFS may take to show that a folder has changed.


def this_platform() -> dict[str, str]:
    """Return the version of this Python, the machine's architecture, and the version of its C library."""
    try:
        glibc = str(os.confstr("CS_GNU_LIBC_VERSION")).partition(" ")[2]
    except (ValueError, OSError):
        glibc = "0.0"
    arch = "arm64" if os.uname().machine == "aarch64" else "amd64"
    return {"python": "{}.{}".format(*sys.version_info), "arch": arch, "glibc": glibc}


def numbers(version: str) -> tuple[int, ...]:
    """Return the first two numbers of a version such as `2.28`, in a form that can be compared."""
    return tuple(map(int, version.split(".")[:2]))


def environments_folder(workdir: str | None, project: str) -> str:
    """Return the folder in which this machine keeps a project's environments and workers."""
    home = os.environ.get("ARNO_HOME") or "~/.arno"
    return os.path.realpath(os.path.expanduser(f"{workdir or home + '/work'}/environments/{project}"))


def environment_link(plan: dict) -> str:
    """Return the link that leads to a plan's environment once that is built from this Python."""
    python = zlib.crc32(os.fsencode(f"{os.path.realpath(sys.executable)} {sys.prefix} {sys.version}"))
    return f"{environments_folder(plan['workdir'], plan['project'])}/{plan['recipe'][:16]}-{python:08x}"


def _worker_link(plan: dict) -> str:
    """Return the link that leads to a plan's worker once that is unpacked."""
    return f"{environments_folder(plan['workdir'], plan['project'])}/worker-{plan['worker'][:16]}"


def build_once(link: str, build: Callable[[str], None]) -> None:
    """Return once `link` leads to a finished folder, which this process fills with `build` unless another does.

    Whoever makes the folder `LINK.1` builds there, and publishes it by making the link. The others wait. If the builder
    dies, they compete for `LINK.2`. So no lock is taken, and two builders never share a folder.
    """
    os.makedirs(os.path.dirname(link), mode=0o700, exist_ok=True)
    number = 1
    while not os.path.exists(link):
        folder = f"{link}.{number}"
        try:
            os.mkdir(folder)
        except FileExistsError:
            if _outlives_builder(link, folder):
                number += 1
        else:
            _build_and_publish(link, folder, build)


def _process_name(pid: int) -> str:
    """Return a name for a process of this machine, which a process of another machine or container does not have."""
    return f"{os.uname().nodename} {os.stat('/proc/self/ns/pid').st_ino} {pid}"


def _outlives_builder(link: str, folder: str) -> bool:
    """Wait for another process that builds in `folder`. Return True if it has died, and False if it has ended well."""
    last_beat = None
    heard = time.monotonic()
    while not os.path.exists(link):
        try:
            beat = os.stat(folder).st_mtime_ns
        except FileNotFoundError:  # The builder has failed, and has cleared up.
            return False
        if beat != last_beat:
            last_beat = beat
            heard = time.monotonic()
        if time.monotonic() - heard > _SILENCE_SECONDS or _builder_has_died_here(folder):
            return True
        time.sleep(0.1)
    return False


def _builder_has_died_here(folder: str) -> bool:
    """Tell whether the process that claimed a folder was one of this machine, and is gone."""
    try:
        builder = os.readlink(f"{folder}/builder")
    except FileNotFoundError:
        return False
    pid = int(builder.rpartition(" ")[2])
    return builder == _process_name(pid) and not os.path.exists(f"/proc/{pid}")


def _build_and_publish(link: str, folder: str, build: Callable[[str], None]) -> None:
    """Fill a folder while showing signs of life, and then link to it. Delete the folder if it is not published."""
    import shutil
    import threading

    finished = threading.Event()

    def beat() -> None:
        while not finished.wait(_BEAT_SECONDS):
            os.utime(folder)

    threading.Thread(target=beat, daemon=True).start()
    try:
        os.symlink(_process_name(os.getpid()), f"{folder}/builder")
        if os.path.islink(link) and not os.path.exists(link):  # Someone has deleted the folder by hand.
            os.unlink(link)
        build(folder)
        os.symlink(os.path.basename(folder), link)
    except BaseException as error:
        is_published = os.path.realpath(link) == folder and isinstance(error, FileExistsError)
        if not is_published:
            shutil.rmtree(folder, ignore_errors=True)
        if not (isinstance(error, FileExistsError) and os.path.exists(link)):
            raise
    finally:
        finished.set()


def _s3_keys(profile: str | None) -> dict[str, str]:
    """Return the S3 keys from the variables or the credentials file, under the names that the file gives them."""
    import configparser

    if not profile and "AWS_ACCESS_KEY_ID" in os.environ:
        return {name.lower(): value for name, value in os.environ.items()}
    file = os.path.expanduser(os.environ.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials")
    profile = profile or os.environ.get("AWS_PROFILE") or "default"
    profiles = configparser.RawConfigParser()
    profiles.read(file)
    if not profiles.has_option(profile, "aws_access_key_id"):
        sys.exit(f"Arno's worker cannot be fetched from S3: {file} has no keys for the profile {profile}.")
    return dict(profiles[profile])


def _read_from_s3(url: str, settings: dict) -> bytes:
    """Return an object's bytes. This one request is signed by hand, since S3's libraries are in what it fetches."""
    import hashlib
    import hmac
    import ssl
    from urllib.parse import quote, urlsplit
    from urllib.request import Request, urlopen

    keys = _s3_keys(settings["profile"])
    endpoint = settings["endpoint"] or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    endpoint = endpoint or f"https://s3.{settings['region']}.amazonaws.com"
    address = urlsplit(f"{endpoint.rstrip('/')}/{quote(url[len('s3://') :])}")
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    no_body = hashlib.sha256(b"").hexdigest()
    headers = {"host": address.netloc, "x-amz-content-sha256": no_body, "x-amz-date": now}
    if keys.get("aws_session_token"):
        headers["x-amz-security-token"] = keys["aws_session_token"]
    signed = ";".join(headers)
    lines = [f"{name}:{value}" for name, value in headers.items()]
    request = "\n".join(["GET", address.path, "", *lines, "", signed, no_body])
    scope = [now[:8], settings["region"], "s3", "aws4_request"]
    text = "\n".join(["AWS4-HMAC-SHA256", now, "/".join(scope), hashlib.sha256(request.encode()).hexdigest()])
    signature = f"AWS4{keys['aws_secret_access_key']}".encode()
    for part in [*scope, text]:
        signature = hmac.digest(signature, part.encode(), "sha256")
    credential = "/".join([keys["aws_access_key_id"], *scope])
    proof = f"AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders={signed}, Signature={signature.hex()}"
    trusted = ssl.create_default_context(cafile=os.environ.get("AWS_CA_BUNDLE"))
    whole = Request(address.geturl(), headers={**headers, "Authorization": proof})
    with urlopen(whole, timeout=60, context=trusted) as answer:
        return answer.read()


def _is_outage(error: Exception) -> bool:
    """Tell whether the error of a request means that the server is away for now, so that asking again may help."""
    from http.client import IncompleteRead
    from urllib.error import HTTPError, URLError

    if isinstance(error, HTTPError):
        return error.code >= 500
    cause = error.reason if isinstance(error, URLError) else error
    return isinstance(cause, ConnectionError | TimeoutError | IncompleteRead)


def _read_from_s3_patiently(url: str, access: dict) -> bytes:
    """Return an object's bytes, and wait out an outage. If that lasts, exit so that the driver tries again."""
    deadline = time.monotonic() + access["outage_seconds"]
    while True:
        try:
            return _read_from_s3(url, access["s3"])
        except Exception as error:
            if not _is_outage(error):
                raise
            if time.monotonic() > deadline:
                print(f"Arno's worker cannot be fetched, since S3 does not answer: {error}", file=sys.stderr)
                sys.exit(os.EX_TEMPFAIL)
        time.sleep(0.5)


def _read_worker(plan: dict) -> bytes:
    """Return the bytes of the worker's zip, which a mount may take a while to show."""
    location = f"{plan['files']}/{plan['worker']}"
    if location.startswith("s3://"):
        return _read_from_s3_patiently(location, plan["access"])
    deadline = time.monotonic() + plan["access"]["visibility_seconds"]
    while not os.path.exists(location) and time.monotonic() < deadline:
        time.sleep(0.2)
    with open(location, "rb") as file:
        return file.read()


def _unpack_worker(plan: dict, folder: str) -> None:
    """Fetch the worker's zip from the namespace, check it against its SHA-256, and unpack it into a folder."""
    import hashlib
    import io
    import zipfile

    data = _read_worker(plan)
    if hashlib.sha256(data).hexdigest() != plan["worker"]:
        sys.exit(f"{plan['files']}/{plan['worker']} does not match its SHA-256. Delete it, and run the flow again.")
    zipfile.ZipFile(io.BytesIO(data)).extractall(folder)


def _require_platform(expected: dict[str, str]) -> None:
    """Exit, and say what this machine is, if what was prepared would not run here. The driver then prepares anew."""
    actual = this_platform()
    is_alike = all(actual[name] == expected[name] for name in ("python", "arch"))
    if not is_alike or numbers(actual["glibc"]) < numbers(expected["glibc"]):
        sys.exit(OTHER_PLATFORM + json.dumps(actual))


def built_python(plan: dict, variables: MutableMapping[str, str]) -> str | None:
    """Return the Python of a plan's environment, or None if that is not built. Adjust `variables` for starting it."""
    link = environment_link(plan)
    if not (os.path.exists(link) and os.path.exists(_worker_link(plan))):
        return None
    variables[WORKER_FOLDER] = os.path.realpath(_worker_link(plan))
    variables.pop("PYTHONHOME", None)
    if plan["is_locked"]:
        variables.pop("PYTHONPATH", None)
    return f"{os.path.realpath(link)}/venv/bin/python"


def main(plan: dict, module: str, arguments: list[str]) -> None:
    """Run `python -m module` in the environment that `plan` describes, after building whatever is not built yet."""
    _require_platform(plan["platform"])

    def build(folder: str) -> None:
        sys.path.append(os.path.realpath(_worker_link(plan)))
        __import__(IMPORT_HOOK).install(sys.path.pop())
        __import__("arno.worker.environments.building", fromlist=["build"]).build(plan, folder, arguments)

    build_once(_worker_link(plan), lambda folder: _unpack_worker(plan, folder))
    build_once(environment_link(plan), build)
    python = str(built_python(plan, os.environ))
    os.execv(python, [python, "-P", "-m", module, *arguments])


if __name__ == "__main__":
    try:
        main(json.loads(sys.argv[1]), sys.argv[2], sys.argv[3:])
    except OSError as error:
        sys.exit(f"The environment cannot be built: {error}")
