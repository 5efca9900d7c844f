"""An image registry on loopback, and small images for it. They hold no Python: the host's is mounted into them."""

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
    """What a container must be shown in order to run this Python and this Arno."""
    return list(dict.fromkeys(["/usr", sys.base_prefix, sys.prefix, str(HERE.resolve().parents[1])]))


@as_root()
def start(campus: Campus) -> None:
    settings = {"version": 0.1, "storage": {"filesystem": {"rootdirectory": f"{campus.folder}/registry"}}}
    file = campus.write("registry.yml", json.dumps(settings | {"http": {"addr": ADDRESS}, "log": {"level": "error"}}))
    campus.daemons.start("registry", [SERVERS / "debian/usr/bin/docker-registry", "serve", file], campus.env())
    campus.daemons.wait_until("registry", lambda: campus.run("curl", "-fs", f"http://{ADDRESS}/v2/"))


def _layer(note: str) -> bytes:
    """`/note` tells one image from another."""
    files = {"note": note.encode(), "busybox": (SERVERS / "debian/bin/busybox").read_bytes()}
    files |= {f"etc/{name}": Path("/etc", name).read_bytes() for name in ("ld.so.cache", "passwd", "group")}
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        for name in ("etc", "usr", "tmp", "bin", "sbin", "lib", "lib64", *files):
            entry = tarfile.TarInfo(name)
            entry.mode, entry.size = 0o1777 if name == "tmp" else 0o755, len(files.get(name, b""))
            if name not in files:
                is_link = name not in ("etc", "usr", "tmp")
                entry.type, entry.linkname = (tarfile.SYMTYPE, f"usr/{name}") if is_link else (tarfile.DIRTYPE, "")
            archive.addfile(entry, io.BytesIO(files.get(name, b"")))
    return stream.getvalue()


def push(name: str, note: str, arches: tuple[str, ...] = ("riscv64", host.arch())) -> dict[str, str]:
    """Under the tag 1. Gives the digest for each architecture, and under `list` that of them all."""

    def described(kind: str, data: bytes) -> dict[str, object]:
        return {
            "mediaType": f"{_OCI}.{kind}",
            "digest": f"sha256:{hashlib.sha256(data).hexdigest()}",
            "size": len(data),
        }

    def blob(kind: str, data: bytes) -> dict[str, object]:
        about, place = described(kind, data), client.post("blobs/uploads/").headers["Location"]
        client.put(f"{place}&digest={about['digest']}", content=data).raise_for_status()
        return about

    def manifest(kind: str, tag: str | None, **parts: object) -> dict[str, object]:
        about = described(
            kind, data := json.dumps({"schemaVersion": 2, "mediaType": f"{_OCI}.{kind}", **parts}).encode()
        )
        headers = {"Content-Type": f"{_OCI}.{kind}"}
        client.put(f"manifests/{tag or about['digest']}", content=data, headers=headers).raise_for_status()
        return about

    with httpx.Client(base_url=f"http://{ADDRESS}/v2/{name}/", trust_env=False) as client:
        layers, each = [blob("layer.v1.tar+gzip", gzip.compress(layer := _layer(note), 1, mtime=0))], {}
        for arch in arches:
            platform = {"architecture": arch, "os": "linux"}
            settings = {"Cmd": ["/busybox", "sleep", "1000000"], "Env": ["PATH=/usr/bin:/usr/sbin"]}
            rootfs = {"type": "layers", "diff_ids": [described("", layer)["digest"]]}
            config = blob("config.v1+json", json.dumps(platform | {"config": settings, "rootfs": rootfs}).encode())
            each[arch] = manifest("manifest.v1+json", None, config=config, layers=layers) | {"platform": platform}
        each["list"] = manifest("index.v1+json", "1", manifests=list(each.values()))
    return {arch: str(about["digest"]) for arch, about in each.items()}
