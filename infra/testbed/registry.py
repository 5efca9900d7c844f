"""A registry on loopback serves small images. They hold no Python, since the host's is mounted into them."""

import gzip
import hashlib
import io
import json
import sys
import tarfile
from pathlib import Path

import httpx

from arno.system import host

from .campus import HERE, SERVERS, Campus
from .users import as_root

ADDRESS = "127.0.0.1:15000"
_OCI = "application/vnd.oci.image"


def host_folders() -> list[str]:
    """Return the folders that a container must see in order to run this Python and this Arno."""
    return list(dict.fromkeys(["/usr", sys.base_prefix, sys.prefix, str(HERE.resolve().parents[1])]))


@as_root()
def start(campus: Campus) -> None:
    """Start the registry, and wait until it answers."""
    settings = {"version": 0.1, "storage": {"filesystem": {"rootdirectory": f"{campus.folder}/registry"}}}
    file = campus.write("registry.yml", json.dumps(settings | {"http": {"addr": ADDRESS}, "log": {"level": "error"}}))
    campus.daemons.start("registry", [SERVERS / "debian/usr/bin/docker-registry", "serve", file], campus.env())
    campus.daemons.wait_until("registry", lambda: campus.run("curl", "-fs", f"http://{ADDRESS}/v2/"))


def _layer(note: str) -> bytes:
    """Return an image's only layer as a tar file. Its file `/note` holds `note`, which tells one image from another."""
    files = {"note": note.encode(), "busybox": (SERVERS / "debian/bin/busybox").read_bytes()}
    files |= {f"etc/{name}": Path("/etc", name).read_bytes() for name in ("ld.so.cache", "passwd", "group")}
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name in ("etc", "usr", "tmp", "bin", "sbin", "lib", "lib64", *files):
            entry = tarfile.TarInfo(name)
            entry.mode = 0o1777 if name == "tmp" else 0o755
            entry.size = len(files.get(name, b""))
            if name in ("etc", "usr", "tmp"):
                entry.type = tarfile.DIRTYPE
            elif name not in files:
                entry.type = tarfile.SYMTYPE
                entry.linkname = f"usr/{name}"
            archive.addfile(entry, io.BytesIO(files.get(name, b"")))
    return stream.getvalue()


def push(name: str, note: str, arches: tuple[str, ...] = ("riscv64", host.arch())) -> dict[str, str]:
    """Push the image `name` for each architecture, under the tag 1.

    Return the digest of each architecture's manifest, and under the key `list` the digest of the index of them all.
    """

    def described(kind: str, data: bytes) -> dict[str, object]:
        """Return the OCI descriptor of `data`: its media type, its digest and its size."""
        return {
            "mediaType": f"{_OCI}.{kind}",
            "digest": f"sha256:{hashlib.sha256(data).hexdigest()}",
            "size": len(data),
        }

    def blob(kind: str, data: bytes) -> dict[str, object]:
        """Upload a blob, and return its descriptor."""
        about = described(kind, data)
        place = client.post("blobs/uploads/").headers["Location"]
        client.put(f"{place}&digest={about['digest']}", content=data).raise_for_status()
        return about

    def manifest(kind: str, tag: str | None, **parts: object) -> dict[str, object]:
        """Upload a manifest or an index under `tag`, or else under its digest, and return its descriptor."""
        data = json.dumps({"schemaVersion": 2, "mediaType": f"{_OCI}.{kind}", **parts}).encode()
        about = described(kind, data)
        headers = {"Content-Type": f"{_OCI}.{kind}"}
        client.put(f"manifests/{tag or about['digest']}", content=data, headers=headers).raise_for_status()
        return about

    with httpx.Client(base_url=f"http://{ADDRESS}/v2/{name}/", trust_env=False) as client:
        layer = _layer(note)
        layers = [blob("layer.v1.tar+gzip", gzip.compress(layer, compresslevel=1, mtime=0))]
        descriptors = {}
        for arch in arches:
            platform = {"architecture": arch, "os": "linux"}
            settings = {"Cmd": ["/busybox", "sleep", "1000000"], "Env": ["PATH=/usr/bin:/usr/sbin"]}
            rootfs = {"type": "layers", "diff_ids": [described("", layer)["digest"]]}
            config = blob("config.v1+json", json.dumps(platform | {"config": settings, "rootfs": rootfs}).encode())
            descriptors[arch] = manifest("manifest.v1+json", None, config=config, layers=layers) | {
                "platform": platform
            }
        descriptors["list"] = manifest("index.v1+json", "1", manifests=list(descriptors.values()))
    return {arch: str(about["digest"]) for arch, about in descriptors.items()}
