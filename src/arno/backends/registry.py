"""Asking an OCI registry what a tag stands for, and cosign whether that is signed."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from typing import Any, NamedTuple

import httpx

from arno.errors import Refused
from arno.namespace.jobs import Image
from arno.system import tls
from arno.system.waiting import Away
from arno.text import printable

_LISTS = ("application/vnd.oci.image.index.v1+json", "application/vnd.docker.distribution.manifest.list.v2+json")
_SINGLE = ("application/vnd.oci.image.manifest.v1+json", "application/vnd.docker.distribution.manifest.v2+json")
_NAME = re.compile(
    r"(?:docker://)?(?:(?P<host>localhost|[\w-]+(?:\.[\w-]+)+(?::\d+)?|[\w-]+:\d+|[\w-]+(?=#))[/#])?"
    r"(?P<path>[a-z0-9][a-z0-9._/-]*)(?::(?P<tag>\w[\w.-]*))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?"
)
_COSIGN_SECONDS = 120


class ImageName(NamedTuple):
    host: str
    path: str
    version: str  # a tag or a digest

    @property
    def is_local(self) -> bool:
        """Whether the registry is on this machine. Container runtimes expect such a registry to speak plain HTTP."""
        return bool(re.fullmatch(r"(localhost|127(\.\d+){3})(:\d+)?", self.host))

    def __str__(self) -> str:
        return f"{self.host}/{self.path}{'@' if ':' in self.version else ':'}{self.version}"

    def at(self, digest: str) -> str:
        """Return the image's full name, with `digest` in place of the present tag or digest."""
        return str(self._replace(version=digest))


def parse(image: str) -> ImageName | None:
    """Split an image's name, or return None if no registry holds it. Pyxis writes `#` after the host."""
    if image.endswith((".sif", ".sqsh")) or not (match := _NAME.fullmatch(image)):
        return None
    host = match["host"] or "docker.io"
    path = match["path"]
    path = f"library/{path}" if host == "docker.io" and "/" not in path else path
    return ImageName(host, path, match["digest"] or match["tag"] or "latest")


def resolve(name: ImageName, arch: str) -> Image:
    """Return the digests that an image's name stands for on `arch`, computed from the bytes that the registry sends.

    Raise `Away` if the registry does not answer, and Refused if the image is missing, altered or not built for `arch`.
    """
    with _Repository(name) as repository:
        listed, found = repository.read("manifests", name.version)
        if "manifests" in found:
            linux = (each for each in found["manifests"] if each.get("platform", {}).get("os") == "linux")
            offered = {each["platform"]["architecture"]: each["digest"] for each in reversed(list(linux))}
        else:
            offered = {repository.read("blobs", found["config"]["digest"])[1].get("architecture"): listed}
        if arch not in offered:
            raise Refused(f"The image {name} is built for {', '.join(map(str, offered))}, and not for {arch}.")
        return Image(pinned=name.at(repository.read("manifests", offered[arch])[0]), listed=name.at(listed))


class _Repository(httpx.Client):
    def __init__(self, name: ImageName) -> None:
        host = "registry-1.docker.io" if name.host == "docker.io" else name.host
        url = f"{'http' if name.is_local else 'https'}://{host}/v2/{name.path}/"
        accepted = {"Accept": ", ".join((*_LISTS, *_SINGLE))}
        options: dict[str, Any] = {"timeout": httpx.Timeout(30, connect=5), "trust_env": not name.is_local}
        super().__init__(base_url=url, headers=accepted, follow_redirects=True, verify=tls.authorities(), **options)
        self.name = name

    def read(self, kind: str, version: str) -> tuple[str, Any]:
        """Fetch a manifest or a blob, logging in if need be, and return its digest and its parsed JSON.

        Raise `Refused` if it is missing, forbidden by a policy or not of the digest asked for, and `Away` if the
        registry fails.
        """
        try:
            if (answer := self.get(f"{kind}/{version}")).status_code == 401:
                self._log_in(answer.headers.get("WWW-Authenticate", ""))
                answer = self.get(f"{kind}/{version}")
            if answer.status_code == 404:
                raise Refused(f"The registry has no image {self.name}.")
            digest = f"sha256:{hashlib.sha256(answer.raise_for_status().content).hexdigest()}"
            if version.startswith("sha256:") and digest != version:
                raise Refused(f"The image {self.name} was altered: the registry gives other bytes for {version}.")
            return digest, json.loads(answer.content)
        except httpx.HTTPStatusError as error:
            reason = _reason_in(error.response)
            if error.response.status_code == 412:  # Harbor's policy forbids the pull, for a target too.
                advice = " Sign each architecture too, with `cosign sign --recursive`." if "cosign" in reason else ""
                raise Refused(f"The registry refuses {self.name}.{reason}{advice}") from None
            needs_login = error.response.status_code in (401, 403)
            advice = f" Log in to it, as with `docker login {self.name.host}`." if needs_login else ""
            raise Away(f"The registry answers {error.response.status_code} for {self.name}.{reason}{advice}") from None
        except (httpx.TransportError, ValueError) as error:
            raise Away(f"The registry of {self.name} does not answer: {type(error).__name__}.") from None

    def _log_in(self, challenge: str) -> None:
        """Log in with the credentials in `~/.docker/config.json`, where cosign looks too, or else anonymously.

        Do nothing if a remote registry's `challenge` sends the login to an address that is not HTTPS.
        """
        from docker.auth import load_config

        known = {key.lower(): value for key, value in (load_config().resolve_authconfig(self.name.host) or {}).items()}
        login: Any = (known["username"], known["password"]) if known.get("password") else None
        asked = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer"):
            self.auth = login
        elif (realm := asked.pop("realm", "")).startswith("https://") or self.name.is_local:
            token = self.get(realm, params=asked, auth=login).raise_for_status().json()
            self.headers["Authorization"] = f"Bearer {token.get('token') or token.get('access_token')}"


def _reason_in(answer: httpx.Response) -> str:
    """Return a sentence, after a space, that quotes the reason in a registry's refusal, or "" if it gives none."""
    try:
        said = "; ".join(error["message"] for error in answer.json()["errors"])
    except (ValueError, KeyError, TypeError):
        return ""
    return f" It says: {printable(said)[:300].rstrip('.')}." if said else ""


def require_signed(name: ImageName, image: Image, key: str) -> None:
    """Refuse an image unless it, or its list of architectures, is signed with `key` in either of cosign's formats."""
    if not shutil.which("cosign"):
        raise Refused("The site requires signed images, and cosign is not installed on this machine.")
    key = os.path.expanduser(key)
    said = ""
    if "://" not in key and not os.access(key, os.R_OK):
        raise Refused(f"The site's cosign_key, {key}, cannot be read.")
    for new_format in ("false", "true"):
        for signed in dict.fromkeys((image.listed, image.pinned)):
            command = ["cosign", "verify", f"--key={key}", "--private-infrastructure"]
            command.append(f"--new-bundle-format={new_format}")
            try:
                done = subprocess.run([*command, signed], capture_output=True, text=True, timeout=_COSIGN_SECONDS)
            except subprocess.TimeoutExpired:
                raise Refused(f"cosign gave no answer about {signed} in {_COSIGN_SECONDS} s.") from None
            if not done.returncode:
                return
            said = said or next((line for line in done.stderr.splitlines() if line.startswith("Error")), "")
            if "loading public key" in said:
                raise Refused(f"The site's cosign_key, {key}, is not a public key. Name the file that ends in .pub.")
    now = f", which is now {image.listed}," if str(name) != image.listed else ""
    raise Refused(f"The image {name}{now} is not signed with the site's key, {key}. {said[:200]}".strip())
